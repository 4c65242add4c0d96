//! What becomes of a write when one of the index layer's checks has failed.

use std::slice;
use std::sync::Weak;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use crate::backend::Predicate;
use crate::index::entry::{Entries, IndexEntry};
use crate::index::indexes::{Indexes, SharedIndexes};
use crate::index::memory::KnownNote;
use crate::index::upkeep::{Purpose, Suspect};
use crate::index::view::{Cause, SiteView};
use crate::kernel::{FailedCheck, Remedy};
use crate::model::Result;

/// The resolution of timers.
const TICK: Duration = Duration::from_millis(1);

pub(super) struct IndexRemedy {
    pub indexes: Weak<SharedIndexes>,
    pub cause: Cause,
}

impl Remedy for IndexRemedy {
    fn apply<'a>(
        &'a self,
        failed: &'a FailedCheck,
        deadline: Instant,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let Some(mut indexes) = self.indexes.upgrade().map(Indexes::from) else {
                return Ok(());
            };
            // Its first wait then ends just before the call does, with an error that names the cause.
            indexes.context.policy.deadline =
                deadline.saturating_duration_since(Instant::now() + TICK);
            indexes.remedy(&self.cause, failed, deadline - TICK).await
        })
    }

    /// A rival may be an entry that this commit would have removed, had it known the note.
    fn is_premise(&self) -> bool {
        !matches!(self.cause, Cause::Rival { .. })
    }
}

impl Indexes {
    async fn remedy(&self, cause: &Cause, failed: &FailedCheck, deadline: Instant) -> Result<()> {
        let root = self.root_of(&failed.check.key);
        let first = failed.found.first().map_or(&[][..], Vec::as_slice);
        match cause {
            Cause::OtherStatus => self.status_at(root).await.map(drop),
            Cause::NotIntact => match self.status_at(root).await?.is_intact {
                true => Ok(()),
                false => self.await_build_until(deadline).await,
            },
            Cause::NotReady { index, claimant } => {
                let (since, answer) = (self.tick()?, self.status_at(root).await?);
                let (scope, answers) = (answer.view.parts_of(claimant).scope, [answer]);
                self.vouch_for(&answers, *index, scope, &mut Some(since), deadline).await.map(drop)
            }
            Cause::OtherNote => {
                if let Predicate::FieldIs { field: owner, .. } = &failed.check.predicate {
                    let key = self.view(root).key_of(owner);
                    self.shared.memory.keep_note(key, KnownNote::Whole(Entries::from_bytes(first)));
                }
                Ok(())
            }
            Cause::Rival { claimant } => {
                let (view, rival) = (self.view(root), IndexEntry(first));
                match self.is_still_held(&view, rival).await? {
                    true => Err(view.duplicate(claimant, rival)),
                    false => Ok(()),
                }
            }
        }
    }

    /// Whether the owner of `entry` still has its value, which only the record tells. If not, the entry is
    /// mended away.
    pub(in crate::index) async fn is_still_held(
        &self,
        view: &SiteView,
        entry: IndexEntry<'_>,
    ) -> Result<bool> {
        let Some((_, key)) = view.subject_of(entry.0) else { return Ok(true) };
        let record = self.begin("find")?.read_all(slice::from_ref(&key)).await?.remove(0);
        let suspect = Suspect { key, record, stale: Some(entry.0.into()) };
        // For all that is known, a record that cannot be read has it.
        if suspect.entries(view).map_or(true, |(entries, _)| entries.contains(entry)) {
            return Ok(true);
        }
        self.mend(vec![suspect], Purpose::Repair).await.map(|_| false)
    }
}
