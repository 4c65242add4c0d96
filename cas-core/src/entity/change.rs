use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::entity::{Expiry, Outbox, Outgoing, codec};
use crate::model::{MAX_COMMIT_ITEMS, MAX_COMMIT_SIZE, Result, Version};

/// What to do with an entity: keep it, write it or delete it.
///
/// The closure of [`Repository::apply`](crate::Repository::apply) returns one. A change can also
/// carry a condition, an expiry and messages, all of which are part of the same commit.
///
/// ```
/// # use std::time::Duration;
/// # use cas_core::{Change, Expiry, MemoryStore, Repository, Versioned};
/// #[derive(Versioned, Clone)]
/// struct Cart { id: u64, items: Vec<String> }
///
/// # #[tokio::main] async fn main() -> cas_core::Result<()> {
/// # let carts = MemoryStore::new().repository::<Cart>();
/// # carts.create(Cart { id: 7, items: vec!["tea".into()] }).await?;
/// let cart = carts.apply(&7, &mut |cart| {
///     let Some(mut cart) = cart else { return Change::keep() };
///     cart.items.retain(|item| item != "tea");
///     if cart.items.is_empty() {
///         Change::delete()
///     } else {
///         Change::write(cart).expire(Expiry::After(Duration::from_secs(3600)))
///     }
/// }).await?;
/// assert!(cart.is_none());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Change<T> {
    pub(crate) intent: Intent<T>,
    pub(crate) condition: Option<Condition>,
    pub(crate) expiry: Option<Expiry>,
    pub(crate) messages: Vec<Result<Outgoing>>,
    message_bytes: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum Intent<T> {
    Keep,
    Write(T, Rewrite),
    Delete,
}

/// When a write stores anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rewrite {
    IfChanged,
    /// Also if the record has an older schema, holds an alias, or lacks a field that has a default.
    IfBehind,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Condition {
    Absent,
    Present,
    At(Version),
}

impl<T> Change<T> {
    fn new(intent: Intent<T>) -> Self {
        Self { intent, condition: None, expiry: None, messages: Vec::new(), message_bytes: 0 }
    }

    /// Leaves the entity as it is, present or not.
    pub fn keep() -> Self {
        Self::new(Intent::Keep)
    }

    /// Creates the entity, or writes the fields in which `value` differs from it.
    pub fn write(value: T) -> Self {
        Self::new(Intent::Write(value, Rewrite::IfChanged))
    }

    /// Like [`write`](Self::write), but also brings a record that is behind up to date.
    pub(crate) fn renew(value: T) -> Self {
        Self::new(Intent::Write(value, Rewrite::IfBehind))
    }

    /// Deletes the entity if it exists.
    pub fn delete() -> Self {
        Self::new(Intent::Delete)
    }

    /// Fails with [`Conflict`](crate::ErrorKind::Conflict) unless the entity is at `version`.
    pub fn if_version(self, version: Version) -> Self {
        Self { condition: Some(Condition::At(version)), ..self }
    }

    pub(crate) fn when(self, condition: Condition) -> Self {
        Self { condition: Some(condition), ..self }
    }

    /// Sets when the entity expires, whatever the repository's own [`Expiry`] is.
    pub fn expire(self, expiry: Expiry) -> Self {
        Self { expiry: Some(expiry), ..self }
    }

    /// Appends `message` to `outbox` if, and only if, this change is committed.
    pub fn publish<M: Serialize + DeserializeOwned>(self, outbox: &Outbox<M>, message: &M) -> Self {
        self.publish_after(Duration::ZERO, outbox, message)
    }

    /// Like [`publish`](Self::publish), but the message is delivered only once `delay` has passed since
    /// the commit, by the server's clock. A delay can be up to 100 years.
    ///
    /// It waits on the server, whatever restarts meanwhile. Any running [`Consumer`](crate::Consumer)
    /// of the outbox then moves it to the stream, for every group.
    pub fn publish_after<M: Serialize + DeserializeOwned>(
        mut self,
        delay: Duration,
        outbox: &Outbox<M>,
        message: &M,
    ) -> Self {
        // A change with this much is sure to be refused, so it needs no more messages.
        if self.messages.len() < MAX_COMMIT_ITEMS && self.message_bytes <= MAX_COMMIT_SIZE {
            let encoded = outbox.encode(delay, message, codec::largest_limit());
            self.message_bytes += encoded.as_ref().map_or(0, |it| it.message.body.len());
            self.messages.push(encoded);
        }
        self
    }

    /// The same change, with a reference to its value.
    pub(crate) fn lend(&self) -> Change<&T> {
        let intent = match &self.intent {
            Intent::Keep => Intent::Keep,
            Intent::Write(value, rewrite) => Intent::Write(value, *rewrite),
            Intent::Delete => Intent::Delete,
        };
        let Self { condition, expiry, message_bytes, .. } = *self;
        Change { intent, condition, expiry, messages: self.messages.clone(), message_bytes }
    }

    /// The value that this change writes, if any: for a decorator that validates or audits.
    pub fn value(&self) -> Option<&T> {
        match &self.intent {
            Intent::Write(value, _) => Some(value),
            Intent::Keep | Intent::Delete => None,
        }
    }

    /// Whether this change deletes.
    pub fn is_delete(&self) -> bool {
        matches!(self.intent, Intent::Delete)
    }
}
