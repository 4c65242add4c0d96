//! The methods that outboxes add to a store and to a transaction.

use futures_util::stream::BoxStream;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Backlog, Consumer, DeadLetter, Delivery, Outbox};
use crate::model::{Key, Result};
use crate::store::{StoreHandle, Transaction};

impl StoreHandle {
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
    /// There is one in each [partition](crate::Settings::partitions), or just one if the store has no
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
}

impl Transaction {
    /// Acknowledges `delivery` in this transaction's commit, which fails unless the message is still
    /// due. So however often it is delivered, its effect on entities happens once.
    ///
    /// ```
    /// # use cas_core::{ErrorKind, MemoryStore, Outbox, Versioned};
    /// # #[derive(Versioned, Clone)]
    /// # struct Account { id: u64, balance: i64 }
    /// static REFUNDS: Outbox<(u64, i64)> = Outbox::new("refunds");
    ///
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// # let store = MemoryStore::new();
    /// # store.repository().create(Account { id: 7, balance: 0 }).await?;
    /// # store.transaction(async |tx| tx.publish(&REFUNDS, &(7, 30))).await?;
    /// let delivery = store.consumer(&REFUNDS, "bank").next().await?;
    /// let (id, amount) = delivery.message;
    /// let refund = || store.transaction(async |tx| {
    ///     tx.modify(&id, |account: &mut Account| account.balance += amount).await?;
    ///     tx.ack(&delivery)
    /// });
    /// refund().await?;
    /// assert_eq!(refund().await.unwrap_err().kind(), ErrorKind::AlreadyAcknowledged);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the message and the transaction's entities
    /// are in different partitions or Cluster slots. A message is where the commit was that published it.
    /// The same under a request key, whose repeats commit nothing.
    pub fn ack<M>(&self, delivery: &Delivery<M>) -> Result<()> {
        self.0.noting(delivery.ack_in(&self.0))
    }
}
