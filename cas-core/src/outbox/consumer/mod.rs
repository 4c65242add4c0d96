//! Reading an outbox as a member of a group.
//!
//! A task runs a [`reader`] for each stream of the [`group`]. They fill the [`inbox`], from which
//! `next` takes, so cancelling that loses nothing. What it has handed out is in [`jobs`].

mod acks;
mod attempt;
mod backlog;
mod dead_letter;
mod decode;
mod delivery;
mod give_back;
mod group;
mod inbox;
mod jobs;
mod meanings;
mod order;
mod overdue;
mod pace;
mod reader;
mod release;
mod renewal;
mod run;
mod source;
mod task;
mod trace;

use std::fmt::{self, Display};
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{select, try_join_all};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use crate::backend::Owner;
use crate::model::{Error, ErrorKind, Result};
use crate::outbox::Outbox;
use crate::store::Context;
pub use backlog::Backlog;
pub use dead_letter::DeadLetter;
use decode::{Decodes, decode};
pub use delivery::Delivery;
use group::{ConsumerGroup, passes};
use inbox::DeliveryLimits;
use task::ConsumerTask;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);

/// One member of a group that reads an outbox, made by
/// [`StoreHandle::consumer`](crate::StoreHandle::consumer).
///
/// Each message goes to one member of each group. It comes again, to any member, until it is
/// acknowledged or becomes a [`DeadLetter`]. Some minutes after every group has acknowledged it,
/// it is removed.
///
/// ```
/// # use cas_core::{MemoryStore, Outbox};
/// static MAILS: Outbox<String> = Outbox::new("mails");
///
/// # #[tokio::main] async fn main() -> cas_core::Result<()> {
/// # let store = MemoryStore::new();
/// store.transaction(async |tx| tx.publish(&MAILS, &"Welcome".into())).await?;
///
/// let mut mails = store.consumer(&MAILS, "mailer");
/// let delivery = mails.next().await?;
/// assert_eq!(delivery.message, "Welcome");
/// delivery.ack().await?;
/// # Ok(()) }
/// ```
pub struct Consumer<M> {
    outbox: Outbox<M>,
    group: Result<Arc<ConsumerGroup>>,
    joining: Option<JoinHandle<()>>,
    task: Option<ConsumerTask>,
    first_backoff: Duration,
}

impl<M> Consumer<M> {
    pub(super) fn new(context: &Context, outbox: &Outbox<M>, name: &str) -> Self {
        let mut consumer = Self::onlooker(context, outbox, name);
        consumer.joining = consumer.group.clone().ok().and_then(ConsumerGroup::create_soon);
        consumer
    }

    /// One that does not create its group.
    pub(super) fn onlooker(context: &Context, outbox: &Outbox<M>, name: &str) -> Self {
        let group = ConsumerGroup::new(context, &outbox.stream(), name).map(Arc::new);
        Self {
            outbox: outbox.clone(),
            group,
            joining: None,
            task: None,
            first_backoff: FIRST_BACKOFF,
        }
    }

    /// Takes over a message whose job has failed or whose member has died, once it has not been renewed
    /// for this long: 30 seconds by default, and at least 1 ms. Give every member the same time.
    ///
    /// A message is renewed for as long as its [`Delivery`] lives, up to an hour.
    #[must_use]
    pub fn redeliver_after(self, time: Duration) -> Self {
        let time = time.clamp(Duration::from_millis(1), DeliveryLimits::LONGEST);
        self.limit(|limits| limits.redeliver_after = time)
    }

    /// Makes a dead letter of a message that has been delivered this often and is still not
    /// acknowledged, which is at least once. The default is 10 times, or no limit for a consumer that is
    /// [`in_order`](Self::in_order).
    #[must_use]
    pub fn max_deliveries(self, deliveries: u32) -> Self {
        self.limit(|limits| limits.chosen_deliveries = Some(deliveries.max(1)))
    }

    /// Has [`run`](Self::run) wait this long after a message's first failure: 1 second by default. The wait
    /// doubles with each further delivery, up to 10 minutes, and is up to a quarter longer at random.
    #[must_use]
    pub fn backoff(mut self, first: Duration) -> Self {
        self.first_backoff = first.min(DeliveryLimits::LONGEST);
        self
    }

    /// Gives the messages of each stream one at a time, in the order of their commits. The next comes only
    /// once the last has been acknowledged, whichever member had that. Every member of the group must ask
    /// for this, before its first message.
    ///
    /// An outbox has a stream in each [partition](crate::Settings::partitions), and those run side by side.
    /// A message that fails holds up its stream until it succeeds, so nothing is skipped. If you set
    /// [`max_deliveries`](Self::max_deliveries), it becomes a dead letter after that many. The stream then
    /// goes on without it, and a replay of it comes out of order.
    ///
    /// A member that stalls for `redeliver_after`, or is cut off, loses its message to another. It may still
    /// finish that one job late, and starts no other. A failover that loses acknowledgements has those
    /// messages come again, in their order. [`Delivery::position`] tells both kinds of repeat.
    ///
    /// # Panics
    ///
    /// If this consumer has already been asked for a message.
    #[must_use]
    pub fn in_order(self) -> Self {
        assert!(self.task.is_none(), "`in_order` must come before a consumer's first message");
        self.limit(|limits| limits.is_in_order = true)
    }

    fn limit(self, change: impl FnOnce(&mut DeliveryLimits)) -> Self {
        if let Ok(group) = &self.group {
            group.inbox.limit(change);
        }
        self
    }

    /// Returns once the group exists, from when messages are kept for it.
    ///
    /// Making a consumer already starts that. Wait for it if another group of the outbox is about to
    /// start, and this one must see the same messages.
    pub async fn join(&self) -> Result<()> {
        self.group()?.create().await
    }

    /// What the group has yet to do, over all partitions.
    pub async fn backlog(&self) -> Result<Backlog> {
        let group = self.group()?;
        let surveys = try_join_all(group.sources.iter().map(|source| group.survey(source))).await?;
        Ok(group.sources.iter().zip(&surveys).map(|(source, it)| Backlog::of(source, it)).sum())
    }

    /// Stops reading. It returns once the acknowledgements so far are stored, and the messages that
    /// were read ahead are free for other members. Dropping a consumer does the same in the background.
    ///
    /// A [`Delivery`] can still be acknowledged afterwards.
    pub async fn close(mut self) -> Result<()> {
        self.stop().await
    }

    /// Stops reading, and deletes the group with its dead letters. Messages are kept for a group
    /// until this is called. A member that is still running creates the group anew.
    pub async fn delete_group(mut self) -> Result<()> {
        self.stop().await?;
        if let Some(joining) = self.joining.take() {
            joining.abort();
            // Its runtime may not be running.
            let _ = timeout(self.group()?.context.policy.grace(), joining).await;
        }
        self.group()?.delete().await
    }

    async fn stop(&mut self) -> Result<()> {
        self.group()?.close();
        match self.task.take() {
            Some(task) => self.group()?.counting(task.finish(self.group()?).await),
            None => Ok(()),
        }
    }

    fn group(&self) -> Result<&Arc<ConsumerGroup>> {
        self.group.as_ref().map_err(Clone::clone)
    }
}

impl<M: Serialize + DeserializeOwned> Consumer<M> {
    /// Waits for the next message. Those of one partition come in the order of their commits, apart
    /// from any that come again. One that does not decode is left for the other members.
    ///
    /// It waits through outages and failovers, and holds up no other call. If it is cancelled, no
    /// message is lost.
    ///
    /// # Errors
    ///
    /// [`Closed`](ErrorKind::Closed) once the store is closed. Any other error needs somebody
    /// to mend its cause, such as a denied command, and the consumer can go on afterwards.
    pub async fn next(&mut self) -> Result<Delivery<M>> {
        let group = self.group.as_ref().map_err(Clone::clone)?;
        loop {
            // Messages that were read ahead need no waiting, which would keep other tasks from running.
            consume_budget().await;
            let held = match group.inbox.try_take() {
                Some(held) => held,
                None => {
                    let decodes: Decodes = |key, entry| decode::<M>(key, entry).map(drop);
                    ConsumerTask::ensure_running(&mut self.task, group, decodes);
                    group.counting(group.inbox.take().await)?
                }
            };
            match decode(&group.sources[held.job.source].origin, &held.entry) {
                Ok(message) => return Ok(Delivery::new(group, held, message)),
                // During a deploy, another member may have a newer type.
                Err(_) => group.inbox.set_aside(held.job, Owner::UNREADABLE),
            }
        }
    }
}

impl<M: Serialize + DeserializeOwned + Send + 'static> Consumer<M> {
    /// Runs `handler` on each message, up to `concurrency` at once, until the store is closed.
    ///
    /// `Ok` acknowledges the message. After an error or a panic it comes again after a
    /// [backoff](Self::backoff), or after its last delivery becomes a [`DeadLetter`] with that error. A
    /// handler can also call [`ack`](Delivery::ack) or [`retry_after`](Delivery::retry_after) itself.
    ///
    /// ```
    /// # use cas_core::{Delivery, MemoryStore, Outbox};
    /// static MAILS: Outbox<String> = Outbox::new("mails");
    ///
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// # let store = MemoryStore::new();
    /// let worker = tokio::spawn(store.consumer(&MAILS, "mailer").run(32, async |delivery| {
    ///     println!("sending {}", delivery.message);
    ///     Ok::<_, std::io::Error>(())
    /// }));
    /// store.transaction(async |tx| tx.publish(&MAILS, &"Welcome".into())).await?;
    ///
    /// store.close().await;
    /// worker.await.unwrap()?;
    /// # Ok(()) }
    /// ```
    ///
    /// Each job gets a clone of `handler`, so `async move |delivery|` can own a connection pool. The jobs
    /// run in the caller's task, so they can also borrow, and dropping the future cancels them. Use
    /// `spawn` or `spawn_blocking` inside a job that computes for long.
    ///
    /// Once the store begins to close, no job starts. `close` waits for those that are running, for up to
    /// its deadline, and stores their results. Their own calls on that store fail with
    /// [`Closed`](ErrorKind::Closed), which [`run_until`](Self::run_until) avoids.
    ///
    /// # Errors
    ///
    /// It fails if the group cannot be joined, or if only a change to the program can help. It logs any
    /// other error, such as that of a full server, and goes on.
    pub async fn run<E: Display, F: Future<Output = Result<(), E>>>(
        self,
        concurrency: usize,
        handler: impl FnOnce(Delivery<M>) -> F + Clone,
    ) -> Result<()> {
        self.run_until(pending(), concurrency, handler).await
    }

    /// Like [`run`](Self::run), but it also stops taking messages once `stop` is ready, and returns when its
    /// jobs are done. Those can then finish with a store that is still open.
    pub async fn run_until<E: Display, F: Future<Output = Result<(), E>>>(
        mut self,
        stop: impl Future<Output = ()>,
        concurrency: usize,
        handler: impl FnOnce(Delivery<M>) -> F + Clone,
    ) -> Result<()> {
        if concurrency == 0 {
            return Err(Error::new(ErrorKind::InvalidInput, "the concurrency must be at least 1"));
        }
        let (group, first_backoff) = (Arc::clone(self.group()?), self.first_backoff);
        let Ok(_background) = group.background() else { return Ok(()) };
        let working = async {
            if let Err(error) = self.join().await
                && error.kind() != ErrorKind::Closed
                && !passes(&error)
            {
                return Err(error);
            }
            let deliveries = stream::unfold(&mut self, |consumer| async move {
                consumer.next_while_open().await.map(|next| (next, consumer))
            });
            run::run(first_backoff, deliveries, concurrency, move |it| handler.clone()(it)).await
        };
        let stopping = async {
            stop.await;
            group.close();
            pending().await
        };
        select(pin!(stopping), pin!(working)).await.factor_first().0?;
        self.stop().await
    }

    async fn next_while_open(&mut self) -> Option<Result<Delivery<M>>> {
        Some(self.next().await)
            .filter(|it| !it.as_ref().is_err_and(|it| it.kind() == ErrorKind::Closed))
    }

    /// The results of [`next`](Self::next), until the store is closed.
    pub fn into_stream(self) -> BoxStream<'static, Result<Delivery<M>>> {
        let next = async |mut consumer: Self| Some((consumer.next_while_open().await?, consumer));
        stream::unfold(self, next).boxed()
    }

    /// The messages that the group has given up on so far, oldest first within each partition.
    pub fn dead_letters(&self) -> BoxStream<'static, Result<DeadLetter<M>>> {
        match self.group() {
            Ok(group) => dead_letter::all(group, &self.outbox),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }
}

impl<M> Drop for Consumer<M> {
    fn drop(&mut self) {
        if let Ok(group) = &self.group {
            group.close();
        }
    }
}

impl<M> fmt::Debug for Consumer<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = self.group.as_ref().map(|group| &group.sources[0].feed.group);
        f.debug_struct("Consumer").field("outbox", &self.outbox).field("group", &group).finish()
    }
}
