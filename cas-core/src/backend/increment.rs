//! Additions that a backend can make by itself, without a read by the client.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Check, Sending};
use crate::model::{Addition, Key, Record, Ttl};

/// Guarded additions to one integer field of one record, to be judged in order.
///
/// Each one that is accepted adds 1 to the version number, which is 0 for a record that they create.
/// If none is accepted, nothing is written.
#[derive(Debug)]
pub struct IncrementRequest {
    /// The key.
    pub key: Key,
    /// The name of the field.
    pub field: &'static str,
    /// The values that the field's type can hold. Any other stored value is declined.
    pub range: (i128, i128),
    /// The record's `_schema` field must be this number; a missing field counts as 1.
    pub schema: u32,
    /// The fields and expiry of the record to create if the key is absent. Without them, an absent
    /// key is declined.
    pub initial: Option<(Record, Ttl)>,
    /// When a record that exists already expires.
    pub ttl: Ttl,
    /// As in a [`Commit`](super::Commit::shared_checks). If it fails, the request is declined.
    pub shared_check: Option<Arc<Check>>,
    /// One for each caller.
    pub additions: SmallVec<[Addition; 1]>,
    /// Its deadline and its resends.
    pub sending: Sending,
}

/// How a backend answered an increment.
#[derive(Clone, Debug)]
pub enum IncrementOutcome {
    /// The additions were judged, and those within their bounds applied.
    Judged {
        /// The field's value before them.
        value: i128,
        /// The version number before them.
        number: u64,
        /// The record just after them, or an empty one if none was accepted.
        record: Record,
    },
    /// Nothing was written. The backend leaves the additions to the client, as it always may.
    Declined,
}

impl IncrementRequest {
    /// Whether `other` treats its key as this request does, whatever it adds.
    pub fn has_form_of(&self, other: &Self) -> bool {
        // Each initial record has a version of its own, which the backend replaces.
        let starts_alike = match (&self.initial, &other.initial) {
            (Some((ours, our_ttl)), Some((theirs, ttl))) => {
                our_ttl == ttl && ours.fields().eq(theirs.fields())
            }
            (ours, theirs) => ours.is_none() && theirs.is_none(),
        };
        let form = |it: &Self| (it.field, it.range, it.schema, it.ttl);
        starts_alike && form(self) == form(other)
    }

    /// Takes over the additions of `other` if the two differ in nothing else.
    pub(crate) fn absorb(&mut self, other: &Self) -> bool {
        let check = |request: &Self| request.shared_check.as_ref().map(Arc::as_ptr);
        let alike = self.has_form_of(other) && check(self) == check(other);
        if alike {
            self.additions.extend_from_slice(&other.additions);
            self.sending.deadline = self.sending.deadline.max(other.sending.deadline);
        }
        alike
    }
}
