//! What consumers need of a backend, beside commits.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::Delayed;
use crate::model::{Entry, EntryId, Key, Result};

/// Streams with consumer groups, as Redis has them.
///
/// A group has been *given* the entries up to some id. Those that it has not acknowledged are
/// *pending*. Members have no names: any of them may claim or acknowledge any pending entry.
///
/// Every method is safe to repeat and to cancel. A failure that may pass, or a group that is missing,
/// is [`Unavailable`](crate::ErrorKind::Unavailable).
#[async_trait]
pub trait Streams: Send + Sync {
    /// Creates the stream, and the group before its oldest entry, unless they exist.
    async fn create_group(&self, feed: &Feed) -> Result<()>;

    /// Deletes the group, its dead letters and its replays.
    async fn delete_group(&self, feed: &Feed) -> Result<()>;

    /// How things stand, with up to `sample` of the pending entries.
    async fn survey(&self, feed: &Feed, sample: usize) -> Result<Survey>;

    /// Gives the group its next entries, up to `count`.
    async fn fetch(&self, feed: &Feed, count: usize) -> Result<Vec<Entry>>;

    /// The oldest pending entries that were last delivered at least `idle` ago, up to `count`.
    async fn overdue(&self, feed: &Feed, idle: Duration, count: usize) -> Result<Vec<Pending>>;

    /// Delivers again those of `ids` that are overdue, and gives each with its new count of
    /// deliveries. One that is no longer in the stream stops being pending.
    async fn claim(
        &self,
        feed: &Feed,
        idle: Duration,
        ids: &[EntryId],
    ) -> Result<Vec<(Entry, u32)>>;

    /// Makes pending entries overdue, sets their counts of deliveries, and rings the bell.
    async fn give_back(&self, feed: &Feed, entries: &[(EntryId, u32)]) -> Result<()>;

    /// Has entries stop being pending.
    async fn acknowledge(&self, feed: &Feed, ids: &[EntryId]) -> Result<()>;

    /// Removes the entries before the first that some group has not acknowledged, and says how many
    /// those were. A stream without groups keeps all.
    async fn trim(&self, stream: &Key) -> Result<u64>;

    /// The first messages of `schedule` that were due at `clock`, up to `count`.
    async fn due(&self, schedule: &Key, clock: u64, count: usize) -> Result<Vec<Delayed>>;

    /// The first entries after `mark`, up to `count`.
    async fn entries(&self, mark: &Mark, count: usize) -> Result<Vec<Entry>>;

    /// Waits until there is an entry after one of `marks`, which are in one slot, and gives the place
    /// of that mark. It may also end with none. It holds up no other request.
    async fn wait(&self, marks: &[Mark]) -> Result<Option<usize>>;
}

/// One stream as one group reads it. All the keys are in one slot.
#[derive(Clone, Debug)]
pub struct Feed {
    /// The key of the stream.
    pub stream: Key,
    /// The name of the group.
    pub group: Arc<str>,
    /// The key of the messages that are not yet due.
    pub schedule: Key,
    /// The stream that [wakes consumers](super::Delay::bell).
    pub bell: Key,
    /// The stream of the messages that the group has given up on.
    pub dead_letters: Key,
    /// The stream of the dead letters that the group is to be given again.
    pub replays: Key,
}

/// A place in a stream.
#[derive(Clone, Debug)]
pub struct Mark {
    /// The key of the stream.
    pub stream: Key,
    /// The last entry before the place.
    pub after: EntryId,
}

/// The state of a [`Feed`]. Its parts need not be from one moment, but `bell` is the earliest.
#[derive(Debug, Default)]
pub struct Survey {
    /// The last entry of the bell.
    pub bell: EntryId,
    /// The backend's clock, in any unit, for [`Streams::due`].
    pub clock: u64,
    /// The time until the first message of the schedule is due.
    pub next_due: Option<Duration>,
    /// The number of messages in the schedule.
    pub delayed: u64,
    /// The number of entries in the stream.
    pub length: u64,
    /// The number of dead letters.
    pub dead_letters: u64,
    /// The number of entries in the stream of replays.
    pub replays: u64,
    /// The last entry that the group has been given, if the group exists.
    pub given: Option<EntryId>,
    /// The number of entries after that one. It may be too high, unless there is none.
    pub fresh: u64,
    /// The number of pending entries.
    pub pending: u64,
    /// The oldest of those.
    pub sample: Vec<Pending>,
    /// How long ago the oldest entry was appended that is pending or fresh, or if that is longer, how
    /// long the first message of the schedule has been due.
    pub age: Duration,
}

/// An entry that has been delivered and not acknowledged.
#[derive(Clone, Copy, Debug)]
pub struct Pending {
    /// The entry.
    pub id: EntryId,
    /// The time since it was last delivered.
    pub idle: Duration,
    /// How often it has been delivered.
    pub deliveries: u32,
}
