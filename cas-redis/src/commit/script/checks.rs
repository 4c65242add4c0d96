//! Checks, as `checks.lua` describes them.

use std::sync::Arc;

use cas_core::Key;
use cas_core::backend::{Check, Failure, Predicate};
use smallvec::SmallVec;

use super::keys::OtherKeys;
use super::notes::Note;
use super::packer::{Packer, Runs};
use crate::client::lookup::bounds;

const FIELD_IS: u64 = 1;
const HAS_ONLY_FIELDS: u64 = 2;
const HAS_MEMBER: u64 = 3;
const IS_DUE: u64 = 4;
const SPAN_IS_EMPTY: u64 = 5;
const IS_PENDING: u64 = 6;
const HAS_ENTRY: u64 = 7;
const NEVER_EXPIRES: u64 = 8;
const ALWAYS_FAILS: u64 = 9;

/// The distinct shared checks of a call.
#[derive(Default)]
pub(super) struct SharedChecks<'a>(SmallVec<[CheckUsers<'a>; 1]>);

struct CheckUsers<'a> {
    check: &'a Arc<Check>,
    /// Each request that has it, counted from 1, with the number that it has there.
    users: SmallVec<[[usize; 2]; 2]>,
}

impl<'a> SharedChecks<'a> {
    pub fn add(&mut self, check: &'a Arc<Check>, request: usize, number: usize) {
        match self.0.iter_mut().rfind(|shared| Arc::ptr_eq(shared.check, check)) {
            Some(shared) => shared.users.push([request, number]),
            None => {
                self.0.push(CheckUsers { check, users: [[request, number]].into_iter().collect() })
            }
        }
    }

    pub fn retain(&mut self, keeps: impl Fn(&Key) -> bool) {
        self.0.retain(|shared| keeps(&shared.check.key));
    }

    /// Whether they all hold if their keys are absent.
    pub fn hold_if_absent(&self) -> bool {
        self.0.iter().all(|shared| {
            use Predicate::{FieldIs, HasOnlyFields};
            matches!(shared.check.predicate, FieldIs { value: None, .. } | HasOnlyFields(_))
        })
    }

    /// Writes `packed_shared`.
    pub fn pack(&self, packer: &mut Packer, keys: &mut OtherKeys<'a>) {
        packer.array(self.0.len());
        for CheckUsers { check, users } in &self.0 {
            let place = keys.push(&check.key);
            pack_check(check, place, |items| {
                // Packed twice, so that the server unpacks it only if the check fails.
                packer.array(1 + items).nested(|packer| {
                    packer.array(2 * users.len());
                    users.as_flattened().iter().for_each(|&it| _ = packer.integer(it as u64));
                })
            });
        }
    }
}

/// `place` is that of the check's key, and `begin` makes room for so many items.
pub(super) fn pack_check<'p>(
    check: &Check,
    place: u64,
    begin: impl FnOnce(usize) -> &'p mut Packer,
) {
    let begin = |kind, arguments: usize| begin(2 + arguments).integer(kind).integer(place);
    match &check.predicate {
        Predicate::FieldIs { field, value: Some(value) } => {
            begin(FIELD_IS, 2).text(field).text(value)
        }
        Predicate::FieldIs { field, value: None } => begin(FIELD_IS, 2).text(field).boolean(false),
        Predicate::HasOnlyFields(names) => {
            let set = begin(HAS_ONLY_FIELDS, 1).map(names.len());
            names.iter().fold(set, |set, name| set.text(name).boolean(true))
        }
        Predicate::HasMember(member) => begin(HAS_MEMBER, 1).text(member),
        Predicate::IsDue(member) => begin(IS_DUE, 1).text(member),
        Predicate::SpanIsEmpty(span) => {
            bounds(span).iter().fold(begin(SPAN_IS_EMPTY, 2), Packer::text)
        }
        Predicate::IsPending { group, id } => {
            begin(IS_PENDING, 2).text(id.to_string()).text(&**group)
        }
        Predicate::HasEntry(id) => begin(HAS_ENTRY, 1).text(id.to_string()),
        Predicate::NeverExpires => begin(NEVER_EXPIRES, 0),
    };
}

/// For a check that is known to fail.
pub(super) fn pack_failure(runs: &mut Runs<'_>, place: u64) {
    runs.begin(2).integer(ALWAYS_FAILS).integer(place);
}

/// Reads the failures of a commit that has `check_count` checks in all.
pub(super) fn failures_in(note: &mut Note<'_, '_>, check_count: usize) -> Option<Vec<Failure>> {
    let mut failures = Vec::new();
    for _ in 0..note.list()? / 2 {
        let check = usize::try_from(note.integer()?).ok().filter(|&it| it < check_count)?;
        let found = (0..note.list()?).map(|_| Some(note.text()?.to_vec()));
        failures.push(Failure { check, found: found.collect::<Option<_>>()? });
    }
    failures.sort_unstable_by_key(|failure| failure.check);
    (!failures.is_empty()).then_some(failures)
}
