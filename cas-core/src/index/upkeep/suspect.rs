//! An entity whose entries may be wrong, and the commit that puts them right.

use std::sync::Arc;

use tokio::time::Instant;

use crate::backend::{Action, Check, Commit, Expected, Guard, Operation, Predicate, Step, Write};
use crate::entity::IndexId;
use crate::index::entry::{Entries, IndexEntry};
use crate::index::roles::Reliance;
use crate::index::status::{Listing, Status, Trust};
use crate::index::view::SiteView;
use crate::index::write::{Move, Reindex};
use crate::kernel::Extras;
use crate::model::{Error, Key, Record, Result, Scope};

#[derive(Clone)]
pub(in crate::index) struct Suspect {
    pub key: Key,
    /// What it is thought to be. The commit checks that.
    pub record: Record,
    /// The entry or the mark that gave it away. It is removed, unless it is right.
    pub stale: Option<Vec<u8>>,
}

/// Why suspects are mended, which decides what happens to one that keeps changing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::index) enum Purpose {
    /// Nothing depends on it, so it is left alone.
    Repair,
    /// Its note must be right. If that is so already, it can keep its mark.
    CatchUp,
    /// Its entries must be written, since the sorted set may lack what its note has.
    Build,
}

/// What the backend has for a suspect, as read after its record.
pub(super) struct Noted {
    pub note: Entries,
    /// Whether it is marked for an index that [may have to be left](SiteView::borrowed).
    pub is_marked: bool,
}

/// What is to be done about a suspect.
pub(super) struct Mending {
    /// Without one, nothing.
    pub commit: Option<Commit>,
    /// Whether the commit moves the build to an index of its own, so that the suspect is still to be mended.
    pub leaves_index: bool,
    /// Whether the note has other entries in this build's indexes than it should.
    pub is_wrong: bool,
    /// The unique entries that it gains.
    pub unique: Entries,
    /// Why it lacks some of its entries.
    pub problem: Option<Error>,
}

impl SiteView {
    /// The indexes of earlier schemas that this build uses, and is not yet sure that it can.
    pub(super) fn borrowed(&self) -> impl Iterator<Item = (usize, IndexId)> {
        self.roles.own.iter().filter_map(|own| match *own {
            Reliance { trust: Trust::Built | Trust::Missing, .. } => None,
            Reliance { listing: Listing::Schema(id, _), index, .. } => Some((index, id)),
            Reliance { listing: Listing::Index(_), .. } => None,
        })
    }

    /// Checks that no earlier schema has written since this view found its indexes fit to share. Otherwise an
    /// entry that looks wrong may be right for that schema, and must not be replaced.
    fn still_shares_as_seen(&self) -> impl Iterator<Item = Check> {
        let is_relied_on = |own: &&Reliance| {
            matches!(own.listing, Listing::Schema(..)) && own.trust == Trust::Built
        };
        self.roles.own.iter().filter(is_relied_on).map(|own| {
            let (field, value) = (own.listing.field().into(), Some(Status::BUILT.into()));
            let predicate = Predicate::FieldIs { field, value };
            Check { key: self.site.status.clone(), predicate, guard: Guard::OwnKey }
        })
    }
}

impl Suspect {
    /// One that is thought to be gone.
    pub fn absent(key: Key, stale: Option<Vec<u8>>) -> Self {
        Self { key, record: Record::default(), stale }
    }

    fn is_gone(&self) -> bool {
        self.record.is_absent() || self.record.is_other_type()
    }

    /// The entries that follow from its record, and why some are lacking. It fails if that cannot be read.
    pub fn entries(&self, view: &SiteView) -> Result<(Entries, Option<Error>)> {
        if self.is_gone() || view.roles.ids.is_empty() {
            return Ok(Default::default());
        }
        let (family, at) = (view.family, view.parts_of(&self.key));
        Ok(family.entries_of(&view.roles.ids, at, &*(family.decode)(at, &self.record)?))
    }

    pub(super) fn mending(
        &self,
        view: &Arc<SiteView>,
        Noted { note, is_marked }: &Noted,
        purpose: Purpose,
        deadline: Instant,
    ) -> Mending {
        let noted = || note.iter().filter(|entry| view.index_of(*entry).is_some());
        // A record that cannot be read keeps its entries, and so its unique values.
        let (after, problem) =
            self.entries(view).unwrap_or_else(|error| (noted().collect(), Some(error)));
        let lacking = after.iter().filter(|entry| !note.contains(*entry));
        let differing = lacking.clone().chain(noted().filter(|entry| !after.contains(*entry)));
        let differing = Vec::from_iter(differing.filter_map(IndexEntry::index));
        let is_wrong = !differing.is_empty();
        let unique = lacking.filter(|entry| view.is_unique(*entry)).collect();
        let mut mending = Mending { commit: None, leaves_index: false, is_wrong, unique, problem };

        let is_upgraded = !self.is_gone() && !(view.family.is_current)(&self.record);
        let is_changed_by_upgrade = |&(_, id): &(usize, IndexId)| {
            is_upgraded
                && !is_marked
                && view.status.trust(Listing::Index(id)).is_complete()
                && differing.contains(&id)
        };
        let is_only_checked = purpose == Purpose::Build
            && view.roles.own.iter().any(|own| own.trust == Trust::Building)
            && view.roles.ids.iter().all(|&id| view.status.trust(Listing::Index(id)).is_complete());
        if let Some((index, id)) = view.borrowed().find(is_changed_by_upgrade) {
            mending.commit = Some(self.leave(view, index, id, note, deadline));
            mending.leaves_index = true;
        } else if is_wrong || !is_only_checked {
            let mut commit = self.reindex(view, note, after, deadline);
            if is_upgraded && is_wrong {
                commit.checks.extend(view.still_shares_as_seen());
            }
            mending.commit = Some(commit);
        }
        mending
    }

    fn reindex(
        &self,
        view: &Arc<SiteView>,
        note: &Entries,
        after: Entries,
        deadline: Instant,
    ) -> Commit {
        let before = self.stale.iter().map(|member| IndexEntry(member)).collect();
        let change = Move { before, after, retimes: true, is_mending: true, ..Move::default() };
        let (key, earlier_views) = (self.key.clone(), Vec::new());
        let reindex = Reindex { view: Arc::clone(view), earlier_views, key, change: Some(change) };
        let (mut commit, mut extras) = (self.comparison(deadline), Extras::default());
        if !self.is_gone() {
            extras.share(Arc::clone(&view.checks.knows_all));
        }
        reindex.add_with_note(note, &commit.steps[0], &mut extras);
        extras.move_into(&mut commit);
        commit
    }

    /// This build's upgrade changes a value in the index `id`. Earlier builds still need the index as it
    /// is, so this begins another under the build's own schema number.
    fn leave(
        &self,
        view: &SiteView,
        index: usize,
        id: IndexId,
        note: &Entries,
        deadline: Instant,
    ) -> Commit {
        let (site, schema) = (&view.site, view.family.schema);
        let own: Vec<u8> = Listing::Index(view.family.indexes[index].id_in(schema)).field().into();
        let field_is = |key: &Key, field, value, guard| Check {
            key: key.clone(),
            predicate: Predicate::FieldIs { field, value },
            guard,
        };
        let note = (!note.is_empty()).then(|| note.as_bytes().into());
        let operations = [
            Operation::SetField { field: own.clone(), value: new_token() },
            Operation::RemoveField(Listing::Schema(id, schema).field().into()),
        ];
        Commit {
            checks: vec![
                field_is(&site.owners, site.owner_of(&self.key).into(), note, Guard::None),
                field_is(&site.status, own, None, Guard::OwnKey),
            ],
            writes: operations
                .map(|operation| Write { key: site.status.clone(), operation })
                .into(),
            ..self.comparison(deadline)
        }
    }

    fn comparison(&self, deadline: Instant) -> Commit {
        let expected = Expected { record: self.record.clone(), scope: Scope::WHOLE };
        Commit::new([Step::new(self.key.clone(), expected, Action::Keep)], deadline)
    }
}

/// What tells one build of an index from the next, and one report of its progress.
pub(super) fn new_token() -> Vec<u8> {
    format!("{:016x}", rand::random::<u64>()).into()
}
