//! Indexes as the derive declares them. All that is done with them is in the `index` folder.

use std::fmt;

use smallvec::SmallVec;
use storekey::Encode;
use xxhash_rust::const_xxh3::xxh3_64_with_seed;

/// Names one definition of an index. Changing its fields or their types makes another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexId(pub(crate) u32);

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

/// The values of one index entry, while they are being written.
#[derive(Clone, Default)]
pub struct Values {
    bytes: SmallVec<[u8; 48]>,
    pub(crate) has_gap: bool,
}

impl Values {
    pub(crate) const fn new() -> Self {
        Self { bytes: SmallVec::new_const(), has_gap: false }
    }

    pub(crate) fn push(&mut self, value: &(impl Encode + ?Sized)) {
        storekey::encode(&mut self.bytes, value).expect("writing to memory does not fail");
    }

    /// The bytes, unless a value was one that no index holds.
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
