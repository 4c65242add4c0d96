//! Keeps the keys of a commit in one slot and one partition.

use super::Context;
use crate::model::{Error, ErrorKind, Key, Result};

/// Where a transaction commits, as far as its keys so far have decided that.
#[derive(Default)]
pub(super) struct Place {
    /// The first key that its own name has placed.
    first: Option<Key>,
    /// Where the first message that it acknowledges is.
    origin: Option<Origin>,
}

/// The stream in which a message was published.
pub(crate) struct Origin {
    pub stream: Key,
    /// Whether the message is there because its commit was, and not because of the outbox's name.
    pub followed_commit: bool,
}

impl Place {
    /// Takes in the key of an entity.
    pub fn admit(&mut self, context: &Context, key: &Key) -> Result<()> {
        self.origin.iter().try_for_each(|origin| origin.check_beside(context, key))?;
        context.check_same_slot(key, self.first.get_or_insert_with(|| key.clone()))
    }

    /// Takes in a message that the transaction acknowledges.
    pub fn admit_origin(&mut self, context: &Context, origin: Origin) -> Result<()> {
        self.first.iter().try_for_each(|key| origin.check_beside(context, key))?;
        match &self.origin {
            Some(other) if origin.followed_commit => origin.check_beside(context, &other.stream),
            Some(other) => other.check_beside(context, &origin.stream),
            None => {
                self.origin = Some(origin);
                Ok(())
            }
        }
    }

    /// Takes in the key of an outbox. One that is in every partition decides nothing.
    pub fn admit_stream(&mut self, context: &Context, stream: &Key) -> Result<()> {
        if context.follows_commit(stream) { Ok(()) } else { self.admit(context, stream) }
    }

    /// Takes in a key that the library has put in the right place.
    pub fn assume(&mut self, key: &Key) {
        if self.key().is_none() {
            self.first = Some(key.clone());
        }
    }

    /// A key that is where the commit is.
    pub fn key(&self) -> Option<&Key> {
        self.first.as_ref().or(self.origin.as_ref().map(|origin| &origin.stream))
    }
}

impl Origin {
    fn check_beside(&self, context: &Context, key: &Key) -> Result<()> {
        let is_beside = match self.followed_commit {
            true => {
                let slot_of = |key| context.engine.backend.slot_of(key);
                context.namespace().share_partition(key, &self.stream)
                    && slot_of(key) == slot_of(&self.stream)
            }
            false => context.check_same_slot(key, &self.stream).is_ok(),
        };
        if is_beside {
            return Ok(());
        }
        let message = format!(
            "cannot be in one commit with the acknowledgement of a message from {}, which is in \
             another partition or Cluster slot: give it the `#[versioned(hash_tag)]` of the commit \
             that published the message, or make the change with \
             `transaction_once(&delivery.id(), ..)` and then call `delivery.ack()`",
            self.stream.abridged()
        );
        Err(Error::at(key, ErrorKind::InvalidInput, message))
    }
}

impl Context {
    /// Moves `stream` to the partition of a commit on `key`, or fails if it is bound to another place.
    pub(super) fn bring_stream(&self, stream: &mut Key, key: &Key) -> Result<()> {
        if !self.follows_commit(stream) {
            return self.check_same_slot(key, stream);
        }
        *stream = self.namespace().key_beside(key, self.namespace().name_of(stream));
        Ok(())
    }

    fn follows_commit(&self, stream: &Key) -> bool {
        self.namespace().is_everywhere(self.namespace().name_of(stream))
    }

    /// Refuses a commit on two keys that their own names have placed, unless it is sure to be atomic.
    pub(super) fn check_same_slot(&self, key: &Key, other: &Key) -> Result<()> {
        let (backend, shown) = (&self.engine.backend, other.abridged());
        let message = if !self.namespace().belong_together(key, other) {
            format!(
                "cannot be in one commit with {shown}, since only a shared hash tag keeps keys in \
                 one partition: give both the same tag, with `#[versioned(hash_tag)]` on an id field \
                 or braces in a `prefix`, or pass a message from one commit to the next (an outbox \
                 without braces in its name is in every partition)"
            )
        } else if backend.slot_of(key) != backend.slot_of(other) {
            format!(
                "cannot be in one commit with {shown}, which is in another Cluster slot: give both the \
                 same tag, with `#[versioned(hash_tag)]` on an id field or `{{braces}}` in an outbox's name \
                 (an entity with `key` has its tag unescaped, as `Outbox::verbatim` does); with \
                 `Settings::partitions`, an outbox needs no tag"
            )
        } else {
            return Ok(());
        };
        Err(Error::at(key, ErrorKind::InvalidInput, message))
    }
}
