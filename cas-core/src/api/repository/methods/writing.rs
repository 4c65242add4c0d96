use futures_util::future::BoxFuture;

use crate::api::repository::{Repo, Repository};
use crate::entity::{Expiry, Increment, Integer, Versioned};
use crate::model::{Result, Stored, Version};
use crate::store::AsId;

/// # Writing without a closure
impl<T: Versioned> Repo<T> {
    /// Stores a new entity at version number 1, or fails with
    /// [`AlreadyExists`](crate::ErrorKind::AlreadyExists).
    pub async fn create(&self, value: T) -> Result<Stored<T>> {
        Repository::create(self, value).await
    }

    /// Stores `value` over any record, even one that does not decode. Its time to live and the fields
    /// that `T` does not know are kept.
    ///
    /// It refuses a key of another Redis type, a record of a newer schema, and one that holds a field
    /// under another form of its name. Delete such a key first, if it is really to go.
    pub async fn put(&self, value: T) -> Result<Stored<T>> {
        Repository::put(self, value).await
    }

    /// Stores `value` if the entity is still at `version`, or fails with
    /// [`Conflict`](crate::ErrorKind::Conflict).
    pub async fn compare_and_swap(&self, version: &Version, value: T) -> Result<Stored<T>> {
        Repository::compare_and_swap(self, version, value).await
    }

    /// Adds to an integer field on the server, in one round trip, and gives the field's new value.
    ///
    /// Where the server cannot do the sum, the retry loop does, with the same result. That is so for:
    ///
    /// - a field that is packed, aliased, missing, indexed or not yet upgraded, or is 10^15 or more;
    /// - a type with `string`, `counter`, `on_write` or computed keys, or with an index that only another build has;
    /// - an increment that creates an indexed entity or sets its expiry;
    /// - a record of over 16 KiB or 500 fields, one without a version, and a key that another call has reserved;
    /// - a write with [`Expiry::At`], and a store that waits for replicas or commits with `WATCH`.
    ///
    /// It moves the version, so it is safe beside every other kind of update. A result outside the
    /// bounds, or outside the field's type, is refused with [`OutOfBounds`](crate::ErrorKind::OutOfBounds),
    /// and the error has the field's [current value](crate::Error::current_value).
    ///
    /// ```
    /// # use cas_core::{ErrorKind, MemoryStore, Versioned};
    /// # #[derive(Versioned, Clone, Debug)]
    /// # struct Stock { id: u64, left: i32 }
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// # let stock = MemoryStore::new().repository::<Stock>();
    /// stock.create(Stock { id: 1, left: 5 }).await?;
    /// let take_three = || stock.increment(&1, Stock::FIELDS.left.minus(3).at_least(0));
    /// assert_eq!(take_three().await?.value, 2);
    /// assert_eq!(take_three().await.unwrap_err().kind(), ErrorKind::OutOfBounds);
    /// # Ok(()) }
    /// ```
    pub async fn increment<N: Integer>(
        &self,
        id: &T::Id<'_>,
        increment: Increment<T, N>,
    ) -> Result<Stored<N>> {
        Repository::increment(self, id, increment).await
    }

    /// Changes when the entity expires, and nothing else, or fails with
    /// [`NotFound`](crate::ErrorKind::NotFound). [`inspect`](Self::inspect) reads the time that is left.
    pub async fn set_expiry(&self, id: &T::Id<'_>, expiry: Expiry) -> Result<Stored<T>> {
        Repository::set_expiry(self, id, expiry).await
    }

    /// Deletes the entity, and says whether it existed. This also removes a key of another Redis type.
    pub async fn delete(&self, id: &T::Id<'_>) -> Result<bool> {
        Repository::delete(self, id).await
    }

    /// Deletes the entity if it is still at `version`, or fails with
    /// [`Conflict`](crate::ErrorKind::Conflict).
    pub async fn delete_if(&self, id: &T::Id<'_>, version: &Version) -> Result<()> {
        Repository::delete_if(self, id, version).await
    }

    /// [`create`](Self::create) for each value, in shared batches, with the results in order. As with
    /// every `_many` method, the writes are independent and are applied in no particular order.
    pub fn create_many<'i>(
        &'i self,
        values: impl IntoIterator<Item = T, IntoIter: Send + 'i>,
    ) -> BoxFuture<'i, Vec<Result<Stored<T>>>> {
        Repository::create_many(self, values)
    }

    /// [`put`](Self::put) for each value, in shared batches, with the results in order.
    pub fn put_many<'i>(
        &'i self,
        values: impl IntoIterator<Item = T, IntoIter: Send + 'i>,
    ) -> BoxFuture<'i, Vec<Result<Stored<T>>>> {
        Repository::put_many(self, values)
    }

    /// [`delete`](Self::delete) for each id, in shared batches, with the results in order.
    pub fn delete_many<'i>(
        &'i self,
        ids: impl IntoIterator<Item: AsId<T::Id<'i>> + 'i, IntoIter: Send + 'i>,
    ) -> BoxFuture<'i, Vec<Result<bool>>> {
        Repository::delete_many(self, ids)
    }
}
