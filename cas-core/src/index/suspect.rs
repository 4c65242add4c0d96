//! Entities whose entries may be wrong.

use super::entry::Entries;
use crate::model::{Key, Record};

#[derive(Clone)]
pub(super) struct Suspect {
    pub key: Key,
    /// What it is thought to be. The commit checks that.
    pub record: Record,
    /// The entry that gave it away.
    pub stale: Entries,
}

/// Which suspects may be mended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mends {
    Any,
    /// Those that no longer exist.
    OnlyGone,
}
