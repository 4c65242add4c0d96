use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};

use crate::api::repository::{Inspection, Repo, Repository};
use crate::entity::Versioned;
use crate::index::{Query, Selection};
use crate::model::{Result, Stored};
use crate::store::AsId;
use crate::watch::states_of;

/// # Reading, finding and watching
impl<T: Versioned> Repo<T> {
    /// The entity, if it exists.
    pub async fn get(&self, id: &T::Id<'_>) -> Result<Option<Stored<T>>> {
        Repository::get(self, id).await
    }

    /// [`get`](Self::get) for each id, in shared batches, with the results in order.
    pub fn get_many<'i>(
        &'i self,
        ids: impl IntoIterator<Item: AsId<T::Id<'i>> + 'i, IntoIter: Send + 'i>,
    ) -> BoxFuture<'i, Vec<Result<Option<Stored<T>>>>> {
        Repository::get_many(self, ids)
    }

    /// Every entity of this type, in no order and in constant memory.
    ///
    /// A record that cannot be read is an error item, and the scan goes on. An entity that exists
    /// throughout is given at least once, or the scan ends with an error. Redis may repeat one, as after
    /// a failover.
    pub fn scan(&self) -> BoxStream<'static, Result<Stored<T>>> {
        Repository::scan(self)
    }

    /// What is stored for the entity, whether or not it decodes.
    pub async fn inspect(&self, id: &T::Id<'_>) -> Result<Option<Inspection>> {
        Repository::inspect(self, id).await
    }

    /// Begins a [`Query`] for the entities that an [`Index`](crate::Index) selects.
    ///
    /// ```
    /// # use cas_core::{MemoryStore, Versioned};
    /// #[derive(Versioned, Clone)]
    /// struct User { id: u64, #[versioned(unique)] email: String }
    ///
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// let users = MemoryStore::new().repository::<User>();
    /// users.create(User { id: 7, email: "ada@example.org".into() }).await?;
    /// let ada = users.find(User::INDEXES.email.eq("ada@example.org")).first().await?;
    /// assert_eq!(ada.unwrap().value.id, 7);
    /// # Ok(()) }
    /// ```
    pub fn find(&self, selection: impl Into<Selection<T>>) -> Query<T> {
        Repository::find(self, selection)
    }

    /// The entity as it is now, and again after each change by anyone: `None` while it is absent.
    ///
    /// The stream may skip states, never goes back, and always catches up. It keeps no queue, so it
    /// can be read at any pace, and waiting for an item is safe to cancel. It borrows nothing.
    ///
    /// ```
    /// # use cas_core::{MemoryStore, Versioned};
    /// use futures_util::TryStreamExt;
    /// # #[derive(Versioned, Clone, Debug, PartialEq)]
    /// # struct Account { id: u64, balance: i64 }
    ///
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// # let accounts = MemoryStore::new().repository::<Account>();
    /// let mut states = accounts.watch(&7);
    /// assert_eq!(states.try_next().await?, Some(None));
    /// let created = accounts.create(Account { id: 7, balance: 100 }).await?;
    /// assert_eq!(states.try_next().await?, Some(Some(created)));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// A record that cannot be read is an error item, and so is an outage that outlasts the deadline.
    /// The stream goes on after both. It ends only after [`Closed`](crate::ErrorKind::Closed), or an error
    /// that says that the id or the type has no key in this store.
    pub fn watch(&self, id: &T::Id<'_>) -> BoxStream<'static, Result<Option<Stored<T>>>> {
        match self.entity_type().and_then(|it| Ok((Arc::clone(it), self.key(id)?))) {
            Ok((entity_type, key)) => states_of(self.store.context.clone(), entity_type, key),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }
}
