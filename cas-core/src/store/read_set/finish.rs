//! How a transaction's attempt ends.

use std::mem;

use tokio::time::Instant;

use super::ReadSet;
use crate::kernel::{Call, Edit, Holder, Offer, Proposal, Run, Timer};
use crate::model::Result;
use crate::store::limits::check_commit_size;

impl ReadSet {
    /// Fails if the layer cannot commit together what the attempt has written.
    pub(in crate::store) fn verify(&self) -> Result<()> {
        let work = self.work()?;
        let edits = work.reads.values().flat_map(|read| &read.viewed).map(|viewed| &viewed.edit);
        let derived = Vec::from_iter(edits.filter_map(|edit| edit.derived.as_deref()));
        if derived.len() > 1 { self.store.catalog.layer.verify(&derived) } else { Ok(()) }
    }

    /// Ends the attempt, and proposes what must be committed for its result to stand.
    pub fn finish(&self, call: &mut Call<'_>, succeeded: bool) -> Result<Option<Offer>> {
        let (mut work, ended) = (self.work()?, Instant::now());
        call.failure = work.failure.filter(|_| !succeeded);
        if let Some(error) = work.unread.take().filter(|_| succeeded) {
            return Err(error);
        }
        let length = (ended - self.began).saturating_sub(work.queuing);
        let run = Run { length, reading: work.reading };
        let mut proposal = Proposal { is_upkeep: call.timer == Timer::None, ..Proposal::default() };
        let mut confirmed = true;
        for viewed in work.reads.values_mut().filter_map(|read| read.viewed.take()) {
            confirmed &= viewed.view.is_confirmed(viewed.edit.scope.trusts_version());
            proposal.edits.push(viewed.edit);
        }
        let key = work.settle_place();
        match &key {
            Some(key) if succeeded => {
                let (mut extras, attachments) =
                    (mem::take(&mut work.extras), mem::take(&mut work.attachments));
                self.context().add_attachments(attachments, key, &mut extras)?;
                proposal.extras = (!extras.writes.is_empty()).then(|| Box::new(extras));
            }
            _ => proposal.edits.iter_mut().for_each(Edit::discard_writes),
        }
        if call.timer != Timer::None {
            call.timer = if succeeded && !proposal.writes() { Timer::Read } else { Timer::Write };
        }
        // Two records that were each current at some moment need never have been so together.
        let stands = !proposal.writes() && confirmed && proposal.edits.len() <= 1;
        let Some(key) = key.filter(|_| !stands) else { return Ok(None) };
        check_commit_size(&key, proposal.size().max(work.bytes))?;
        // The call has the locks from here on.
        work.is_over = true;
        call.move_to(key, work.reads.values().map(|read| read.id));
        drop(work);
        call.propose(&mut proposal, run, ended).map(Some)
    }

    /// Ends an attempt that has nothing to commit.
    pub fn abandon(&self) {
        let mut work = self.work.lock();
        if !mem::replace(&mut work.is_over, true) && self.has_lock() {
            self.context().kernel.with(|state| {
                work.reads.values().for_each(|read| state.keys.unlock(read.id, self.info.id));
            });
        }
    }
}
