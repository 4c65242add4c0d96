//! Another client of the same keys, which knows nothing of versions or turns.

use std::time::Duration;

use async_trait::async_trait;
use cas_core::{Error, ErrorKind, Key, Result};
use cas_redis::RedisStore;
use redis::aio::MultiplexedConnection;
use tokio::sync::{Mutex, MutexGuard, Semaphore};
use tokio::time::timeout;

use super::TRACKS;

/// A bare `HSET` would also create cells, which the model has no number for.
const EDIT: &str = "if redis.call('EXISTS', KEYS[1]) == 0 then return 0 end
redis.call('HSET', KEYS[1], 'value', ARGV[1]) return 1";

const REPLICATION_MILLIS: u32 = 100;
const PATIENCE: Duration = Duration::from_millis(300);

/// Edits that wait behind a stalled one overlap their whole round, and the checker tries them in every order.
const LONGEST_LINE: usize = 3;

#[async_trait]
pub trait Outsider: Send + Sync {
    /// Sets the value of the cell under `key`, which is on `track`. Says whether the cell exists.
    async fn edit(&self, track: usize, key: &Key, value: i64) -> Result<bool>;
}

/// Edits with redis-rs. It asks the store only where the server is.
pub struct RedisOutsider {
    store: RedisStore,
    replicas: u32,
    /// By track. One that fails is dropped, so the next edit follows a failover or a moved slot.
    /// Each carries one edit at a time, or a stall would leave more in doubt than the checker can order.
    connections: [Mutex<Option<MultiplexedConnection>>; TRACKS],
    lines: [Semaphore; TRACKS],
}

impl RedisOutsider {
    pub fn new(store: RedisStore, replicas: u32) -> Self {
        let lines = std::array::from_fn(|_| Semaphore::new(LONGEST_LINE));
        Self { store, replicas, connections: Default::default(), lines }
    }

    async fn connection(
        &self,
        track: usize,
        key: &Key,
    ) -> Option<(MutexGuard<'_, Option<MultiplexedConnection>>, MultiplexedConnection)> {
        let mut place = self.connections[track].lock().await;
        if place.is_none() {
            let client = self.store.client_for_async(key).await.ok()?;
            *place = client.get_multiplexed_async_connection().await.ok();
        }
        place.clone().map(|connection| (place, connection))
    }
}

#[async_trait]
impl Outsider for RedisOutsider {
    async fn edit(&self, track: usize, key: &Key, value: i64) -> Result<bool> {
        let Ok(_in_line) = self.lines[track].try_acquire() else {
            return Err(Error::new(ErrorKind::Unavailable, "the outsider is busy"));
        };
        let Ok(Some((mut place, mut connection))) =
            timeout(PATIENCE, self.connection(track, key)).await
        else {
            return Err(Error::new(ErrorKind::Unavailable, "the outsider cannot connect"));
        };
        let mut commands = redis::pipe();
        commands.cmd("EVAL").arg((EDIT, 1, key.as_str(), value));
        commands.cmd("WAIT").arg((self.replicas, REPLICATION_MILLIS));
        match timeout(PATIENCE, commands.query_async::<(bool, u32)>(&mut connection)).await {
            Ok(Ok((exists, replicas))) if replicas >= self.replicas => Ok(exists),
            other => {
                *place = None;
                Err(Error::new(ErrorKind::OutcomeUnknown, format!("{other:?}")))
            }
        }
    }
}
