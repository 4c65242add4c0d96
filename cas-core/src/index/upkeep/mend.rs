//! Making the entries of entities those of their records.

use std::sync::Arc;

use foldhash::HashSet;
use futures_util::future::try_join_all;

use super::suspect::{Mending, Noted, Purpose, Suspect};
use crate::backend::{CommitOutcome, Lookup, Sought};
use crate::entity::KeyParts;
use crate::entity::codec::KeyKind;
use crate::index::entry::{Entries, IndexEntry};
use crate::index::indexes::Indexes;
use crate::index::status::Listing;
use crate::index::view::SiteView;
use crate::kernel::{Call, Guess, Standing};
use crate::model::{Error, ErrorKind, Key, Record, Result};

/// One try may bring the record, one the status, and one may leave a shared index.
const TRIES: usize = 4;

/// What came of mending some suspects.
#[derive(Default)]
pub(crate) struct Mended {
    /// How many commits were applied.
    pub(in crate::index) applied: usize,
    /// How many of those changed the entries in this build's indexes.
    pub changed: u64,
    /// Why some entities lack entries.
    pub problems: Vec<Error>,
    /// The unique entries that were added, and the key of each.
    unique: Vec<(Key, Vec<u8>)>,
    /// Those that kept changing.
    left: Vec<Suspect>,
}

impl Indexes {
    /// Gives the entities that a scan has found the entries of their records.
    pub async fn refresh(&self, scanned: Vec<(Key, KeyKind, Record)>) -> Result<Mended> {
        let is_entity = |(key, kind, record): &(Key, KeyKind, Record)| {
            let at = KeyParts::of(key, self.root_of(key));
            !record.is_absent()
                && !record.is_other_type()
                && (self.family.admits)(*kind, at, record)
        };
        let suspect = |(key, _, record)| Suspect { key, record, stale: None };
        let suspects = scanned.into_iter().filter(is_entity).map(suspect).collect();
        self.for_upkeep().mend(suspects, Purpose::Build).await
    }

    pub(in crate::index) async fn mend(
        &self,
        suspects: Vec<Suspect>,
        purpose: Purpose,
    ) -> Result<Mended> {
        let mut mended = self.mend_patiently(suspects, purpose).await?;
        if purpose != Purpose::Repair {
            let leased =
                mended.left.drain(..).map(|suspect| self.mend_under_lease(suspect, purpose));
            for more in try_join_all(Vec::from_iter(leased)).await? {
                mended.applied += more.applied;
                mended.changed += more.changed;
                mended.problems.extend(more.problems);
                mended.unique.extend(more.unique);
            }
        }
        Ok(mended)
    }

    /// For entities that were written without their entries, and so may break a rule. What mending them has
    /// shown is logged, and kept for `prepare`.
    pub(super) async fn report(
        &self,
        Mended { changed, problems, unique, .. }: Mended,
    ) -> Result<()> {
        self.shared.memory.findings.lock().indexed += changed;
        for error in problems.into_iter().chain(self.duplicates_among(&unique).await?) {
            if self.context.kernel.may_warn() {
                tracing::warn!(%error, "an entity does not fit its indexes");
            }
            self.shared.memory.findings.lock().count(error);
        }
        Ok(())
    }

    /// A hot entity changes before any commit that compares it, unless its writers are held back.
    async fn mend_under_lease(&self, suspect: Suspect, purpose: Purpose) -> Result<Mended> {
        let key = suspect.key.clone();
        let mut call = Call::begin(&self.context, &self.shared.topic, "index", key.clone())?;
        self.context.kernel.with(|state| call.pin(&mut state.keys, Guess::Nothing));
        call.prepare(Standing::Lease).await?;
        let mended = self.mend_patiently(vec![suspect], purpose).await;
        call.end_lease().await;
        let mut mended = mended?;
        if !mended.left.is_empty() {
            let message = "the entity cannot be indexed while another client keeps changing it";
            mended.problems.push(Error::at(&key, ErrorKind::Conflict, message));
        }
        Ok(mended)
    }

    /// Waits out an outage.
    async fn mend_patiently(&self, suspects: Vec<Suspect>, purpose: Purpose) -> Result<Mended> {
        self.begin("index")?.query(|| self.mend_promptly(suspects.clone(), purpose)).await
    }

    pub(in crate::index) async fn mend_promptly(
        &self,
        suspects: Vec<Suspect>,
        purpose: Purpose,
    ) -> Result<Mended> {
        let mut mended = Mended { left: suspects, ..Mended::default() };
        for _ in 0..TRIES {
            if !mended.left.is_empty() {
                self.try_to_mend(purpose, &mut mended).await?;
            }
        }
        Ok(mended)
    }

    /// Sends one commit for each suspect that is left.
    async fn try_to_mend(&self, purpose: Purpose, mended: &mut Mended) -> Result<()> {
        let (suspects, call) = (std::mem::take(&mut mended.left), self.begin("index")?);
        let views = Vec::from_iter(suspects.iter().map(|it| self.view(self.root_of(&it.key))));
        let noted = self.noted(&suspects, &views).await?;
        let (mut commits, mut sent) = (Vec::new(), Vec::new());
        for ((suspect, view), noted) in suspects.into_iter().zip(&views).zip(noted) {
            let mut mending = suspect.mending(view, &noted, purpose, call.info.deadline);
            if let Some(commit) = mending.commit.take() {
                commits.push(commit);
                sent.push((suspect, view, mending));
            } else {
                mended.problems.extend(mending.problem);
            }
        }
        let mut outdated = HashSet::default();
        let answered = self.context.commit_upkeep(commits).await;
        for ((_, outcome), (suspect, view, mending)) in answered.into_iter().zip(sent) {
            match outcome? {
                // The record was read after the mark was, so this is as good as was asked for.
                CommitOutcome::Conflict(_) if purpose == Purpose::CatchUp && !mending.is_wrong => {}
                CommitOutcome::Conflict(mut found) => {
                    mended.left.extend(found.pop().map(|record| Suspect { record, ..suspect }));
                }
                outcome if outcome.is_applied() && !mending.leaves_index => {
                    mended.count(suspect.key, mending);
                }
                _ => {
                    outdated.insert(&*view.site.root);
                    mended.left.push(suspect);
                }
            }
        }
        let relearning = outdated.into_iter().map(|root| self.status_at(root));
        try_join_all(Vec::from_iter(relearning)).await.map(drop)
    }

    async fn noted(&self, suspects: &[Suspect], views: &[Arc<SiteView>]) -> Result<Vec<Noted>> {
        let marks_of = |(suspect, view): (&Suspect, &Arc<SiteView>)| {
            let mark = |(_, id)| Listing::Index(id).mark(view.parts_of(&suspect.key));
            Vec::from_iter(view.borrowed().map(mark))
        };
        let marks = Vec::from_iter(suspects.iter().zip(views).map(marks_of));
        let mut lookups = Vec::with_capacity(suspects.len());
        for ((suspect, view), marks) in suspects.iter().zip(views).zip(&marks) {
            let (site, owner) = (&view.site, view.site.owner_of(&suspect.key));
            let is_there = |mark| Lookup { key: &site.entries, sought: Sought::Member(mark) };
            lookups.extend(marks.iter().map(Vec::as_slice).map(is_there));
            lookups.push(Lookup { key: &site.owners, sought: Sought::Field(owner) });
        }
        let found = self.context.kernel.backend.look_up(&lookups).await;
        let mut found = found.into_iter().collect::<Result<Vec<_>>>()?.into_iter();
        let noted = |marks: &Vec<_>| {
            let is_marked =
                found.by_ref().take(marks.len()).map(|it| it.values.len()).sum::<usize>();
            let note = found.next().and_then(|mut it| it.values.pop()).unwrap_or_default();
            Noted { note: Entries::from_bytes(&note), is_marked: is_marked > 0 }
        };
        Ok(marks.iter().map(noted).collect())
    }

    /// An error for each of the `added` entries whose value another entity had already.
    async fn duplicates_among(&self, added: &[(Key, Vec<u8>)]) -> Result<Vec<Error>> {
        let rivals = |(key, entry): &(Key, Vec<u8>)| {
            (self.view(self.root_of(key)), IndexEntry(entry).rivals())
        };
        let rivals = Vec::from_iter(added.iter().map(rivals));
        let lookups = Vec::from_iter(rivals.iter().map(|(view, span)| Lookup {
            key: &view.site.entries,
            sought: Sought::Members { span, limit: 2, descending: false },
        }));
        let (found, mut duplicates) = (self.look_up(&lookups).await?, Vec::new());
        for (((key, entry), (view, _)), found) in added.iter().zip(&rivals).zip(found) {
            // Of two that were added together, the later is the duplicate.
            let came_first = |other: &&Vec<u8>| {
                *other < entry || *other > entry && !added.iter().any(|(_, it)| it == *other)
            };
            if let Some(other) = found.values.iter().find(came_first)
                && let Some((_, holder)) = view.subject_of(other)
                && Box::pin(self.is_still_held(view, IndexEntry(other))).await?
            {
                duplicates.push(view.duplicate_of(key, IndexEntry(entry), &holder));
            }
        }
        Ok(duplicates)
    }
}

impl Mended {
    fn count(&mut self, key: Key, Mending { is_wrong, unique, problem, .. }: Mending) {
        self.applied += 1;
        self.changed += u64::from(is_wrong);
        self.problems.extend(problem);
        self.unique.extend(unique.iter().map(|entry| (key.clone(), entry.0.to_vec())));
    }
}
