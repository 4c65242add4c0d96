//! What becomes of a write that indexes have objected to.

use std::slice;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::{Instant, timeout_at};

use super::{Indexes, Mends, Suspect};
use crate::attempt::Call;
use crate::backend::index::{
    Entries, Family, IndexEntry, IndexKeys, Lookup, Objection, Sought, Span,
};
use crate::engine::{Edit, Objected};
use crate::model::{Error, ErrorKind, Key, Result};

/// The resolution of timers.
const TICK: Duration = Duration::from_millis(1);

impl Call<'_> {
    /// Removes the cause so that the write can be tried again, or gives the error that ends it.
    pub(in crate::attempt) async fn answer(&self, objected: &Objected) -> Result<()> {
        let (mut indexes, deadline) =
            (Indexes::of_writer(self.context, objected.family), self.ticket.deadline);
        // Its first wait then ends just before the call does, with an error that names the cause.
        indexes.context.policy.deadline = deadline.saturating_duration_since(Instant::now() + TICK);
        timeout_at(deadline, indexes.answer(objected)).await.map_err(|_| self.timed_out())?
    }
}

impl Indexes {
    async fn answer(&self, objected: &Objected) -> Result<()> {
        let Objected { key, objection, .. } = objected;
        let root = self.context.namespace().root_of(key);
        match objection {
            Objection::NotOpen => self.open().await,
            Objection::NotBuilt(claim) => {
                let index = self.family.index(claim.iter().next().and_then(IndexEntry::index));
                let keys = &IndexKeys::new(root, self.family);
                let sought = Sought::Entries { limit: 0, descending: false };
                self.look_up_in(index, &[Lookup { keys, span: Span::all(), sought }])
                    .await
                    .map(drop)
            }
            Objection::Taken(rival) => self.challenge(key, root, rival).await,
        }
    }

    /// Only its record tells whether the owner of an entry still has the value.
    async fn challenge(&self, claimant: &Key, root: &str, rival: &Entries) -> Result<()> {
        let entry = rival.iter().next().unwrap_or(IndexEntry::SENTINEL);
        let Some(key) = entry.key_in(root).map(|it| it.with_ids(self.family.ids_in)) else {
            return Err(self.family.duplicate(claimant, entry));
        };
        let record = self.read(slice::from_ref(&key)).await?.remove(0);
        match self.entries_in(&key, &record) {
            Ok(entries) if entries.contains(entry) => Err(self.family.duplicate(claimant, entry)),
            // For all that is known, a record that cannot be read has it.
            Err(_) if !record.is_other_type() => Err(self.family.duplicate(claimant, entry)),
            _ => self
                .mend_patiently(vec![Suspect { key, record, stale: rival.clone() }], Mends::Any)
                .await
                .map(drop),
        }
    }
}

impl Family {
    /// The other entity is not named, since its id may be as private as the value.
    pub(crate) fn duplicate(&self, key: &Key, entry: IndexEntry<'_>) -> Error {
        let name = self.index(entry.index()).map_or("", |index| index.name);
        let message = format!("`{name}` is unique, and another entity has the same value");
        Error::at(key, ErrorKind::Duplicate, message).with_constraint(name)
    }
}

/// Fails if a transaction leaves two of its own entities with a value that one of them claims.
pub(in crate::attempt) fn refuse_shared_claims<'e>(
    edits: impl Iterator<Item = (&'e Key, &'e Edit)> + Clone,
) -> Result<()> {
    let reindexed =
        edits.filter_map(|(key, it)| Some((key, it.indexing.as_ref()?.family, it.reindex()?)));
    let mut claimants = HashMap::default();
    for (key, family, reindex) in reindexed.clone() {
        claimants.extend(reindex.claims.iter().map(|it| ((family.name, it.up_to_name()), key)));
    }
    for (key, family, reindex) in reindexed.filter(|_| !claimants.is_empty()) {
        for entry in reindex.entries.iter() {
            match claimants.get(&(family.name, entry.up_to_name())) {
                Some(&claimant) if claimant != key => return Err(family.duplicate(claimant, entry)),
                _ => {}
            }
        }
    }
    Ok(())
}
