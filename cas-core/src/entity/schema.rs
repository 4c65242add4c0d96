use std::time::Duration;

use crate::entity::Upgrade;
use crate::entity::codec::{SCHEMA_FIELD, SHAPE_FIELD, Shape};
use crate::entity::index::IndexSpec;
use crate::model::{Patch, Record, Result};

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
    /// An integer hash field that counts changes, shared with other clients.
    pub counter: Option<&'static str>,
    /// Whether every writer is known to change `_version`, so that no field need be compared.
    pub trusts_version: bool,
    /// The schema number, from 1.
    pub number: u32,
    /// Brings a record of a lower schema number up to date.
    pub upgrade: Option<fn(&mut Upgrade<'_>) -> Result<()>>,
    /// Where the fields go.
    pub layout: Layout,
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
        let own = [Record::VERSION_FIELD, SCHEMA_FIELD, SHAPE_FIELD];
        matches!(self.layout, Layout::Hash) && (own.contains(&name) || self.counter == Some(name))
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

/// How an entity's fields are laid out in its record.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    /// Each in a hash field of its own.
    Hash,
    /// All in one JSON object.
    Json,
    /// One after the other in bincode, which holds neither names nor types.
    Bincode {
        /// A hash of the fields' names and types.
        fingerprint: &'static str,
    },
}

/// One segment of a key.
#[derive(Clone, Copy, Debug)]
pub struct IdPart {
    /// The index of its field in [`Schema::fields`].
    pub field: usize,
    /// Whether it stands in braces.
    pub hash_tag: bool,
    /// How the value that this text reads as is written, if it reads as one.
    pub spelling: fn(&[u8]) -> Option<Vec<u8>>,
}

/// One stored field.
#[derive(Clone, Copy, Debug)]
pub struct FieldSpec {
    /// The name under which it is first written.
    pub name: &'static str,
    /// Other names under which it may be stored.
    pub aliases: &'static [&'static str],
    /// Whether it has the `bincode` attribute.
    pub bincode: bool,
    /// Whether an adapter or `skip_serializing_if` has a say in how it is stored.
    pub custom: bool,
    /// Whether its members are stored instead, each under its own name.
    pub flatten: bool,
    /// What kind of data it holds.
    pub shape: fn() -> Shape,
}

impl FieldSpec {
    /// Every name of the field, in the order in which a read tries them.
    ///
    /// Aliases come first. [`assign`](Self::assign) keeps all stored names equal, so they differ
    /// only after a later write by a build that knows nothing but the old name.
    ///
    /// A flattened field has those of its members, unless it is [open](Self::is_open).
    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        let (others, own) = match self.flatten.then(self.shape) {
            None => (self.aliases, Some(self.name)),
            Some(Shape::Members(names) | Shape::Variants(names)) => (names, None),
            Some(_) => (&[][..], None),
        };
        others.iter().copied().chain(own)
    }

    fn has_name(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    /// Whether it is flattened, and its type does not list the names of its members.
    pub(crate) fn is_open(&self) -> bool {
        self.flatten && (self.shape)() == Shape::Open
    }

    /// The name under which `record` holds this field, and its bytes.
    #[inline]
    pub(crate) fn find<'r>(&self, record: &'r Record) -> Option<(&'static str, &'r [u8])> {
        let stored = |name| Some((name, record.get(name)?));
        self.aliases.iter().copied().find_map(stored).or_else(|| stored(self.name))
    }

    /// Sets or removes this field under each of its names that `record` holds.
    pub(crate) fn assign(&self, bytes: Option<&[u8]>, record: &Record, patch: &mut Patch) {
        let mut stored = self.names().filter(|name| record.get(name).is_some());
        match bytes {
            None => stored.for_each(|name| patch.remove(name)),
            Some(bytes) if self.aliases.is_empty() => patch.set(self.name, bytes),
            Some(bytes) => {
                patch.set(stored.next().unwrap_or(self.name), bytes);
                stored.for_each(|name| patch.set(name, bytes));
            }
        }
    }
}
