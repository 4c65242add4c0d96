//! Indexes as the derive declares them. All that is done with them is in the `index` folder.

use std::fmt;

use smallvec::SmallVec;
use storekey::Encode;
use xxhash_rust::const_xxh3::xxh3_64_with_seed;

/// Names one definition of an index. Changing its fields or their types makes another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexId(pub(crate) u32);

/// What the derive learned about one index.
#[derive(Clone, Copy, Debug)]
pub struct IndexSpec {
    /// Its name in `INDEXES`.
    pub name: &'static str,
    /// A hash of its fields or its closure, and of their types. Its name is no part of that.
    pub definition: u64,
    /// Its id in schema 1.
    pub id: IndexId,
    /// Whether two entities cannot have the same values in it.
    pub is_unique: bool,
    /// Whether entities that have the same values in it are sure to have the same hash tag.
    pub is_within_tag: bool,
    /// The names under which its fields are stored. A closure may read any field.
    pub fields: Option<&'static [&'static str]>,
    /// How many values a key has.
    pub width: usize,
    /// Whether one entity can have several keys in it.
    pub has_many_keys: bool,
}

impl IndexSpec {
    /// The id of an index that was made in `schema`.
    pub const fn id_of(schema: u32, is_unique: bool, definition: u64) -> IndexId {
        IndexId(encoding_of("index", &[schema as u64, is_unique as u64, definition]) as u32)
    }

    pub(crate) fn id_in(&self, schema: u32) -> IndexId {
        Self::id_of(schema, self.is_unique, self.definition)
    }
}

/// The keys of one entity in one index.
pub type KeyList = SmallVec<[Values; 1]>;

/// The values of one key, while they are being written.
#[derive(Clone, Default)]
pub struct Values {
    bytes: SmallVec<[u8; 48]>,
    absence: Absence,
    /// Whether a value was one that has no bytes: NaN, or a `None` that is not kept.
    pub(crate) has_gap: bool,
    /// Whether the index does not allow for that.
    pub(crate) is_refused: bool,
}

/// What an index does with an entity that has `None` for one of its values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Absence {
    /// The entity is not in the index. That goes for NaN too.
    #[default]
    LeavesOut,
    /// The entity cannot be written. That goes for NaN too.
    Refuses,
    /// It is a value, before all others. NaN is refused.
    SortsFirst,
}

impl Values {
    /// Adds the value that `encode` writes.
    #[inline]
    pub fn add(&mut self, absence: Absence, encode: impl FnOnce(&mut Self)) {
        let had_gap = self.has_gap;
        self.absence = absence;
        encode(self);
        self.is_refused |= self.has_gap && !had_gap && absence != Absence::LeavesOut;
    }

    pub(crate) fn push(&mut self, value: &(impl Encode + ?Sized)) {
        storekey::encode(&mut self.bytes, value).expect("writing to memory does not fail");
    }

    /// Begins an `Option`.
    pub(crate) fn push_presence(&mut self, is_present: bool) {
        match self.absence {
            Absence::SortsFirst => self.bytes.push(is_present.into()),
            Absence::LeavesOut | Absence::Refuses => self.has_gap |= !is_present,
        }
    }

    /// No value's bytes begin with another's, so inverting them reverses their order.
    pub(crate) fn push_reversed(&mut self, encode: impl FnOnce(&mut Self)) {
        let start = self.bytes.len();
        encode(self);
        self.bytes[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }

    /// Takes off the byte that ends a text, which leaves what all longer texts begin with.
    pub(crate) fn leave_text_open(&mut self) {
        self.bytes.pop();
    }

    /// The bytes, unless there is a gap.
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        (!self.has_gap).then_some(&self.bytes)
    }
}

impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Values").finish_non_exhaustive()
    }
}

/// A hash of `name` and `parts`. It is stored, so it must never change.
pub const fn encoding_of(name: &str, parts: &[u64]) -> u64 {
    let (mut hash, mut index) = (xxh3_64_with_seed(name.as_bytes(), 0), 0);
    while index < parts.len() {
        hash = xxh3_64_with_seed(&parts[index].to_be_bytes(), hash);
        index += 1;
    }
    hash
}
