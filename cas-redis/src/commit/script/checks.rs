//! Checks, as `checks.lua` describes them.

use std::sync::Arc;

use cas_core::Key;
use cas_core::backend::{Check, Failure, Predicate};
use smallvec::SmallVec;

use super::keys::OtherKeys;
use super::notes::Note;
use super::packer::Packer;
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
            pack_check(packer.array(2), check, keys.push(&check.key));
            // Packed twice, so that the server unpacks it only if the check fails.
            packer.nested(|packer| {
                packer.array(2 * users.len());
                users.as_flattened().iter().for_each(|&number| _ = packer.integer(number as u64));
            });
        }
    }
}

/// `place` is that of the check's key.
pub(super) fn pack_check(packer: &mut Packer, check: &Check, place: u64) {
    let mut begin =
        |kind, arguments: usize| _ = packer.array(2 + arguments).integer(kind).integer(place);
    match &check.predicate {
        Predicate::FieldIs { field, value } => {
            begin(FIELD_IS, 2);
            match value {
                Some(value) => packer.text(field).text(value),
                None => packer.text(field).boolean(false),
            };
        }
        Predicate::HasOnlyFields(names) => {
            begin(HAS_ONLY_FIELDS, 1);
            names.iter().fold(packer.map(names.len()), |set, name| set.text(name).boolean(true));
        }
        Predicate::HasMember(member) | Predicate::IsDue(member) => {
            begin(if let Predicate::IsDue(_) = check.predicate { IS_DUE } else { HAS_MEMBER }, 1);
            packer.text(member);
        }
        Predicate::SpanIsEmpty(span) => {
            begin(SPAN_IS_EMPTY, 2);
            bounds(span).iter().for_each(|end| _ = packer.text(end));
        }
        Predicate::IsPending { group, id } => {
            begin(IS_PENDING, 2);
            packer.text(id.to_string()).text(&**group);
        }
        Predicate::HasEntry(id) => {
            begin(HAS_ENTRY, 1);
            packer.text(id.to_string());
        }
        Predicate::NeverExpires => begin(NEVER_EXPIRES, 0),
    }
}

/// For a check that is known to fail.
pub(super) fn pack_failure(packer: &mut Packer, place: u64) {
    packer.array(2).integer(ALWAYS_FAILS).integer(place);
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
