//! Where each field of an entity is stored in its record.

use crate::entity::codec::{SCHEMA_FIELD, SHAPE_FIELD, Shape};
use crate::model::{Patch, Record};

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

impl Layout {
    /// Whether `name` belongs to the library or to the entity's `counter`, so that no field may have it.
    #[inline]
    pub(super) fn reserves(&self, is_string: bool, counter: Option<&str>, name: &str) -> bool {
        let is_bookkeeping = name == SCHEMA_FIELD || counter == Some(name);
        match self {
            Self::Hash => is_bookkeeping || [Record::VERSION_FIELD, SHAPE_FIELD].contains(&name),
            Self::Json => is_bookkeeping && is_string,
            Self::Bincode { .. } => false,
        }
    }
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

    pub(super) fn has_name(&self, name: &str) -> bool {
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
