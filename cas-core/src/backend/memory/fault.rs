//! The faults that a test has staged.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

use crate::backend::Commit;
use crate::model::{ErrorKind, Key};

/// A mishap for [`MemoryStore::inject`](crate::MemoryStore::inject) to stage.
///
/// All but an outage strike the next write, unless they are aimed [at a type](Self::at) or at the
/// [nth write](Self::nth). A write here is one commit, which calls that were merged share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The write loses as if to another process, so its closure runs again.
    Conflict,
    /// The write ends in [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
    UnknownOutcome {
        /// Whether it is in fact applied.
        applied: bool,
    },
    /// The write fails at once with this kind of error. It is applied only if the kind is
    /// [`NotReplicated`](crate::ErrorKind::NotReplicated).
    Error(ErrorKind),
    /// The store cannot be reached for this long, starting now. If it is aimed, it starts at its write.
    Outage(Duration),
}

/// Says whether a key is one that a fault is meant for.
pub(crate) type Target = Box<dyn Fn(&Key) -> bool + Send>;

/// A fault that waits for its write.
pub(crate) struct StagedFault {
    pub fault: Fault,
    /// How many more of its writes pass before it strikes.
    pub writes_to_pass: u64,
    pub target: Option<Target>,
}

#[derive(Default)]
pub(crate) struct Faults {
    pub staged: VecDeque<StagedFault>,
    outage: Option<(Instant, Duration)>,
}

impl Faults {
    pub fn begin_outage(&mut self, length: Duration) {
        self.outage = Some((Instant::now(), length));
    }

    pub(super) fn is_in_outage(&self) -> bool {
        self.outage.is_some_and(|(began, length)| began.elapsed() < length)
    }

    /// The first fault that is due at `commit`, with its place among the staged ones.
    pub(super) fn due_at(&self, commit: &Commit) -> Option<(usize, Fault)> {
        let is_due = |it: &StagedFault| it.writes_to_pass == 0 && it.is_aimed_at(commit);
        self.staged.iter().position(is_due).map(|place| (place, self.staged[place].fault))
    }

    /// Counts `commit` as one write for each fault that is aimed at it.
    pub(super) fn count(&mut self, commit: &Commit) {
        for staged in self.staged.iter_mut().filter(|it| it.is_aimed_at(commit)) {
            staged.writes_to_pass = staged.writes_to_pass.saturating_sub(1);
        }
    }
}

impl StagedFault {
    fn is_aimed_at(&self, commit: &Commit) -> bool {
        let mut written = commit.steps.iter().filter(|step| step.action.writes());
        commit.changes_anything()
            && !commit.is_upkeep
            && self.target.as_ref().is_none_or(|target| written.any(|step| target(&step.key)))
    }
}

impl fmt::Debug for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.staged.iter().map(|staged| staged.fault)).finish()
    }
}
