//! What a closure wants done with an entity.

use std::sync::Arc;

use super::Attachment;
use crate::entity::{Expiry, Rewrite};
use crate::model::{MAX_COMMIT_ITEMS, MAX_COMMIT_SIZE, Result, Version};

/// What to do with an entity: keep it, write it or delete it.
///
/// The closure of [`Repo::apply`](crate::Repo::apply) returns one. A change can also
/// carry a condition, an expiry and messages, all of which are part of the same commit.
///
/// ```
/// # use std::time::Duration;
/// # use cas_core::{Change, Expiry, MemoryStore, Versioned};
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
    pub(crate) attachments: Vec<Result<Arc<dyn Attachment>>>,
    attached_bytes: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum Intent<T> {
    Keep,
    Write(T, Rewrite),
    Delete,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Condition {
    Absent,
    Present,
    At(Version),
}

impl<T> Change<T> {
    fn new(intent: Intent<T>) -> Self {
        Self { intent, condition: None, expiry: None, attachments: Vec::new(), attached_bytes: 0 }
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

    /// Adds what `make` gives. A change with too much is sure to be refused, so it gets no more.
    pub(crate) fn attach(mut self, make: impl FnOnce() -> Result<Arc<dyn Attachment>>) -> Self {
        if self.attachments.len() < MAX_COMMIT_ITEMS && self.attached_bytes <= MAX_COMMIT_SIZE {
            let attachment = make();
            self.attached_bytes += attachment.as_ref().map_or(0, |it| it.size());
            self.attachments.push(attachment);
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
        let Self { condition, expiry, attached_bytes, .. } = *self;
        Change { intent, condition, expiry, attachments: self.attachments.clone(), attached_bytes }
    }

    /// The value that this change writes, if any: for a decorator that logs or authorizes.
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
