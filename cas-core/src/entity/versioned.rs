//! The trait that the derive implements, and the change that its `on_write` function sees.

use std::any::Any;
use std::borrow::Borrow;
use std::fmt::{self, Debug};

use super::codec::{FieldVisitor, KeyWriter, Reader};
use super::{KeyList, Schema};
use crate::model::{Key, Result};

/// A struct that a repository can store. Implement it with `#[derive(Versioned)]`.
///
/// ```
/// use std::borrow::Borrow;
/// use cas_core::Versioned;
///
/// #[derive(Versioned, Clone)]
/// struct Cart {
///     #[versioned(id, hash_tag)]
///     shop: String,
///     #[versioned(id)]
///     customer: u64,
///     items: Vec<String>,
/// }
///
/// let cart = Cart { shop: "acme".into(), customer: 7, items: vec![] };
/// assert_eq!(cart.id().borrow(), &("acme", 7));
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an entity",
    note = "add `#[derive(Versioned, Clone)]` to the struct"
)]
pub trait Versioned: Clone + Send + Sync + 'static {
    /// The id as calls borrow it: `u64` for a `u64` field, `str` for a `String`, and for several
    /// id fields a tuple such as `(&str, u64)`.
    type Id<'a>: ?Sized + Debug + Sync;

    /// The id as the struct holds it: the type of its id field, or a tuple of several.
    type OwnedId: Send + Sync + 'static;

    /// The type of [`FIELDS`](Self::FIELDS).
    type Fields;

    /// A [`Field`](crate::Field) for each stored field but the id, as in `Account::FIELDS.balance`.
    const FIELDS: Self::Fields;

    /// The type of [`INDEXES`](Self::INDEXES).
    type Indexes;

    /// An [`Index`](crate::Index) for each `index` and `unique`, as in `Order::INDEXES.by_customer`.
    const INDEXES: Self::Indexes;

    /// The id of this entity.
    fn id(&self) -> impl Borrow<Self::Id<'_>> + Send + Sync;

    #[doc(hidden)]
    const SCHEMA: Schema;

    #[doc(hidden)]
    const ON_WRITE: Option<OnWrite<Self>> = None;

    #[doc(hidden)]
    fn __keep_id(id: &Self::Id<'_>) -> Self::OwnedId;

    #[doc(hidden)]
    fn __lend_id(id: &Self::OwnedId) -> impl Borrow<Self::Id<'_>> + Send + Sync;

    #[doc(hidden)]
    fn __write_id(id: &Self::Id<'_>, key: &mut KeyWriter<'_>) -> Result<()>;

    #[doc(hidden)]
    fn __read(reader: &mut Reader<'_>) -> Result<Self>;

    #[doc(hidden)]
    fn __visit(&self, visitor: &mut impl FieldVisitor) -> Result<()>;

    /// About how many bytes the fields have on the heap, if each is of a plain type and none is skipped.
    #[doc(hidden)]
    fn __plain_size(&self) -> Option<usize> {
        None
    }

    /// Adds the keys for the index at that place in the schema.
    #[doc(hidden)]
    fn __index(&self, _index: usize, _keys: &mut KeyList) {}
}

/// The function that `#[versioned(on_write = ..)]` names.
pub type OnWrite<T> = fn(&mut Write<'_, T>) -> Result<()>;

/// A change that is about to be committed, as `#[versioned(on_write = function)]` sees it.
///
/// The function runs for every change of its type, however it is made: closures, `put`, deletes,
/// increments, bulk calls, transactions and `migrate`. An error refuses the change, and
/// [`publish`](Self::publish) adds a message to its commit.
///
/// ```
/// use cas_core::{Error, ErrorKind, MemoryStore, Outbox, Versioned, Write};
///
/// #[derive(Versioned, Clone, Debug)]
/// #[versioned(on_write = audit)]
/// struct Account { id: u64, balance: i64 }
///
/// static BALANCES: Outbox<(u64, Option<i64>)> = Outbox::new("balances");
///
/// fn audit(write: &mut Write<'_, Account>) -> cas_core::Result<()> {
///     let balance = write.after().map(|account| account.balance);
///     if balance.is_some_and(|balance| balance < 0) {
///         return Err(Error::new(ErrorKind::OutOfBounds, "an account cannot be overdrawn"));
///     }
///     write.publish(&BALANCES, &(*write.id(), balance))
/// }
///
/// # #[tokio::main] async fn main() -> cas_core::Result<()> {
/// let store = MemoryStore::new();
/// let accounts = store.repository::<Account>();
/// accounts.create(Account { id: 7, balance: 10 }).await?;
/// assert!(accounts.increment(&7, Account::FIELDS.balance.minus(11)).await.is_err());
/// accounts.delete(&7).await?;
/// assert_eq!(store.take_messages(&BALANCES)?, [(7, Some(10)), (7, None)]);
/// # Ok(()) }
/// ```
///
/// Like a closure, the function may run several times and on states that are never committed, so it
/// should have no effect but its result. Its refusal is given only if the state was real. In a
/// transaction it runs for each write, so it also sees the states between them.
///
/// It does not run for a write that changes nothing or only the expiry. Nor does it see an entity
/// expire, be evicted or be [purged](crate::StoreHandle::purge), or be written by another client or
/// through a struct that lacks the function.
pub struct Write<'a, T: Versioned> {
    pub(crate) key: &'a Key,
    pub(crate) id: &'a T::OwnedId,
    pub(crate) before: Option<&'a T>,
    pub(crate) after: Option<&'a T>,
    pub(crate) was_unreadable: bool,
    /// Where the store collects what the function adds to the commit.
    pub(crate) additions: &'a mut dyn Any,
}

impl<'a, T: Versioned> Write<'a, T> {
    /// The entity's id, with a tuple for several id fields.
    pub fn id(&self) -> &'a T::OwnedId {
        self.id
    }

    /// The entity's key, which shows its namespace and its scope.
    pub fn key(&self) -> &'a Key {
        self.key
    }

    /// The entity as it is stored now, upgraded if need be. It is `None` if the entity is being created,
    /// or [could not be read](Self::was_unreadable).
    pub fn before(&self) -> Option<&'a T> {
        self.before
    }

    /// The entity as `get` will give it afterwards, or `None` if it is being deleted.
    pub fn after(&self) -> Option<&'a T> {
        self.after
    }

    /// Whether a `put` or a delete is replacing a record that does not decode.
    pub fn was_unreadable(&self) -> bool {
        self.was_unreadable
    }
}

/// Stored values stay out of logs.
impl<T: Versioned> fmt::Debug for Write<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.key.abridged();
        f.debug_struct("Write").field("key", &format_args!("{key}")).finish_non_exhaustive()
    }
}
