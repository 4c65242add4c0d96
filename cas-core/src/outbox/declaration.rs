//! An outbox as an application declares it.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::entity::codec;
use crate::model::{Key, Result};

/// A stream to which commits append messages of type `M`.
///
/// A message is appended in the same commit as the change that publishes it: once if the change is
/// committed, and not at all otherwise. A [`Consumer`](crate::Consumer) reads it. On Redis the stream
/// is an ordinary one, and the field `value` of each entry holds the message as JSON.
///
/// ```
/// # use cas_core::{Change, MemoryStore, Outbox, Versioned};
/// # #[derive(Versioned, Clone)]
/// # struct Stock { id: u64, left: u32 }
/// static ORDERS: Outbox<String> = Outbox::new("orders");
///
/// # #[tokio::main] async fn main() -> cas_core::Result<()> {
/// # let store = MemoryStore::new();
/// # let stock = store.repository::<Stock>();
/// # stock.create(Stock { id: 1, left: 5 }).await?;
/// stock.apply(&1, &mut |old| match old {
///     Some(old) if old.left > 0 => {
///         Change::write(Stock { left: old.left - 1, ..old }).publish(&ORDERS, &"Ada".into())
///     }
///     _ => Change::keep(),
/// }).await?;
/// assert_eq!(store.take_messages(&ORDERS)?, ["Ada"]);
/// # Ok(()) }
/// ```
pub struct Outbox<M> {
    name: Cow<'static, str>,
    /// Whether a hash tag in the name is left unescaped.
    verbatim: bool,
    message: PhantomData<fn(M) -> M>,
}

impl<M> Outbox<M> {
    /// The name of the field that holds a message in a stream entry.
    pub const FIELD: &str = codec::MESSAGE_FIELD;

    /// The outbox called `name`. On a Cluster without [partitions](crate::Settings::partitions), the
    /// name needs the hash tag of the entities that publish to it, as in `orders:{acme}`.
    /// That tag is escaped as an entity's `hash_tag` is, so the stream
    /// of `orders:{org:42}` is `orders:{org%3A42}`.
    pub const fn new(name: &'static str) -> Self {
        Self { name: Cow::Borrowed(name), verbatim: false, message: PhantomData }
    }

    /// Like [`new`](Self::new), for a name that is known only at run time.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: Cow::Owned(name.into()), verbatim: false, message: PhantomData }
    }

    /// Leaves the hash tag in the name as it is, for entities whose `key` has theirs unescaped.
    #[must_use]
    pub const fn verbatim(mut self) -> Self {
        self.verbatim = true;
        self
    }

    /// The name, without a namespace.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The key of the stream, without a namespace.
    pub(crate) fn stream(&self) -> Cow<'_, str> {
        if self.verbatim { Cow::Borrowed(&self.name) } else { codec::escape_hash_tag(&self.name) }
    }
}

impl<M: Serialize + DeserializeOwned> Outbox<M> {
    /// Reads the `value` field of a stream entry.
    pub fn decode(&self, value: &[u8]) -> Result<M> {
        codec::decode_message(&self.name().into(), value)
    }
}

impl<M> Clone for Outbox<M> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), verbatim: self.verbatim, message: PhantomData }
    }
}

impl<M> fmt::Debug for Outbox<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outbox").field(&Key::from(self.name()).abridged().to_string()).finish()
    }
}
