use std::fmt;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[cfg(feature = "bincode")]
use super::Bincode;
use super::adapter::Own;
use super::flaw::Flaw;
use super::format::{Format, Storable, absent};
use super::guard::Notes;
use super::rules::Rules;
use super::unpacked::Unpacked;
use super::{Buffer, Json, Text};
use crate::entity::{FieldSpec, Layout, Schema};
use crate::model::{Error, ErrorKind, Key, Patch, Result};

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
    schema: &'static Schema,
    key: &'a Key,
    from: u32,
    unpacked: &'a mut Unpacked,
    /// The names that it has used, which the commit must check.
    touched: Mutex<Vec<String>>,
}

impl<'a> Upgrade<'a> {
    /// Runs `function`. Whatever it fails with, the record is unreadable to the caller.
    pub(super) fn run(
        function: fn(&mut Upgrade<'_>) -> Result<()>,
        schema: &'static Schema,
        key: &'a Key,
        from: u32,
        unpacked: &'a mut Unpacked,
    ) -> Result<()> {
        let mut upgrade = Self { schema, key, from, unpacked, touched: Mutex::default() };
        let outcome = function(&mut upgrade);
        upgrade.unpacked.touched = upgrade.touched.into_inner();
        outcome.map_err(|error| {
            let message = format!("the upgrade from schema {from} failed: {}", error.message());
            Error::at(key, ErrorKind::Unreadable, message)
        })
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

        let Layout::Bincode { fingerprint } = self.schema.layout else {
            return Err(self.misuse("`repack` is for entities packed in bincode; use `set`"));
        };
        let new = convert(self.read::<Bincode, Old>(PACKED_FIELD)?);
        let mut packed = Buffer::new();
        encode::<Bincode, New>(&new, &mut packed)
            .map_err(|flaw| flaw.unstorable::<New>(self.key, PACKED_FIELD))?;
        let mut edits = Patch::default();
        edits.set(PACKED_FIELD, &packed);
        edits.set(SHAPE_FIELD, fingerprint.as_bytes());
        self.unpacked.edit(edits);
        Ok(())
    }

    fn named_layout(&self) -> Result<Layout> {
        match self.schema.layout {
            Layout::Bincode { .. } => Err(self.misuse("packed bincode has no names; use `repack`")),
            layout => Ok(layout),
        }
    }

    fn spec(&self, name: &str) -> Option<&'static FieldSpec> {
        self.schema.fields.iter().find(|spec| spec.name == name && !spec.flatten)
    }

    fn touch(&self, name: &str) {
        // The members of packed JSON are all in one hash field.
        if !matches!(self.schema.layout, Layout::Json) {
            self.touched.lock().push(name.into());
        }
    }

    fn read<F: Format, V: Storable>(&self, name: &str) -> Result<V> {
        self.touch(name);
        let fields = &self.unpacked.fields;
        let aliased = self.spec(name).and_then(|spec| spec.find(fields)).map(|(_, bytes)| bytes);
        let value = aliased.or(fields.get(name)).map_or_else(
            || absent::<Own<V>>(None),
            |bytes| F::decode::<Own<V>>(bytes, &Notes::default()),
        );
        value.map_err(|flaw| flaw.unreadable::<V>(self.key, name))
    }

    fn write(&mut self, name: &str, bytes: Option<&[u8]>) -> Result<()> {
        if self.schema.reserves(name) {
            return Err(self.misuse(&format!("field `{name}` is reserved")));
        }
        self.touch(name);
        let mut edits = Patch::default();
        match (self.spec(name), bytes) {
            (Some(spec), _) => spec.assign(bytes, &self.unpacked.fields, &mut edits),
            (None, Some(bytes)) => edits.set(name, bytes),
            (None, None) => edits.remove(name),
        }
        self.unpacked.edit(edits);
        Ok(())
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
