//! A connection of redis-rs, for TLS settings that are locked up in the application's own client.

use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ConnectionInfo, RedisConnectionInfo, RedisResult};
use tokio::time::{Instant, timeout};

use super::outcome::{Loss, Readiness, silent};
use crate::client::resp::{Commands, Replies};

/// Short, because only a command can find out whether this connection has been closed.
const DORMANT_AFTER: Duration = Duration::from_millis(20);

pub(super) struct Foreign {
    connection: MultiplexedConnection,
    heard: Mutex<Instant>,
}

impl Foreign {
    /// Opens it without logging in, which is done as on any other connection.
    pub async fn open(info: ConnectionInfo) -> RedisResult<Self> {
        let info = info.set_redis_settings(RedisConnectionInfo::default().set_skip_set_lib_name());
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let client = Client::open(info)?;
        let connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        Ok(Self { connection, heard: Mutex::new(Instant::now()) })
    }

    pub fn readiness(&self) -> Readiness {
        let is_dormant = self.heard.lock().elapsed() > DORMANT_AFTER;
        if is_dormant { Readiness::Dormant } else { Readiness::Ready }
    }

    /// Progress cannot be seen, so `patience` covers the whole exchange.
    pub async fn send(&self, commands: Commands, patience: Duration) -> Result<Replies, Loss> {
        let (pipeline, mut connection) = (commands.into_pipeline(), self.connection.clone());
        let values = connection.send_packed_commands(&pipeline, 0, pipeline.len());
        let cause = match timeout(patience, values).await {
            Ok(Ok(values)) => {
                *self.heard.lock() = Instant::now();
                return Ok(values.into());
            }
            Ok(Err(error)) => io::Error::other(error),
            Err(_) => silent(),
        };
        Err(Loss { cause, maybe_sent: true })
    }
}
