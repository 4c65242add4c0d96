//! Making an entity's entries those of its record: after it has expired, been evicted, or been
//! edited by an outsider.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::checks::SiteChecks;
use super::entry::Entries;
use super::indexes::Indexes;
use super::lookup::{IndexAnswer, Question};
use super::reindex::Reindex;
use super::site::Site;
use super::suspect::{Mends, Suspect};
use crate::backend::{Action, Commit, CommitOutcome, Expected, Lookup, Sought, Span, Step};
use crate::entity::{IndexSpec, KeyParts};
use crate::kernel::{Extras, FailedCheck, Remedies};
use crate::model::{Key, Record, Result, Scope};

/// The expired owners that one round takes from each partition.
const EXPIRED_AT_ONCE: usize = 256;
/// Writes that set an expiry start a sweep this often at most.
const SWEEP_PAUSE: Duration = Duration::from_secs(1);
/// Another sweep may start beside one that has taken this long, since its runtime may be gone.
const LONGEST_SWEEP: Duration = Duration::from_secs(60);
/// One try may bring the record, and one may have to spoil another type's indexes.
const TRIES: usize = 3;

impl Indexes {
    /// Mending an entity spoils the indexes that this type lacks, which a query must not do.
    pub(super) fn reader_mends(&self, answers: &[IndexAnswer]) -> Mends {
        let knows_all =
            |it: &IndexAnswer| it.status.others_than(self.family.indexes).next().is_none();
        if answers.iter().all(knows_all) { Mends::Any } else { Mends::OnlyGone }
    }

    /// The entries that the entity in `record` should have.
    pub(super) fn entries_in(&self, key: &Key, record: &Record) -> Result<Entries> {
        self.family.entries_in(KeyParts::of(key, self.context.namespace().root_of(key)), record)
    }

    /// Gives how many were mended. An entity that cannot be read, or keeps changing, is left alone.
    pub(super) async fn mend(&self, mut suspects: Vec<Suspect>, mends: Mends) -> Result<usize> {
        let (call, mut mended, mut sites) = (self.begin("index")?, 0, HashMap::default());
        let deadline = call.info.deadline;
        for _ in 0..TRIES {
            let plan = |it: Suspect| Some((self.mending(&it, mends, &mut sites)?, it));
            let (reindexes, sent): (Vec<_>, Vec<_>) = suspects.drain(..).filter_map(plan).unzip();
            let notes = self.notes_of(&reindexes).await?;
            let plans = reindexes.iter().zip(notes).zip(&sent);
            let (commits, remedies): (Vec<_>, Vec<_>) =
                plans.map(|((reindex, note), it)| commit_of(reindex, &note, it, deadline)).unzip();
            let answered = self.context.commit_upkeep(commits).await;
            for (((commit, outcome), remedies), suspect) in
                answered.into_iter().zip(remedies).zip(sent)
            {
                match outcome? {
                    CommitOutcome::Conflict(mut found) => {
                        suspects.extend(found.pop().map(|record| Suspect { record, ..suspect }));
                    }
                    CommitOutcome::Failed(mut failures) => {
                        // The next try reads the note again, which is the only check that is not shared.
                        failures.retain(|failure| failure.check >= commit.checks.len());
                        FailedCheck::remedy_all(&remedies.of(&commit, &failures), deadline).await?;
                        suspects.push(suspect);
                    }
                    outcome => mended += usize::from(outcome.is_applied()),
                }
            }
        }
        Ok(mended)
    }

    /// `sites` keeps the checks that have been made so far, by their roots.
    fn mending(
        &self,
        Suspect { key, record, stale }: &Suspect,
        mends: Mends,
        sites: &mut HashMap<String, Arc<SiteChecks>>,
    ) -> Option<Reindex> {
        let after = match mends {
            _ if is_gone(record) => Entries::default(),
            Mends::Any => self.entries_in(key, record).ok()?,
            Mends::OnlyGone => return None,
        };
        let root = self.context.namespace().root_of(key);
        let checks =
            sites.entry(root.into()).or_insert_with(|| Arc::new(SiteChecks::new(self, root)));
        let (checks, key, before, claims) =
            (checks.clone(), key.clone(), stale.clone(), Entries::default());
        Some(Reindex { checks, key, before, after, claims, retimes: true, is_refresh: true })
    }

    async fn notes_of(&self, reindexes: &[Reindex]) -> Result<Vec<Entries>> {
        let lookups = Vec::from_iter(reindexes.iter().map(|Reindex { checks, key, .. }| Lookup {
            key: &checks.site.owners,
            sought: Sought::Field(checks.site.owner_of(key)),
        }));
        let found = self.context.kernel.backend.look_up(&lookups).await.into_iter();
        found.map(|it| Ok(Entries::from_bytes(&it?.values.pop().unwrap_or_default()))).collect()
    }

    /// [`mend`](Self::mend) that waits out an outage.
    pub(super) async fn mend_patiently(
        &self,
        suspects: Vec<Suspect>,
        mends: Mends,
    ) -> Result<usize> {
        self.begin("index")?.query(|| self.mend(suspects.clone(), mends)).await
    }

    /// The entries in `span`, once those of entities that had expired before now are gone.
    ///
    /// It fails if `index` is given and is not built.
    pub(super) async fn count(&self, index: Option<&IndexSpec>, span: &Span) -> Result<u64> {
        let (sites, began) = (self.sites()?, Instant::now());
        let questions = Vec::from_iter(sites.iter().map(|site| {
            let expired = Lookup { key: &site.expiries, sought: Sought::Due(0..EXPIRED_AT_ONCE) };
            let count = Lookup { key: &site.entries, sought: Sought::Count(span) };
            Question { site, lookups: vec![expired, count] }
        }));
        loop {
            // Entities that expire meanwhile are not waited for, or a busy type would never be counted.
            let elapsed = Duration::from_millis(began.elapsed().as_millis() as u64);
            let answers = self.ask_in(index, &questions).await?;
            let each_site = sites.iter().zip(&answers);
            let expired =
                Vec::from_iter(each_site.flat_map(|(site, it)| self.expired(site, it, elapsed)));
            if expired.is_empty()
                || self.mend_patiently(expired, self.reader_mends(&answers)).await? == 0
            {
                return Ok(answers.iter().map(|answer| answer.found[1].count).sum());
            }
        }
    }

    /// The entities that were due to expire at least `ago` ago. The backend counts whole milliseconds.
    fn expired(
        &self,
        site: &Site,
        answer: &IndexAnswer,
        ago: Duration,
    ) -> impl Iterator<Item = Suspect> {
        let due =
            answer.found[0].due.iter().filter(move |(_, it)| *it + Duration::from_millis(1) >= ago);
        due.map(|(owner, _)| Suspect {
            key: Key::new([&*site.root, &String::from_utf8_lossy(owner)].concat())
                .with_ids(self.family.ids_in),
            record: Record::default(),
            stale: Entries::default(),
        })
    }

    /// Clears away the entries of expired entities in the background, so that they do not pile up
    /// where nobody asks for them.
    pub(super) fn sweep_if_due(&self) {
        let (mut next, now) = (self.upkeep.next_sweep.lock(), Instant::now());
        if next.is_some_and(|next| now < next) {
            return;
        }
        *next = Some(now + LONGEST_SWEEP);
        let indexes = self.for_upkeep();
        tokio::spawn(async move {
            if let Err(error) = indexes.count(None, &Span::default()).await {
                tracing::debug!(%error, "could not sweep the entries of expired entities");
            }
            *indexes.upkeep.next_sweep.lock() = Some(Instant::now() + SWEEP_PAUSE);
        });
    }
}

fn is_gone(record: &Record) -> bool {
    record.is_absent() || record.is_other_type()
}

/// A commit that checks the suspect's record, and gives it the entries that follow from that.
fn commit_of(
    reindex: &Reindex,
    note: &Entries,
    suspect: &Suspect,
    deadline: Instant,
) -> (Commit, Remedies) {
    let expected = Expected { record: suspect.record.clone(), scope: Scope::WHOLE };
    let (step, mut extras) =
        (Step::new(suspect.key.clone(), expected, Action::Keep), Extras::default());
    if !is_gone(&suspect.record) {
        extras.share(Arc::clone(&reindex.checks.knows_all));
    }
    reindex.add_with_note(note, &step, &mut extras);
    let mut commit = Commit::new([step], deadline);
    let remedies = extras.move_into(&mut commit);
    (commit, remedies)
}
