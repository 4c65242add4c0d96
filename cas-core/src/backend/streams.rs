//! What consumers need of a backend, beside commits.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::model::{Entry, EntryId, Key, Result};

/// Streams with consumer groups, as Redis has them.
///
/// A group has been *given* the entries up to some id. Those that it has not acknowledged are
/// *pending*, each under an [`Owner`]. Any member may take over or acknowledge any pending entry.
///
/// Every method is safe to repeat and to cancel. A failure that may pass, or a group that is missing,
/// is [`Unavailable`](crate::ErrorKind::Unavailable). No method reads more than [`READ_BYTES`] at
/// once, unless one item is larger, so a list can be shorter than was asked for though there is more.
#[async_trait]
pub trait Streams: Send + Sync {
    /// Creates the stream, and the group before its oldest entry, unless they exist. A trim that is
    /// under way removes nothing. If the group `was_lost`, nor does any for [`Trim::PAUSE_AFTER_LOSS`].
    async fn create_group(&self, feed: &Feed, was_lost: bool) -> Result<()>;

    /// Deletes the group and its own streams.
    async fn delete_group(&self, feed: &Feed) -> Result<()>;

    /// How things stand, with up to `sample` of the pending entries.
    async fn survey(&self, feed: &Feed, sample: usize) -> Result<Survey>;

    /// Gives the group its next entries, up to `count`. If they are too large together, this fails
    /// with [`Overloaded`](crate::ErrorKind::Overloaded). After any failure they may be pending.
    async fn fetch(&self, feed: &Feed, owner: Owner, count: usize) -> Result<Vec<Entry>>;

    /// The first pending entries that pass `filter`.
    async fn pending(&self, feed: &Feed, filter: PendingFilter) -> Result<Vec<Pending>>;

    /// Makes each change whose entry is pending and has been idle for long enough, and gives their ids.
    async fn reassign(&self, feed: &Feed, changes: &[Reassignment]) -> Result<Vec<EntryId>>;

    /// Wakes the consumers that wait for the feed's bell.
    async fn ring(&self, feed: &Feed) -> Result<()>;

    /// Has entries stop being pending, and says how many of them were.
    async fn acknowledge(&self, feed: &Feed, ids: &[EntryId]) -> Result<usize>;

    /// Removes entries that every group has acknowledged. It gives nothing if the stream is empty, has
    /// no group, or must not be trimmed now.
    async fn trim(&self, trim: &Trim) -> Result<Option<Trimmed>>;

    /// The first members of `schedule` that were due at `clock`, up to `count`.
    async fn due(&self, schedule: &Key, clock: u64, count: usize) -> Result<Vec<Vec<u8>>>;

    /// The first entries after `mark`, up to `count`.
    async fn entries(&self, mark: &Mark, count: usize) -> Result<Vec<Entry>>;

    /// The entries of the first of `ids`, or `None` for one that has been deleted.
    async fn entries_of(&self, stream: &Key, ids: &[EntryId]) -> Result<Vec<Option<Entry>>>;

    /// The newest entry.
    async fn last_entry(&self, stream: &Key) -> Result<Option<Entry>>;

    /// Waits until there is an entry after one of `marks`, which are in one slot, and gives the place
    /// of that mark. It may also end with none. It holds up no other request.
    async fn wait(&self, marks: &[Mark]) -> Result<Option<usize>>;
}

/// About the most bytes of entries that one request reads.
pub const READ_BYTES: usize = 8 << 20;

/// One stream as one group reads it. All the keys are in one slot.
#[derive(Clone, Debug)]
pub struct Feed {
    /// The key of the stream.
    pub stream: Key,
    /// The name of the group.
    pub group: Arc<str>,
    /// A sorted set of what is to be appended later, whose scores are times.
    pub schedule: Key,
    /// The stream that [wakes consumers](super::Score::After::bell).
    pub bell: Key,
    /// Streams that belong to the group alone, and go when it does.
    pub own_streams: [Key; 2],
    /// The key that notes when a group was last created, for [`Trim::joins`].
    pub joins: Key,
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
    /// The backend's clock as the ids of entries have it.
    pub millis: u64,
    /// The time until the first member of the schedule is due.
    pub next_due: Option<Duration>,
    /// The number of members in the schedule.
    pub delayed: u64,
    /// The number of entries in the stream.
    pub length: u64,
    /// The number of entries in each of the group's own streams.
    pub own_lengths: [u64; 2],
    /// The number of groups that the stream has.
    pub groups: usize,
    /// The last entry that the group has been given, if the group exists.
    pub given: Option<EntryId>,
    /// The number of entries after that one. It may be too high, unless there is none.
    pub fresh: u64,
    /// The number of pending entries.
    pub pending: u64,
    /// The oldest of those.
    pub sample: Vec<Pending>,
    /// How long ago the oldest entry was appended that is pending or fresh, or if that is longer, how
    /// long the first member of the schedule has been due.
    pub age: Duration,
}

/// An entry that has been delivered and not acknowledged.
#[derive(Clone, Copy, Debug)]
pub struct Pending {
    /// The entry.
    pub id: EntryId,
    /// Under which name it is pending.
    pub owner: Owner,
    /// The time since it was last delivered or reassigned.
    pub idle: Duration,
    /// How often it has been delivered.
    pub deliveries: u32,
}

/// The name under which an entry is pending, which Redis calls a consumer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    length: u8,
    bytes: [u8; Self::LONGEST],
}

impl Owner {
    const LONGEST: usize = 23;

    /// A name that is too long to be one of this library's is read as the empty one.
    pub const fn named(name: &str) -> Self {
        let mut owner = Self { length: 0, bytes: [0; Self::LONGEST] };
        if let Some((start, _)) = owner.bytes.split_at_mut_checked(name.len()) {
            start.copy_from_slice(name.as_bytes());
            owner.length = name.len() as u8;
        }
        owner
    }

    /// The bytes of its name.
    pub fn name(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(self.name()).fmt(f)
    }
}

/// Picks pending entries, in the order of their ids.
#[derive(Clone, Copy, Debug)]
pub struct PendingFilter {
    /// The least id.
    pub from: EntryId,
    /// Their owner, if that matters.
    pub owner: Option<Owner>,
    /// The least idle time.
    pub idle: Duration,
    /// The most entries.
    pub count: usize,
}

/// A change to a pending entry.
#[derive(Clone, Copy, Debug)]
pub struct Reassignment {
    /// The entry as it is to be.
    pub to: Pending,
    /// The least idle time that it must have. Less shows that another member has taken it meanwhile.
    pub if_idle: Duration,
}

/// A request to remove entries before the first that some group has not acknowledged.
#[derive(Clone, Debug)]
pub struct Trim {
    /// The key of the stream.
    pub stream: Key,
    /// The key that notes when a group was last created. It is in the same slot.
    pub joins: Key,
    /// The entries before this one have been kept for long enough.
    pub old_before: EntryId,
    /// About how many other acknowledged entries to keep. A backend that is full keeps none.
    pub keep: u64,
}

/// What a [`Trim`] found and did.
#[derive(Clone, Copy, Debug)]
pub struct Trimmed {
    /// Every group has acknowledged the entries before this one.
    pub owed_from: EntryId,
    /// How many entries were removed.
    pub removed: u64,
}

impl Trim {
    /// When one group has been lost, so have the others. Their members get this long to come back.
    pub const PAUSE_AFTER_LOSS: Duration = Duration::from_secs(60);
}
