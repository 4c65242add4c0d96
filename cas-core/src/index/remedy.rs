//! What becomes of a write when one of the index layer's checks has failed.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::entry::{Entries, IndexEntry};
use super::indexes::Indexes;
use super::lookup::Question;
use super::site::Site;
use super::suspect::{Mends, Suspect};
use crate::backend::{Commit, Operation, Predicate, Write};
use crate::entity::IndexSpec;
use crate::kernel::{FailedCheck, Remedy};
use crate::model::{Key, Result};

/// The resolution of timers.
const TICK: Duration = Duration::from_millis(1);
/// A note is left behind only by a call that gave up. They are all forgotten once there are so many.
const MOST_REPORTED_NOTES: usize = 1 << 16;

pub(super) struct IndexRemedy {
    indexes: Indexes,
    cause: Cause,
}

/// What the failure of a check means.
pub(super) enum Cause {
    /// The status has indexes that the type lacks.
    OtherIndexes,
    NotOpen,
    NotBuilt(&'static IndexSpec),
    /// The entity has other entries than follow from its record, since it expired or an outsider wrote it.
    OtherNote,
    /// Another entity has an entry with the unique value that this one claims.
    Rival {
        claimant: Key,
    },
}

impl IndexRemedy {
    pub fn of(indexes: &Indexes, cause: Cause) -> Arc<dyn Remedy> {
        Arc::new(Self { indexes: indexes.clone(), cause })
    }
}

impl Remedy for IndexRemedy {
    fn apply<'a>(
        &'a self,
        failed: &'a FailedCheck,
        deadline: Instant,
    ) -> BoxFuture<'a, Result<()>> {
        let mut indexes = self.indexes.clone();
        // Its first wait then ends just before the call does, with an error that names the cause.
        indexes.context.policy.deadline = deadline.saturating_duration_since(Instant::now() + TICK);
        Box::pin(async move {
            let FailedCheck { check, found, .. } = failed;
            let root = indexes.context.namespace().root_of(&check.key);
            let first = found.first().map_or(&[][..], Vec::as_slice);
            match &self.cause {
                Cause::OtherIndexes => indexes.spoil(&check.key, found).await,
                Cause::NotOpen => indexes.open().await,
                Cause::NotBuilt(index) => {
                    let site = &Site::new(root, indexes.family);
                    indexes.ask_in(Some(index), &[Question::status(site)]).await.map(drop)
                }
                Cause::OtherNote => {
                    if let Predicate::FieldIs { field: owner, .. } = &check.predicate {
                        indexes.keep_note([root, &String::from_utf8_lossy(owner)].concat(), first);
                    }
                    Ok(())
                }
                Cause::Rival { claimant } => {
                    indexes.challenge(claimant, root, IndexEntry(first)).await
                }
            }
        })
    }

    /// A rival may be an entry that this commit would have removed, had it known the note.
    fn is_premise(&self) -> bool {
        !matches!(self.cause, Cause::Rival { .. })
    }
}

impl Indexes {
    /// Takes `fields` out of a status, so that their indexes are no longer trusted.
    async fn spoil(&self, status: &Key, fields: &[Vec<u8>]) -> Result<()> {
        let call = self.begin("index")?;
        let remove = |field: &Vec<u8>| Write {
            key: status.clone(),
            operation: Operation::RemoveField(field.clone()),
        };
        let spoil = || async {
            let writes = fields.iter().map(remove).collect();
            let commit = Commit { writes, ..Commit::new([], call.info.deadline) };
            self.context.commit_upkeep(vec![commit]).await.remove(0).1.map(drop)
        };
        call.query(spoil).await
    }

    fn keep_note(&self, key: String, note: &[u8]) {
        let mut notes = self.upkeep.reported_notes.lock();
        if notes.len() >= MOST_REPORTED_NOTES {
            notes.clear();
        }
        notes.insert(Key::new(key), Entries::from_bytes(note));
    }

    /// Only its record tells whether the owner of the `rival` entry still has the value.
    async fn challenge(&self, claimant: &Key, root: &str, rival: IndexEntry<'_>) -> Result<()> {
        let duplicate = || Err(self.family.duplicate(claimant, rival));
        let Some(key) = rival.key_in(root).map(|it| it.with_ids(self.family.ids_in)) else {
            return duplicate();
        };
        let record = self.read(slice::from_ref(&key)).await?.remove(0);
        match self.entries_in(&key, &record) {
            Ok(entries) if entries.contains(rival) => duplicate(),
            // For all that is known, a record that cannot be read has it.
            Err(_) if !record.is_other_type() => duplicate(),
            _ => {
                let suspect = Suspect { key, record, stale: Entries::from_iter([rival]) };
                self.mend_patiently(vec![suspect], Mends::Any).await.map(drop)
            }
        }
    }
}
