use std::fmt;
use std::iter::Sum;
use std::ops::AddAssign;

use super::ErrorKind;

/// What a store, or one entity type in it, has done so far. Calls are counted as they end.
///
/// ```
/// # use cas_core::{MemoryStore, Versioned};
/// # #[derive(Versioned, Clone)]
/// # struct Account { id: u64, balance: i64 }
/// # #[tokio::main] async fn main() -> cas_core::Result<()> {
/// let accounts = MemoryStore::new().repository::<Account>();
/// accounts.create(Account { id: 7, balance: 0 }).await?;
/// assert_eq!((accounts.stats().updates, accounts.stats().retry_rate()), (1, 0.0));
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Calls that wrote something: `commits` plus `merged_calls`.
    pub updates: u64,
    /// Commits that wrote something.
    pub commits: u64,
    /// Calls whose write went along in another call's commit.
    pub merged_calls: u64,
    /// Attempts that lost to another store.
    pub conflicts: u64,
    /// Attempts after a call's first, for any reason. Each runs the closure again.
    pub retries: u64,
    /// Commits that were sent again for want of a reply.
    pub resends: u64,
    /// Calls that ended in [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
    pub unknown_outcomes: u64,
    /// Reads that a [`cached`](crate::Repo::cached) repository answered from memory.
    pub cache_hits: u64,
    /// Calls that failed, by the kind of their error.
    pub errors: ErrorCounts,
}

/// How many calls have failed with each [`ErrorKind`].
///
/// ```
/// # use cas_core::{ErrorKind, MemoryStore, Versioned};
/// # #[derive(Versioned, Clone, Debug)]
/// # struct Account { id: u64, balance: i64 }
/// # #[tokio::main] async fn main() {
/// let accounts = MemoryStore::new().repository::<Account>();
/// accounts.modify(&7, |account| account.balance += 1).await.unwrap_err();
/// let errors = accounts.stats().errors;
/// assert_eq!((errors.of(ErrorKind::NotFound), errors.total()), (1, 1));
/// # }
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ErrorCounts([u64; ErrorKind::ALL.len()]);

/// One call's part in [`Stats`]. It leaves out the errors, which would make every call larger.
#[derive(Clone, Copy, Default)]
pub(crate) struct CallStats {
    pub updates: u64,
    pub commits: u64,
    pub merged_calls: u64,
    pub conflicts: u64,
    pub retries: u64,
    pub resends: u64,
    pub unknown_outcomes: u64,
}

impl ErrorCounts {
    /// The calls that failed with `kind`.
    pub fn of(&self, kind: ErrorKind) -> u64 {
        self.0[kind as usize]
    }

    /// The calls that failed with any kind.
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Each kind that has occurred, with its count.
    pub fn iter(&self) -> impl Iterator<Item = (ErrorKind, u64)> {
        ErrorKind::ALL.iter().map(|&kind| (kind, self.of(kind))).filter(|(_, count)| *count > 0)
    }

    pub(crate) fn add(&mut self, kind: ErrorKind, count: u64) {
        self.0[kind as usize] += count;
    }
}

impl fmt::Debug for ErrorCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Stats {
    /// Retries for each update. Well above 1 for long, it says that too many processes write one key.
    pub fn retry_rate(&self) -> f64 {
        self.retries as f64 / self.updates.max(1) as f64
    }

    #[inline]
    pub(crate) fn add_call(&mut self, call: &CallStats) {
        self.updates += call.updates;
        self.commits += call.commits;
        self.merged_calls += call.merged_calls;
        self.conflicts += call.conflicts;
        self.retries += call.retries;
        self.resends += call.resends;
        self.unknown_outcomes += call.unknown_outcomes;
    }
}

impl AddAssign for Stats {
    fn add_assign(&mut self, other: Self) {
        self.updates += other.updates;
        self.commits += other.commits;
        self.merged_calls += other.merged_calls;
        self.conflicts += other.conflicts;
        self.retries += other.retries;
        self.resends += other.resends;
        self.unknown_outcomes += other.unknown_outcomes;
        self.cache_hits += other.cache_hits;
        other.errors.iter().for_each(|(kind, count)| self.errors.add(kind, count));
    }
}

impl Sum for Stats {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total += part);
        total
    }
}
