//! The harness does what the other tests rely on it to do.

mod proxy;
mod servers;
mod topologies;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, RedisResult};

/// Connects without the default timeouts of redis-rs, which a busy machine can exceed.
async fn open(client: &Client) -> RedisResult<MultiplexedConnection> {
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await
}
