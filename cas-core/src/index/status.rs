//! Which indexes can be trusted.

use crate::entity::{IndexId, IndexSpec};
use crate::model::Record;

/// Which indexes of a family can be trusted, in one partition.
///
/// An index has a field while it is being built, which holds a token of that build, and afterwards.
/// A write that does not keep the index removes the field, so a build that it spoilt cannot finish.
#[derive(Clone, Debug, Default)]
pub(super) struct Status {
    /// The record under the status key.
    pub record: Record,
    /// Whether the entries and the owners both have their sentinel, and so were never evicted.
    pub is_intact: bool,
}

impl Status {
    /// Set once it is known whether the type had entities. Until then none can be indexed, since it
    /// would be taken for one from before.
    pub const OPEN_FIELD: &str = "open";
    /// What that field holds.
    pub const OPEN: &str = "1";
    /// What the field of each index begins with.
    pub const INDEX_PREFIX: &str = "index:";
    /// What the field of a complete index holds.
    pub const BUILT: &str = "built";

    /// The name of the field of an index.
    pub fn field(index: IndexId) -> String {
        format!("{}{:08x}", Self::INDEX_PREFIX, index.0)
    }

    /// Whether the index has an entry for every entity.
    pub fn has_built(&self, index: IndexId) -> bool {
        self.is_intact && self.record.get(Self::field(index)) == Some(Self::BUILT.as_bytes())
    }

    pub fn is_open(&self) -> bool {
        self.record.get(Self::OPEN_FIELD).is_some()
    }

    /// The fields of the indexes that it has, but for the `known` ones.
    pub fn others_than(&self, known: &'static [IndexSpec]) -> impl Iterator<Item = &[u8]> {
        let is_known =
            move |name: &[u8]| known.iter().any(|it| Self::field(it.id).as_bytes() == name);
        let names = self.record.fields().map(|(name, _)| name);
        names.filter(move |name| name.starts_with(Self::INDEX_PREFIX.as_bytes()) && !is_known(name))
    }
}
