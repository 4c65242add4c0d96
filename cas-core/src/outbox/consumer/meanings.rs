//! What a consumer group means by the names and the streams that it gives to its backend.

use crate::backend::{Feed, Owner, Survey};
use crate::model::Key;

const READER: &str = "cas-reader-";

/// The name under which an entry is pending tells the next member what became of the entry. Members
/// have no names of their own, so one that dies leaves nothing to clean up.
impl Owner {
    /// It was read ahead, and has been given back unused.
    pub(super) const RETURNED: Self = Self::named("cas-returned");
    /// A member could not decode it, and has left it for the others.
    pub(super) const UNREADABLE: Self = Self::named("cas-unreadable");
    /// Its job ended without an acknowledgement. Any name that is not ours is treated like this one.
    pub(super) const FAILED: Self = Self::named("cas");
    /// Its job has failed, and it waits until its idle time reaches that of one that was given back.
    pub(super) const WAITING: Self = Self::named("cas-waiting");
    /// It is being delivered again, together with others.
    pub(super) const RETRY: Self = Self::named("cas-retry");
    /// A process died during its retry, so it is being delivered alone.
    pub(super) const SUSPECT: Self = Self::named("cas-suspect");
    /// A process died while it ran alone, and it is being delivered alone once more.
    pub(super) const CULPRIT: Self = Self::named("cas-culprit");

    /// It has been read for the first time. A member picks one of a few numbers, by which it finds the
    /// entries of a read whose reply was lost.
    pub(super) fn reader(number: u16) -> Self {
        Self::named(&format!("{READER}{number}"))
    }

    pub(super) fn is_reader(&self) -> bool {
        self.name().starts_with(READER.as_bytes())
    }
}

impl Feed {
    /// The stream of the messages that the group has given up on.
    pub(super) fn dead_letters(&self) -> &Key {
        &self.own_streams[0]
    }

    /// The stream of the dead letters that the group is to be given again.
    pub(super) fn replays(&self) -> &Key {
        &self.own_streams[1]
    }
}

impl Survey {
    pub(super) fn dead_letters(&self) -> u64 {
        self.own_lengths[0]
    }

    pub(super) fn replays(&self) -> u64 {
        self.own_lengths[1]
    }
}
