use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::{Additions, Patch, TurnId};
use crate::{Key, Record, Version};

/// Checks and writes on distinct keys of one slot, applied all or nothing.
#[derive(Debug)]
pub struct Commit {
    pub(crate) steps: SmallVec<[Step; 1]>,
    pub(crate) messages: Vec<Message>,
    pub(crate) deadline: Instant,
    resends: AtomicU32,
}

impl Commit {
    pub(crate) fn new(steps: impl IntoIterator<Item = Step>, deadline: Instant) -> Self {
        let steps = steps.into_iter().collect();
        Self { steps, messages: Vec::new(), deadline, resends: AtomicU32::new(0) }
    }

    /// One step for each key.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// What to append to streams, in order.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The keys of the steps, then those of the messages. There is at least one.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        let streams = self.messages.iter().map(|message| &message.stream);
        self.steps.iter().map(|step| &step.key).chain(streams)
    }

    /// The key that stands for this commit in routing and in errors.
    pub fn key(&self) -> &Key {
        self.keys().next().expect("a commit has a step or a message")
    }

    /// When the last of this commit's callers stops waiting.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Whether this commit changes records or streams, as opposed to checking them or taking turns.
    #[inline]
    pub fn writes(&self) -> bool {
        !self.messages.is_empty() || self.steps.iter().any(|step| step.action.writes())
    }

    /// Notes for the statistics that this commit had to be sent again.
    pub fn count_resend(&self) {
        self.resends.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn resends(&self) -> u32 {
        self.resends.load(Ordering::Relaxed)
    }

    /// Roughly the bytes that this commit writes.
    pub(crate) fn size(&self) -> usize {
        let messages = self.messages.iter().map(|message| message.body.len());
        self.steps.iter().map(|step| step.action.size()).chain(messages).sum()
    }
}

/// What a commit expects of one key, and what it does to it.
#[derive(Debug)]
pub struct Step {
    /// The key.
    pub key: Key,
    /// What must be stored under it.
    pub check: Check,
    /// What to do if every check of the commit holds.
    pub action: Action,
    /// The turn under which the step acts, or which it claims or releases.
    pub turn: Option<TurnId>,
}

/// What a step expects to find.
#[derive(Debug)]
pub enum Check {
    /// Anything.
    Any,
    /// No record.
    Absent,
    /// A record at this version.
    Version(Version),
    /// A record at this version whose counter field, which other clients raise, is unchanged.
    Counted {
        /// The version.
        version: Version,
        /// The name of the counter field.
        field: &'static str,
        /// Its text.
        count: Box<[u8]>,
    },
    /// Exactly this record, whose version alone would not show a change.
    Content(Arc<Record>),
}

impl Check {
    /// The cheapest check that notices any versioned change to `record`.
    pub(crate) fn unchanged(record: &Arc<Record>, counter: Option<&'static str>) -> Self {
        match (record.version(), counter.map(|field| (field, record.get(field)))) {
            _ if record.is_absent() => Self::Absent,
            (Some(version), None) => Self::Version(version),
            (Some(version), Some((field, Some(count)))) => {
                Self::Counted { version, field, count: count.into() }
            }
            _ => Self::Content(Arc::clone(record)),
        }
    }

    /// Whether `record` is what this check expects.
    pub fn holds(&self, record: &Record) -> bool {
        match self {
            Self::Any => true,
            Self::Absent => record.is_absent(),
            Self::Version(version) => record.version() == Some(*version),
            Self::Counted { version, field, count } => {
                record.version() == Some(*version) && record.get(field) == Some(count)
            }
            Self::Content(expected) => **expected == *record,
        }
    }
}

/// What a step does.
#[derive(Debug, Default)]
pub enum Action {
    /// Nothing: the step is only a check.
    #[default]
    Keep,
    /// Create or change the record.
    Update(Update),
    /// Change only when the record expires.
    Expire(Ttl),
    /// Remove the record.
    Delete,
    /// Add to an integer field. Such a step is alone in its commit.
    Add(Box<Additions>),
    /// Take the step's turn, or extend it.
    Claim {
        /// How long the turn lasts.
        length: Duration,
        /// How long the caller has been trying. The longest wait is served first.
        waited: Duration,
    },
    /// Give up the step's turn, or the wait for it.
    Release,
}

/// A new state of a record.
#[derive(Debug)]
pub struct Update {
    /// The new version.
    pub version: Version,
    /// The fields to set and to remove.
    pub patch: Patch,
    /// Whether to remove every field that the patch does not set, too.
    pub replace: bool,
    /// When the record expires.
    pub ttl: Ttl,
}

/// What a write does to a record's expiry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl {
    /// Leave it.
    Keep,
    /// Expire after this long, which is at least a millisecond.
    Set(Duration),
    /// Never expire.
    Remove,
}

impl Ttl {
    fn or(self, earlier: Self) -> Self {
        if self == Self::Keep { earlier } else { self }
    }
}

impl Action {
    /// Whether this action changes a record.
    #[inline]
    pub fn writes(&self) -> bool {
        matches!(self, Self::Update(_) | Self::Expire(_) | Self::Delete | Self::Add(_))
    }

    pub(crate) fn expire(ttl: Ttl) -> Self {
        if ttl == Ttl::Keep { Self::Keep } else { Self::Expire(ttl) }
    }

    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Update(update) => update.patch.size(),
            _ => 0,
        }
    }

    /// Does to `record` what a store would, and says whether that changed it.
    pub(crate) fn apply_to(&self, record: &mut Arc<Record>) -> bool {
        match self {
            Self::Update(update) => {
                if update.replace {
                    *record = Arc::default();
                }
                Arc::make_mut(record).write(&update.patch, update.version);
            }
            Self::Delete => *record = Arc::default(),
            _ => return false,
        }
        true
    }

    /// Makes this the one action that has the effect of itself followed by `later`.
    pub(crate) fn then(&mut self, later: Self) {
        *self = match (mem::take(self), later) {
            (earlier, Self::Keep) => earlier,
            (Self::Update(mut update), Self::Update(later)) if !later.replace => {
                update.patch.extend(later.patch);
                Self::Update(Update {
                    version: later.version,
                    ttl: later.ttl.or(update.ttl),
                    ..update
                })
            }
            (Self::Update(update), Self::Expire(ttl)) => Self::Update(Update { ttl, ..update }),
            (Self::Expire(ttl), Self::Update(later)) => {
                Self::Update(Update { ttl: later.ttl.or(ttl), ..later })
            }
            (Self::Delete, Self::Update(later)) => {
                Self::Update(Update { replace: true, ttl: later.ttl.or(Ttl::Remove), ..later })
            }
            (_, later) => later,
        };
    }
}

/// An entry to append to a stream.
#[derive(Clone)]
pub struct Message {
    /// The key of the stream.
    pub stream: Key,
    /// The message, as JSON.
    pub body: Vec<u8>,
}

impl Message {
    /// The name of the entry's one field.
    pub const FIELD: &str = "value";
}

impl std::fmt::Debug for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Message").field("stream", &self.stream).finish_non_exhaustive()
    }
}

/// How a store answered a commit.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// Every check held and every action was applied.
    Committed,
    /// A check failed. These are the current records, one for each step.
    Conflict(Vec<Record>),
    /// Another caller holds the turn on one of the keys.
    Held {
        /// Whether this commit's claim is the next in line.
        next: bool,
    },
    /// The additions were judged, and those within their bounds applied.
    Added {
        /// The field's value before them.
        value: i128,
        /// The version number before them.
        number: u64,
        /// The random part of the new version, which the store chooses.
        nonce: u64,
    },
    /// The store leaves these additions to the retry loop, as it always may.
    Declined,
}
