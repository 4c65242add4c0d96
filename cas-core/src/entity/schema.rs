use std::time::Duration;

use crate::entity::{FieldSpec, IndexSpec, Layout, Upgrade};
use crate::model::Result;

/// What the derive learned about an entity type.
#[derive(Clone, Copy, Debug)]
pub struct Schema {
    /// The part of a key between the namespace and the id, or else the whole text of `key`.
    pub prefix: &'static str,
    /// Whether the prefix was written out, rather than taken from the type's name.
    pub explicit_prefix: bool,
    /// With `key`, the text before each id field and after the last. Ids are then not escaped.
    pub pattern: Option<&'static [&'static str]>,
    /// The fields that make up the id, in key order.
    pub id: &'static [IdPart],
    /// How long a new entity lives.
    pub ttl: Option<Duration>,
    /// An integer hash field, or member of a JSON string, that counts changes, shared with other clients.
    pub counter: Option<&'static str>,
    /// Whether every writer is known to change `_version`, so that no field need be compared.
    pub trusts_version: bool,
    /// The schema number, from 1.
    pub number: u32,
    /// Brings a record of a lower schema number up to date.
    pub upgrade: Option<fn(&mut Upgrade<'_>) -> Result<()>>,
    /// Where the fields go.
    pub layout: Layout,
    /// Whether the record is a Redis string. Its layout is then a packed one.
    pub is_string: bool,
    /// The stored fields, in the order of their declaration.
    pub fields: &'static [FieldSpec],
    /// The places of `fields` as a record sorts them: shorter names first, and then by their bytes.
    pub by_name: &'static [usize],
    /// The form of the keys, under which their indexes are kept.
    pub family: &'static str,
    /// The indexes, in the order of their declaration.
    pub indexes: &'static [IndexSpec],
}

impl Schema {
    /// Whether a field is flattened.
    pub(crate) const fn flattens(&self) -> bool {
        let mut index = 0;
        while index < self.fields.len() && !self.fields[index].flatten {
            index += 1;
        }
        index < self.fields.len()
    }

    /// Whether a flattened field takes every name that no other field has.
    pub(crate) fn is_open(&self) -> bool {
        self.fields.iter().any(FieldSpec::is_open)
    }

    /// Whether `name`, among the names of the fields, is the library's own.
    pub(crate) fn reserves(&self, name: &str) -> bool {
        self.layout.reserves(self.is_string, self.counter, name)
    }

    /// Whether `name` is reserved, or is listed by a field.
    pub(crate) fn claims(&self, name: &str) -> bool {
        self.reserves(name) || self.fields.iter().any(|spec| spec.has_name(name))
    }

    /// Whether `name` goes to the flattened field at `index`.
    ///
    /// As in serde, ordinary fields come first, and flattened ones in their order.
    pub(crate) fn gives(&self, index: usize, name: &str) -> bool {
        if self.fields[index].is_open() {
            return !self.claims(name);
        }
        let precedes = |(other, spec): (usize, &FieldSpec)| {
            (!spec.flatten || other < index) && spec.has_name(name)
        };
        self.fields[index].has_name(name)
            && !self.reserves(name)
            && !self.fields.iter().enumerate().any(precedes)
    }
}

/// One segment of a key.
#[derive(Clone, Copy, Debug)]
pub struct IdPart {
    /// The index of its field in [`Schema::fields`].
    pub field: usize,
    /// Whether it stands in braces.
    pub hash_tag: bool,
    /// Whether it is in the key alone, and never written to the record.
    pub is_key_only: bool,
    /// How the value that this text reads as is written, if it reads as one.
    pub spelling: fn(&[u8]) -> Option<Vec<u8>>,
}

impl IdPart {
    /// Whether some value of the field is written exactly as `text`.
    pub(super) fn spells(&self, text: &[u8]) -> bool {
        (self.spelling)(text).is_some_and(|ours| ours == text)
    }

    /// Whether `text` reads as a value of the field, as `007` does for a number.
    pub(super) fn reads(&self, text: &[u8]) -> bool {
        (self.spelling)(text).is_some()
    }
}
