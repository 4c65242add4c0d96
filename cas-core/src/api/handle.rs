use std::fmt;
use std::future::Future;
use std::sync::Arc;

use futures_util::TryFutureExt;
use futures_util::stream::BoxStream;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::failure::Failure;
use crate::api::{Backlog, Consumer, DeadLetter, Repo, Transaction};
use crate::attempt::{Context, run_once, run_timed_transaction};
use crate::backend::Backend;
use crate::entity::{Outbox, Versioned, codec};
use crate::model::{Error, Key, Result, RetryPolicy, Settings, Stats};

/// A store of any backend: the source of repositories and transactions.
///
/// `MemoryStore` and `RedisStore` dereference to it and convert into it, so application state can
/// hold either. Clones are cheap, and their calls are merged and batched together.
///
/// A store does its work in tasks on its callers' runtime, and can outlive it. Once two runtimes use it
/// at the same time it starts a thread of its own, so either may stop or be dropped.
///
/// ```
/// use cas_core::{MemoryStore, StoreHandle};
///
/// struct App { store: StoreHandle }
/// let app = App { store: MemoryStore::new().into() };
/// ```
#[derive(Clone)]
pub struct StoreHandle {
    pub(crate) context: Context,
}

impl StoreHandle {
    /// The handle of a backend. Its calls must be made within a Tokio runtime that has timers.
    pub fn new(backend: impl Backend, settings: Settings) -> Result<Self> {
        Ok(Self { context: Context::new(Box::new(backend), settings)? })
    }

    /// The entities of type `T`.
    ///
    /// If their keys could be those of another type that this store has met, every call on the
    /// repository fails with [`Configuration`](crate::ErrorKind::Configuration).
    pub fn repository<T: Versioned>(&self) -> Repo<T> {
        Repo::new(self.clone())
    }

    /// Runs `body` until what it read is still current at its commit, then gives what it returned.
    ///
    /// Transactions are all or nothing, and serializable. If `body` returns an error nothing is
    /// written, and the error is given only if the entities that it read were consistent. Like any
    /// closure here, `body` may run several times and may see states that are never committed.
    ///
    /// A transaction can touch up to [`Transaction::MAX_ITEMS`] entities and messages. On Cluster
    /// they must share a slot, and with [partitions](Settings::partitions) a hash tag.
    ///
    /// ```
    /// # use cas_core::{Error, MemoryStore, Repository, Versioned};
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
        mut body: impl FnMut(Transaction) -> F + Send,
    ) -> impl Future<Output = Result<R, E>> + Send
    where
        R: Send,
        E: From<Error> + Send,
        F: Future<Output = Result<R, E>> + Send,
    {
        let run =
            move |read_set| Failure::of_run(body(Transaction(Arc::clone(&read_set))), read_set);
        run_timed_transaction(&self.context, run).map_err(|it| it.counted(&self.context))
    }

    /// A [`transaction`](Self::transaction) that is applied once for each `request_key`, however
    /// often and wherever it is repeated. Every repeat gets the first result.
    ///
    /// The result is stored in the same commit, for [24 hours](Settings::request_key_lifetime). So
    /// the call is safe to repeat after any error, [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown)
    /// included, and after it was cancelled. An error from `body` is not remembered. A repeat may run
    /// `body`, but whatever that does or returns is then thrown away.
    ///
    /// ```
    /// # use cas_core::{Error, MemoryStore, Repository, Versioned};
    /// # #[derive(Versioned, Clone)]
    /// # struct Account { id: u64, balance: i64 }
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// # let store = MemoryStore::new();
    /// # store.repository().put(Account { id: 7, balance: 0 }).await?;
    /// for _ in 0..2 {
    ///     let balance = store.transaction_once("webhook-81", async |tx| {
    ///         tx.modify(&7, |account: &mut Account| { account.balance += 25; account.balance }).await
    ///     }).await?;
    ///     assert_eq!(balance, 25);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the key is empty or over 1,024 bytes, or
    /// the result cannot be stored. [`Unreadable`](crate::ErrorKind::Unreadable) if the key has a
    /// result that does not read as `R`.
    pub fn transaction_once<R, E, F>(
        &self,
        request_key: impl AsRef<str>,
        mut body: impl FnMut(Transaction) -> F + Send,
    ) -> impl Future<Output = Result<R, E>> + Send
    where
        R: Serialize + DeserializeOwned + Send,
        E: From<Error> + Send,
        F: Future<Output = Result<R, E>> + Send,
    {
        let segment = codec::request_segment(request_key.as_ref());
        let run =
            move |read_set| Failure::of_run(body(Transaction(Arc::clone(&read_set))), read_set);
        run_once(&self.context, segment, run).map_err(|it| it.counted(&self.context))
    }

    /// A namespace within this store's, such as a tenant's. It shares the connection, the batches and
    /// the statistics, costs nothing to make and leaves nothing behind.
    ///
    /// Its keys are `[namespace:]_scope:<name>:..`, with the name escaped as an id is. No name and no
    /// id reaches the keys of this store or of another scope. Closing a scope closes the store.
    ///
    /// ```
    /// # use cas_core::{MemoryStore, Repository, Versioned};
    /// # #[derive(Versioned, Clone)]
    /// # struct Account { id: u64 }
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// let store = MemoryStore::new();
    /// store.scoped("acme")?.repository().create(Account { id: 7 }).await?;
    /// assert!(store.scoped("zenith")?.repository::<Account>().get(&7).await?.is_none());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the name is empty, or too long for a key.
    pub fn scoped(&self, name: &str) -> Result<Self> {
        Ok(Self { context: self.context.scoped(name)? })
    }

    /// A copy whose calls follow `policy`.
    #[must_use]
    pub fn with_retry_policy(&self, policy: RetryPolicy) -> Self {
        let mut copy = self.clone();
        copy.context.policy = policy;
        copy
    }

    /// A copy whose writes return only once this many replicas have confirmed them, and otherwise
    /// fail with [`NotReplicated`](crate::ErrorKind::NotReplicated). Other calls do not wait with them.
    #[must_use]
    pub fn with_replicas(&self, replicas: u32) -> Self {
        let mut copy = self.clone();
        copy.context.replicas = replicas;
        copy
    }

    /// A member of the consumer group called `group`, which reads `outbox` in every partition.
    ///
    /// The group is created if need be, and then starts at the oldest message kept. It keeps messages
    /// in the outbox until it has acknowledged them, or is [deleted](Consumer::delete_group).
    pub fn consumer<M>(&self, outbox: &Outbox<M>, group: &str) -> Consumer<M> {
        Consumer::new(&self.context, outbox, group)
    }

    /// [`Consumer::backlog`] for one who is no member. It does not create the group.
    pub async fn backlog<M>(&self, outbox: &Outbox<M>, group: &str) -> Result<Backlog> {
        Consumer::onlooker(&self.context, outbox, group).backlog().await
    }

    /// [`Consumer::dead_letters`] for one who is no member. It does not create the group.
    pub fn dead_letters<M: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        outbox: &Outbox<M>,
        group: &str,
    ) -> BoxStream<'static, Result<DeadLetter<M>>> {
        Consumer::onlooker(&self.context, outbox, group).dead_letters()
    }

    /// The keys of the streams behind `outbox`, for consumers that do not use this library.
    ///
    /// There is one in each [partition](Settings::partitions), or just one if the store has no
    /// partitions or the outbox has a hash tag.
    pub fn outbox_keys<M>(&self, outbox: &Outbox<M>) -> Vec<Key> {
        self.context.namespace().keys_everywhere(&outbox.stream())
    }

    /// The key of the only stream behind `outbox`.
    ///
    /// # Panics
    ///
    /// If it has [several](Self::outbox_keys), since a consumer of one would miss messages.
    pub fn outbox_key<M>(&self, outbox: &Outbox<M>) -> Key {
        let Ok([key]) = <[Key; 1]>::try_from(self.outbox_keys(outbox)) else {
            panic!("outbox `{}` has a stream in each partition: use `outbox_keys`", outbox.name())
        };
        key
    }

    /// What this store has done so far, for every type and for transactions.
    pub fn stats(&self) -> Stats {
        self.context.engine.total_stats()
    }

    /// Checks that the store is open, and that it can commit on each of its primaries.
    ///
    /// On Redis it creates, locks, reads and deletes a helper key there, waiting for this handle's
    /// replicas. The error names what is lacking. It does not wait for an outage to end.
    pub async fn health_check(&self) -> Result<()> {
        self.context.engine.with(|state| state.ensure_open())?;
        self.context.engine.backend.check_health(self.context.replicas).await
    }

    /// Lets the commits and acknowledgements that are under way finish, then lets go of the connections.
    ///
    /// From now on, calls on any clone that have not yet joined a commit fail with
    /// [`Closed`](crate::ErrorKind::Closed).
    pub async fn close(&self) {
        self.context.engine.close(self.context.policy.deadline).await;
    }
}

impl fmt::Debug for StoreHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreHandle")
            .field("namespace", self.context.namespace())
            .field("settings", &self.context.settings)
            .finish_non_exhaustive()
    }
}
