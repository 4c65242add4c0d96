//! The checks and writes that give an entity other entries.

use std::any::Any;
use std::sync::Arc;

use super::checks::SiteChecks;
use super::entry::{Entries, IndexEntry};
use super::remedy::{Cause, IndexRemedy};
use crate::backend::{Action, Check, Guard, Operation, Predicate, Score, Step, Ttl, Write};
use crate::kernel::{Derived, Extras};
use crate::model::Key;

pub(super) struct Reindex {
    pub checks: Arc<SiteChecks>,
    pub key: Key,
    /// The entries that the entity is thought to have. Its note is checked to be these.
    pub before: Entries,
    /// All that it has afterwards.
    pub after: Entries,
    /// Those among them that are new and unique, so that no other entity may have their values.
    pub claims: Entries,
    /// Whether its expiry must be noted afresh. That is also done when it gains its first entry.
    pub retimes: bool,
    /// Whether even the entries that it is thought to have are written.
    pub is_refresh: bool,
}

impl Derived for Reindex {
    fn then(&mut self, later: Box<dyn Derived>) {
        let later = (later as Box<dyn Any>).downcast::<Self>().expect("only indexes derive");
        let is_claim =
            |it: &IndexEntry<'_>| self.claims.contains(*it) || later.claims.contains(*it);
        self.claims = later.after.iter().filter(is_claim).collect();
        (self.checks, self.after) = (later.checks, later.after);
        self.retimes |= later.retimes;
        self.is_refresh |= later.is_refresh;
    }

    /// A later change could give up a value before the backend had seen the claim.
    fn must_go_alone(&self) -> bool {
        !self.claims.is_empty()
    }

    fn add_to(&self, step: &Step, extras: &mut Extras) {
        // If the last commit found another note than `before`, its remedy has left that one here.
        let reported_note = self.checks.indexes.upkeep.reported_notes.lock().remove(&self.key);
        self.add_with_note(reported_note.as_ref().unwrap_or(&self.before), step, extras);
    }
}

impl Reindex {
    /// For an entity whose note is expected to be `note`.
    pub fn add_with_note(&self, note: &Entries, step: &Step, extras: &mut Extras) {
        self.add_checks(note, step, extras);
        self.replace_entries(note, &mut extras.writes);
        if self.retimes || note.is_empty() || self.after.is_empty() {
            extras.writes.extend(self.note_expiry(note, step));
        }
    }

    fn add_checks(&self, note: &Entries, step: &Step, extras: &mut Extras) {
        let SiteChecks { indexes, site, is_open, note_remedy, .. } = &*self.checks;
        let left = step.action.result().unwrap_or(&step.expected.record);
        if !left.is_absent() && !left.is_other_type() && !indexes.family.indexes.is_empty() {
            extras.share(Arc::clone(is_open));
        }
        // A note changes with its record, which is watched, or else is mended to be `before`. The
        // writes are right in either case.
        let value = (!note.is_empty()).then(|| note.as_bytes().to_vec());
        let predicate = Predicate::FieldIs { field: site.owner_of(&self.key).into(), value };
        let check = Check { key: site.owners.clone(), predicate, guard: Guard::None };
        extras.check(check, Arc::clone(note_remedy));
        for claim in self.claims.iter() {
            self.checks.is_built(claim.index()).for_each(|check| extras.share(Arc::clone(check)));
            let guard = Guard::Token { key: site.claims.clone(), part: Some(claim.values_hash()) };
            let predicate = Predicate::SpanIsEmpty(claim.rivals());
            let remedy = IndexRemedy::of(indexes, Cause::Rival { claimant: self.key.clone() });
            extras.check(Check { key: site.entries.clone(), predicate, guard }, remedy);
        }
    }

    /// It adds before it removes, since a key that vanishes for a moment in a migrating slot is lost.
    fn replace_entries(&self, note: &Entries, writes: &mut Vec<Write>) {
        let Self { checks, key, before, after, is_refresh, .. } = self;
        let on_entries = |operation| Write { key: checks.site.entries.clone(), operation };
        for entry in after.iter() {
            // A claim's check overlooks only the members that its commit writes.
            let is_needed = *is_refresh || self.claims.contains(entry);
            if is_needed || !(note.contains(entry) && before.contains(entry)) {
                writes.push(on_entries(Operation::AddMember {
                    member: entry.0.into(),
                    score: Score::Zero,
                }));
            }
        }
        let old = note.iter().chain(before.iter().filter(|entry| !note.contains(*entry)));
        let removed = old.filter(|entry| !after.contains(*entry));
        writes.extend(removed.map(|entry| on_entries(Operation::RemoveMember(entry.0.into()))));
        if after != note || before != note {
            let field = checks.site.owner_of(key).into();
            let operation = match after.as_bytes() {
                [] => Operation::RemoveField(field),
                value => Operation::SetField { field, value: value.into() },
            };
            writes.push(Write { key: checks.site.owners.clone(), operation });
        }
    }

    /// An entity is among the expiries only while it has entries.
    fn note_expiry(&self, note: &Entries, step: &Step) -> Option<Write> {
        let (site, was_absent) = (&self.checks.site, step.expected.record.is_absent());
        let may_expire = match step.action.ttl() {
            Ttl::Set(_) => true,
            Ttl::Keep => !was_absent && !matches!(step.action, Action::Delete),
            Ttl::Remove => false,
        };
        let member = site.owner_of(&self.key).into();
        let operation = if may_expire && !self.after.is_empty() {
            Operation::AddMember { member, score: Score::ExpiryOf(self.key.clone()) }
        } else if self.is_refresh || !note.is_empty() || !self.before.is_empty() {
            Operation::RemoveMember(member)
        } else {
            return None;
        };
        Some(Write { key: site.expiries.clone(), operation })
    }
}
