//! The checks and writes that layers add to a commit, and how a check that fails gets back to its layer.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use smallvec::SmallVec;
use tokio::time::Instant;

use crate::backend::{Check, Commit, Failure, Step, Write};
use crate::model::{Key, Result};

/// Checks and writes beside the records of a commit.
#[derive(Default)]
pub(crate) struct Extras {
    checks: Vec<Check>,
    remedies: Remedies,
    pub writes: Vec<Write>,
}

/// What a layer does when a check of its own has failed.
pub(crate) trait Remedy: Send + Sync {
    /// Removes the cause so that the call can try again, or gives the error that ends it.
    fn apply<'a>(&'a self, failed: &'a FailedCheck, deadline: Instant)
    -> BoxFuture<'a, Result<()>>;

    /// Whether the commit's other checks were planned on what this one has found to be wrong. Their
    /// failures then mean nothing yet.
    fn is_premise(&self) -> bool {
        false
    }
}

/// A check that is made once and added to many commits.
pub(crate) struct SharedCheck {
    pub check: Arc<Check>,
    pub remedy: Arc<dyn Remedy>,
}

/// Checks and writes that follow from the change to one record.
///
/// Only the first and the last state of a record matter to a commit, however many calls have changed
/// it. So these are merged like the changes, and are worked out only when the commit is sent.
pub(crate) trait Derived: Any + Send + Sync {
    /// Takes in what follows from a later change to the same record.
    fn then(&mut self, later: Box<dyn Derived>);

    /// Whether its commit must not be shared, since a later change would hide one of its checks.
    fn must_go_alone(&self) -> bool;

    fn add_to(&self, step: &Step, extras: &mut Extras);
}

/// The remedy for each check of a commit.
#[derive(Default)]
pub(crate) struct Remedies {
    own: Vec<Arc<dyn Remedy>>,
    shared: SmallVec<[Arc<SharedCheck>; 1]>,
}

/// A check that did not hold, and what it reported.
pub(crate) struct FailedCheck {
    pub check: Check,
    pub found: Vec<Vec<u8>>,
    remedy: Arc<dyn Remedy>,
}

impl Extras {
    pub fn check(&mut self, check: Check, remedy: Arc<dyn Remedy>) {
        self.checks.push(check);
        self.remedies.own.push(remedy);
    }

    /// Adds `check`, unless it is there already.
    #[inline]
    pub fn share(&mut self, check: Arc<SharedCheck>) {
        if !self.remedies.shared.iter().any(|other| Arc::ptr_eq(other, &check)) {
            self.remedies.shared.push(check);
        }
    }

    pub fn append(&mut self, other: Self) {
        self.checks.extend(other.checks);
        self.writes.extend(other.writes);
        self.remedies.own.extend(other.remedies.own);
        other.remedies.shared.into_iter().for_each(|check| self.share(check));
    }

    pub fn has_token(&self, token: &Key) -> bool {
        self.checks.iter().any(|check| check.token() == Some(token))
    }

    pub fn has_own_checks(&self) -> bool {
        !self.checks.is_empty()
    }

    /// Roughly the bytes that it writes.
    pub fn size(&self) -> usize {
        self.writes.iter().map(Write::size).sum()
    }

    pub fn first_key(&self) -> Option<&Key> {
        self.writes.first().map(|write| &write.key)
    }

    /// Gives these to a commit that has only steps so far.
    #[inline]
    pub fn move_into(self, commit: &mut Commit) -> Remedies {
        (commit.checks, commit.writes) = (self.checks, self.writes);
        commit.shared_checks.extend(self.remedies.shared.iter().map(|it| Arc::clone(&it.check)));
        self.remedies
    }
}

impl Remedies {
    /// The checks behind the `failures` of `commit`. The shared ones come first, being more basic.
    pub fn of(&self, commit: &Commit, failures: &[Failure]) -> Vec<FailedCheck> {
        let failed = |Failure { check: place, found }: &Failure| {
            let (check, remedy) = match place.checked_sub(self.own.len()) {
                Some(place) => (&*self.shared[place].check, &self.shared[place].remedy),
                None => (&commit.checks[*place], &self.own[*place]),
            };
            FailedCheck { check: check.clone(), found: found.clone(), remedy: Arc::clone(remedy) }
        };
        let (own, shared) =
            failures.split_at(failures.partition_point(|it| it.check < self.own.len()));
        shared.iter().chain(own).map(failed).collect()
    }
}

impl FailedCheck {
    /// Applies the remedy of each, and stops at the first error.
    pub async fn remedy_all(all: &[Self], deadline: Instant) -> Result<()> {
        let has_false_premise = all.iter().any(|it| it.remedy.is_premise());
        for failed in all.iter().filter(|it| !has_false_premise || it.remedy.is_premise()) {
            failed.remedy.apply(failed, deadline).await?;
        }
        Ok(())
    }
}

impl fmt::Debug for FailedCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.check.fmt(f)
    }
}
