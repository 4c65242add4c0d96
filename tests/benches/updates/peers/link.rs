//! A tuned connection to a server or a Cluster.

use std::num::NonZeroUsize;

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::caching::CacheConfig;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, Cmd, FromRedisValue, IntoConnectionInfo, Pipeline};

use crate::measure::Trial;
use crate::workload::Route;

/// Requests that can wait for the socket. The default, 50, would make busy tasks queue twice.
const BUFFERED_REQUESTS: usize = 1024;

/// Either kind pipelines the requests of concurrent tasks by itself.
pub(super) enum Link {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Link {
    pub(super) async fn open(trial: &Trial<'_>) -> Result<Self> {
        let url = trial.site.url.as_str();
        if let Route::Cluster = trial.workload.route {
            let client = ClusterClient::builder([url]).tcp_settings(tcp()).build()?;
            return Ok(Self::Cluster(client.get_async_connection().await?));
        }
        Self::to_server(url, AsyncConnectionConfig::new()).await
    }

    /// One with the client-side cache of redis-rs, for about as many entities as the library's holds.
    pub(super) async fn caching(trial: &Trial<'_>) -> Result<Self> {
        let cache = CacheConfig::new().set_size(const { NonZeroUsize::new(65_536).unwrap() });
        let url = format!("{}?protocol=resp3", trial.site.url);
        Self::to_server(&url, AsyncConnectionConfig::new().set_cache_config(cache)).await
    }

    async fn to_server(url: &str, config: AsyncConnectionConfig) -> Result<Self> {
        // Without a timeout, no request pays for a timer.
        let config = config
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_pipeline_buffer_size(BUFFERED_REQUESTS);
        let client = Client::open(url.into_connection_info()?.set_tcp_settings(tcp()))?;
        Ok(Self::Server(client.get_multiplexed_async_connection_with_config(&config).await?))
    }

    /// Loads a script and returns its hash, for `EVALSHA`.
    pub(super) async fn load(&self, script: &str) -> Result<String> {
        self.query(cmd("SCRIPT").arg("LOAD").arg(script)).await
    }

    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        Ok(match self {
            Self::Server(connection) => command.query_async(&mut connection.clone()).await?,
            Self::Cluster(connection) => command.query_async(&mut connection.clone()).await?,
        })
    }

    pub(super) async fn pipeline<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        Ok(match self {
            Self::Server(connection) => commands.query_async(&mut connection.clone()).await?,
            Self::Cluster(connection) => commands.query_async(&mut connection.clone()).await?,
        })
    }
}

fn tcp() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

/// Like [`redis::cmd`], with room for the usual arguments so that its buffers need not grow.
pub(super) fn cmd(name: &str) -> Cmd {
    let mut command = Cmd::with_capacity(8, 256);
    command.arg(name);
    command
}
