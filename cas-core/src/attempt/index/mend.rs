//! Making an entity's entries those of its record: after it has expired, been evicted, or been
//! edited by an outsider.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Indexes, Site};
use crate::attempt::{Context, Topic};
use crate::backend::index::{
    Entries, Family, Found, IndexSpec, Indexing, Keeps, Lookup, Reindex, Sought, Span,
};
use crate::backend::{Action, Check, CommitOutcome, Scope, Step};
use crate::entity::index::KeyParts;
use crate::model::{Key, Record, Result};

/// The expired owners that one round takes from each partition.
const EXPIRED_AT_ONCE: usize = 256;
/// Writes that set an expiry start a sweep this often at most.
const SWEEP_PAUSE: Duration = Duration::from_secs(1);
/// Another sweep may start beside one that has taken this long, since its runtime may be gone.
const LONGEST_SWEEP: Duration = Duration::from_secs(60);

/// An entity whose entries may be wrong.
#[derive(Clone)]
pub(crate) struct Suspect {
    pub key: Key,
    /// What it is thought to be. The commit checks that.
    pub record: Record,
    /// The entry that gave it away.
    pub stale: Entries,
}

/// Which suspects may be mended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mends {
    Any,
    /// Those that no longer exist.
    OnlyGone,
}

impl Indexes {
    /// Mending an entity spoils the indexes that this type lacks, which a query must not do.
    pub(super) fn reader_mends(&self, found: &[Found]) -> Mends {
        let known = self.family.indexes;
        let knows_all = |found: &Found| found.status.others_than(known).next().is_none();
        if found.iter().all(knows_all) { Mends::Any } else { Mends::OnlyGone }
    }

    /// The entries that the entity in `record` should have.
    pub fn entries_in(&self, key: &Key, record: &Record) -> Result<Entries> {
        (self.family.entries_in)(KeyParts::of(key, self.context.namespace().root_of(key)), record)
    }

    /// Gives how many were mended. An entity that cannot be read, or keeps changing, is left alone.
    pub async fn mend(&self, mut suspects: Vec<Suspect>, mends: Mends) -> Result<usize> {
        let (call, mut mended) = (self.begin("index")?, 0);
        // A conflict brings the record, for the second try.
        for _ in 0..2 {
            let with_step = |it: Suspect| Some((self.mending(&it, mends)?, it));
            let (steps, sent): (Vec<_>, Vec<_>) = suspects.drain(..).filter_map(with_step).unzip();
            let outcomes = self.commit(steps, call.ticket.deadline).await;
            for (suspect, outcome) in sent.into_iter().zip(outcomes) {
                match outcome? {
                    CommitOutcome::Conflict(found) => {
                        suspects.extend(
                            found.into_iter().next().map(|record| Suspect { record, ..suspect }),
                        );
                    }
                    outcome => mended += usize::from(outcome.is_applied()),
                }
            }
        }
        Ok(mended)
    }

    fn mending(&self, Suspect { key, record, stale }: &Suspect, mends: Mends) -> Option<Step> {
        let is_gone = record.is_absent() || record.is_other_type();
        let entries = match mends {
            _ if is_gone => Entries::default(),
            Mends::Any => self.entries_in(key, record).ok()?,
            Mends::OnlyGone => return None,
        };
        let reindex =
            Reindex { entries, stale: stale.clone(), retimes: true, ..Reindex::default() };
        let keeps = if is_gone { Keeps::All } else { Keeps::Own };
        let indexing = Indexing::new(self.family, self.context.namespace().root_of(key), keeps);
        let check = Check { expected: record.clone(), scope: Scope::WHOLE };
        let step = Step::new(key.clone(), check, Action::Keep);
        Some(Step { indexing: Some(indexing.with(reindex)), ..step })
    }

    /// The entries in `span`, once those of entities that had expired before now are gone.
    ///
    /// It fails if `index` is given and is not built.
    pub async fn count(&self, index: Option<&IndexSpec>, span: &Span) -> Result<u64> {
        let (sites, began) = (self.sites()?, Instant::now());
        let sought = Sought::Count { most_expired: EXPIRED_AT_ONCE };
        let keys = sites.iter().map(|site| &site.keys);
        let lookups: Vec<_> =
            keys.map(|keys| Lookup { keys, span: span.clone(), sought }).collect();
        loop {
            // Entities that expire meanwhile are not waited for, or a busy type would never be counted.
            let elapsed = Duration::from_millis(began.elapsed().as_millis() as u64);
            let found = self.look_up_in(index, &lookups).await?;
            let expired = sites
                .iter()
                .zip(&found)
                .flat_map(|(site, it)| expired(self.family, site, it, elapsed));
            let expired: Vec<Suspect> = expired.collect();
            if expired.is_empty()
                || self.mend_patiently(expired, self.reader_mends(&found)).await? == 0
            {
                return Ok(found.iter().map(|found| found.count).sum());
            }
        }
    }

    /// [`mend`](Self::mend) that waits out an outage.
    pub async fn mend_patiently(&self, suspects: Vec<Suspect>, mends: Mends) -> Result<usize> {
        self.begin("index")?.query(|| self.mend(suspects.clone(), mends)).await
    }

    /// Clears away the entries of expired entities in the background, so that they do not pile up
    /// where nobody asks for them.
    pub(super) fn sweep_if_due(context: &Context, topic: &Topic, family: &'static Family) {
        let (mut next, now) = (topic.upkeep.next_sweep.lock(), Instant::now());
        if next.is_some_and(|next| now < next) {
            return;
        }
        *next = Some(now + LONGEST_SWEEP);
        let indexes = Self::of_writer(context, family).for_upkeep();
        let topic = Arc::clone(&indexes.topic);
        tokio::spawn(async move {
            if let Err(error) = indexes.count(None, &Span::default()).await {
                tracing::debug!(%error, "could not sweep the entries of expired entities");
            }
            *topic.upkeep.next_sweep.lock() = Some(Instant::now() + SWEEP_PAUSE);
        });
    }
}

/// The entities that were due to expire at least `ago` ago. The backend counts whole milliseconds.
fn expired(
    family: &Family,
    site: &Site,
    found: &Found,
    ago: Duration,
) -> impl Iterator<Item = Suspect> {
    let due = found.expired.iter().filter(move |(_, it)| *it + Duration::from_millis(1) >= ago);
    due.map(|(owner, _)| Suspect {
        key: Key::new([&*site.root, owner].concat()).with_ids(family.ids_in),
        record: Record::default(),
        stale: Entries::default(),
    })
}
