//! An entity type, for code that is not generic over it.

use super::codec::{self, KeyKind};
use super::{IndexSpec, KeyList, Versioned};
use crate::model::{Key, KeyForm, Record, Result};

/// The entities under one form of key, as one type of this build knows them.
pub(crate) struct Family {
    /// The form of the keys, as in `order:<id>`. It has braces only if all keys share that hash tag.
    pub name: &'static str,
    /// The schema number.
    pub schema: u32,
    pub indexes: &'static [IndexSpec],
    /// What the names of the entities begin with.
    pub names_begin: fn() -> String,
    pub key_kind: fn(&str, &Key) -> KeyKind,
    /// Whether a record, whose key a scan has found, is that of an entity.
    pub admits: fn(KeyKind, KeyParts<'_>, &Record) -> bool,
    /// Whether a record is of this very schema.
    pub is_current: fn(&Record) -> bool,
    /// Whether the type gives its keys a hash tag, so that many may share a partition.
    pub has_hash_tag: fn() -> bool,
    pub form: &'static KeyForm,
    pub decode: fn(KeyParts<'_>, &Record) -> Result<Box<dyn AnyEntity>>,
}

/// An entity of any type.
pub(crate) trait AnyEntity {
    /// Adds its keys for the index at that place in its family's list.
    fn index_keys(&self, index: usize, keys: &mut KeyList);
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
    pub fn of<T: Versioned>() -> &'static Self {
        const {
            &Self {
                name: T::SCHEMA.family,
                schema: T::SCHEMA.number,
                indexes: T::SCHEMA.indexes,
                names_begin: || codec::keys_begin::<T>(""),
                key_kind: codec::key_kind::<T>,
                admits: |kind, at, record| {
                    kind.admits::<T>(at.prefix, at.key, record).unwrap_or(false)
                },
                is_current: |record| codec::is_current(&T::SCHEMA, record),
                has_hash_tag: || {
                    T::SCHEMA.id.iter().any(|part| part.hash_tag) || T::SCHEMA.family.contains('{')
                },
                form: codec::key_form::<T>(),
                decode: |at, record| Ok(Box::new(codec::decode::<T>(at.prefix, at.key, record)?)),
            }
        }
    }
}

impl<T: Versioned> AnyEntity for T {
    fn index_keys(&self, index: usize, keys: &mut KeyList) {
        self.__index(index, keys);
    }
}
