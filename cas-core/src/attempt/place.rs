//! Keeps the keys of a commit in one slot and one partition.

use super::Context;
use crate::model::{Error, ErrorKind, Key, Result};

/// Where a transaction commits, as far as its keys so far have decided that.
#[derive(Default)]
pub(super) struct Place {
    /// The first key that its own name has placed.
    first: Option<Key>,
}

impl Place {
    /// Takes in the key of an entity.
    pub fn admit(&mut self, context: &Context, key: &Key) -> Result<()> {
        context.check_same_slot(key, self.first.get_or_insert_with(|| key.clone()))
    }

    /// Takes in the key of an outbox. One that is in every partition decides nothing.
    pub fn admit_stream(&mut self, context: &Context, stream: &Key) -> Result<()> {
        if context.follows_commit(stream) { Ok(()) } else { self.admit(context, stream) }
    }

    /// A key that is where the commit is.
    pub fn key(&self) -> Option<&Key> {
        self.first.as_ref()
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
        let backend = &self.engine.backend;
        let message = if !self.namespace().belong_together(key, other) {
            format!(
                "cannot be in one commit with {other}, since only a shared hash tag keeps keys in \
                 one partition: give both the same tag, with `#[versioned(hash_tag)]` on an id field \
                 or braces in a `prefix`, or pass a message from one commit to the next (an outbox \
                 without braces in its name is in every partition)"
            )
        } else if backend.slot_of(key) != backend.slot_of(other) {
            format!(
                "cannot be in one commit with {other}, which is in another Cluster slot: give both the \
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
