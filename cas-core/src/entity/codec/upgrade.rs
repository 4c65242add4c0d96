use std::fmt;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[cfg(feature = "bincode")]
use super::Bincode;
use super::adapter::{Own, Storable};
use super::flaw::Flaw;
use super::format::{Format, absent};
use super::guard::Notes;
use super::rules::Rules;
use super::{Buffer, Json, Text};
use crate::entity::{FieldSpec, Layout};
use crate::model::{Error, ErrorKind, Key, Patch, Record, Result};

/// A record of an older schema, which an upgrade function brings up to date.
///
/// The function runs on every read of such a record, so it should depend on nothing else. What it
/// does is stored by the next write that changes the entity.
///
/// ```
/// use cas_core::{Result, Upgrade, Versioned};
///
/// #[derive(Versioned, Clone)]
/// #[versioned(schema = 2, upgrade = to_cents)]
/// struct Product {
///     id: u64,
///     cents: u64,
/// }
///
/// fn to_cents(record: &mut Upgrade) -> Result<()> {
///     if record.from() < 2 {
///         let dollars: f64 = record.get("dollars")?;
///         record.set("cents", &((dollars * 100.0).round() as u64))?;
///         record.remove("dollars")?;
///     }
///     Ok(())
/// }
/// ```
pub struct Upgrade<'a> {
    pub(super) layout: Layout,
    pub(super) is_string: bool,
    pub(super) specs: &'static [FieldSpec],
    pub(super) counter: Option<&'static str>,
    pub(super) key: &'a Key,
    pub(super) from: u32,
    pub(super) fields: &'a mut Record,
    /// What the upgrade function has done to `fields` so far.
    pub(super) edits: &'a mut Patch,
    /// The names that the upgrade function has used, which the commit must check.
    pub(super) touched: Mutex<Vec<String>>,
}

impl Upgrade<'_> {
    /// Runs `function`, and returns the names that it used. Any error makes the record unreadable.
    pub(super) fn run(
        mut self,
        function: fn(&mut Upgrade<'_>) -> Result<()>,
    ) -> Result<Vec<String>> {
        let (key, from) = (self.key, self.from);
        function(&mut self).map_err(|error| {
            let message = format!("the upgrade from schema {from} failed: {}", error.message());
            Error::at(key, ErrorKind::Unreadable, message)
        })?;
        Ok(self.touched.into_inner())
    }

    /// The schema number of the stored record: 1 unless a build with a higher one wrote it.
    pub fn from(&self) -> u32 {
        self.from
    }

    /// Reads the field stored as `name`. Ask for an `Option` if it may be missing.
    ///
    /// # Errors
    ///
    /// If the field does not hold a `V`, or the entity is packed in bincode.
    pub fn get<V: Serialize + DeserializeOwned>(&self, name: &str) -> Result<V> {
        match self.named_layout()? {
            Layout::Json => self.read::<Json, V>(name),
            _ => self.read::<Text, V>(name),
        }
    }

    /// Like [`get`](Self::get), for a field that was stored with `#[versioned(bincode)]`.
    ///
    /// # Errors
    ///
    /// If the field does not hold a `V`, or the whole entity is packed in bincode.
    #[cfg(feature = "bincode")]
    pub fn get_bincode<V: Serialize + DeserializeOwned>(&self, name: &str) -> Result<V> {
        self.named_layout()?;
        self.read::<Bincode, V>(name)
    }

    /// Writes the field stored as `name`, in the format that the struct now gives it.
    ///
    /// # Errors
    ///
    /// If the name is reserved, the value would not read back equal, or the entity is packed in
    /// bincode.
    pub fn set<V: Serialize + DeserializeOwned>(&mut self, name: &str, value: &V) -> Result<()> {
        let mut out = Buffer::new();
        let bytes = match (self.named_layout()?, self.spec(name)) {
            (Layout::Json, _) => encode::<Json, V>(value, &mut out),
            #[cfg(feature = "bincode")]
            (_, Some(FieldSpec { bincode: true, .. })) => encode::<Bincode, V>(value, &mut out),
            _ => encode::<Text, V>(value, &mut out),
        };
        self.write(name, bytes.map_err(|flaw| flaw.unstorable::<V>(self.key, name))?)
    }

    /// Removes the field stored as `name`, if there is one.
    ///
    /// # Errors
    ///
    /// If the name is reserved, or the entity is packed in bincode.
    pub fn remove(&mut self, name: &str) -> Result<()> {
        self.named_layout()?;
        self.write(name, None)
    }

    /// Converts an entity packed in bincode, whose fields have no names.
    ///
    /// `Old` and `New` are tuples, or serde structs, of all stored fields in their order. The last
    /// `New` must match the struct as it is now.
    ///
    /// ```
    /// # use cas_core::{Result, Upgrade};
    /// fn add_level(record: &mut Upgrade) -> Result<()> {
    ///     record.repack(|(id, name): (u64, String)| (id, name, 1_u8))
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// If the entity is not packed in bincode, or its bytes are not an `Old`.
    #[cfg(feature = "bincode")]
    pub fn repack<Old, New>(&mut self, convert: impl FnOnce(Old) -> New) -> Result<()>
    where
        Old: Serialize + DeserializeOwned,
        New: Serialize + DeserializeOwned,
    {
        use super::{PACKED_FIELD, SHAPE_FIELD};

        let Layout::Bincode { fingerprint } = self.layout else {
            return Err(self.misuse("`repack` is for entities packed in bincode; use `set`"));
        };
        let new = convert(self.read::<Bincode, Old>(PACKED_FIELD)?);
        let mut packed = Buffer::new();
        encode::<Bincode, New>(&new, &mut packed)
            .map_err(|flaw| flaw.unstorable::<New>(self.key, PACKED_FIELD))?;
        let mut edits = Patch::default();
        edits.set(PACKED_FIELD, &packed);
        edits.set(SHAPE_FIELD, fingerprint.as_bytes());
        self.edit(edits);
        Ok(())
    }

    fn named_layout(&self) -> Result<Layout> {
        match self.layout {
            Layout::Bincode { .. } => Err(self.misuse("packed bincode has no names; use `repack`")),
            layout => Ok(layout),
        }
    }

    fn spec(&self, name: &str) -> Option<&'static FieldSpec> {
        self.specs.iter().find(|spec| spec.name == name && !spec.flatten)
    }

    fn touch(&self, name: &str) {
        // The members of packed JSON are all in one hash field, and a string is compared whole.
        if !matches!(self.layout, Layout::Json) && !self.is_string {
            self.touched.lock().push(name.into());
        }
    }

    fn read<F: Format, V: Storable>(&self, name: &str) -> Result<V> {
        self.touch(name);
        let fields = &*self.fields;
        let aliased = self.spec(name).and_then(|spec| spec.find(fields)).map(|(_, bytes)| bytes);
        let value = aliased.or(fields.get(name)).map_or_else(
            || absent::<Own<V>>(None),
            |bytes| F::decode::<Own<V>>(bytes, &Notes::default()),
        );
        value.map_err(|flaw| flaw.unreadable::<V>(self.key, name))
    }

    fn write(&mut self, name: &str, bytes: Option<&[u8]>) -> Result<()> {
        if self.layout.reserves(self.is_string, self.counter, name) {
            return Err(self.misuse(&format!("field `{name}` is reserved")));
        }
        self.touch(name);
        let mut edits = Patch::default();
        match (self.spec(name), bytes) {
            (Some(spec), _) => spec.assign(bytes, self.fields, &mut edits),
            (None, Some(bytes)) => edits.set(name, bytes),
            (None, None) => edits.remove(name),
        }
        self.edit(edits);
        Ok(())
    }

    fn edit(&mut self, edits: Patch) {
        self.fields.apply(&edits);
        self.edits.extend(edits);
    }

    fn misuse(&self, message: &str) -> Error {
        Error::at(self.key, ErrorKind::InvalidInput, message)
    }
}

fn encode<'b, F: Format, V: Storable>(
    value: &V,
    out: &'b mut Buffer,
) -> Result<Option<&'b [u8]>, Flaw> {
    Ok(F::encode_faithfully::<Own<V>>(value, &Rules::NONE, out, &mut Vec::new(), usize::MAX)?
        .of(out))
}

impl fmt::Debug for Upgrade<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, from, .. } = self;
        f.debug_struct("Upgrade").field("key", key).field("from", from).finish_non_exhaustive()
    }
}
