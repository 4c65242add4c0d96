//! Keeps the keys of a commit in one slot and one partition.

use std::sync::Arc;

use super::{Attachment, Context};
use crate::kernel::Extras;
use crate::model::{Error, ErrorKind, Key, Result};

/// Where a transaction commits, as far as its keys so far have decided that.
#[derive(Default)]
pub(super) struct Place {
    /// The first key that its own name has placed.
    first: Option<Key>,
    anchor: Option<Anchor>,
}

/// Something that exists already, and that a commit must be beside.
pub(crate) struct Anchor {
    pub key: Key,
    /// Whether it is where an earlier commit happened to be, rather than where its name leads.
    pub followed_commit: bool,
    /// The message for a key that is elsewhere, given the anchor's key.
    pub refusal: fn(&Key) -> String,
}

impl Place {
    /// Takes in the key of an entity.
    pub fn admit(&mut self, context: &Context, key: &Key) -> Result<()> {
        self.anchor.iter().try_for_each(|anchor| anchor.check_beside(context, key))?;
        context.check_same_slot(key, self.first.get_or_insert_with(|| key.clone()))
    }

    pub fn admit_anchor(&mut self, context: &Context, anchor: Anchor) -> Result<()> {
        self.first.iter().try_for_each(|key| anchor.check_beside(context, key))?;
        match &self.anchor {
            Some(other) if anchor.followed_commit => anchor.check_beside(context, &other.key),
            Some(other) => other.check_beside(context, &anchor.key),
            None => {
                self.anchor = Some(anchor);
                Ok(())
            }
        }
    }

    /// Takes in the key of an attachment. One whose name is in every partition decides nothing.
    pub fn admit_attachment(&mut self, context: &Context, key: &Key) -> Result<()> {
        if context.follows_commit(key) { Ok(()) } else { self.admit(context, key) }
    }

    /// Takes in a key that the library has put in the right place.
    pub fn assume(&mut self, key: &Key) {
        if self.key().is_none() {
            self.first = Some(key.clone());
        }
    }

    /// A key that is where the commit is.
    pub fn key(&self) -> Option<&Key> {
        self.first.as_ref().or(self.anchor.as_ref().map(|anchor| &anchor.key))
    }
}

impl Anchor {
    fn check_beside(&self, context: &Context, key: &Key) -> Result<()> {
        let is_beside = match self.followed_commit {
            true => {
                let slot_of = |key| context.kernel.backend.slot_of(key);
                context.namespace().share_partition(key, &self.key)
                    && slot_of(key) == slot_of(&self.key)
            }
            false => context.check_same_slot(key, &self.key).is_ok(),
        };
        match is_beside {
            true => Ok(()),
            false => Err(Error::at(key, ErrorKind::InvalidInput, (self.refusal)(&self.key))),
        }
    }
}

impl Context {
    /// Adds `attachments` to a commit on `key`. Each moves to that key's partition, unless its name binds
    /// it to one place, which must then be the commit's.
    pub(super) fn add_attachments(
        &self,
        attachments: Vec<(Key, Arc<dyn Attachment>)>,
        key: &Key,
        extras: &mut Extras,
    ) -> Result<()> {
        for (own, attachment) in attachments {
            let own = match self.follows_commit(&own) {
                true => self.namespace().key_beside(key, self.namespace().name_of(&own)),
                false => self.check_same_slot(key, &own).map(|()| own)?,
            };
            attachment.add_to(self, own, extras);
        }
        Ok(())
    }

    /// Fails if an attachment whose key is `own` cannot be in a commit on `key`.
    pub(super) fn check_attachable(&self, own: &Key, key: &Key) -> Result<()> {
        if self.follows_commit(own) { Ok(()) } else { self.check_same_slot(key, own) }
    }

    fn follows_commit(&self, key: &Key) -> bool {
        self.namespace().is_everywhere(self.namespace().name_of(key))
    }

    /// Refuses a commit on two keys that their own names have placed, unless it is sure to be atomic.
    pub(super) fn check_same_slot(&self, key: &Key, other: &Key) -> Result<()> {
        let (backend, shown) = (&self.kernel.backend, other.abridged());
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
