//! The stores, types and transactions that release 0.2.0 and today's tests both compile.

use std::time::Duration;

use cas_core::{Delivery, Outbox, Result, RetryPolicy, Settings, StoreHandle, Versioned};
use cas_redis::Builder;

/// Only a hang takes this long, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(50);

/// Each message is the id of a [`Tally`].
pub static JOBS: Outbox<u64> = Outbox::new("jobs");
/// A key has to escape this name.
pub const GROUP: &str = "mail:eu";

/// Where a store keeps its keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Site {
    Root,
    Scope,
    Partitions,
    ScopeInPartitions,
}

impl Site {
    pub const ALL: [Self; 4] = [Self::Root, Self::Scope, Self::Partitions, Self::ScopeInPartitions];

    pub async fn connect(self, builder: Builder) -> Result<StoreHandle> {
        let mut settings =
            Settings::default().retry_policy(RetryPolicy::default().deadline(PATIENCE));
        if matches!(self, Self::Partitions | Self::ScopeInPartitions) {
            settings = settings.namespace("shop").partitions(4);
        }
        let store = builder.response_timeout(PATIENCE).settings(settings).connect().await?;
        match self {
            Self::Root | Self::Partitions => Ok(store.into()),
            Self::Scope | Self::ScopeInPartitions => store.scoped("acme:eu"),
        }
    }
}

/// Counts how often something has had its effect.
#[derive(Versioned, Clone, Debug, PartialEq)]
pub struct Tally {
    pub id: u64,
    pub count: i64,
}

/// The unique index begins with the hash tag, so that it also works with partitions.
#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(unique(by_seat = (show, seat)))]
pub struct Ticket {
    #[versioned(id, hash_tag)]
    pub show: u64,
    #[versioned(id)]
    pub id: u64,
    pub seat: u64,
    #[versioned(index)]
    pub price: i64,
}

/// Creates the tally `id` at 0, and publishes its job in the same commit.
pub async fn publish(store: &StoreHandle, id: u64, delay: Option<Duration>) -> Result<()> {
    let published = store.transaction(async |tx| {
        tx.create(Tally { id, count: 0 }).await?;
        match delay {
            Some(delay) => tx.publish_after(delay, &JOBS, &id),
            None => tx.publish(&JOBS, &id),
        }
    });
    published.await
}

/// Adds 1 to the job's tally, and acknowledges the job in the same commit.
pub async fn finish(store: &StoreHandle, job: &Delivery<u64>) -> Result<()> {
    let finished = store.transaction(async |tx| {
        tx.modify(&job.message, |tally: &mut Tally| tally.count += 1).await?;
        tx.ack(job)
    });
    finished.await
}

/// Adds 1 to the tally `id` once for each `key`, and gives the `result` of the call that did so.
pub async fn count_once(store: &StoreHandle, key: &str, id: u64, result: f64) -> Result<f64> {
    let counted = store.transaction_once(key, async |tx| {
        let count = tx.get::<Tally>(&id).await?.map_or(0, |tally| tally.value.count) + 1;
        tx.put(Tally { id, count }).await.map(|()| result)
    });
    counted.await
}
