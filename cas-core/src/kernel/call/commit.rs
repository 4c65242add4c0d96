//! Committing an attempt.

use std::mem;

use tokio::time::{Instant, timeout_at};

use super::Call;
use super::Standing;
use crate::kernel::{NotJoined, Proposal, Run, Setback, Signal};
use crate::model::{Error, ErrorKind, Result};

/// Whether an attempt stands. If it does, this has the drift of the call's first key.
pub(super) type Verdict = Result<u64, Setback>;

/// A proposal that has been offered to the merge rules.
pub(crate) struct Offer {
    /// Present while a group is in its way. It can be offered again after the signal.
    blocked: Option<Blocked>,
    writes: bool,
    made: Instant,
    deadline: Instant,
}

type Blocked = Box<(Proposal, Signal)>;

impl Call<'_> {
    /// Offers what a run has read and written. `ended` is when it did. This empties `proposal`.
    pub fn propose(&mut self, proposal: &mut Proposal, run: Run, ended: Instant) -> Result<Offer> {
        let writes = proposal.writes();
        proposal.needs = self.progress.needs;
        self.progress.history.note_run(run, proposal.has_other_keys());
        self.progress.has_own_checks =
            proposal.extras.as_ref().is_some_and(|it| it.has_own_checks());
        for edit in &proposal.edits {
            if let Ok(at) = self.pinned.binary_search_by_key(&edit.key, |it| it.id) {
                self.pinned[at].seen = edit.seen;
                self.pinned[at].is_contended |= edit.action.writes();
            }
        }
        let deadline = self.commit_deadline(run, ended)?;
        Ok(Offer { blocked: self.join(proposal, deadline)?, writes, made: ended, deadline })
    }

    /// Waits for the commit of `offer`.
    #[inline]
    pub async fn verdict(&mut self, offer: &mut Offer) -> Result<Verdict> {
        while let Some(blocked) = offer.blocked.take() {
            offer.blocked = Box::pin(self.join_later(blocked, offer.deadline)).await?;
        }
        let Some(joined) = &self.progress.joined else { return Ok(Err(Setback::Overtaken)) };
        match timeout_at(offer.deadline, joined.signal.wait()).await {
            Ok(_) => Ok(self.take_verdict(offer)),
            Err(_) => Err(self.withdraw(offer)),
        }
    }

    /// A closure that started in time has its commit, and time for it, even if it ends late. If it
    /// had not, then under overload every call would reach the front just in time to be wasted.
    #[inline]
    fn commit_deadline(&mut self, run: Run, ended: Instant) -> Result<Instant> {
        let policy = &self.client.policy;
        let least = ended + policy.grace();
        match self.progress.standing {
            // Its closure cannot run again, so the commit may need several tries of its own.
            Standing::Lease if self.stats.retries == 0 => {
                self.info.deadline = least.max(self.info.deadline + run.length);
            }
            _ if run.length > policy.deadline => return Err(self.timed_out()),
            _ => {}
        }
        Ok(self.info.deadline.max(least))
    }

    /// Has `proposal` join a group, unless it is overtaken. It comes back if it has to wait.
    #[inline]
    fn join(&mut self, proposal: &mut Proposal, deadline: Instant) -> Result<Option<Blocked>> {
        let (call, replicas) = (self.info.id, self.client.replicas);
        let joined = self.client.kernel.while_open(|state| {
            // A lease's closure tells nothing about those that follow it.
            if self.progress.standing != Standing::Lease {
                state.keys.note_run(proposal, self.progress.history.last_run);
            }
            let joined = state.keys.propose(call, proposal, replicas, deadline);
            match (&joined, self.progress.standing) {
                (Err(NotJoined::Blocked(_)), _) => {}
                // The next closure would spoil this one's only run if the commit had to be repeated.
                (_, Standing::Lease) => state.keys.stop_using_turn(self.pinned[0].id, call),
                (_, _) => {
                    self.unlock(&mut state.keys);
                }
            }
            joined
        })?;
        match joined {
            Ok(joined) => self.progress.joined = Some(joined),
            Err(NotJoined::Overtaken) => {}
            Err(NotJoined::Blocked(by)) => return Ok(Some(Box::new((mem::take(proposal), by)))),
        }
        Ok(None)
    }

    async fn join_later(&mut self, blocked: Blocked, deadline: Instant) -> Result<Option<Blocked>> {
        let (mut proposal, signal) = *blocked;
        timeout_at(deadline, signal.wait()).await.map_err(|_| self.timed_out())?;
        self.join(&mut proposal, deadline)
    }

    /// Leaves a group that has not been answered by the deadline, and gives the call's error.
    #[cold]
    fn withdraw(&mut self, offer: &Offer) -> Error {
        let joined = self.progress.joined.take().expect("the proposal has joined a group");
        let withdrawn = self.client.kernel.with(|state| state.keys.merger.withdraw(&joined));
        if offer.writes && !withdrawn { self.unanswered() } else { self.timed_out() }
    }

    /// What the answer to its group means for the call.
    fn take_verdict(&mut self, &Offer { writes, made, .. }: &Offer) -> Verdict {
        let joined = self.progress.joined.take().expect("the proposal has joined a group");
        let event = joined.signal.get().expect("the group has been answered");
        let first_key = self.pinned.first().map(|it| it.id);
        let drift = event.drift.iter().find(|(key, _)| Some(*key) == first_key);
        let verdict = match &event.result {
            Ok(()) => Ok(drift.map_or(0, |(_, bits)| *bits)),
            // That was about the writes of others.
            Err(Setback::Failed(error)) if error.may_have_written() && !writes => {
                Err(Setback::Overtaken)
            }
            Err(setback) => Err(setback.clone()),
        };
        let write = match &verdict {
            Ok(_) => Some(Ok(())),
            Err(Setback::Failed(error)) => Some(Err(error)),
            Err(_) => None,
        };
        self.count(write.filter(|_| writes), joined.merged, event.resends);
        if verdict.is_err() {
            self.progress.history.note_commit_wait(made.elapsed());
        }
        verdict
    }

    /// Adds an answered request to the statistics. It has a `write` if it was to store something.
    #[inline]
    pub fn count(&mut self, write: Option<Result<(), &Error>>, merged: bool, resends: u32) {
        match write.map(|write| write.map_err(Error::kind)) {
            Some(Ok(()) | Err(ErrorKind::NotReplicated)) => {
                self.stats.updates += 1;
                *if merged { &mut self.stats.merged_calls } else { &mut self.stats.commits } += 1;
            }
            Some(Err(ErrorKind::OutcomeUnknown)) => self.stats.unknown_outcomes += 1,
            Some(Err(_)) | None => {}
        }
        self.stats.resends += if merged { 0 } else { u64::from(resends) };
    }

    /// The error of a call whose deadline passed while its write was on its way.
    pub fn unanswered(&mut self) -> Error {
        self.stats.unknown_outcomes += 1;
        let message = "the deadline passed before the commit was answered";
        Error::at(&self.key, ErrorKind::OutcomeUnknown, message)
    }

    pub fn timed_out(&self) -> Error {
        self.progress.cause.clone().unwrap_or_else(|| self.caller().timed_out())
    }
}
