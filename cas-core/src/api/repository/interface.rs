//! The trait behind every repository, and how its provided methods are made from the required ones.

use std::borrow::Borrow;
use std::future::Future;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

#[cfg(doc)]
use super::Repo;
use super::migration::{BYTES_UNDER_WAY, Fate, ProgressCallback, Tally, renew};
use super::shorthand::{
    BULK_WINDOW, each, existed, join, not_forwarded, not_found, split, written,
};
use super::{Inspection, Migration};
use crate::entity::{Expiry, Increment, Integer, Versioned, codec};
use crate::index::{Preparation, Query, Selection};
use crate::model::{Error, ErrorKind, Result, Stored, Version};
use crate::store::{AsId, Change, Condition, Locking};
use crate::watch::{is_final, is_no_news, polling_pause};

/// The methods of [`Repo`] as a trait, for generic code, trait objects and decorators.
///
/// ```
/// use std::sync::Arc;
/// use cas_core::{MemoryStore, Repository, Versioned};
///
/// #[derive(Versioned, Clone, Debug)]
/// struct Account { id: u64, balance: i64 }
///
/// # #[tokio::main] async fn main() -> cas_core::Result<()> {
/// let accounts: Arc<dyn Repository<Account>> = Arc::new(MemoryStore::new().repository());
/// accounts.create(Account { id: 7, balance: 100 }).await?;
/// assert_eq!(accounts.get(&7).await?.unwrap().value.balance, 100);
/// # Ok(()) }
/// ```
///
/// `Arc<dyn Repository<T>>` and `Box<dyn Repository<T>>` have every method. A bare
/// `&dyn Repository<T>` lacks the generic ones, which are marked `where Self: Sized`. A decorator
/// implements the required methods, whose number will not grow, and provided ones go through those. It must spell ids as
/// `&T::Id<'_>`, even for one known `T`, or `async_trait` gives its methods other lifetimes.
#[async_trait]
pub trait Repository<T: Versioned>: Send + Sync {
    /// See [`Repo::get`].
    async fn get(&self, id: &T::Id<'_>) -> Result<Option<Stored<T>>>;

    /// See [`Repo::apply`].
    async fn apply(
        &self,
        id: &T::Id<'_>,
        decide: &mut (dyn FnMut(Option<T>) -> Change<T> + Send),
    ) -> Result<Option<Stored<T>>>;

    /// [`apply`](Self::apply) for a closure that awaits. It sees only committed states.
    async fn apply_async<'f>(
        &self,
        id: &T::Id<'_>,
        locking: Locking,
        decide: &mut (dyn FnMut(Option<T>) -> BoxFuture<'f, Change<T>> + Send),
    ) -> Result<Option<Stored<T>>>;

    /// [`apply`](Self::apply) for a record that may not decode. A write sets every field of `T`.
    ///
    /// [`put`](Self::put) and the deletes come here when they meet such a record.
    async fn apply_blind(&self, id: &T::Id<'_>, change: Change<T>) -> Result<Option<Stored<T>>>;

    /// [`increment`](Self::increment) with the field's type widened.
    async fn apply_increment(
        &self,
        id: &T::Id<'_>,
        increment: Increment<T>,
    ) -> Result<Stored<i128>>;

    /// See [`Repo::inspect`].
    async fn inspect(&self, id: &T::Id<'_>) -> Result<Option<Inspection>>;

    /// See [`Repo::scan`].
    fn scan(&self) -> BoxStream<'static, Result<Stored<T>>>;

    /// See [`Repo::find`].
    fn find(&self, selection: impl Into<Selection<T>>) -> Query<T>
    where
        Self: Sized,
    {
        self.select(selection.into())
    }

    /// [`find`](Self::find) without its type parameter. A decorator of a type with indexes forwards
    /// this, [`prepare`](Self::prepare) and [`migrate_with`](Self::migrate_with), which otherwise fail and
    /// say so.
    fn select(&self, selection: Selection<T>) -> Query<T> {
        Query::new(Err(not_forwarded("select")), selection)
    }

    /// See [`Repo::watch`]. A decorator that does not forward this method is polled through its
    /// [`get`](Self::get).
    fn watch<'r>(&'r self, id: &T::Id<'_>) -> BoxStream<'r, Result<Option<Stored<T>>>> {
        poll_through(self, id)
    }

    /// See [`Repo::create`].
    async fn create(&self, value: T) -> Result<Stored<T>> {
        let change = Change::write(value.clone()).when(Condition::Absent);
        written(overwrite(self, value.id().borrow(), change).await?)
    }

    /// See [`Repo::put`].
    async fn put(&self, value: T) -> Result<Stored<T>> {
        written(overwrite(self, value.id().borrow(), Change::write(value.clone())).await?)
    }

    /// See [`Repo::compare_and_swap`].
    async fn compare_and_swap(&self, version: &Version, value: T) -> Result<Stored<T>> {
        let mut decide = |_| Change::write(value.clone()).if_version(*version);
        written(self.apply(value.id().borrow(), &mut decide).await?)
    }

    /// See [`Repo::delete`].
    async fn delete(&self, id: &T::Id<'_>) -> Result<bool> {
        existed(overwrite(self, id, Change::delete().when(Condition::Present)).await)
    }

    /// See [`Repo::delete_if`].
    async fn delete_if(&self, id: &T::Id<'_>, version: &Version) -> Result<()> {
        overwrite(self, id, Change::delete().if_version(*version)).await.map(drop)
    }

    /// See [`Repo::set_expiry`].
    async fn set_expiry(&self, id: &T::Id<'_>, expiry: Expiry) -> Result<Stored<T>> {
        let mut decide = |_| Change::keep().expire(expiry).when(Condition::Present);
        written(self.apply(id, &mut decide).await?)
    }

    /// See [`Repo::prepare`].
    async fn prepare(&self) -> Result<Preparation> {
        match T::SCHEMA.indexes {
            [] => Ok(Preparation::default()),
            _ => Err(not_forwarded("prepare")),
        }
    }

    /// See [`Repo::migrate`].
    async fn migrate(&self) -> Result<Migration> {
        self.migrate_with(&mut |_| {}).await
    }

    /// See [`Repo::migrate_with`].
    async fn migrate_with(
        &self,
        progress: &mut (dyn for<'m> FnMut(&'m Migration) + Send),
    ) -> Result<Migration> {
        migrate_through(self, progress).await
    }

    /// See [`Repo::update_with`].
    async fn update_with(
        &self,
        id: &T::Id<'_>,
        mut update: impl FnMut(T) -> T + Send,
    ) -> Result<Stored<T>>
    where
        Self: Sized,
    {
        Ok(modify_present::<_, _, Error>(self, id, move |old| Ok((update(old), ()))).await?.0)
    }

    /// See [`Repo::try_update_with`].
    async fn try_update_with<E: From<Error> + Send>(
        &self,
        id: &T::Id<'_>,
        mut update: impl FnMut(T) -> Result<T, E> + Send,
    ) -> Result<Stored<T>, E>
    where
        Self: Sized,
    {
        Ok(modify_present::<_, _, E>(self, id, move |old| Ok((update(old)?, ()))).await?.0)
    }

    /// See [`Repo::upsert_with`].
    async fn upsert_with(
        &self,
        id: &T::Id<'_>,
        mut upsert: impl FnMut(Option<T>) -> T + Send,
    ) -> Result<Stored<T>>
    where
        Self: Sized,
    {
        written(self.apply(id, &mut |old| Change::write(upsert(old))).await?)
    }

    /// See [`Repo::modify`].
    async fn modify<R: Send>(
        &self,
        id: &T::Id<'_>,
        mut modify: impl FnMut(&mut T) -> R + Send,
    ) -> Result<(Stored<T>, R)>
    where
        Self: Sized,
    {
        let in_place = move |mut value| {
            let output = modify(&mut value);
            Ok((value, output))
        };
        modify_present(self, id, in_place).await
    }

    /// See [`Repo::try_modify`].
    async fn try_modify<R: Send, E: From<Error> + Send>(
        &self,
        id: &T::Id<'_>,
        mut modify: impl FnMut(&mut T) -> Result<R, E> + Send,
    ) -> Result<(Stored<T>, R), E>
    where
        Self: Sized,
    {
        modify_present(self, id, move |mut value| modify(&mut value).map(|output| (value, output)))
            .await
    }

    /// See [`Repo::try_apply`].
    async fn try_apply<E: From<Error> + Send>(
        &self,
        id: &T::Id<'_>,
        mut decide: impl FnMut(Option<T>) -> Result<Change<T>, E> + Send,
    ) -> Result<Option<Stored<T>>, E>
    where
        Self: Sized,
    {
        let mut refusal = None;
        let mut decide = |old| {
            let change;
            (change, refusal) =
                decide(old).map_or_else(|e| (Change::keep(), Some(e)), |c| (c, None));
            change
        };
        let entity = self.apply(id, &mut decide).await?;
        refusal.map_or(Ok(entity), Err)
    }

    /// See [`Repo::update_async`].
    async fn update_async<E: From<Error> + Send, F: Future<Output = Result<T, E>> + Send>(
        &self,
        id: &T::Id<'_>,
        update: impl FnOnce(T) -> F + Clone + Send,
    ) -> Result<Stored<T>, E>
    where
        Self: Sized,
    {
        update_present_async(self, id, Locking::Optimistic, move |old| update.clone()(old)).await
    }

    /// See [`Repo::update_locked`].
    async fn update_locked<E: From<Error> + Send, F: Future<Output = Result<T, E>> + Send>(
        &self,
        id: &T::Id<'_>,
        update: impl FnOnce(T) -> F + Send,
    ) -> Result<Stored<T>, E>
    where
        Self: Sized,
    {
        let mut update = Some(update);
        let once = move |old| {
            let run = update.take().map(|update| update(old));
            let message = "a wrapper ran the closure of `update_locked` again, which it cannot";
            async move { run.ok_or_else(|| Error::new(ErrorKind::InvalidInput, message))?.await }
        };
        update_present_async(self, id, Locking::First, once).await
    }

    /// See [`Repo::increment`].
    async fn increment<N: Integer>(
        &self,
        id: &T::Id<'_>,
        increment: Increment<T, N>,
    ) -> Result<Stored<N>>
    where
        Self: Sized,
    {
        let Stored { value: wide, version } = self.apply_increment(id, increment.widen()).await?;
        let mut value = N::default();
        value.set(wide);
        Ok(Stored { value, version })
    }

    /// See [`Repo::get_many`].
    fn get_many<'i>(
        &'i self,
        ids: impl IntoIterator<Item: AsId<T::Id<'i>> + 'i, IntoIter: Send + 'i>,
    ) -> BoxFuture<'i, Vec<Result<Option<Stored<T>>>>>
    where
        Self: Sized,
    {
        each(ids.into_iter().map(move |id| async move { self.get(id.as_id()).await }))
    }

    /// See [`Repo::create_many`].
    fn create_many<'i>(
        &'i self,
        values: impl IntoIterator<Item = T, IntoIter: Send + 'i>,
    ) -> BoxFuture<'i, Vec<Result<Stored<T>>>>
    where
        Self: Sized,
    {
        each(values.into_iter().map(|value| self.create(value)))
    }

    /// See [`Repo::put_many`].
    fn put_many<'i>(
        &'i self,
        values: impl IntoIterator<Item = T, IntoIter: Send + 'i>,
    ) -> BoxFuture<'i, Vec<Result<Stored<T>>>>
    where
        Self: Sized,
    {
        each(values.into_iter().map(|value| self.put(value)))
    }

    /// See [`Repo::update_many`].
    fn update_many<'i>(
        &'i self,
        ids: impl IntoIterator<Item: AsId<T::Id<'i>> + 'i, IntoIter: Send + 'i>,
        update: impl Fn(T) -> T + Clone + Send + 'i,
    ) -> BoxFuture<'i, Vec<Result<Stored<T>>>>
    where
        Self: Sized,
    {
        each(ids.into_iter().map(move |id| {
            let update = update.clone();
            async move { self.update_with(id.as_id(), update).await }
        }))
    }

    /// See [`Repo::delete_many`].
    fn delete_many<'i>(
        &'i self,
        ids: impl IntoIterator<Item: AsId<T::Id<'i>> + 'i, IntoIter: Send + 'i>,
    ) -> BoxFuture<'i, Vec<Result<bool>>>
    where
        Self: Sized,
    {
        each(ids.into_iter().map(move |id| async move { self.delete(id.as_id()).await }))
    }
}

/// Applies a change that does not depend on the old value, so the old value need not decode.
async fn overwrite<T: Versioned>(
    repository: &(impl Repository<T> + ?Sized),
    id: &T::Id<'_>,
    change: Change<T>,
) -> Result<Option<Stored<T>>> {
    match repository.apply(id, &mut |_| change.clone()).await {
        Err(error) if error.kind() == ErrorKind::Unreadable => {
            repository.apply_blind(id, change).await
        }
        applied => applied,
    }
}

async fn modify_present<T: Versioned, R: Send, E: From<Error> + Send>(
    repository: &impl Repository<T>,
    id: &T::Id<'_>,
    mut modify: impl FnMut(T) -> Result<(T, R), E> + Send,
) -> Result<(Stored<T>, R), E> {
    let mut last_run = None;
    let mut decide = |old: Option<T>| {
        let change;
        (change, last_run) = old.map_or_else(|| (not_found(), None), |old| split(modify(old)));
        change
    };
    let entity = repository.apply(id, &mut decide).await?;
    join(entity, last_run)
}

async fn update_present_async<T, E, F>(
    repository: &impl Repository<T>,
    id: &T::Id<'_>,
    locking: Locking,
    mut update: impl FnMut(T) -> F + Send,
) -> Result<Stored<T>, E>
where
    T: Versioned,
    E: From<Error> + Send,
    F: Future<Output = Result<T, E>> + Send,
{
    let last_run = &Mutex::new(None);
    let mut decide = |old: Option<T>| {
        let run = old.map(&mut update);
        async move {
            let Some(run) = run else { return not_found() };
            let (change, output) = split(run.await.map(|value| (value, ())));
            *last_run.lock() = output;
            change
        }
        .boxed()
    };
    let entity = repository.apply_async(id, locking, &mut decide).await?;
    let last_run = last_run.lock().take();
    join(entity, last_run).map(|(stored, ())| stored)
}

/// Watches by `get`, which is all that a decorator has.
fn poll_through<'r, T: Versioned>(
    repository: &'r (impl Repository<T> + ?Sized),
    id: &T::Id<'_>,
) -> BoxStream<'r, Result<Option<Stored<T>>>> {
    let states = stream::unfold(Some((T::__keep_id(id), None)), move |watcher| async move {
        let ((id, told), changed_at) = (watcher?, Instant::now());
        loop {
            let state = repository.get(T::__lend_id(&id).borrow()).await;
            let version = state.as_ref().map(|it| it.as_ref().map(|it| it.version));
            let version = version.map_err(Error::clone);
            if !told.as_ref().is_some_and(|told| is_no_news(told, &version)) {
                let watcher = (!is_final(&state)).then_some((id, Some(version)));
                return Some((state, watcher));
            }
            sleep(polling_pause(changed_at.elapsed())).await;
        }
    });
    states.fuse().boxed()
}

/// Migrates by `scan` and `apply`, which is all that a decorator has.
async fn migrate_through<T: Versioned>(
    repository: &(impl Repository<T> + ?Sized),
    progress: ProgressCallback<'_>,
) -> Result<Migration> {
    if !T::SCHEMA.indexes.is_empty() {
        return Err(not_forwarded("migrate_with"));
    }
    // The scan is bounded, but the entities that it has given would pile up here.
    let room = &Semaphore::new(BYTES_UNDER_WAY);
    let admit = |found: Result<Stored<T>>| async move {
        let size = found.as_ref().map_or(0, |it| codec::rough_size(&it.value));
        (room.acquire_many(size.min(BYTES_UNDER_WAY) as u32).await, found)
    };
    let migrate = |(share, found): (_, Result<Stored<T>>)| async move {
        let _share = share;
        let Stored { value, version } = found?;
        Ok(match repository.apply(value.id().borrow(), &mut renew).await? {
            Some(after) if after.version == version => Fate::Current,
            Some(_) => Fate::Rewritten,
            None => Fate::Passed,
        })
    };
    let mut fates =
        repository.scan().then(admit).map(migrate).buffer_unordered(BULK_WINDOW).boxed();
    let mut tally = Tally::new::<T>(progress);
    while let Some(fate) = fates.next().await {
        tally.count(fate)?;
    }
    Ok(tally.finish())
}
