//! The indexes of an entity type, for the layers that do not know the type.

use std::any::TypeId;

use super::{Values, encoding_of};
use crate::entity::Versioned;
use crate::entity::codec::{self, KeyKind};
use crate::model::{
    Entries, Error, ErrorKind, IdFinder, IndexId, Key, MAX_VALUES_LEN, Record, Result,
};

/// What the derive learned about one index.
#[derive(Clone, Copy, Debug)]
pub struct IndexSpec {
    /// Its name in `INDEXES`.
    pub name: &'static str,
    /// What it is known by in the store.
    pub id: IndexId,
    /// Whether two entities cannot have the same values in it.
    pub is_unique: bool,
    /// Whether entities that have the same values in it are sure to have the same hash tag.
    pub is_within_tag: bool,
    /// The names under which its fields are stored.
    pub fields: &'static [&'static str],
}

impl IndexSpec {
    /// An index whose fields have these encodings. An upgrade may change any value, so the schema
    /// number is part of its id. Its name is not.
    pub const fn id_of(schema: u32, is_unique: bool, fields: &[u64]) -> IndexId {
        let parts = [schema as u64, is_unique as u64, encoding_of("fields", fields)];
        IndexId(encoding_of("index", &parts) as u32)
    }
}

/// The entities under one form of key, and the indexes that one type of this build has on them.
#[derive(Debug)]
pub struct Family {
    /// The form of the keys, as in `order:<id>`. It has braces only if all keys share that hash tag.
    pub name: &'static str,
    /// There may be none.
    pub indexes: &'static [IndexSpec],
    pub(crate) type_id: fn() -> TypeId,
    /// What the names of the entities begin with.
    pub(crate) names_begin: fn() -> String,
    pub(crate) key_kind: fn(&str, &Key) -> KeyKind,
    pub(crate) ids_in: IdFinder,
    pub(crate) entries_in: fn(KeyParts<'_>, &Record) -> Result<Entries>,
}

/// A key, taken apart.
#[derive(Clone, Copy)]
pub(crate) struct KeyParts<'a> {
    pub key: &'a Key,
    /// All that comes before the entity's name.
    pub prefix: &'a str,
    /// The end of `prefix`, from where its scopes begin.
    pub scope: &'a str,
}

impl<'a> KeyParts<'a> {
    /// `root` is the part of `key` before its scope.
    pub fn of(key: &'a Key, root: &str) -> Self {
        let scope = codec::leading_scopes(&key.as_str()[root.len()..]);
        Self { key, prefix: &key.as_str()[..root.len() + scope.len()], scope }
    }
}

impl Family {
    #[inline]
    pub(crate) fn of<T: Versioned>() -> &'static Self {
        const {
            &Self {
                name: T::SCHEMA.family,
                indexes: T::SCHEMA.indexes,
                type_id: TypeId::of::<T>,
                names_begin: || codec::keys_begin::<T>(""),
                key_kind: codec::key_kind::<T>,
                ids_in: codec::ids_in::<T>,
                entries_in: entries_in::<T>,
            }
        }
    }

    pub(crate) fn index(&self, id: Option<IndexId>) -> Option<&'static IndexSpec> {
        self.indexes.iter().find(|index| Some(index.id) == id)
    }
}

/// The entries of the entity in `record`. They follow what is stored, which an adapter may have rounded.
pub(crate) fn entries_in<T: Versioned>(place: KeyParts<'_>, record: &Record) -> Result<Entries> {
    if T::SCHEMA.indexes.is_empty() || record.is_absent() {
        return Ok(Entries::default());
    }
    entries_of(place, &codec::decode::<T>(place.prefix, place.key, record)?)
}

pub(crate) fn entries_of<T: Versioned>(place: KeyParts<'_>, entity: &T) -> Result<Entries> {
    let (mut entries, name) = (Entries::default(), &place.key.as_str()[place.prefix.len()..]);
    for (number, index) in T::SCHEMA.indexes.iter().enumerate() {
        let mut values = Values::new();
        entity.__index(number, &mut values);
        match values.bytes() {
            Some(values) if values.len() > MAX_VALUES_LEN => {
                let name = index.name;
                let message =
                    format!("the values for index `{name}` are over {MAX_VALUES_LEN} bytes");
                return Err(Error::at(place.key, ErrorKind::InvalidInput, message));
            }
            Some(values) => entries.add(place.scope, index.id, values, name),
            None => {}
        }
    }
    Ok(entries)
}
