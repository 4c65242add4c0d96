//! Transactions as applications write them.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::sync::Arc;
use std::{fmt, iter};

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};

use super::transact::run_timed_transaction;
use super::{AsId, CallFailure, Change, Condition, Planner, ReadSet, StoreHandle};
use crate::entity::Versioned;
use crate::kernel::{Guess, Holder};
use crate::model::{Error, MAX_COMMIT_ITEMS, Result, Stored};

/// One attempt at a transaction, as [`transaction`](crate::StoreHandle::transaction) hands it to its closure.
///
/// Writes are held back until the closure returns, and later reads see them. Every entity that a
/// method touches, present or absent, is checked at the commit. A method that fails has no effect,
/// and methods can be awaited side by side to share a round trip.
#[derive(Clone)]
pub struct Transaction(pub(crate) Arc<ReadSet>);

impl StoreHandle {
    /// Runs `body` until what it read is still current at its commit, then gives what it returned.
    ///
    /// Transactions are all or nothing, and serializable. If `body` returns an error nothing is
    /// written, and the error is given only if the entities that it read were consistent. Like any
    /// closure here, `body` may run several times and may see states that are never committed. Each
    /// run gets a clone of `body`, so it can borrow what it captures, or own it and give it away.
    ///
    /// A transaction can touch up to [`Transaction::MAX_ITEMS`] entities and messages. On Cluster
    /// they must share a slot, and with [partitions](crate::Settings::partitions) a hash tag.
    ///
    /// ```
    /// # use cas_core::{Error, MemoryStore, Versioned};
    /// #[derive(Versioned, Clone)]
    /// struct Account { id: u64, balance: i64 }
    ///
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// # let store = MemoryStore::new();
    /// # let accounts = store.repository::<Account>();
    /// # accounts.put_many([1, 2].map(|id| Account { id, balance: 50 })).await;
    /// let moved = store.transaction(async |tx| {
    ///     let amount = tx.modify(&1, |from: &mut Account| std::mem::take(&mut from.balance)).await?;
    ///     tx.modify(&2, |to: &mut Account| to.balance += amount).await?;
    ///     Ok::<_, Error>(amount)
    /// }).await?;
    /// assert_eq!(moved, 50);
    /// # Ok(()) }
    /// ```
    pub fn transaction<R, E, F>(
        &self,
        body: impl FnOnce(Transaction) -> F + Clone + Send,
    ) -> impl Future<Output = Result<R, E>> + Send
    where
        R: Send,
        E: From<Error> + Send,
        F: Future<Output = Result<R, E>> + Send,
    {
        let run = move |read_set| {
            CallFailure::of_run(body.clone()(Transaction(Arc::clone(&read_set))), read_set)
        };
        run_timed_transaction(self, run).map_err(|it| it.counted(self))
    }
}

impl Transaction {
    /// The most entities and messages that one transaction can touch.
    pub const MAX_ITEMS: usize = MAX_COMMIT_ITEMS;

    /// The entity, if it exists.
    pub async fn get<T: Versioned>(&self, id: &T::Id<'_>) -> Result<Option<Stored<T>>> {
        self.0.noting(self.0.entity(&self.0.read::<T>(id, Guess::Recent).await?))
    }

    /// [`get`](Self::get) for each id, in one round trip, with the entities in order.
    ///
    /// ```
    /// # use cas_core::{Error, MemoryStore, Stored, Versioned};
    /// # #[derive(Versioned, Clone)]
    /// # struct Account { id: u64, balance: i64 }
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// # let store = MemoryStore::new();
    /// # store.repository().put_many([1, 2].map(|id| Account { id, balance: 50 })).await;
    /// let total = store.transaction(async |tx| {
    ///     let accounts = tx.get_many::<Account>(1..=3).await?;
    ///     Ok::<i64, Error>(accounts.iter().flatten().map(|it| it.value.balance).sum())
    /// }).await?;
    /// assert_eq!(total, 100);
    /// # Ok(()) }
    /// ```
    pub fn get_many<'a, T: Versioned>(
        &'a self,
        ids: impl IntoIterator<Item: AsId<T::Id<'a>> + 'a>,
    ) -> BoxFuture<'a, Result<Vec<Option<Stored<T>>>>> {
        let ids = self.ids_up_to_the_limit::<T, _>(ids);
        let get = |(place, id)| async move { (place, self.get::<T>(AsId::as_id(&id)).await) };
        let mut entities = Vec::from_iter(iter::repeat_with(|| None).take(ids.len()));
        let mut reads = FuturesUnordered::from_iter(ids.into_iter().enumerate().map(get));
        Box::pin(async move {
            // Any failure ends them all at once, or the others would read on past the limit.
            while let Some((place, entity)) = reads.next().await {
                entities[place] = entity?;
            }
            Ok(entities)
        })
    }

    /// The ids, up to the first that is sure to be one entity too many. Repeats count once.
    fn ids_up_to_the_limit<'a, T: Versioned, I: AsId<T::Id<'a>>>(
        &self,
        ids: impl IntoIterator<Item = I>,
    ) -> Vec<I> {
        let mut ids = ids.into_iter().fuse();
        let mut taken = Vec::from_iter(ids.by_ref().take(Self::MAX_ITEMS));
        let mut keys = HashSet::new();
        let key_of = |id: &I| self.0.key_of::<T>(id.as_id()).ok();
        for id in ids {
            if keys.is_empty() {
                keys.extend(taken.iter().map(key_of));
            }
            keys.insert(key_of(&id));
            taken.push(id);
            if keys.len() > Self::MAX_ITEMS || keys.contains(&None) {
                break;
            }
        }
        taken
    }

    /// The general form of a write: makes the [`Change`] that `decide` makes of the current entity,
    /// and gives the entity as it will be.
    pub async fn apply<'i, T: Versioned>(
        &self,
        id: &(impl AsId<T::Id<'i>> + ?Sized),
        decide: impl FnOnce(Option<T>) -> Change<T>,
    ) -> Result<Option<Stored<T>>> {
        let seen = self.0.read::<T>(id.as_id(), Guess::Recent).await?;
        self.0.noting(self.0.write(&seen, |planner| planner.decide(decide)))
    }

    /// Changes the entity in place and gives the closure's result, or fails with
    /// [`NotFound`](crate::ErrorKind::NotFound).
    pub async fn modify<'i, T: Versioned, R>(
        &self,
        id: &(impl AsId<T::Id<'i>> + ?Sized),
        modify: impl FnOnce(&mut T) -> R,
    ) -> Result<R> {
        self.try_modify(id, |value| Ok(modify(value))).await
    }

    /// [`modify`](Self::modify) for a closure that can refuse. A refusal leaves the entity as it was.
    pub async fn try_modify<'i, T: Versioned, R, E: From<Error>>(
        &self,
        id: &(impl AsId<T::Id<'i>> + ?Sized),
        modify: impl FnOnce(&mut T) -> Result<R, E>,
    ) -> Result<R, E> {
        let mut output = None;
        let decide = |old: Option<T>| {
            let Some(mut value) = old else { return Change::keep().when(Condition::Present) };
            match output.insert(modify(&mut value)) {
                Ok(_) => Change::write(value),
                Err(_) => Change::keep(),
            }
        };
        self.apply(id, decide).await?;
        output.expect("the closure ran, or the entity was not found")
    }

    /// Stores a new entity, or fails with [`AlreadyExists`](crate::ErrorKind::AlreadyExists).
    pub async fn create<T: Versioned>(&self, value: T) -> Result<()> {
        // Others would queue for as long as the read took, so it is left to the commit's check.
        let guess = if self.0.has_lock() { Guess::Absent } else { Guess::Recent };
        self.overwrite(guess, Change::write(value).when(Condition::Absent)).await
    }

    /// Stores `value` over any record, as [`Repo::put`](crate::Repo::put) does.
    pub async fn put<T: Versioned>(&self, value: T) -> Result<()> {
        self.overwrite(Guess::Recent, Change::write(value)).await
    }

    /// Deletes the entity, and says whether it existed.
    pub async fn delete<T: Versioned>(&self, id: &T::Id<'_>) -> Result<bool> {
        let seen = self.0.read::<T>(id, Guess::Recent).await?;
        let plan =
            |planner: &mut Planner<'_>| planner.of_id::<T>(id).blindly(&Change::<T>::delete());
        self.0.noting(self.0.write(&seen, plan))?;
        Ok(!seen.record.is_absent())
    }

    async fn overwrite<T: Versioned>(&self, guess: Guess, change: Change<T>) -> Result<()> {
        let value = change.value().expect("the change writes");
        let seen = self.0.read::<T>(value.id().borrow(), guess).await?;
        self.0.noting(self.0.write(&seen, |planner| planner.overwrite(&change))).map(drop)
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
