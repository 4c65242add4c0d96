//! Batches of commits, one for each group.

use std::collections::VecDeque;
use std::time::Duration;

use super::kind::{Batch, FULL_AT_BYTES};
use super::sizes::Sizes;
use crate::backend::{Backend, Commit, CommitOutcome};
use crate::kernel::merge::{GroupId, Members, Merger, Tick};
use crate::kernel::queue::Keys;
use crate::model::{ErrorKind, Result};

/// A batch is for crowds if its commits have this many callers on average.
const CALLERS_IN_A_CROWD: usize = 2;

pub(super) struct Commits {
    commits: Vec<Commit>,
    members: Vec<Members>,
}

impl Batch for Commits {
    type Job = GroupId;
    type Outcome = CommitOutcome;

    const CUT_SHORT: ErrorKind = ErrorKind::OutcomeUnknown;

    fn callers(group: &GroupId, merger: &mut Merger) -> usize {
        merger.callers_of(*group)
    }

    fn cut(jobs: &mut VecDeque<GroupId>, full_at: usize, keys: &mut Keys, _: &Sizes) -> Self {
        let room = jobs.len().min(full_at);
        let mut batch =
            Self { commits: Vec::with_capacity(room), members: Vec::with_capacity(room) };
        let (mut items, mut bytes) = (0, 0);
        while let Some(group) = jobs.pop_front_if(|_| items < full_at && bytes < FULL_AT_BYTES) {
            if let Some((commit, members)) = keys.take_group(group) {
                items += commit.steps.len() + commit.writes.len();
                bytes += members.bytes;
                batch.commits.push(commit);
                batch.members.push(members);
            }
        }
        batch
    }

    fn len(&self) -> usize {
        self.commits.len()
    }

    async fn send(&self, backend: &dyn Backend, replicas: u32) -> Vec<Result<CommitOutcome>> {
        backend.commit(&self.commits, replicas).await
    }

    fn settle(&self, outcomes: &[Result<CommitOutcome>], sent: Tick, keys: &mut Keys) {
        for ((commit, members), outcome) in self.commits.iter().zip(&self.members).zip(outcomes) {
            keys.settle_commit(commit, members, outcome, sent);
        }
    }

    /// This errs on the long side: a whole call takes two or three times its closure's run, which
    /// includes decoding and encoding.
    fn crowd_call_time(&self, keys: &Keys) -> Option<Duration> {
        let callers: usize = self.members.iter().map(Members::proposals).sum();
        let key = self.members.first()?.keys.first()?;
        (callers >= CALLERS_IN_A_CROWD * self.len()).then(|| 4 * keys.last_run(key.id).length)
    }

    /// The callers of a group hear through its signals.
    fn reply(self, _: Vec<Result<CommitOutcome>>) {}
}
