use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, StreamExt};

use super::migration::Reach;
use super::shorthand::{existed, written};
use super::{Inspection, Migration, Repository};
use crate::cache::{Cache, CachedReads};
use crate::entity::{Expiry, Increment, Versioned, codec};
use crate::index::{Indexes, Preparation, Query, Selection};
use crate::kernel::{Guess, Timer};
use crate::model::{Error, Key, Record, Result, RetryPolicy, Stats, Stored, Version};
use crate::store::{Change, Condition, EntityCall, EntityType, Locking, StoreHandle};

/// The entities of one type in one store. It is cheap to clone.
///
/// [`StoreHandle::repository`] gives one. Calls on an entity are linearizable across tasks and
/// processes, and each is applied at most once.
///
/// ```
/// use cas_core::{MemoryStore, Versioned};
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
/// The methods come in five groups: [reading](#reading-finding-and-watching),
/// [updating with a closure](#updating-with-a-closure), [other writes](#writing-without-a-closure),
/// [deploying](#deploying) and [options](#options-and-statistics). A `Repo` also implements
/// [`Repository`], which has the first four for generic code, trait objects and decorators.
///
/// # Errors and cancellation
///
/// An [`Error`] says whether anything [may have been written](Error::may_have_written). A call whose
/// future is dropped is applied once or not at all, and holds up no other.
#[derive(Clone)]
pub struct Repo<T> {
    pub(super) store: StoreHandle,
    /// An error if the store cannot hold `T`, which every call then returns.
    pub(super) entity_type: Result<Arc<EntityType>>,
    expiry: Expiry,
    cached: Option<CachedReads>,
    entity: PhantomData<fn(T) -> T>,
}

/// # Options and statistics
///
/// An option gives a copy whose calls behave differently, for one call or for good:
///
/// ```
/// # use cas_core::{MemoryStore, RetryPolicy, Versioned};
/// # #[derive(Versioned, Clone)]
/// # struct Account { id: u64, balance: i64 }
/// # #[tokio::main] async fn main() -> cas_core::Result<()> {
/// let accounts = MemoryStore::new().repository::<Account>();
/// let impatient = accounts.with_retry_policy(RetryPolicy::default().max_attempts(1));
/// impatient.put(Account { id: 7, balance: 0 }).await?;
/// # Ok(()) }
/// ```
impl<T: Versioned> Repo<T> {
    pub(crate) fn new(store: StoreHandle) -> Self {
        let entity_type = store.catalog.enter::<T>();
        Self { store, entity_type, expiry: Expiry::default(), cached: None, entity: PhantomData }
    }

    /// A copy whose calls follow `policy`.
    #[must_use]
    pub fn with_retry_policy(&self, policy: RetryPolicy) -> Self {
        Self { store: self.store.with_retry_policy(policy), ..self.clone() }
    }

    /// A copy whose writes wait for replicas, as with [`StoreHandle::with_replicas`].
    #[must_use]
    pub fn with_replicas(&self, replicas: u32) -> Self {
        Self { store: self.store.with_replicas(replicas), ..self.clone() }
    }

    /// A copy whose writes set `expiry`.
    #[must_use]
    pub fn with_expiry(&self, expiry: Expiry) -> Self {
        Self { expiry, ..self.clone() }
    }

    /// A copy whose [`get`](Self::get) and [`get_many`](Self::get_many) answer from memory,
    /// for absent entities too. Its other methods still go to the server.
    ///
    /// ```
    /// # use cas_core::{MemoryStore, Versioned};
    /// # #[derive(Versioned, Clone)]
    /// # struct Config { id: String, motto: String }
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// let settings = MemoryStore::new().repository::<Config>().cached();
    /// settings.put(Config { id: "shop".into(), motto: "Open all hours".into() }).await?;
    /// for _ in 0..3 {
    ///     assert_eq!(settings.get("shop").await?.unwrap().value.motto, "Open all hours");
    /// }
    /// assert_eq!(settings.stats().cache_hits, 2);
    /// # Ok(()) }
    /// ```
    ///
    /// A write by the same store shows at once. Any other change shows when the server's notice of it
    /// arrives, which normally takes one network delay. Whatever happens to connections, slots and
    /// primaries, a read is at most 3 seconds staler than an uncached one. Only a change of which the
    /// server gives no notice, such as `SWAPDB`, can take up to 30 seconds.
    ///
    /// A miss takes two round trips, and callers that miss together share them. If the server denies
    /// `CLIENT TRACKING`, every read goes to it. A store has one cache, of
    /// [`cache_size`](crate::Settings::cache_size) bytes, so this method is cheap to call. Once the cache
    /// is full, a new key gets a place only after about 16 misses, of one round trip each.
    ///
    /// A struct of integers, bools, strings and the standard collections of those is kept ready to
    /// be cloned. Any other is decoded for each caller, so that no two callers share a value.
    #[must_use]
    pub fn cached(&self) -> Self {
        let cache = Cache::of(&self.store.context);
        let cached = self.entity_type.as_ref().ok().map(|it| cache.reads_of(it.topic.index));
        Self { cached, ..self.clone() }
    }

    /// What the store has done for `T` so far, transactions aside.
    pub fn stats(&self) -> Stats {
        let (context, Ok(entity_type)) = (&self.store.context, &self.entity_type) else {
            return Stats::default();
        };
        let topic = entity_type.topic.index;
        let cache_hits = Cache::of(context).reads_of(topic).hits();
        Stats { cache_hits, ..context.kernel.stats(topic) }
    }

    pub(super) fn key(&self, id: &T::Id<'_>) -> Result<Key> {
        codec::key_in::<T>(self.store.context.namespace(), id)
    }

    #[inline]
    pub(super) fn begin(&self, operation: &'static str, key: Key) -> Result<EntityCall<'_>> {
        EntityCall::begin(&self.store.context, self.entity_type()?, operation, key)
    }

    /// Begins a call that is all of one use of the API. Its result goes through [`EntityCall::ends_in`].
    #[inline]
    fn serve(
        &self,
        operation: &'static str,
        timer: Timer,
        id: &T::Id<'_>,
    ) -> Result<EntityCall<'_>> {
        let mut call = self.counting(self.key(id).and_then(|key| self.begin(operation, key)))?;
        call.call.time_as(timer);
        Ok(call)
    }

    /// Counts the error of `result`, which a caller is about to be given.
    #[inline]
    pub(super) fn counting<R>(&self, result: Result<R>) -> Result<R> {
        match &self.entity_type {
            Ok(entity_type) => self.store.context.counting(&entity_type.topic, result),
            Err(_) => result,
        }
    }

    async fn inspect_in(&self, call: &EntityCall<'_>) -> Result<Option<Inspection>> {
        let (key, record) = (call.call.key().clone(), call.read::<T>().await?);
        if record.is_absent() {
            return Ok(None);
        }
        let backend = &self.store.context.kernel.backend;
        let time_to_live = call.call.query(|| backend.time_to_live(&key)).await?;
        let version = codec::version_of::<T>(&key, &record).ok();
        let is_hash = !record.is_other_type() && !record.is_string();
        let record = if record.is_other_type() { Record::default() } else { record };
        Ok(Some(Inspection { key, is_hash, record, version, time_to_live }))
    }

    #[inline]
    pub(super) fn entity_type(&self) -> Result<&Arc<EntityType>> {
        self.entity_type.as_ref().map_err(Error::clone)
    }
}

// Rustdoc shows the same methods as `Repo`'s own.
#[doc(hidden)]
#[async_trait]
impl<T: Versioned> Repository<T> for Repo<T> {
    async fn get(&self, id: &T::Id<'_>) -> Result<Option<Stored<T>>> {
        let context = &self.store.context;
        if let Some(cached) = &self.cached
            && let Ok(key) = self.key(id)
            && let Some(entity) = cached.hit(context, key)
        {
            return self.counting(entity);
        }
        let mut call = self.serve("get", Timer::Read, id)?;
        let entity = match &self.cached {
            Some(cached) => Box::pin(cached.miss(context, &call)).await,
            None => call.entity().await,
        };
        call.ends_in(entity)
    }

    async fn apply(
        &self,
        id: &T::Id<'_>,
        decide: &mut (dyn FnMut(Option<T>) -> Change<T> + Send),
    ) -> Result<Option<Stored<T>>> {
        let mut call = self.serve("apply", Timer::Write, id)?;
        let entity = call.update(Guess::Recent, self.expiry, |it| it.decide(&mut *decide)).await;
        call.ends_in(entity)
    }

    /// Skips the read: most keys that are created are absent, and the commit checks that this one is.
    async fn create(&self, value: T) -> Result<Stored<T>> {
        let mut call = self.serve("create", Timer::Write, value.id().borrow())?;
        let change = Change::write(value).when(Condition::Absent);
        let entity = call.update(Guess::Absent, self.expiry, |it| it.overwrite(&change)).await;
        call.ends_in(entity.and_then(written))
    }

    async fn put(&self, value: T) -> Result<Stored<T>> {
        let mut call = self.serve("put", Timer::Write, value.id().borrow())?;
        let change = Change::write(value);
        let entity = call.update(Guess::Recent, self.expiry, |it| it.overwrite(&change)).await;
        call.ends_in(entity.and_then(written))
    }

    async fn compare_and_swap(&self, version: &Version, value: T) -> Result<Stored<T>> {
        let mut call = self.serve("compare_and_swap", Timer::Write, value.id().borrow())?;
        let change = Change::write(value).if_version(*version);
        let entity = call.update(Guess::Recent, self.expiry, |it| it.apply(&change)).await;
        call.ends_in(entity.and_then(written))
    }

    /// Where it can, this neither decodes the entity nor compares its fields.
    async fn delete(&self, id: &T::Id<'_>) -> Result<bool> {
        let mut call = self.serve("delete", Timer::Write, id)?;
        let deleted =
            call.update(Guess::Recent, self.expiry, |it| it.of_id::<T>(id).delete::<T>()).await;
        call.ends_in(existed(deleted))
    }

    async fn delete_if(&self, id: &T::Id<'_>, version: &Version) -> Result<()> {
        let mut call = self.serve("delete_if", Timer::Write, id)?;
        let change = Change::<T>::delete().if_version(*version);
        let deleted = call
            .update(Guess::Recent, self.expiry, |it| it.of_id::<T>(id).overwrite(&change))
            .await;
        call.ends_in(deleted.map(drop))
    }

    async fn apply_async<'f>(
        &self,
        id: &T::Id<'_>,
        locking: Locking,
        decide: &mut (dyn FnMut(Option<T>) -> BoxFuture<'f, Change<T>> + Send),
    ) -> Result<Option<Stored<T>>> {
        let mut call = self.serve("apply_async", Timer::Write, id)?;
        let entity = call.update_awaiting(locking, self.expiry, decide).await;
        call.ends_in(entity)
    }

    async fn apply_blind(&self, id: &T::Id<'_>, change: Change<T>) -> Result<Option<Stored<T>>> {
        let mut call = self.serve("apply_blind", Timer::Write, id)?;
        let entity =
            call.update(Guess::Recent, self.expiry, |it| it.of_id::<T>(id).blindly(&change)).await;
        call.ends_in(entity)
    }

    async fn apply_increment(
        &self,
        id: &T::Id<'_>,
        increment: Increment<T>,
    ) -> Result<Stored<i128>> {
        let mut call = self.serve("increment", Timer::Write, id)?;
        let sum = call.increment(&increment, self.expiry).await;
        call.ends_in(sum)
    }

    async fn inspect(&self, id: &T::Id<'_>) -> Result<Option<Inspection>> {
        let mut call = self.serve("inspect", Timer::Read, id)?;
        let inspection = self.inspect_in(&call).await;
        call.ends_in(inspection)
    }

    fn scan(&self) -> BoxStream<'static, Result<Stored<T>>> {
        let repo = self.clone();
        self.clone().into_scan().map(move |item| repo.counting(item)).boxed()
    }

    fn select(&self, selection: Selection<T>) -> Query<T> {
        Query::new(Ok(self.store.clone()), selection)
    }

    fn watch<'r>(&'r self, id: &T::Id<'_>) -> BoxStream<'r, Result<Option<Stored<T>>>> {
        Self::watch(self, id)
    }

    async fn migrate_with(
        &self,
        progress: &mut (dyn for<'m> FnMut(&'m Migration) + Send),
    ) -> Result<Migration> {
        self.counting(self.migrate_in(Reach::OwnScope, progress).await)
    }

    async fn prepare(&self) -> Result<Preparation> {
        self.counting(async { Indexes::of::<T>(&self.store)?.prepare().await }.await)
    }
}

impl<T: Versioned> fmt::Debug for Repo<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Repo").field("prefix", &T::SCHEMA.prefix).finish_non_exhaustive()
    }
}
