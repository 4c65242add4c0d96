//! Where the indexes of one type are kept in one partition.

use crate::entity::Family;
use crate::model::{HELPER_PREFIX, Key};

#[derive(Clone)]
pub(super) struct Site {
    /// What the keys of the partition begin with, before any scope.
    pub root: String,
    /// A record: the [`Status`](super::status::Status).
    pub status: Key,
    /// A sorted set of every entry and every mark.
    pub entries: Key,
    /// A hash from each *owner*, which is an entity's key without the root, to its note.
    pub owners: Key,
    /// A sorted set of the owners that expire, by the time at which they do.
    pub expiries: Key,
    /// The token that guards claims of unique values, and notes that several builds write.
    pub claims: Key,
    /// A hash with the progress of each build. Only the first site has one.
    pub builds: Key,
    /// A sorted set of the listings, by when a store last used each. Only the first site has one.
    pub uses: Key,
}

impl Site {
    pub fn new(root: &str, family: &Family) -> Self {
        Self::named(root, family.name)
    }

    /// The site whose entries are under `key`, if there is one. `root` is what `key` begins with.
    pub fn of_entries(root: &str, key: &Key) -> Option<Self> {
        let name = key.as_str()[root.len()..].strip_prefix(HELPER_PREFIX)?;
        Some(Self::named(root, name.strip_prefix(":entries:")?))
    }

    fn named(root: &str, family: &str) -> Self {
        let key = |kind| Key::new([root, HELPER_PREFIX, ":", kind, ":", family].concat());
        Self {
            root: root.into(),
            status: key("indexes"),
            entries: key("entries"),
            owners: key("owners"),
            expiries: key("expiries"),
            claims: key("claims"),
            builds: key("builds"),
            uses: key("uses"),
        }
    }

    /// The owner that stands for `key`. That of the status owns the sentinel.
    pub fn owner_of<'k>(&self, key: &'k Key) -> &'k [u8] {
        &key.as_str().as_bytes()[self.root.len()..]
    }
}
