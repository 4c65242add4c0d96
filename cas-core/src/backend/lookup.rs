//! Reads of hashes and sorted sets that are not batched with the reads of records.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use super::Span;
use crate::model::{Key, Record};

/// A question about one key.
#[derive(Clone, Debug)]
pub struct Lookup<'a> {
    /// The key.
    pub key: &'a Key,
    /// What is wanted.
    pub sought: Sought<'a>,
}

/// What a [`Lookup`] wants, and in which part of [`Found`] it is given.
#[derive(Clone, Debug)]
pub enum Sought<'a> {
    /// A whole hash, as `record`.
    Record,
    /// The value of a field of a hash, if it has one, in `values`.
    Field(&'a [u8]),
    /// A member of a sorted set, if it is there, in `values`.
    Member(&'a [u8]),
    /// The first members from one end of a span, in `values`.
    Members {
        /// Where they are.
        span: &'a Span,
        /// How many at most.
        limit: usize,
        /// Whether from the high end.
        descending: bool,
    },
    /// So many members of a sorted set, each drawn at random from them all, in `values`.
    Sample(usize),
    /// Whether the key holds anything, as a `count` of 1 or 0.
    Presence,
    /// How many members a span has, as `count`.
    Count(&'a Span),
    /// Of the members at these places of a set whose scores are times, those that are `due`.
    Due(Range<usize>),
}

/// The answer to a [`Lookup`]. What was not sought is empty.
#[derive(Default, PartialEq)]
pub struct Found {
    /// The hash.
    pub record: Record,
    /// Values or members, in the order that was asked for.
    pub values: Vec<Vec<u8>>,
    /// A number of members.
    pub count: u64,
    /// Each member whose time has come, earliest first, with how long ago that was.
    pub due: Vec<(Vec<u8>, Duration)>,
}

/// It holds stored values, which stay out of logs.
impl fmt::Debug for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Found").finish_non_exhaustive()
    }
}
