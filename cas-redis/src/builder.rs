use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cas_core::backend::Partitioning;
use cas_core::{Error, ErrorKind, Result, Settings, StoreHandle};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};

use crate::backend::RedisBackend;
use crate::client::credentials::Credentials;
use crate::client::topology::{Access, Target, Topology};
use crate::commit::{Committer, Protocol};
use crate::store::RedisStore;

/// Options for a [`RedisStore`].
///
/// ```no_run
/// use cas_core::Settings;
/// use cas_redis::RedisStore;
///
/// # async fn run() -> cas_core::Result<()> {
/// let store = RedisStore::builder("redis://127.0.0.1:7000")
///     .seed("redis://127.0.0.1:7001")
///     .settings(Settings::default().namespace("shop").replicas(1))
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder {
    targets: Vec<Target>,
    access: Access,
    settings: Settings,
    replication_timeout: Duration,
    protocol: Protocol,
}

impl RedisStore {
    /// Connects with default settings.
    ///
    /// | URL | Meaning |
    /// |---|---|
    /// | `redis://[[user]:password@]host[:port][/db]` | a server, or any node of a Cluster |
    /// | `redis://user@host…` | the same, as a user who has no password |
    /// | `rediss://…` | the same over TLS, with the `tls` feature |
    /// | `rediss://…#insecure` | the same, accepting any certificate and so any impostor |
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
    /// Certificates in a client can be used only by connections of redis-rs, which are slower. Give
    /// them to the builder too, and the store uses its own.
    pub fn builder_from_client(client: redis::Client) -> Builder {
        Builder::new(Target::Client(Box::new(client)))
    }
}

impl Builder {
    fn new(target: Target) -> Self {
        Self {
            targets: vec![target],
            access: Access::default(),
            settings: Settings::default(),
            replication_timeout: Duration::from_secs(1),
            protocol: Protocol::Script,
        }
    }

    /// The namespace, retry policy, replica count and limits.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Another node of the same Cluster, to try if those before it do not answer.
    pub fn seed(mut self, url: &str) -> Self {
        self.targets.push(Target::Url(url.to_owned()));
        self
    }

    /// Logs in with what `provider` gives, instead of the credentials in the URL: for tokens that
    /// expire and passwords that are rotated.
    ///
    /// The store asks it when it first connects, halfway through the life of the last credentials,
    /// and when a server refuses them. Open connections log in again, and no call waits for that.
    ///
    /// ```no_run
    /// use std::time::Duration;
    /// use cas_redis::{Credentials, RedisStore};
    ///
    /// # async fn fetch_token() -> std::io::Result<String> { Ok(String::new()) }
    /// # async fn run() -> cas_core::Result<()> {
    /// let store = RedisStore::builder("redis://redis.internal")
    ///     .credentials_provider(|| async {
    ///         let credentials = Credentials::new(Some("app"), fetch_token().await?);
    ///         Ok::<_, std::io::Error>(credentials.expires_in(Duration::from_secs(900)))
    ///     })
    ///     .connect()
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn credentials_provider<F, E>(
        mut self,
        provider: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: fmt::Display,
    {
        let provider = move || provider().map_err(|error| error.to_string()).boxed();
        self.access.provider = Some(Arc::new(provider));
        self
    }

    /// The credentials of the sentinels themselves. Those in the URL are the primary's.
    pub fn sentinel_credentials(mut self, username: Option<&str>, password: &str) -> Self {
        self.access.sentinel_credentials = Some(Credentials::new(username, password));
        self
    }

    /// How long a server may stay silent before the store tries again on a new connection: 1 second
    /// by default. It doubles with each timeout in a row, up to eight times this. A transfer that
    /// makes progress can take longer.
    pub fn response_timeout(mut self, timeout: Duration) -> Self {
        self.access.timeout = timeout;
        self
    }

    /// How long a write waits for its replicas before it fails with
    /// [`NotReplicated`](ErrorKind::NotReplicated): 1 second by default, less if its deadline is near.
    pub fn replication_timeout(self, timeout: Duration) -> Self {
        Self { replication_timeout: timeout, ..self }
    }

    /// Trusts the certificate authorities in `pem`, instead of the system's. It may also hold a
    /// server's own certificate, such as a self-signed one.
    #[cfg(feature = "tls")]
    pub fn tls_roots(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.access.certificates_mut().root_cert = Some(pem.into());
        self
    }

    /// Presents a client certificate. Both it and its private key are PEM.
    #[cfg(feature = "tls")]
    pub fn tls_identity(
        mut self,
        certificate: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        let identity =
            redis::ClientTlsConfig { client_cert: certificate.into(), client_key: key.into() };
        self.access.certificates_mut().client_tls = Some(identity);
        self
    }

    /// Commits by `WATCH`/`MULTI`/`EXEC`, for a server or a user that is denied scripting.
    ///
    /// The API, the promises and the stored format stay the same, and other stores can go on using
    /// the script. Commits take two round trips, and up to 16 more connections a node.
    #[cfg(feature = "watch")]
    pub fn commit_with_watch(self) -> Self {
        Self { protocol: Protocol::Watch, ..self }
    }

    /// Connects, and fails if no server answers, the credentials or certificates are wrong, the address
    /// is that of a proxy that would lose writes or split the namespace's commits, or the namespace
    /// has other [partitions](Settings::partitions).
    pub async fn connect(self) -> Result<RedisStore> {
        let allowed = Duration::from_millis(1)..=Duration::from_secs(3600);
        if !allowed.contains(&self.access.timeout) || !allowed.contains(&self.replication_timeout) {
            let message = "a timeout must be between 1 ms and 1 hour";
            return Err(Error::new(ErrorKind::Configuration, message));
        }
        // Opening a connection nests futures so deeply that a caller's would pass the compiler's limit.
        let discovery: BoxFuture<'_, _> = Box::pin(self.discover());
        let backend = discovery.await?;
        let topology = Arc::clone(&backend.topology);
        Ok(RedisStore { handle: StoreHandle::new(backend, self.settings)?, topology })
    }

    async fn discover(&self) -> Result<RedisBackend> {
        let partitioning = Partitioning::new(&self.settings)?;
        let helper_prefix = self.settings.helper_prefix();
        let topology = Topology::discover(&self.targets, &self.access, helper_prefix).await?;
        let committer = Committer::new(self.protocol, &topology, self.replication_timeout).await?;
        let (listeners, trackers) = Default::default();
        let backend = RedisBackend { topology, committer, partitioning, listeners, trackers };
        backend.refuse_other_hashing().await?;
        backend.partitioning.open(&backend).await?;
        Ok(backend)
    }
}

/// Leaves out the URLs and credentials.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
