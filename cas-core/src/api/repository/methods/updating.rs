use futures_util::future::BoxFuture;

use crate::api::repository::{Repo, Repository};
use crate::entity::Versioned;
use crate::model::{Error, Result, Stored};
use crate::store::{AsId, Change};

/// # Updating with a closure
///
/// A closure may run several times, and may see a state that is never committed. It should have no
/// effect but its result. It runs in the caller's task, so it can borrow, and a panic stays with its
/// caller. A value that equals the old one writes nothing and keeps the version.
impl<T: Versioned> Repo<T> {
    /// Changes the entity in place, and also gives the result of the run that was committed.
    pub async fn modify<R: Send>(
        &self,
        id: &T::Id<'_>,
        modify: impl FnMut(&mut T) -> R + Send,
    ) -> Result<(Stored<T>, R)> {
        Repository::modify(self, id, modify).await
    }

    /// [`modify`](Self::modify) for a closure that can refuse. A refusal writes nothing.
    pub async fn try_modify<R: Send, E: From<Error> + Send>(
        &self,
        id: &T::Id<'_>,
        modify: impl FnMut(&mut T) -> Result<R, E> + Send,
    ) -> Result<(Stored<T>, R), E> {
        Repository::try_modify(self, id, modify).await
    }

    /// Replaces the entity with what `update` makes of it, or fails with
    /// [`NotFound`](crate::ErrorKind::NotFound).
    pub async fn update_with(
        &self,
        id: &T::Id<'_>,
        update: impl FnMut(T) -> T + Send,
    ) -> Result<Stored<T>> {
        Repository::update_with(self, id, update).await
    }

    /// [`update_with`](Self::update_with) for a closure that can refuse. A refusal writes nothing,
    /// and is given only if the state that it rests on was real.
    ///
    /// ```
    /// # use cas_core::{MemoryStore, Versioned};
    /// # #[derive(Versioned, Clone, Debug)]
    /// # struct Stock { id: u64, left: u32 }
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// # let stock = MemoryStore::new().repository::<Stock>();
    /// # stock.create(Stock { id: 1, left: 0 }).await?;
    /// let sale: Result<_, Box<dyn std::error::Error + Send + Sync>> = stock
    ///     .try_update_with(&1, |old| Ok(Stock { left: old.left.checked_sub(1).ok_or("sold out")?, ..old }))
    ///     .await;
    /// assert_eq!(sale.unwrap_err().to_string(), "sold out");
    /// # Ok(()) }
    /// ```
    pub async fn try_update_with<E: From<Error> + Send>(
        &self,
        id: &T::Id<'_>,
        update: impl FnMut(T) -> Result<T, E> + Send,
    ) -> Result<Stored<T>, E> {
        Repository::try_update_with(self, id, update).await
    }

    /// Replaces the entity, or creates it, with what `upsert` makes of it.
    pub async fn upsert_with(
        &self,
        id: &T::Id<'_>,
        upsert: impl FnMut(Option<T>) -> T + Send,
    ) -> Result<Stored<T>> {
        Repository::upsert_with(self, id, upsert).await
    }

    /// The general form of an update: commits the [`Change`] that `decide` makes of the current
    /// entity, and gives the entity as it is afterwards.
    pub async fn apply(
        &self,
        id: &T::Id<'_>,
        decide: &mut (dyn FnMut(Option<T>) -> Change<T> + Send),
    ) -> Result<Option<Stored<T>>> {
        Repository::apply(self, id, decide).await
    }

    /// [`apply`](Self::apply) for a closure that can refuse. A refusal writes nothing.
    pub async fn try_apply<E: From<Error> + Send>(
        &self,
        id: &T::Id<'_>,
        decide: impl FnMut(Option<T>) -> Result<Change<T>, E> + Send,
    ) -> Result<Option<Stored<T>>, E> {
        Repository::try_apply(self, id, decide).await
    }

    /// [`try_update_with`](Self::try_update_with) for a closure that awaits, say another service.
    /// On a quiet key it holds up nobody. On a busy one, or once it has lost, other writers wait.
    /// Each run gets a clone of the closure.
    pub async fn update_async<E: From<Error> + Send, F: Future<Output = Result<T, E>> + Send>(
        &self,
        id: &T::Id<'_>,
        update: impl FnOnce(T) -> F + Clone + Send,
    ) -> Result<Stored<T>, E> {
        Repository::update_async(self, id, update).await
    }

    /// [`update_async`](Self::update_async) for a closure that must run only once.
    ///
    /// It takes the entity's turn first, as a [lease](crate::RetryPolicy::lease) that is renewed while
    /// the closure runs, and other writers wait. The closure's own time does not count against the
    /// deadline. If the entity changes all the same, say because this process stalled for longer
    /// than the lease, the call fails with [`Conflict`](crate::ErrorKind::Conflict) and writes nothing.
    pub async fn update_locked<E: From<Error> + Send, F: Future<Output = Result<T, E>> + Send>(
        &self,
        id: &T::Id<'_>,
        update: impl FnOnce(T) -> F + Send,
    ) -> Result<Stored<T>, E> {
        Repository::update_locked(self, id, update).await
    }

    /// [`update_with`](Self::update_with) for each id, in shared batches, with the results in order.
    pub fn update_many<'i>(
        &'i self,
        ids: impl IntoIterator<Item: AsId<T::Id<'i>> + 'i, IntoIter: Send + 'i>,
        update: impl Fn(T) -> T + Clone + Send + 'i,
    ) -> BoxFuture<'i, Vec<Result<Stored<T>>>> {
        Repository::update_many(self, ids, update)
    }
}
