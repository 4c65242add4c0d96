//! Committing an attempt.

use tokio::time::{Instant, timeout_at};

use super::Call;
use super::retry::{History, Standing};
use crate::engine::{Footing, Joined, NotJoined, Proposal, Run, Setback, Signal};
use crate::model::{Error, ErrorKind, Result};

/// Whether an attempt stands. If it does, this has the drift of the call's first key.
pub(super) type Verdict = Result<u64, Setback>;

/// Where a call is in its loop.
#[derive(Default)]
pub(super) struct Progress {
    pub history: History,
    /// What it has taken for the present attempt.
    pub standing: Standing,
    /// Whether its turn must be renewed while its closure runs.
    pub renews: bool,
    pub needs: Footing,
    /// Present while it waits for a group.
    pub joined: Option<Joined>,
    /// The failure to name if the deadline passes.
    pub cause: Option<Error>,
}

/// What became of a proposal that was offered to the merge rules.
enum Offer {
    Joined,
    Overtaken,
    /// It can be offered again after the signal.
    Blocked(Box<(Proposal, Signal)>),
}

impl Call<'_> {
    /// Proposes an attempt's writes at once, and waits for their commit.
    #[inline]
    pub(super) fn commit(
        &mut self,
        mut proposal: Proposal,
        run: Run,
        ended: Instant,
    ) -> impl Future<Output = Result<Verdict>> {
        let writes = proposal.writes();
        proposal.needs = self.progress.needs;
        self.progress.history.note_run(run, !proposal.effects.is_empty());
        if !proposal.effects.is_empty() {
            self.context.trim_later(&proposal.effects, ended);
        }
        for edit in &proposal.edits {
            if let Ok(at) = self.pinned.binary_search_by_key(&edit.key, |it| it.id) {
                self.pinned[at].seen = edit.seen;
                self.pinned[at].is_contended |= edit.action.writes();
            }
        }
        let deadline = self.commit_deadline(run, ended);
        let offer = deadline.and_then(|by| Ok((by, self.offer(proposal, by)?)));
        async move {
            let (deadline, mut offer) = offer?;
            loop {
                offer = match offer {
                    Offer::Joined => return self.await_verdict(writes, ended, deadline).await,
                    Offer::Overtaken => return Ok(Err(Setback::Overtaken)),
                    Offer::Blocked(blocked) => {
                        Box::pin(self.offer_later(blocked, deadline)).await?
                    }
                };
            }
        }
    }

    /// A closure that started in time has its commit, and time for it, even if it ends late. If it
    /// had not, then under overload every call would reach the front just in time to be wasted.
    #[inline]
    fn commit_deadline(&mut self, run: Run, ended: Instant) -> Result<Instant> {
        let policy = &self.context.policy;
        let least = ended + policy.grace();
        match self.progress.standing {
            // Its closure cannot run again, so the commit may need several tries of its own.
            Standing::Lease if self.stats.retries == 0 => {
                self.ticket.deadline = least.max(self.ticket.deadline + run.length);
            }
            _ if run.length > policy.deadline => return Err(self.timed_out()),
            _ => {}
        }
        Ok(self.ticket.deadline.max(least))
    }

    #[inline]
    fn offer(&mut self, mut proposal: Proposal, deadline: Instant) -> Result<Offer> {
        let (call, replicas) = (self.ticket.id, self.context.replicas);
        let joined = self.context.engine.while_open(|state| {
            // A lease's closure tells nothing about those that follow it.
            if self.progress.standing != Standing::Lease {
                state.keys.note_run(&proposal, self.progress.history.last_run);
            }
            let joined = state.keys.propose(call, &mut proposal, replicas, deadline);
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
        Ok(match joined {
            Ok(joined) => {
                self.progress.joined = Some(joined);
                Offer::Joined
            }
            Err(NotJoined::Overtaken) => Offer::Overtaken,
            Err(NotJoined::Blocked(signal)) => Offer::Blocked(Box::new((proposal, signal))),
        })
    }

    async fn offer_later(
        &mut self,
        blocked: Box<(Proposal, Signal)>,
        by: Instant,
    ) -> Result<Offer> {
        timeout_at(by, blocked.1.wait()).await.map_err(|_| self.timed_out())?;
        self.offer(blocked.0, by)
    }

    async fn await_verdict(
        &mut self,
        writes: bool,
        since: Instant,
        by: Instant,
    ) -> Result<Verdict> {
        let joined = self.progress.joined.as_ref().expect("the proposal has joined a group");
        let Ok(event) = timeout_at(by, joined.signal.wait()).await else {
            let withdrawn = self.context.engine.with(|state| state.keys.merger.withdraw(joined));
            self.progress.joined = None;
            return Err(if writes && !withdrawn { self.unanswered() } else { self.timed_out() });
        };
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
        let (merged, resends) = (joined.merged, event.resends);
        self.progress.joined = None;
        match &verdict {
            Ok(_) => self.count(writes.then_some(Ok(())), merged, resends),
            Err(Setback::Failed(error)) => {
                self.count(writes.then_some(Err(error)), merged, resends)
            }
            Err(_) => self.count(None, merged, resends),
        }
        if verdict.is_err() {
            self.progress.history.note_commit_wait(since.elapsed());
        }
        Ok(verdict)
    }

    /// Adds an answered request to the statistics. It has a `write` if it was to store something.
    #[inline]
    pub(super) fn count(&mut self, write: Option<Result<(), &Error>>, merged: bool, resends: u32) {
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
    pub(super) fn unanswered(&mut self) -> Error {
        self.stats.unknown_outcomes += 1;
        let message = "the deadline passed before the commit was answered";
        Error::at(&self.key, ErrorKind::OutcomeUnknown, message)
    }

    pub(super) fn timed_out(&self) -> Error {
        self.progress.cause.clone().unwrap_or_else(|| self.caller().timed_out())
    }
}
