use std::ops::Deref;

use cas_core::{Result, StoreHandle};

use crate::Builder;
use crate::builder::Target;

/// A store on Redis or Valkey. It dereferences to [`StoreHandle`], which has its methods.
///
/// It keeps one multiplexed connection to each primary, and reconnects and follows failovers by
/// itself. Make one for each process and clone it: only calls on one store are merged.
#[derive(Clone, Debug)]
pub struct RedisStore(pub(crate) StoreHandle);

impl RedisStore {
    /// Connects with default settings.
    ///
    /// | URL | Meaning |
    /// |---|---|
    /// | `redis://[[user]:password@]host[:port][/db]` | a server, or any node of a Cluster |
    /// | `rediss://…` | the same over TLS, with the `tls` feature |
    /// | `unix:///path[?db=0&user=…&pass=…]` | a Unix socket |
    /// | `redis+sentinel://[[user]:password@]host:port[,host:port]/service[/db]` | the primary that the sentinels name; the credentials are the primary's |
    /// | `rediss+sentinel://…` | the same over TLS |
    pub async fn connect(url: &str) -> Result<Self> {
        Self::builder(url).connect().await
    }

    /// Options for connecting to `url`, which is as for [`connect`](Self::connect).
    pub fn builder(url: &str) -> Builder {
        Builder::new(Target::Url(url.to_owned()))
    }

    /// Options for connecting where, and as whom, the application's own client does. The store opens
    /// connections of its own.
    ///
    /// A Cluster client cannot take over another client's certificates, so for a Cluster give them to
    /// the builder too.
    pub fn builder_from_client(client: redis::Client) -> Builder {
        Builder::new(Target::Client(Box::new(client)))
    }
}

impl Deref for RedisStore {
    type Target = StoreHandle;

    fn deref(&self) -> &StoreHandle {
        &self.0
    }
}

impl From<RedisStore> for StoreHandle {
    fn from(store: RedisStore) -> Self {
        store.0
    }
}
