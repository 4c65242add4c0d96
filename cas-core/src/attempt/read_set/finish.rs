//! How a transaction's attempt ends.

use std::mem;

use tokio::time::Instant;

use super::ReadSet;
use crate::attempt::index::refuse_shared_claims;
use crate::attempt::limits::check_commit_size;
use crate::attempt::{Call, Offer, Timer};
use crate::backend::{Action, Effect};
use crate::engine::{Proposal, Run};
use crate::model::Result;

impl ReadSet {
    /// Fails if the attempt has given two of its entities the same unique value.
    pub(in crate::attempt) fn refuse_shared_claims(&self) -> Result<()> {
        let work = self.work()?;
        refuse_shared_claims(
            work.reads.iter().filter_map(|(key, it)| Some((key, &it.viewed.as_ref()?.edit))),
        )
    }

    /// Ends the attempt, and proposes what must be committed for its result to stand.
    pub(in crate::attempt) fn finish(
        &self,
        call: &mut Call<'_>,
        succeeded: bool,
    ) -> Result<Option<Offer>> {
        let (mut work, ended) = (self.work()?, Instant::now());
        call.failure = work.failure.filter(|_| !succeeded);
        if let Some(error) = work.unread.take().filter(|_| succeeded) {
            return Err(error);
        }
        let length = (ended - self.began).saturating_sub(work.queuing);
        let run = Run { length, reading: work.reading };
        let mut proposal =
            Proposal { effects: mem::take(&mut work.effects), ..Proposal::default() };
        let mut confirmed = true;
        for viewed in work.reads.values_mut().filter_map(|read| read.viewed.take()) {
            confirmed &= viewed.view.is_confirmed(viewed.edit.scope.trusts_version());
            proposal.edits.push(viewed.edit);
        }
        if !succeeded {
            proposal.effects.clear();
            proposal
                .edits
                .iter_mut()
                .for_each(|it| (it.action, it.indexing) = (Action::Keep, None));
        }
        if call.timer != Timer::None {
            call.timer = if succeeded && !proposal.writes() { Timer::Read } else { Timer::Write };
        }
        // Two records that were each current at some moment need never have been so together.
        let stands = !proposal.writes() && confirmed && proposal.edits.len() <= 1;
        // A transaction that only publishes goes where the name of its first outbox leads.
        let key = work.place.key().or(proposal.effects.first().map(Effect::key));
        let Some(key) = key.filter(|_| !stands).cloned() else { return Ok(None) };
        for effect in &mut proposal.effects {
            self.context.bring_effect(effect, &key)?;
        }
        check_commit_size(&key, proposal.size().max(work.bytes))?;
        // The call has the locks from here on.
        work.is_over = true;
        call.move_to(key, work.reads.values().map(|read| read.id));
        drop(work);
        call.propose(&mut proposal, run, ended).map(Some)
    }

    /// Ends an attempt that has nothing to commit.
    pub(in crate::attempt) fn abandon(&self) {
        let mut work = self.work.lock();
        if !mem::replace(&mut work.is_over, true) && self.has_lock() {
            self.context.engine.with(|state| {
                work.reads.values().for_each(|read| state.keys.unlock(read.id, self.ticket.id));
            });
        }
    }
}
