//! How long a stream keeps the entries that every group has acknowledged.
//!
//! They stay for a while so that a group which starts a moment after another still gets them.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::backend::{Streams, Trim};
use crate::model::{EntryId, Key, Result};

const KEPT_FOR: Duration = Duration::from_secs(5 * 60);
const MOST_ENTRIES: u64 = 10_000;
const MOST_BYTES: u64 = 8 << 20;
/// Progress is noted no more often than this, which bounds the notes.
const NOTE_EVERY: Duration = Duration::from_secs(5);

/// What one store knows of one stream. The server does not know when an entry was acknowledged, or
/// how large the entries are, so each store goes by what it has seen itself.
pub(crate) struct Retention {
    stream: Key,
    joins: Key,
    state: Mutex<RetentionState>,
}

#[derive(Default)]
struct RetentionState {
    /// At each of these times, the entries before the id had been acknowledged. Oldest first.
    progress: VecDeque<(Instant, EntryId)>,
    /// The latest id that has been in `progress`.
    noted: EntryId,
    /// The latest messages, and those before them. Each part ends at one of the limits.
    latest: Volume,
    earlier: Volume,
}

#[derive(Clone, Copy, Default)]
struct Volume {
    entries: u64,
    bytes: u64,
}

impl Retention {
    pub fn new(stream: Key, joins: Key) -> Self {
        Self { stream, joins, state: Mutex::default() }
    }

    /// Notes messages that this store has published or read.
    pub fn note(&self, entries: usize, bytes: usize) {
        let RetentionState { latest, earlier, .. } = &mut *self.state.lock();
        latest.entries += entries as u64;
        latest.bytes += bytes as u64;
        if latest.entries >= MOST_ENTRIES || latest.bytes >= MOST_BYTES {
            *earlier = mem::take(latest);
        }
    }

    /// When some of the entries that are kept now will be old, if there are any.
    pub fn next_expiry(&self) -> Option<Instant> {
        self.state.lock().progress.front().map(|(at, _)| *at + KEPT_FOR)
    }

    /// Removes the acknowledged entries that are too old or too many, and says how many those were.
    pub async fn trim(&self, streams: &dyn Streams) -> Result<u64> {
        let now = Instant::now();
        let is_old = |(at, _): &&(Instant, EntryId)| *at + KEPT_FOR <= now;
        let (old_before, keep) = {
            let state = self.state.lock();
            (state.progress.iter().rfind(is_old).map(|(_, id)| *id), state.entries_to_keep())
        };
        let trimmed = streams.trim(&self.request(old_before.unwrap_or_default(), keep)).await?;
        let RetentionState { progress, noted, .. } = &mut *self.state.lock();
        progress.retain(|note| !is_old(&note));
        let Some(trimmed) = trimmed else {
            // If it was only held up, a later trim notes its progress afresh.
            *noted = EntryId::default();
            return Ok(0);
        };
        let is_due = progress.back().is_none_or(|(at, _)| *at + NOTE_EVERY <= now);
        if is_due && trimmed.owed_from != *noted {
            *noted = trimmed.owed_from;
            progress.push_back((Instant::now(), *noted));
        }
        Ok(trimmed.removed)
    }

    /// Removes every acknowledged entry, and says how many those were.
    pub async fn trim_all(&self, streams: &dyn Streams) -> Result<u64> {
        let trimmed = streams.trim(&self.request(EntryId::default(), 0)).await?;
        Ok(trimmed.map_or(0, |trimmed| trimmed.removed))
    }

    fn request(&self, old_before: EntryId, keep: u64) -> Trim {
        Trim { stream: self.stream.clone(), joins: self.joins.clone(), old_before, keep }
    }
}

impl RetentionState {
    fn entries_to_keep(&self) -> u64 {
        let entries = self.latest.entries + self.earlier.entries;
        let bytes = self.latest.bytes + self.earlier.bytes;
        (MOST_BYTES * entries).checked_div(bytes).map_or(MOST_ENTRIES, |fit| fit.min(MOST_ENTRIES))
    }
}
