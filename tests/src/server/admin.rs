//! Talking to a server behind the back of the code under test.

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, InfoDict, RedisResult};

use super::Server;
use crate::wait::PATIENCE;

impl Server {
    /// Opens a connection as the default user. It uses the Unix socket, so it needs no TLS.
    pub async fn connection(&self) -> MultiplexedConnection {
        self.connect().await.unwrap_or_else(|error| panic!("cannot connect to {self:?}: {error}"))
    }

    /// Runs one command on a connection of its own, and panics if it fails.
    pub async fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        let reply = self.try_query(command).await;
        reply.unwrap_or_else(|error| panic!("{command:?} failed on {self:?}: {error}"))
    }

    /// Runs one command on a connection of its own.
    pub async fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(command).query_async(&mut self.connect().await?).await
    }

    /// Runs one command for its effect, and panics if it fails.
    pub async fn run(&self, command: &[&str]) {
        self.query(command).await
    }

    /// One field of `INFO`, if the server reports it.
    pub async fn info<T: FromRedisValue>(&self, field: &str) -> Option<T> {
        self.query::<InfoDict>(&["INFO", "everything"]).await.get(field)
    }

    /// The Redis version, as major, minor and patch. Valkey reports 7.2.4, the one it forked from.
    pub async fn version(&self) -> (u32, u32, u32) {
        let text: String = self.info("redis_version").await.expect("INFO names no version");
        let mut parts = text.split('.').map_while(|part| part.parse().ok());
        let mut next = || parts.next().unwrap_or_else(|| panic!("{text} is not a version"));
        (next(), next(), next())
    }

    /// The product and its own version, such as `Redis 8.8.0` or `Valkey 9.1.0`.
    pub async fn product(&self) -> String {
        if let Some(version) = self.info::<String>("valkey_version").await {
            return format!("Valkey {version}");
        }
        let (major, minor, patch) = self.version().await;
        format!("Redis {major}.{minor}.{patch}")
    }

    /// Whether the server is running and regards itself as a primary.
    pub async fn is_primary(&self) -> bool {
        self.replication("role").await.is_some_and(|role| role == "master")
    }

    /// Whether this is a replica of `primary` that has all that was written before the call.
    pub async fn follows(&self, primary: &Self) -> bool {
        if self.replication("master_port").await != Some(primary.port().to_string())
            || self.replication("master_link_status").await.as_deref() != Some("up")
        {
            return false;
        }
        let Some(written) = primary.replication_offset().await else { return false };
        self.replication_offset().await >= Some(written)
    }

    async fn replication_offset(&self) -> Option<u64> {
        self.replication("master_repl_offset").await?.parse().ok()
    }

    async fn replication(&self, field: &str) -> Option<String> {
        if !self.is_running() {
            return None;
        }
        self.try_query::<InfoDict>(&["INFO", "replication"]).await.ok()?.get(field)
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        Client::open(self.unix_url())?.get_multiplexed_async_connection_with_config(&config).await
    }
}
