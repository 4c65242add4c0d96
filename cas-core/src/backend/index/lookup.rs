use std::time::Duration;

use super::{IndexKeys, Span, Status};

/// A question to the indexes of one family in one partition.
#[derive(Debug)]
pub struct Lookup<'a> {
    /// Where they are.
    pub keys: &'a IndexKeys,
    /// The entries that it is about.
    pub span: Span,
    /// What is wanted.
    pub sought: Sought,
}

/// What a [`Lookup`] wants, besides the status.
#[derive(Clone, Copy, Debug)]
pub enum Sought {
    /// The first entries from one end of the span.
    Entries {
        /// How many at most.
        limit: usize,
        /// Whether from the high end.
        descending: bool,
    },
    /// The owners that have expired, whatever their entries, and after that the size of the span.
    Count {
        /// How many owners at most. Those that expired first are given.
        most_expired: usize,
    },
}

/// The answer to a [`Lookup`]. What was not sought is empty.
#[derive(Default)]
pub struct Found {
    /// Its record is read before the entries, and its sentinels after them.
    pub status: Status,
    /// In the order that was asked for.
    pub entries: Vec<Vec<u8>>,
    /// How many entries the span has.
    pub count: u64,
    /// Each owner, with how long ago it was due to expire.
    pub expired: Vec<(String, Duration)>,
}

impl std::fmt::Debug for Found {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Found").field("status", &self.status).finish_non_exhaustive()
    }
}
