//! The one request by which anything is written.

use std::sync::Arc;

use foldhash::HashSet;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::{Check, Failure, Guard, Operation, Sending, Step, Write};
use crate::model::{Key, Record};

/// Checks and writes on keys of one slot, applied all or nothing.
///
/// Records have a [`Step`] each, which is a check and a write in one, since a record is written as its
/// difference from what was expected. Everything else is a [`Check`] or a [`Write`].
#[derive(Debug)]
pub struct Commit {
    /// One for each record.
    pub steps: SmallVec<[Step; 1]>,
    /// Conditions on other keys.
    pub checks: Vec<Check>,
    /// Checks that many commits have. A backend may make each once for a batch, before any of its
    /// commits. One on a key in another slot is left out. None has a token.
    pub shared_checks: SmallVec<[Arc<Check>; 1]>,
    /// They are applied in their order and after the steps, except that appends may come first.
    pub writes: Vec<Write>,
    /// Whether the library makes it for itself, so that no caller would see it fail.
    pub is_upkeep: bool,
    /// Its deadline and its resends.
    pub sending: Sending,
}

/// How a backend answered a commit. If it is refused for several reasons, the first of these is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CommitOutcome {
    /// Another caller holds the turn on a record that the commit would write.
    Held {
        /// The place of that record's step.
        step: usize,
    },
    /// A record was not as expected. These are the current records, one for each step.
    Conflict(Vec<Record>),
    /// These checks did not hold, in their order.
    Failed(Vec<Failure>),
    /// The commit was applied.
    Committed,
    /// The commit was applied, but fields that it did not compare were not as expected. These are the
    /// records, one for each step, from just before the commit or from any time since.
    Drifted(Vec<Record>),
}

impl Commit {
    /// A commit of `steps` alone. It needs a step or a write before it is sent.
    pub fn new(steps: impl IntoIterator<Item = Step>, deadline: Instant) -> Self {
        Self {
            steps: steps.into_iter().collect(),
            checks: Vec::new(),
            shared_checks: SmallVec::new(),
            writes: Vec::new(),
            is_upkeep: false,
            sending: Sending::until(deadline),
        }
    }

    /// The key that stands for this commit in routing and in errors.
    #[inline]
    pub fn key(&self) -> &Key {
        self.steps.first().map_or_else(|| &self.writes[0].key, |step| &step.key)
    }

    /// Its own checks, and then the shared ones.
    pub fn all_checks(&self) -> impl Iterator<Item = &Check> + Clone {
        self.checks.iter().chain(self.shared_checks.iter().map(|check| &**check))
    }

    /// Whether it changes anything, as opposed to only checking.
    #[inline]
    pub fn changes_anything(&self) -> bool {
        !self.writes.is_empty() || self.steps.iter().any(|step| step.action.writes())
    }

    /// The checks that do not hold. `evaluate` is given each with its place, and gives what the check
    /// reports if it fails.
    pub fn failures(
        &self,
        mut evaluate: impl FnMut(usize, &Check) -> Option<Vec<Vec<u8>>>,
    ) -> Vec<Failure> {
        let mut tokens = HashSet::default();
        let failure = |(place, check)| {
            let Check { guard, .. }: &Check = check;
            let is_repeat =
                matches!(guard, Guard::Token { key, part: None } if !tokens.insert(key));
            let found = if is_repeat { Vec::new() } else { evaluate(place, check)? };
            Some(Failure { check: place, found })
        };
        self.all_checks().enumerate().filter_map(failure).collect()
    }

    /// Whether it adds `member` to the sorted set `key`, or removes it.
    pub fn writes_member(&self, key: &Key, member: &[u8]) -> bool {
        self.writes.iter().any(|write| match &write.operation {
            Operation::AddMember { member: own, .. } | Operation::RemoveMember(own) => {
                own == member && write.key == *key
            }
            _ => false,
        })
    }
}

impl CommitOutcome {
    /// Whether the commit was applied.
    pub fn is_applied(&self) -> bool {
        matches!(self, Self::Committed | Self::Drifted(_))
    }
}
