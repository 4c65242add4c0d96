//! The checks and writes that give an entity other entries, and that mark it for other builds.

use std::any::Any;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::backend::{Action, Check, Guard, Operation, Predicate, Score, Step, Ttl, Write};
use crate::index::entry::{Entries, IndexEntry};
use crate::index::memory::KnownNote;
use crate::index::roles::Reliance;
use crate::index::status::{Listing, Status, Trust};
use crate::index::view::{Cause, SiteView};
use crate::kernel::{Derived, Extras, Tick};
use crate::model::Key;

/// What a commit does to the indexes for one entity.
pub(in crate::index) struct Reindex {
    /// The view on which `change` was planned.
    pub view: Arc<SiteView>,
    /// Other views on which the commit's changes were planned, as by a second struct on the same keys.
    pub earlier_views: Vec<Arc<SiteView>>,
    pub key: Key,
    /// Without one, the entity is only marked.
    pub change: Option<Move>,
}

/// A change to an entity's entries in the indexes of this build.
#[derive(Default)]
pub(in crate::index) struct Move {
    /// The entries that it is thought to have. They are removed even if its note lacks them.
    pub before: Entries,
    /// All that it has afterwards.
    pub after: Entries,
    /// Those among them that are new and unique, so that no other entity may have their values.
    pub claims: Entries,
    /// The call that makes the claims.
    pub claimed_by: Tick,
    /// Whether its expiry must be noted afresh. That is also done when it gains its first entry.
    pub retimes: bool,
    /// Whether the record stays as it is, and even the entries that its note has are written.
    pub is_mending: bool,
}

impl Derived for Reindex {
    fn then(&mut self, later: Box<dyn Derived>) {
        let later = *(later as Box<dyn Any>).downcast::<Self>().expect("only indexes derive");
        let mut other = later.view;
        if let Some(change) = later.change {
            self.change = Some(match self.change.take() {
                Some(earlier) => earlier.then(change, &other),
                None => change,
            });
            std::mem::swap(&mut self.view, &mut other);
        }
        for view in later.earlier_views.into_iter().chain([other]) {
            if !self.views().any(|known| Arc::ptr_eq(known, &view)) {
                self.earlier_views.push(view);
            }
        }
    }

    /// A later change could give up a value before the backend had seen the claim.
    fn must_go_alone(&self) -> bool {
        self.change.as_ref().is_some_and(|change| !change.claims.is_empty())
    }

    fn add_to(&self, step: &Step, extras: &mut Extras) {
        let Some(Move { before, .. }) = &self.change else { return self.add_marks(step, extras) };
        let known = self.view.memory.take_note(&self.key).map(|known| match known {
            KnownNote::Whole(note) => note,
            KnownNote::Foreign(foreign) => before.with(foreign.iter()),
        });
        let foreign = self.add_with_note(known.as_ref().unwrap_or(before), step, extras);
        // Otherwise every commit of a hot entity would first fail on its note.
        if !foreign.is_empty() {
            self.view.memory.keep_note(self.key.clone(), KnownNote::Foreign(foreign));
        }
    }
}

impl Move {
    /// This and then `later`, which was planned on `view`.
    fn then(self, later: Self, view: &SiteView) -> Self {
        // A claim in an index that the later struct lacks must still be checked.
        let foreign_claims = self.claims.iter().filter(|it| view.index_of(*it).is_none());
        let after = if foreign_claims.clone().next().is_some() {
            later.after.with(foreign_claims)
        } else {
            later.after
        };
        let is_claim =
            |it: &IndexEntry<'_>| self.claims.contains(*it) || later.claims.contains(*it);
        let claims = after.iter().filter(is_claim).collect();
        Self { before: self.before, after, claims, retimes: self.retimes | later.retimes, ..later }
    }
}

impl Reindex {
    fn views(&self) -> impl Iterator<Item = &Arc<SiteView>> {
        [&self.view].into_iter().chain(&self.earlier_views)
    }

    /// For an entity whose note is expected to be `note`. It gives the entries that are left alone, since
    /// they are in the indexes of other builds.
    pub fn add_with_note(&self, note: &Entries, step: &Step, extras: &mut Extras) -> Entries {
        let Some(change) = &self.change else { return Entries::default() };
        let is_kept = |entry: &IndexEntry<'_>| {
            self.view.roles.is_foreign(entry.index()) && !change.after.contains(*entry)
        };
        let foreign: Entries = match self.view.roles.foreign.is_empty() || leaves_nothing(step) {
            true => Entries::default(),
            false => note.iter().filter(is_kept).collect(),
        };
        let joined = (!foreign.is_empty()).then(|| change.after.with(foreign.iter()));
        let new_note = joined.as_ref().unwrap_or(&change.after);
        self.check_note(note, change, step, extras);
        change.claims.iter().for_each(|claim| self.check_claim(claim, change.claimed_by, extras));
        self.add_marks(step, extras);
        self.replace_entries(change, note, new_note, &mut extras.writes);
        if change.retimes || note.is_empty() || new_note.is_empty() {
            extras.writes.extend(self.note_expiry(change, note, new_note, step));
        }
        foreign
    }

    fn check_note(&self, note: &Entries, change: &Move, step: &Step, extras: &mut Extras) {
        let SiteView { site, roles, checks, .. } = &*self.view;
        let owner = site.owner_of(&self.key);
        // A note changes with its record, which is watched, or else is mended. This build's own entries
        // are right in either case, but those that it only carries over for another build would be lost.
        let may_race = change.is_mending && !leaves_nothing(step) || !roles.foreign.is_empty();
        let guard = match may_race {
            true => Guard::Token { key: site.claims.clone(), part: Some(xxh3_64(owner)) },
            false => Guard::None,
        };
        let value = (!note.is_empty()).then(|| note.as_bytes().to_vec());
        let predicate = Predicate::FieldIs { field: owner.into(), value };
        let check = Check { key: site.owners.clone(), predicate, guard };
        extras.check(check, Arc::clone(&checks.note_remedy));
    }

    fn check_claim(&self, claim: IndexEntry<'_>, call: Tick, extras: &mut Extras) {
        let view = self.views().find(|it| it.index_of(claim).is_some()).unwrap_or(&self.view);
        let SiteView { site, checks, roles, .. } = &**view;
        let claimant = || self.key.clone();
        checks.sentinels.iter().for_each(|check| extras.share(Arc::clone(check)));
        for own in roles.own.iter().filter(|it| Some(it.index) == roles.place_of(claim.index())) {
            let value = Some(self.value_to_claim_at(view, own, call).into());
            let predicate = Predicate::FieldIs { field: own.listing.field().into(), value };
            let remedy =
                (checks.remedy)(Cause::NotReady { index: own.index, claimant: claimant() });
            extras
                .check(Check { key: site.status.clone(), predicate, guard: Guard::OwnKey }, remedy);
        }
        let guard = Guard::Token { key: site.claims.clone(), part: Some(claim.values_hash()) };
        let predicate = Predicate::SpanIsEmpty(claim.rivals());
        let remedy = (checks.remedy)(Cause::Rival { claimant: claimant() });
        extras.check(Check { key: site.entries.clone(), predicate, guard }, remedy);
    }

    /// What the status must have for a listing that a claim relies on. It may lag, if all that was
    /// marked before `call` began has been caught up.
    fn value_to_claim_at<'v>(&self, view: &'v SiteView, own: &Reliance, call: Tick) -> &'v [u8] {
        let is_caught_up = || {
            let marks = own.listing.marks(Some(view.parts_of(&self.key).scope));
            view.memory.gate(&view.site.entries, &marks).is_passed(call)
        };
        match own.trust == Trust::Lagging && is_caught_up() {
            true => view.status.value(own.listing).unwrap_or_default(),
            false => Status::BUILT,
        }
    }

    /// An entity that is gone has lost all its entries, and needs no mark.
    fn add_marks(&self, step: &Step, extras: &mut Extras) {
        let is_mending = self.change.as_ref().is_some_and(|change| change.is_mending);
        for view in self.views().filter(|_| !leaves_nothing(step)) {
            for (listing, is_as_seen) in &view.checks.others {
                extras.share(Arc::clone(is_as_seen));
                // Mending leaves the record as it is, which is all that another index follows.
                if is_mending && matches!(listing, Listing::Index(_)) {
                    continue;
                }
                let member = listing.mark(view.parts_of(&self.key));
                let operation = Operation::AddMember { member, score: Score::Zero };
                extras.writes.push(Write { key: view.site.entries.clone(), operation });
                if let Some(Status::BUILT | Status::SETTLING) = view.status.value(*listing) {
                    let (field, value) = (listing.field().into(), Status::LAGGING.into());
                    let operation = Operation::SetField { field, value };
                    extras.writes.push(Write { key: view.site.status.clone(), operation });
                }
            }
        }
    }

    /// It adds before it removes, since a key that vanishes for a moment in a migrating slot is lost.
    fn replace_entries(
        &self,
        Move { before, after, claims, is_mending, .. }: &Move,
        note: &Entries,
        new_note: &Entries,
        writes: &mut Vec<Write>,
    ) {
        let site = &self.view.site;
        let on_entries = |operation| Write { key: site.entries.clone(), operation };
        for entry in after.iter() {
            // A claim's check overlooks only the members that its commit writes.
            let is_needed = *is_mending || claims.contains(entry);
            if is_needed || !(note.contains(entry) && before.contains(entry)) {
                let member = entry.0.into();
                writes.push(on_entries(Operation::AddMember { member, score: Score::Zero }));
            }
        }
        let old = note.iter().chain(before.iter().filter(|entry| !note.contains(*entry)));
        let removed = old.filter(|entry| !new_note.contains(*entry));
        writes.extend(removed.map(|entry| on_entries(Operation::RemoveMember(entry.0.into()))));
        if new_note != note || !is_mending && before != note {
            let field = site.owner_of(&self.key).into();
            let operation = match new_note.as_bytes() {
                [] => Operation::RemoveField(field),
                value => Operation::SetField { field, value: value.into() },
            };
            writes.push(Write { key: site.owners.clone(), operation });
        }
    }

    /// An entity is among the expiries only while it has entries.
    fn note_expiry(
        &self,
        change: &Move,
        note: &Entries,
        new_note: &Entries,
        step: &Step,
    ) -> Option<Write> {
        let (site, was_absent) = (&self.view.site, step.expected.record.is_absent());
        let may_expire = match step.action.ttl() {
            Ttl::Set(_) | Ttl::At(_) => true,
            Ttl::Keep => !was_absent && !matches!(step.action, Action::Delete),
            Ttl::Remove => false,
        };
        let member = site.owner_of(&self.key).into();
        let operation = if may_expire && !new_note.is_empty() {
            Operation::AddMember { member, score: Score::ExpiryOf(self.key.clone()) }
        } else if change.is_mending || !note.is_empty() || !change.before.is_empty() {
            Operation::RemoveMember(member)
        } else {
            return None;
        };
        Some(Write { key: site.expiries.clone(), operation })
    }
}

fn leaves_nothing(step: &Step) -> bool {
    let left = step.action.result().unwrap_or(&step.expected.record);
    left.is_absent() || left.is_other_type()
}
