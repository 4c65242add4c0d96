//! How many records to ask for at a time, when going through very many.

use crate::model::Record;

/// A round asks for about this many bytes, going by the records of the round before.
const ROUND_BYTES: usize = 8 << 20;
/// The first round knows no sizes. Each can have [`GROWTH`] times more records than the last.
const FIRST_ROUND: usize = 16;
const GROWTH: usize = 8;

/// Sizes the rounds of a scan, a query's stream or a migration. It only guesses: the read itself stops
/// when it has enough bytes.
#[derive(Clone, Copy)]
pub(crate) struct Pager {
    count: usize,
    most: usize,
    /// The records of the present round so far, and their bytes.
    seen: (usize, usize),
}

impl Pager {
    /// For rounds of up to `most` records.
    pub fn new(most: usize) -> Self {
        Self { count: FIRST_ROUND, most, seen: (0, 0) }
    }

    /// Notes records that the present round has given.
    pub fn note<'r>(&mut self, records: impl IntoIterator<Item = &'r Record>) {
        for record in records {
            self.seen = (self.seen.0 + 1, self.seen.1 + record.size());
        }
    }

    /// Notes what a copy has seen, which was made as the present round began.
    pub fn join(&mut self, copy: Self) {
        self.seen = (self.seen.0 + copy.seen.0, self.seen.1 + copy.seen.1);
    }

    /// Begins a round, and says how many records it is to ask for.
    pub fn next_round(&mut self) -> usize {
        let (records, bytes) = std::mem::take(&mut self.seen);
        if let Some(mean) = bytes.checked_div(records) {
            self.count = (ROUND_BYTES / mean.max(1)).clamp(1, self.most.min(GROWTH * self.count));
        }
        self.count
    }
}
