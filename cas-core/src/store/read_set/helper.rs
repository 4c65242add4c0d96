//! Records of the library's own, which join a transaction beside its entities.

use tokio::time::Instant;

use super::ReadSet;
use super::reads::{Work, used_too_late};
use crate::backend::{Action, Write};
use crate::kernel::{Call, Guess, Holder, Run};
use crate::model::{Key, Record, Result, Scope};

impl ReadSet {
    /// A key that is where the commit will be, unless the attempt has touched none.
    pub fn settle_place(&self) -> Result<Option<Key>> {
        Ok(self.work()?.settle_place())
    }

    /// Adds a record to the read set. Its key must be in the slot of the others.
    pub async fn read_helper(&self, key: &Key, guess: Guess) -> Result<Record> {
        let admit = |work: &mut Work, key: &Key| {
            work.place.assume(key);
            Ok(())
        };
        Ok(self.view_key(key.clone(), &Scope::WHOLE, guess, admit).await?.record)
    }

    /// Writes a record that has been read. The commit also makes `write`, which must be in the same slot.
    pub fn write_helper(&self, key: &Key, action: Action, write: Option<Write>) -> Result<()> {
        let mut work = self.work()?;
        let viewed = work.reads.get_mut(key).and_then(|read| read.viewed.as_mut());
        viewed.ok_or_else(used_too_late)?.edit.then(action, None, None);
        work.extras.writes.extend(write);
        Ok(())
    }

    /// Awaits `errand`, which does not count as a part of the run.
    ///
    /// A crowd would wait for it call by call, so the locks are given up. They are kept for a run that
    /// is too slow to repeat, unless the errand `needs_locks` itself.
    pub async fn aside<T>(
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
                self.context().kernel.with(|state| {
                    call.unlock(&mut state.keys);
                    work.reads.values().for_each(|read| state.keys.unlock(read.id, self.info.id));
                });
            }
        }
        let output = errand.await;
        self.work()?.queuing += since.elapsed();
        output
    }
}
