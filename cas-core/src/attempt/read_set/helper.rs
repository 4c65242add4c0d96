//! Records of the library's own, which join a transaction beside its entities.

use tokio::time::Instant;

use super::{ReadSet, Work, used_too_late};
use crate::attempt::Call;
use crate::backend::{Action, Effect, Lapse};
use crate::engine::{Guess, Run};
use crate::model::{Key, Record, Result, Scope};

impl ReadSet {
    /// A key that is where the commit will be, unless the attempt has touched none.
    pub(in crate::attempt) fn settle_place(&self) -> Result<Option<Key>> {
        let work = &mut *self.work()?;
        if let Some(key) = work.effects.first().map(Effect::key) {
            work.place.assume(key);
        }
        Ok(work.place.key().cloned())
    }

    /// Adds a record to the read set. Its key must be in the slot of the others.
    pub(in crate::attempt) async fn read_helper(&self, key: &Key, guess: Guess) -> Result<Record> {
        let admit = |work: &mut Work, key: &Key| {
            work.place.assume(key);
            Ok(())
        };
        Ok(self.view_key(key.clone(), &Scope::WHOLE, guess, admit).await?.record)
    }

    /// Writes a record that has been read. Without a `lapse`, it stays for as long as it would have.
    pub(in crate::attempt) fn write_helper(
        &self,
        key: &Key,
        action: Action,
        lapse: Option<Lapse>,
    ) -> Result<()> {
        let mut work = self.work()?;
        let viewed = work.reads.get_mut(key).and_then(|read| read.viewed.as_mut());
        viewed.ok_or_else(used_too_late)?.edit.then(action, None);
        work.effects.extend(lapse.map(|lapse| Effect::Lapse(Box::new(lapse))));
        Ok(())
    }

    /// Awaits `errand`, which does not count as a part of the run.
    ///
    /// A crowd would wait for it call by call, so the locks are given up. They are kept for a run that
    /// is too slow to repeat, unless the errand `needs_locks` itself.
    pub(in crate::attempt) async fn aside<T>(
        &self,
        call: &Call<'_>,
        needs_locks: bool,
        errand: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let since = Instant::now();
        {
            let work = self.work()?;
            let length = (since - self.began).saturating_sub(work.queuing);
            if self.has_lock() && (needs_locks || Run { length, reading: work.reading }.is_quick())
            {
                self.context.engine.with(|state| {
                    call.unlock(&mut state.keys);
                    work.reads.values().for_each(|read| state.keys.unlock(read.id, self.ticket.id));
                });
            }
        }
        let output = errand.await;
        self.work()?.queuing += since.elapsed();
        output
    }
}
