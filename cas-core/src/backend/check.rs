//! What a commit can require of keys other than its records.

use std::fmt;
use std::sync::Arc;

use crate::model::{EntryId, Key};

/// A condition on one key. If it does not hold, the commit writes nothing.
#[derive(Clone, Debug)]
pub struct Check {
    /// The key.
    pub key: Key,
    /// What must be true of it.
    pub predicate: Predicate,
    /// How a backend that checks first and writes later notices a change in between.
    pub guard: Guard,
}

/// What a [`Check`] requires. One that fails reports nothing but that, unless it says so here.
#[derive(Clone)]
pub enum Predicate {
    /// A field of a hash has this value, or is absent. A failure reports the value, if there is one.
    FieldIs {
        /// The name of the field.
        field: Vec<u8>,
        /// Its value.
        value: Option<Vec<u8>>,
    },
    /// A hash is absent, or has no field but these. A failure reports the names of the others.
    HasOnlyFields(Vec<String>),
    /// A sorted set has this member.
    HasMember(Vec<u8>),
    /// A sorted set has this member, and its score is a time that has come.
    IsDue(Vec<u8>),
    /// A sorted set has no member in this span, apart from those that the same commit adds or removes.
    /// A failure reports the first.
    SpanIsEmpty(Span),
    /// A consumer group has been given an entry of a stream, and has not acknowledged it.
    IsPending {
        /// The name of the group.
        group: Arc<str>,
        /// The entry.
        id: EntryId,
    },
    /// A stream has this entry.
    HasEntry(EntryId),
    /// The key is absent, or has no expiry.
    NeverExpires,
}

/// What to `WATCH` for a [`Check`].
#[derive(Clone, Debug)]
pub enum Guard {
    /// The key of the check.
    OwnKey,
    /// A key in the same slot that holds nothing, and that every commit with this guard touches. It
    /// serves where the check's own key changes too often, or where `WATCH` does not see the change.
    ///
    /// It stands for something that only one commit can have. So if two checks of one commit have the
    /// same guard without a part, the second fails.
    Token {
        /// That key.
        key: Key,
        /// Commits with different parts need not stop each other.
        part: Option<u64>,
    },
    /// Nothing, since the commit is right even if the check stops holding at the last moment.
    None,
}

/// The members from `from`, up to but not including `to`, in the order of their bytes.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Span {
    /// The lowest that is in it.
    pub from: Vec<u8>,
    /// The lowest that is beyond it.
    pub to: Vec<u8>,
}

/// A check that did not hold.
#[derive(Clone, PartialEq, Eq)]
pub struct Failure {
    /// Its place among [all the checks](super::Commit::all_checks) of its commit.
    pub check: usize,
    /// What it reports.
    pub found: Vec<Vec<u8>>,
}

impl Check {
    /// The key of its guard, if that is a token.
    pub fn token(&self) -> Option<&Key> {
        if let Guard::Token { key, .. } = &self.guard { Some(key) } else { None }
    }
}

// These hold stored values, which stay out of logs.

impl fmt::Debug for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FieldIs { .. } => "FieldIs",
            Self::HasOnlyFields(_) => "HasOnlyFields",
            Self::HasMember(_) => "HasMember",
            Self::IsDue(_) => "IsDue",
            Self::SpanIsEmpty(_) => "SpanIsEmpty",
            Self::IsPending { .. } => "IsPending",
            Self::HasEntry(_) => "HasEntry",
            Self::NeverExpires => "NeverExpires",
        })
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Span").finish_non_exhaustive()
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failure").field("check", &self.check).finish_non_exhaustive()
    }
}
