//! The state of a key as a call sees it.

use crate::model::Record;

/// A moment in the store's order of events. No two events share one, and none is at 0.
pub(crate) type Tick = u64;

/// Names a key for as long as it is pinned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyId(pub(in crate::kernel) usize);

/// What to take for the record of a key that is not in use, instead of reading it.
#[derive(Clone, Copy)]
pub(crate) enum Guess {
    Nothing,
    Recent,
    Absent,
}

/// Which states an attempt may see.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Latest,
    /// Only one that is [confirmed](View::is_confirmed) for a caller that does or does not trust
    /// the version.
    Confirmed {
        trusts_version: bool,
    },
}

/// The latest state of a key, as one attempt saw it.
#[derive(Clone)]
pub(crate) struct View {
    pub key: KeyId,
    pub record: Record,
    pub state: Tick,
    pub(super) is_verified: bool,
    pub(super) is_trusted: bool,
    /// Whether its fields are from before the call, and no request under way is about to compare them.
    pub is_guess: bool,
}

impl View {
    /// Whether the backend held this very record at some moment since the call began. If so, an
    /// attempt that depends on nothing else and writes nothing is complete.
    #[inline]
    pub fn is_confirmed(&self, trusts_version: bool) -> bool {
        self.is_verified && (trusts_version || !self.is_trusted)
    }
}
