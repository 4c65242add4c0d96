//! How indexes are kept, and what a backend is asked about them.
//!
//! All indexes of a [`Family`] share four keys in each partition. A commit tells an entity's entries
//! as a whole, and the backend knows which they replace. So the old ones go even if the record had
//! expired, could not be read, or was edited by an outsider.

mod lookup;
mod reindex;
mod status;

pub use lookup::{Found, Lookup, Sought};
pub(crate) use reindex::Keeps;
pub use reindex::{Findings, Indexing, Objection, Reindex};
pub use status::Status;

pub use crate::entity::index::{Family, IndexSpec};
pub use crate::model::{Entries, IndexEntry, IndexId, Span};
use crate::model::{HELPER_PREFIX, Key};

/// Where the indexes of one family are kept in one partition.
#[derive(Clone, Debug)]
pub struct IndexKeys {
    /// A record: the [`Status`].
    pub status: Key,
    /// A sorted set of every [`IndexEntry`].
    pub entries: Key,
    /// A hash from each owner, which is an entity's key without its root, to its [`Entries`].
    pub owners: Key,
    /// A sorted set of the owners that expire, by the backend's time in milliseconds.
    pub expiries: Key,
    /// Never holds anything. A script that claims a value touches it, for those who watch it.
    pub claims: Key,
    root_len: usize,
}

impl IndexKeys {
    /// `root` is what comes before the scope and the name in the keys of the partition.
    pub fn new(root: &str, family: &Family) -> Self {
        let key = |kind| Self::key(root, kind, family);
        Self {
            status: Self::status_key(root, family),
            entries: key("entries"),
            owners: key("owners"),
            expiries: key("expiries"),
            claims: key("claims"),
            root_len: root.len(),
        }
    }

    /// Only [`status`](Self::status), which is all that a type without indexes needs.
    pub fn status_key(root: &str, family: &Family) -> Key {
        Self::key(root, "indexes", family)
    }

    /// The owner of the sentinel, which is the status.
    pub fn sentinel_owner(&self) -> &str {
        &self.status.as_str()[self.root_len..]
    }

    fn key(root: &str, kind: &str, family: &Family) -> Key {
        Key::new([root, HELPER_PREFIX, ":", kind, ":", family.name].concat())
    }
}
