//! The trait that applications call, and how its provided methods are made from the required ones.

use std::borrow::Borrow;
use std::future::Future;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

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

/// The entities of one type in one store.
///
/// [`StoreHandle::repository`](crate::StoreHandle::repository) gives one. Calls on an entity are
/// linearizable across tasks and processes, and each is applied at most once.
///
/// ```
/// use cas_core::{MemoryStore, Repository, Versioned};
///
/// #[derive(Versioned, Clone, Debug)]
/// struct Account { id: u64, balance: i64 }
///
/// # #[tokio::main] async fn main() -> cas_core::Result<()> {
/// let accounts = MemoryStore::new().repository::<Account>();
/// accounts.create(Account { id: 7, balance: 100 }).await?;
/// let saved = accounts.update_with(&7, |old| Account { balance: old.balance + 1, ..old }).await?;
/// assert_eq!((saved.value.balance, saved.version.number()), (101, 2));
/// # Ok(()) }
/// ```
///
/// # Closures
///
/// A closure may run several times, and may see a state that is never committed. It should have no
/// effect but its result. It runs in the caller's task, so it can borrow, and a panic stays with its
/// caller. A value that equals the old one writes nothing and keeps the version.
///
/// # Errors and cancellation
///
/// An [`Error`] says whether anything [may have been written](Error::may_have_written). A call whose
/// future is dropped is applied once or not at all, and holds up no other.
///
/// # Trait objects and decorators
///
/// `Arc<dyn Repository<T>>` and `Box<dyn Repository<T>>` have every method. A bare
/// `&dyn Repository<T>` lacks the generic ones, which are marked `where Self: Sized`. A decorator
/// implements the required methods, whose number will not grow, and provided ones go through those. It must spell ids as
/// `&T::Id<'_>`, even for one known `T`, or `async_trait` gives its methods other lifetimes.
#[async_trait]
pub trait Repository<T: Versioned>: Send + Sync {
    /// The entity, if it exists.
    async fn get(&self, id: &T::Id<'_>) -> Result<Option<Stored<T>>>;

    /// The general form of an update: commits the [`Change`] that `decide` makes of the current
    /// entity, and gives the entity as it is afterwards.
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

    /// What is stored for the entity, whether or not it decodes.
    async fn inspect(&self, id: &T::Id<'_>) -> Result<Option<Inspection>>;

    /// Every entity of this type, in no order and in constant memory.
    ///
    /// A record that cannot be read is an error item, and the scan goes on. An entity that exists
    /// throughout is given at least once, or the scan ends with an error. Redis may repeat one, as after
    /// a failover.
    fn scan(&self) -> BoxStream<'static, Result<Stored<T>>>;

    /// Begins a [`Query`] for the entities that an [`Index`](crate::Index) selects.
    ///
    /// ```
    /// # use cas_core::{MemoryStore, Repository, Versioned};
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

    /// The entity as it is now, and again after each change by anyone: `None` while it is absent.
    ///
    /// The stream may skip states, never goes back, and always catches up. It keeps no queue, so it
    /// can be read at any pace, and waiting for an item is safe to cancel. That of a [`Repo`](crate::Repo) or an
    /// `Arc<dyn Repository<T>>` borrows nothing. A decorator that does not forward this method is
    /// polled through its [`get`](Self::get).
    ///
    /// ```
    /// # use cas_core::{MemoryStore, Repository, Versioned};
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
    /// The stream goes on after both. It ends only after [`Closed`](ErrorKind::Closed), or an error
    /// that says that the id or the type has no key in this store.
    fn watch<'r>(&'r self, id: &T::Id<'_>) -> BoxStream<'r, Result<Option<Stored<T>>>> {
        poll_through(self, id)
    }

    /// Stores a new entity at version number 1, or fails with
    /// [`AlreadyExists`](ErrorKind::AlreadyExists).
    async fn create(&self, value: T) -> Result<Stored<T>> {
        let change = Change::write(value.clone()).when(Condition::Absent);
        written(overwrite(self, value.id().borrow(), change).await?)
    }

    /// Stores `value` over any record, even one that does not decode. Its time to live and the fields
    /// that `T` does not know are kept.
    ///
    /// It refuses a key of another Redis type, a record of a newer schema, and one that holds a field
    /// under another form of its name. Delete such a key first, if it is really to go.
    async fn put(&self, value: T) -> Result<Stored<T>> {
        written(overwrite(self, value.id().borrow(), Change::write(value.clone())).await?)
    }

    /// Stores `value` if the entity is still at `version`, or fails with
    /// [`Conflict`](ErrorKind::Conflict).
    async fn compare_and_swap(&self, version: &Version, value: T) -> Result<Stored<T>> {
        let mut decide = |_| Change::write(value.clone()).if_version(*version);
        written(self.apply(value.id().borrow(), &mut decide).await?)
    }

    /// Deletes the entity, and says whether it existed. This also removes a key of another Redis type.
    async fn delete(&self, id: &T::Id<'_>) -> Result<bool> {
        existed(overwrite(self, id, Change::delete().when(Condition::Present)).await)
    }

    /// Deletes the entity if it is still at `version`, or fails with
    /// [`Conflict`](ErrorKind::Conflict).
    async fn delete_if(&self, id: &T::Id<'_>, version: &Version) -> Result<()> {
        overwrite(self, id, Change::delete().if_version(*version)).await.map(drop)
    }

    /// Changes when the entity expires, and nothing else, or fails with
    /// [`NotFound`](ErrorKind::NotFound). [`inspect`](Self::inspect) reads the time that is left.
    async fn set_expiry(&self, id: &T::Id<'_>, expiry: Expiry) -> Result<Stored<T>> {
        let mut decide = |_| Change::keep().expire(expiry).when(Condition::Present);
        written(self.apply(id, &mut decide).await?)
    }

    /// Builds the indexes that this type needs, and returns once its queries and unique values are ready.
    ///
    /// Call it when a service starts, before it reports ready. It rewrites no record, runs beside builds that
    /// have other indexes or another schema, and takes a few round trips if there is nothing to do. Without
    /// it, the first call that needs an index starts the same work, and waits for it until its deadline.
    ///
    /// It has no deadline of its own. The work goes on if it is cancelled, and its progress is stored, so
    /// one process does it for all, and another takes over if that one dies.
    ///
    /// ```
    /// # use cas_core::{MemoryStore, Record, Repository, Versioned};
    /// #[derive(Versioned, Clone)]
    /// struct User { id: u64, #[versioned(unique)] email: String }
    ///
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// let store = MemoryStore::new();
    /// store.set_record(&"user:7".into(), Record::from_iter([("email", "ada@example.org")]));
    /// let found = store.repository::<User>().prepare().await?;
    /// assert_eq!((found.indexed, found.failed, found.duplicates), (1, 0, 0));
    /// # Ok(()) }
    /// ```
    async fn prepare(&self) -> Result<Preparation> {
        match T::SCHEMA.indexes {
            [] => Ok(Preparation::default()),
            _ => Err(not_forwarded("prepare")),
        }
    }

    /// Rewrites every record that is behind: one of an older schema, one that holds an alias, and one
    /// that lacks a field which has a default. The upgrade, alias or default can then be retired.
    ///
    /// It also [prepares](Self::prepare) the type's indexes, repairs their entries after other clients, and
    /// reports unique values that two entities have. It switches off no index that another build uses.
    ///
    /// Each rewrite is an update like any other, and keeps the time to live and unknown fields. So
    /// this is safe beside live traffic and in several processes, and can be cancelled and run again.
    ///
    /// ```
    /// # use cas_core::{MemoryStore, Record, Repository, Versioned};
    /// #[derive(Versioned, Clone)]
    /// struct User { id: u64, #[versioned(alias = "name")] full_name: String }
    ///
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// let store = MemoryStore::new();
    /// store.set_record(&"user:7".into(), Record::from_iter([("name", "Ada")]));
    /// let report = store.repository::<User>().migrate().await?;
    /// assert_eq!((report.rewritten, report.failed), (1, 0));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// A record that cannot be read or written is in the report. A failure of the store ends the
    /// call, and the records that were rewritten before it stay so.
    async fn migrate(&self) -> Result<Migration> {
        self.migrate_with(&mut |_| {}).await
    }

    /// [`migrate`](Self::migrate) that shows `progress` its report every 1,000 records, and at the end.
    async fn migrate_with(
        &self,
        progress: &mut (dyn for<'m> FnMut(&'m Migration) + Send),
    ) -> Result<Migration> {
        migrate_through(self, progress).await
    }

    /// Replaces the entity with what `update` makes of it, or fails with
    /// [`NotFound`](ErrorKind::NotFound).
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

    /// [`update_with`](Self::update_with) for a closure that can refuse. A refusal writes nothing,
    /// and is given only if the state that it rests on was real.
    ///
    /// ```
    /// # use cas_core::{MemoryStore, Repository, Versioned};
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

    /// Replaces the entity, or creates it, with what `upsert` makes of it.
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

    /// Changes the entity in place, and also gives the result of the run that was committed.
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

    /// [`modify`](Self::modify) for a closure that can refuse. A refusal writes nothing.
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

    /// [`apply`](Self::apply) for a closure that can refuse. A refusal writes nothing.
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

    /// [`try_update_with`](Self::try_update_with) for a closure that awaits, say another service.
    /// On a quiet key it holds up nobody. On a busy one, or once it has lost, other writers wait.
    async fn update_async<E: From<Error> + Send, F: Future<Output = Result<T, E>> + Send>(
        &self,
        id: &T::Id<'_>,
        update: impl FnMut(T) -> F + Send,
    ) -> Result<Stored<T>, E>
    where
        Self: Sized,
    {
        update_present_async(self, id, Locking::Optimistic, update).await
    }

    /// [`update_async`](Self::update_async) for a closure that must run only once.
    ///
    /// It takes the entity's turn first, as a [lease](crate::RetryPolicy::lease) that is renewed while
    /// the closure runs, and other writers wait. The closure's own time does not count against the
    /// deadline. If the entity changes all the same, say because this process stalled for longer
    /// than the lease, the call fails with [`Conflict`](ErrorKind::Conflict) and writes nothing.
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

    /// Adds to an integer field on the server, in one round trip, and gives the field's new value.
    ///
    /// Where the server cannot do the sum, the retry loop does, with the same result: for a packed,
    /// aliased, missing or not yet upgraded field, a hash with a `counter` or without a version, a
    /// number of 10^15 or more, a large record, an indexed field, a type with `on_write`, a key under another call's turn, and a store that waits for replicas
    /// or commits with `WATCH`.
    ///
    /// It moves the version, so it is safe beside every other kind of update. A result outside the
    /// bounds, or outside the field's type, is refused with [`OutOfBounds`](ErrorKind::OutOfBounds),
    /// and the error has the field's [current value](Error::current_value).
    ///
    /// ```
    /// # use cas_core::{ErrorKind, MemoryStore, Repository, Versioned};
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

    /// [`get`](Self::get) for each id, in shared batches, with the results in order.
    fn get_many<'i>(
        &'i self,
        ids: impl IntoIterator<Item: AsId<T::Id<'i>> + 'i, IntoIter: Send + 'i>,
    ) -> BoxFuture<'i, Vec<Result<Option<Stored<T>>>>>
    where
        Self: Sized,
    {
        each(ids.into_iter().map(move |id| async move { self.get(id.as_id()).await }))
    }

    /// [`create`](Self::create) for each value, in shared batches, with the results in order. As with
    /// every `_many` method, the writes are independent and are applied in no particular order.
    fn create_many<'i>(
        &'i self,
        values: impl IntoIterator<Item = T, IntoIter: Send + 'i>,
    ) -> BoxFuture<'i, Vec<Result<Stored<T>>>>
    where
        Self: Sized,
    {
        each(values.into_iter().map(|value| self.create(value)))
    }

    /// [`put`](Self::put) for each value, in shared batches, with the results in order.
    fn put_many<'i>(
        &'i self,
        values: impl IntoIterator<Item = T, IntoIter: Send + 'i>,
    ) -> BoxFuture<'i, Vec<Result<Stored<T>>>>
    where
        Self: Sized,
    {
        each(values.into_iter().map(|value| self.put(value)))
    }

    /// [`update_with`](Self::update_with) for each id, in shared batches, with the results in order.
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

    /// [`delete`](Self::delete) for each id, in shared batches, with the results in order.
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
