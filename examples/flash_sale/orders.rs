//! The worker that turns the outbox's messages into stored orders.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use cas_core::{ErrorKind, Outbox, Repo, Repository, StoreHandle, Versioned};
use cas_examples::{Backend, Demo};
use redis::AsyncTypedCommands;
use redis::aio::MultiplexedConnection;
use redis::streams::StreamReadOptions;
use serde::{Deserialize, Serialize};

pub static ORDERS: Outbox<Order> = Outbox::new("new-orders");

const GROUP: &str = "order-workers";

#[derive(Versioned, Clone, Serialize, Deserialize)]
pub struct Order {
    #[versioned(id)]
    pub buyer: u32,
    #[versioned(id)]
    pub number: u32,
}

/// Stores orders until the sale is `over` and none is waiting, and gives their number.
pub async fn work(demo: &Demo, store: &StoreHandle, over: &AtomicBool) -> Result<i64> {
    let (orders, stream) = (store.repository::<Order>(), store.outbox_key(&ORDERS));
    if let Backend::Redis { connection, .. } = &demo.backend {
        connection.clone().xgroup_create_mkstream(stream.as_str(), GROUP, 0).await?;
    }
    let mut total = 0;
    loop {
        // Read first: an empty batch is the last only if the sale had ended before it.
        let was_over = over.load(Ordering::Acquire);
        let stored = match &demo.backend {
            Backend::Memory(memory) => save(&orders, memory.take_messages(&ORDERS)?).await?,
            Backend::Redis { connection, .. } => {
                consume(&orders, connection.clone(), stream.as_str()).await?
            }
        };
        match stored {
            0 if was_over => return Ok(total),
            0 => tokio::time::sleep(Duration::from_millis(10)).await,
            _ => total += stored,
        }
    }
}

/// Handles one batch as a member of the consumer group.
///
/// Messages are acknowledged only once their orders are stored. Those of a worker that dies stay
/// pending, for another to take over with `XAUTOCLAIM`.
async fn consume(
    orders: &Repo<Order>,
    mut redis: MultiplexedConnection,
    stream: &str,
) -> Result<i64> {
    let options = StreamReadOptions::default().group(GROUP, "worker-1").count(1000);
    let reply = redis.xread_options(&[stream], &[">"], &options).await?.unwrap_or_default();
    let (mut ids, mut batch) = (Vec::new(), Vec::new());
    for entry in reply.keys.into_iter().flat_map(|stream| stream.ids) {
        let message: Vec<u8> = entry.get(Outbox::<Order>::FIELD).context("not a message")?;
        batch.push(ORDERS.decode(&message)?);
        ids.push(entry.id);
    }
    if ids.is_empty() {
        return Ok(0);
    }
    let stored = save(orders, batch).await?;
    redis.xack(stream, GROUP, &ids).await?;
    Ok(stored)
}

/// Stores `batch`, and gives its size.
async fn save(orders: &Repo<Order>, batch: Vec<Order>) -> Result<i64> {
    let mut handled = 0;
    for created in orders.create_many(batch).await {
        match created {
            // A message that is taken over may have been handled already.
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            _ => handled += 1,
        }
    }
    Ok(handled)
}
