//! One server, to which connections are opened as they are needed.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cas_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use redis::Client;
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::link::Link;
use super::pool::{ExistingConnection, Pool, Traffic};
use crate::client::connection::{Connection, Dialer, Endpoint, Patience, Readiness};
use crate::client::errors::Undelivered;
use crate::client::resp::{Commands, Replies};

pub(crate) struct Node {
    /// Host and port, or a path: no credentials.
    pub address: String,
    pub(super) endpoint: Endpoint,
    dialer: Arc<Dialer>,
    authority: Option<Arc<dyn Authority>>,
    patience: Patience,
    pools: Mutex<Vec<Arc<Pool>>>,
}

/// Knows better than a server whether it is the primary.
#[async_trait]
pub(super) trait Authority: Send + Sync {
    /// Whether it has said so of `address` lately.
    fn vouches_for(&self, address: &str) -> bool;

    /// Fails if a connection to `address` must not be used. That of a `new` one must be proved.
    async fn approve(&self, address: &str, new: Option<&Connection>) -> Result<()>;
}

impl Node {
    pub(super) fn new(endpoint: Endpoint, dialer: &Arc<Dialer>) -> Self {
        Self {
            address: endpoint.address.to_string(),
            endpoint,
            dialer: Arc::clone(dialer),
            authority: None,
            patience: Patience::new(dialer.timeout),
            pools: Mutex::default(),
        }
    }

    pub(super) fn under(self, authority: Arc<dyn Authority>) -> Self {
        Self { authority: Some(authority), ..self }
    }

    pub fn client(&self) -> Client {
        self.dialer.client(&self.endpoint)
    }

    /// A connection that all ordinary work shares.
    pub fn shared(&self) -> impl Future<Output = Result<Link<'_>, Undelivered>> {
        self.shared_for(Traffic::Ordinary, None)
    }

    /// The shared connection that has this id, if it is still open, or else another.
    pub async fn shared_for(
        &self,
        traffic: Traffic,
        id: Option<u64>,
    ) -> Result<Link<'_>, Undelivered> {
        let pool = self.pool(traffic);
        match pool.shared(id) {
            Some(found) if self.needs_no_check(&found) => Ok(self.link(pool, found)),
            found => Box::pin(self.share_anew(pool, found)).await.map_err(unsent),
        }
    }

    /// A connection for commands that block it, that belong to it, or that may be cut short.
    pub fn private(&self) -> impl Future<Output = Result<Link<'_>, Undelivered>> {
        self.private_for(Traffic::Ordinary)
    }

    pub async fn private_for(&self, traffic: Traffic) -> Result<Link<'_>, Undelivered> {
        let pool = self.pool(traffic);
        let permit = Arc::clone(&pool.private_permits).acquire_owned().await.ok();
        let mut link = match pool.private() {
            Some(found) if self.needs_no_check(&found) => self.link(pool, found),
            found => Box::pin(self.lend_anew(pool, found)).await.map_err(unsent)?,
        };
        link.permit = permit;
        Ok(link)
    }

    /// A new connection that only its caller knows of.
    pub(in crate::client) async fn unpooled(&self) -> Result<Connection> {
        let connection = self.dialer.open(&self.endpoint, &self.patience).await?;
        if let Some(authority) = &self.authority {
            authority.approve(&self.address, Some(&connection)).await?;
        }
        Ok(connection)
    }

    /// The replies to a pipeline that is safe to repeat.
    pub(super) async fn ask(&self, commands: Commands) -> Result<Replies> {
        let replies = async { self.shared().await?.send(commands, Duration::ZERO).await };
        replies.await.map_err(|undelivered| undelivered.error)
    }

    pub fn disconnect(&self) {
        self.pools.lock().iter().for_each(|pool| pool.open.lock().clear());
    }

    fn pool(&self, traffic: Traffic) -> Arc<Pool> {
        let (users, mut pools) = ((Handle::current().id(), traffic), self.pools.lock());
        if let Some(pool) = pools.iter().find(|pool| pool.users == users) {
            return Arc::clone(pool);
        }
        pools.retain(|pool| Arc::strong_count(pool) > 1 || pool.is_connected());
        let pool = Arc::new(Pool::new(users));
        pools.push(Arc::clone(&pool));
        pool
    }

    fn needs_no_check(&self, found: &ExistingConnection) -> bool {
        found.readiness != Readiness::Dormant
            && self.authority.as_ref().is_none_or(|it| it.vouches_for(&self.address))
    }

    async fn share_anew(
        &self,
        pool: Arc<Pool>,
        found: Option<ExistingConnection>,
    ) -> Result<Link<'_>> {
        if let Some(link) = self.checked(&pool, found).await? {
            return Ok(link);
        }
        let Ok(_connecting) = timeout(self.patience.current(), pool.connecting.lock()).await else {
            let message = format!("could not connect to {} in time", self.address);
            return Err(Error::new(ErrorKind::Unavailable, message));
        };
        if let Some(found) = pool.shared(None) {
            return Ok(self.link(Arc::clone(&pool), found));
        }
        self.connect(Arc::clone(&pool), true).await
    }

    async fn lend_anew(
        &self,
        pool: Arc<Pool>,
        found: Option<ExistingConnection>,
    ) -> Result<Link<'_>> {
        match self.checked(&pool, found).await? {
            Some(link) => Ok(link),
            None => self.connect(pool, false).await,
        }
    }

    /// The link to a connection that was found, unless it has died while nobody used it. Better to
    /// lose a ping to it than a commit, whose outcome would then be in doubt.
    async fn checked(
        &self,
        pool: &Arc<Pool>,
        found: Option<ExistingConnection>,
    ) -> Result<Option<Link<'_>>> {
        let Some(found) = found else { return Ok(None) };
        if let Some(authority) = self.authority.as_ref().filter(|it| !it.vouches_for(&self.address))
        {
            authority.approve(&self.address, None).await?;
        }
        let is_dormant = found.readiness == Readiness::Dormant;
        let mut link = self.link(Arc::clone(pool), found);
        let ping = Commands::bare(self.dialer.ping);
        let is_dead = is_dormant && link.send(ping, Duration::ZERO).await.is_err();
        Ok((!is_dead).then_some(link))
    }

    async fn connect(&self, pool: Arc<Pool>, is_shared: bool) -> Result<Link<'_>> {
        let connection = self.unpooled().await?;
        let mut open = pool.open.lock();
        // Under the lock, so that closing either is seen here or finds this connection.
        self.dialer.ensure_open()?;
        open.shared.extend(is_shared.then(|| connection.clone()));
        let found = ExistingConnection {
            connection,
            readiness: Readiness::Ready,
            generation: open.generation,
        };
        drop(open);
        Ok(self.link(pool, found))
    }

    fn link(
        &self,
        pool: Arc<Pool>,
        ExistingConnection { connection, generation, .. }: ExistingConnection,
    ) -> Link<'_> {
        let (address, patience) = (&*self.address, &self.patience);
        Link { address, patience, pool, connection, generation, permit: None, reusable: true }
    }
}

fn unsent(error: Error) -> Undelivered {
    Undelivered { error, maybe_sent: false }
}
