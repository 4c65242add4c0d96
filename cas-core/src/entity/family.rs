//! An entity type, for code that is not generic over it.

use super::codec::{self, KeyKind};
use super::{IndexSpec, Values, Versioned};
use crate::model::{IdFinder, Key, Record, Result};

/// The entities under one form of key, as one type of this build knows them.
pub(crate) struct Family {
    /// The form of the keys, as in `order:<id>`. It has braces only if all keys share that hash tag.
    pub name: &'static str,
    pub indexes: &'static [IndexSpec],
    /// What the names of the entities begin with.
    pub names_begin: fn() -> String,
    pub key_kind: fn(&str, &Key) -> KeyKind,
    pub ids_in: IdFinder,
    pub decode: fn(KeyParts<'_>, &Record) -> Result<Box<dyn AnyEntity>>,
}

/// An entity of any type.
pub(crate) trait AnyEntity {
    /// Writes its values for the index at that place in its family's list.
    fn index_values(&self, index: usize, values: &mut Values);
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
                indexes: T::SCHEMA.indexes,
                names_begin: || codec::keys_begin::<T>(""),
                key_kind: codec::key_kind::<T>,
                ids_in: codec::ids_in::<T>,
                decode: |at, record| Ok(Box::new(codec::decode::<T>(at.prefix, at.key, record)?)),
            }
        }
    }
}

impl<T: Versioned> AnyEntity for T {
    fn index_values(&self, index: usize, values: &mut Values) {
        self.__index(index, values);
    }
}
