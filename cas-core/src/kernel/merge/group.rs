//! Proposals that have been merged into one commit.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Footing, KeyId, Tick};
use crate::backend::Commit;
use crate::kernel::{Derived, Extras, Remedies, Signal};

/// A large group has several signals, so that its callers can be woken in parts.
const CALLS_PER_SIGNAL: usize = 16;

/// Names one group for good. Its place is used again, but its tick never is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GroupId {
    pub(super) place: usize,
    pub(super) made: Tick,
}

/// Proposals that share keys, merged into one commit. They succeed or fail together.
pub(super) struct Group {
    pub(super) made: Tick,
    /// Its steps. The `extras` join it when it is sent.
    pub commit: Commit,
    pub extras: Extras,
    pub members: Members,
    /// How many of its keys have a request in flight. It is sent once none has.
    pub keys_in_flight: usize,
    /// How many of its callers still wait for it.
    pub(super) waiting: usize,
    pub(super) replicas: u32,
    /// The worst footing that a proposal in it has, and the best that one needs.
    pub(super) footing: Footing,
    pub(super) needs: Footing,
}

/// Whom the outcome of a group's commit concerns.
pub(crate) struct Members {
    /// One for each step of the commit.
    pub keys: SmallVec<[Member; 1]>,
    /// Each with the number of proposals whose callers listen to it.
    pub(super) signals: SmallVec<[(Signal, usize); 1]>,
    pub bytes: usize,
    pub(super) remedies: Remedies,
}

/// A key's part in a group.
pub(crate) struct Member {
    pub id: KeyId,
    /// The state that the group's step checks, and the one that it leaves.
    pub(super) before: Tick,
    pub(super) after: Tick,
    pub(super) size: usize,
    pub(super) derived: Option<Box<dyn Derived>>,
}

/// A proposal's place in a group.
pub(crate) struct Joined {
    pub signal: Signal,
    /// Whether other proposals were there first.
    pub merged: bool,
    /// A key of the proposal, which leads to its group even if that is united with another.
    pub(super) key: Option<KeyId>,
    pub(super) group: GroupId,
}

/// Why a proposal was not accepted.
pub(crate) enum NotJoined {
    /// It came too late, and the attempt must be made again.
    Overtaken,
    /// A group is in the way. It can be proposed again after this signal.
    Blocked(Signal),
}

impl Members {
    pub(in crate::kernel) fn proposals(&self) -> usize {
        self.signals.iter().map(|(_, proposals)| proposals).sum()
    }
}

impl Group {
    #[inline]
    pub fn add_caller(&mut self) -> Signal {
        let signals = &mut self.members.signals;
        if signals.last().is_some_and(|(_, calls)| *calls >= CALLS_PER_SIGNAL) {
            signals.push((Signal::default(), 0));
        }
        let (signal, calls) = signals.last_mut().expect("a group has a signal");
        (*calls, self.waiting) = (*calls + 1, self.waiting + 1);
        Arc::clone(signal)
    }
}
