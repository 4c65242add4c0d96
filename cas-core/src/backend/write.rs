//! What a commit can do to keys other than its records.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{EntryFields, EntryId, Key};

/// How long a backend keeps a [bell](Score::After::bell) that nobody rings.
pub const BELL_LIFETIME: Duration = Duration::from_secs(60);

/// A change to one key. It compares nothing, so it never conflicts.
#[derive(Clone, Debug)]
pub struct Write {
    /// The key.
    pub key: Key,
    /// What is done to it.
    pub operation: Operation,
}

/// What a [`Write`] does. Removing something that is not there is no error.
#[derive(Clone)]
pub enum Operation {
    /// Set a field of a hash.
    SetField {
        /// The name of the field.
        field: Vec<u8>,
        /// Its value.
        value: Vec<u8>,
    },
    /// Remove a field of a hash.
    RemoveField(Vec<u8>),
    /// Add a member to a sorted set, or give it another score.
    AddMember {
        /// The member.
        member: Vec<u8>,
        /// Its score.
        score: Score,
    },
    /// Remove a member of a sorted set.
    RemoveMember(Vec<u8>),
    /// Append an entry to a stream.
    Append {
        /// At least one.
        fields: Arc<EntryFields>,
        /// Whether the same commit removes it elsewhere, so that a full server need not refuse it.
        is_moved: bool,
    },
    /// Acknowledge an entry of a stream for a consumer group.
    Acknowledge {
        /// The name of the group.
        group: Arc<str>,
        /// The entry.
        id: EntryId,
    },
    /// Delete an entry of a stream.
    DeleteEntry(EntryId),
    /// Delete the key, whatever it holds.
    Delete,
}

/// The score of a member. A time is on the backend's own clock.
#[derive(Clone, Debug)]
pub enum Score {
    /// Zero, in a set that is ordered by its members.
    Zero,
    /// A time that is at least `delay` after the commit.
    After {
        /// How long after.
        delay: Duration,
        /// A stream in the same slot that gets an entry if no other member has an earlier time. A
        /// backend may ring it in any case.
        bell: Option<Key>,
    },
    /// A given time. The member comes after all others of that time: it begins with 8 hex digits, which
    /// the backend [raises](Score::raise) above those of the last one.
    At {
        /// The milliseconds since 1970.
        millis: u64,
        /// As for [`After`](Self::After).
        bell: Key,
    },
    /// The time at which this key expires once the commit's steps are applied, which is now if it is
    /// absent. If it never does, the member is removed instead.
    ExpiryOf(Key),
}

impl Score {
    /// `member` as it is added [at a time](Self::At) whose last member so far is `last`.
    pub fn raise(member: &[u8], last: Option<&[u8]>) -> Vec<u8> {
        let rank = |last: &[u8]| u32::from_str_radix(str::from_utf8(last.get(..8)?).ok()?, 16).ok();
        match last.and_then(rank).and_then(|rank| rank.checked_add(1)).zip(member.get(8..)) {
            Some((rank, rest)) => [format!("{rank:08x}").as_bytes(), rest].concat(),
            None => member.to_vec(),
        }
    }
}

impl Write {
    /// The other key that it names, which is in the same slot.
    pub fn second_key(&self) -> Option<&Key> {
        match &self.operation {
            Operation::AddMember { score: Score::After { bell, .. }, .. } => bell.as_ref(),
            Operation::AddMember {
                score: Score::At { bell: key, .. } | Score::ExpiryOf(key),
                ..
            } => Some(key),
            _ => None,
        }
    }

    /// Whether a server that is full must refuse it.
    pub fn needs_memory(&self) -> bool {
        match self.operation {
            // Giving a key an expiry is a way to free memory.
            Operation::AddMember { score: Score::ExpiryOf(_), .. } => false,
            Operation::SetField { .. } | Operation::AddMember { .. } => true,
            Operation::Append { is_moved, .. } => !is_moved,
            _ => false,
        }
    }

    /// Roughly the bytes that it writes.
    pub(crate) fn size(&self) -> usize {
        match &self.operation {
            Operation::SetField { value, .. } => value.len(),
            Operation::AddMember { member, .. } => member.len(),
            Operation::Append { fields, .. } => fields.iter().map(|(_, value)| value.len()).sum(),
            _ => 0,
        }
    }
}

/// It holds stored values, which stay out of logs.
impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SetField { .. } => "SetField",
            Self::RemoveField(_) => "RemoveField",
            Self::AddMember { .. } => "AddMember",
            Self::RemoveMember(_) => "RemoveMember",
            Self::Append { .. } => "Append",
            Self::Acknowledge { .. } => "Acknowledge",
            Self::DeleteEntry(_) => "DeleteEntry",
            Self::Delete => "Delete",
        })
    }
}
