//! What a commit does to streams, schedules and the lists of records that lapse.

use std::fmt;
use std::sync::Arc;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashSet;

use super::Commit;
use crate::model::{EntryFields, EntryId, Error, ErrorKind, Key, Message, Result};

/// A write that checks no record, so it never conflicts.
#[derive(Clone, Debug)]
pub enum Effect {
    /// Append a message to a stream.
    Append(Message),
    /// Append an entry that the same commit takes from elsewhere.
    Forward(Box<Forward>),
    /// Keep a message until its time has come.
    Delay(Box<Delay>),
    /// Remove something that must still be there.
    Take(Box<Take>),
    /// Have a record that the same commit writes removed after a while.
    Lapse(Box<Lapse>),
}

/// An expiry that does not expose its record to eviction. It replaces the record's earlier one.
///
/// A backend that evicts nothing may simply let the record expire. Any other adds it to a list, and has
/// [`Lapses`](super::Lapses).
#[derive(Clone, Debug)]
pub struct Lapse {
    /// The key of the list.
    pub list: Key,
    /// The key of the record.
    pub record: Key,
    /// How long after the commit it lapses, by the backend's clock.
    pub after: Duration,
}

/// An entry with any fields.
#[derive(Clone)]
pub struct Forward {
    /// The key of the stream.
    pub stream: Key,
    /// At least one.
    pub fields: EntryFields,
}

/// A message for a schedule, from which consumers move it to its stream.
#[derive(Clone, Debug)]
pub struct Delay {
    /// The key of the schedule.
    pub schedule: Key,
    /// A stream that gets an entry if no other message is due sooner, which wakes the consumers.
    pub bell: Key,
    /// The message.
    pub message: Delayed,
    /// How long after the commit it is due, by the backend's clock.
    pub after: Duration,
}

/// A member of a schedule: 16 hex digits that no other has, and then the body of a message.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Delayed(pub Vec<u8>);

/// The removal of one item. If that is gone, the commit fails with
/// [`AlreadyAcknowledged`](ErrorKind::AlreadyAcknowledged), so only one commit ever takes it.
#[derive(Clone, Debug)]
pub struct Take {
    /// The key of the stream or schedule.
    pub from: Key,
    /// What to remove.
    pub item: Item,
    /// A key that stands for the item and holds nothing. Acknowledging changes no key as far as
    /// `WATCH` can tell, so a backend that has it touches this one.
    pub guard: Key,
}

/// What can be taken.
#[derive(Clone, Debug)]
pub enum Item {
    /// An entry from among those that a group has been given and has not acknowledged.
    Pending {
        /// The name of the group.
        group: Arc<str>,
        /// The entry.
        id: EntryId,
    },
    /// An entry from its stream.
    Entry(EntryId),
    /// A message from its schedule.
    Delayed(Delayed),
}

impl Effect {
    /// The key that this effect writes.
    pub fn key(&self) -> &Key {
        match self {
            Self::Append(message) => &message.stream,
            Self::Forward(forward) => &forward.stream,
            Self::Delay(delay) => &delay.schedule,
            Self::Take(take) => &take.from,
            Self::Lapse(lapse) => &lapse.list,
        }
    }

    /// The other key that it may write, which is in the same slot.
    pub fn helper_key(&self) -> Option<&Key> {
        match self {
            Self::Append(_) | Self::Forward(_) | Self::Lapse(_) => None,
            Self::Delay(delay) => Some(&delay.bell),
            Self::Take(take) => Some(&take.guard),
        }
    }

    /// What it takes, if it is a [`Take`].
    pub fn take(&self) -> Option<&Take> {
        if let Self::Take(take) = self { Some(take) } else { None }
    }

    /// Roughly the bytes that it writes.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Append(message) => message.body.len(),
            Self::Forward(forward) => forward.fields.iter().map(|(_, value)| value.len()).sum(),
            Self::Delay(delay) => delay.message.0.len(),
            Self::Take(_) => 0,
            Self::Lapse(lapse) => lapse.record.as_str().len(),
        }
    }
}

impl Delay {
    /// How long a backend keeps a bell that nobody rings.
    pub const BELL_LIFETIME: Duration = Duration::from_secs(60);
}

impl Delayed {
    const TOKEN_LENGTH: usize = 16;

    /// Tokens rise, so the messages of one process that are due together keep their order.
    pub(crate) fn new(body: &[u8]) -> Self {
        static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| (rand::random::<u64>() / 2).into());
        let token = format!("{:016x}", NEXT.fetch_add(1, Ordering::Relaxed));
        Self([token.as_bytes(), body].concat())
    }

    pub(crate) fn token_and_body(&self) -> (&[u8], &[u8]) {
        self.0.split_at(Self::TOKEN_LENGTH.min(self.0.len()))
    }
}

impl Take {
    /// The message of the error for an item that is gone.
    pub const GONE: &str = "the message has been acknowledged already";
}

impl Commit {
    /// Fails unless all that the commit takes `is_there`, and is taken once. `is_there` is given the
    /// place of the effect. Merged transactions may have had the same message delivered.
    pub fn check_takes(&self, mut is_there: impl FnMut(usize, &Take) -> bool) -> Result<()> {
        let mut taken = HashSet::default();
        for (place, effect) in self.effects.iter().enumerate() {
            if let Some(take) = effect.take()
                && !(taken.insert(&take.guard) && is_there(place, take))
            {
                return Err(Error::at(&take.from, ErrorKind::AlreadyAcknowledged, Take::GONE));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Forward {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Forward").field("stream", &self.stream).finish_non_exhaustive()
    }
}

impl fmt::Debug for Delayed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delayed").finish_non_exhaustive()
    }
}
