//! Opening connections to any server of one deployment.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use cas_core::{Error, ErrorKind, Result};
use redis::io::tcp::socket2::TcpKeepalive;
use redis::{Client, ConnectionAddr, ConnectionInfo};
use tokio::time::timeout;

use super::channel::Channel;
use super::driver::{AbortOnDrop, Driven, Pushes};
use super::endpoint::Endpoint;
use super::foreign::Foreign;
use super::login::Login;
use super::outcome::{Loss, Readiness};
use super::patience::Patience;
use super::socket;
use crate::client::credentials::{Issued, Keyring};
use crate::client::errors::{cannot_connect, closed, is_tls_refusal};
use crate::client::resp::{Commands, Replies};

/// Well within the few minutes after which load balancers forget an idle connection.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(30);

/// It never reconnects or resends. Dropping the last clone closes it.
#[derive(Clone)]
pub(in crate::client) struct Connection {
    /// No other connection of this process has the same.
    pub id: u64,
    channel: Arc<Channel>,
    _renewal: Option<Arc<AbortOnDrop>>,
}

impl Connection {
    pub fn readiness(&self) -> Readiness {
        self.channel.readiness()
    }

    /// Lets the server speak unasked, as it does in RESP3, unless this is a connection of redis-rs.
    /// From now on, each pipeline must have just one command.
    pub fn pushes(&self) -> Option<Pushes> {
        match &*self.channel {
            Channel::Own(own) => Some(own.pushes()),
            Channel::Foreign(_) => None,
        }
    }

    /// One reply for each command, error replies among them. There must be a command.
    ///
    /// The connection fails if the server stays silent for longer than `patience`.
    pub fn send(
        &self,
        commands: Commands,
        patience: Duration,
    ) -> impl Future<Output = Result<Replies, Loss>> {
        self.channel.send(commands, patience)
    }
}

pub(in crate::client) struct Dialer {
    pub timeout: Duration,
    /// A command that changes nothing, and that the user may run.
    pub ping: &'static str,
    #[cfg(feature = "tls")]
    pub tls: Option<super::Tls>,
    pub keyring: Arc<Keyring>,
    /// Whether the deployment has other servers that do not refuse the store's TLS. One that does is
    /// then only an outage, which a failover may end.
    pub has_other_servers: AtomicBool,
    /// The database and the TCP settings.
    info: ConnectionInfo,
    closed: AtomicBool,
}

impl Dialer {
    pub fn new(info: ConnectionInfo, keyring: Keyring, timeout: Duration) -> Self {
        let mut tcp = info.tcp_settings().clone().set_nodelay(true);
        if tcp.keepalive().is_none() {
            tcp = tcp.set_keepalive(TcpKeepalive::new().with_time(KEEPALIVE_AFTER));
        }
        Self {
            timeout,
            ping: "PING",
            #[cfg(feature = "tls")]
            tls: None,
            keyring: Arc::new(keyring),
            has_other_servers: AtomicBool::new(false),
            info: info.set_tcp_settings(tcp),
            closed: AtomicBool::new(false),
        }
    }

    pub async fn open(&self, endpoint: &Endpoint, patience: &Patience) -> Result<Connection> {
        self.ensure_open()?;
        let issued = self.keyring.valid().await?;
        match self.open_as(issued.clone(), endpoint, patience).await {
            Err(error) if is_tls_refusal(&error) => {
                let may_pass = self.has_other_servers.load(Ordering::Relaxed);
                let kind = if may_pass { ErrorKind::Unavailable } else { error.kind() };
                Err(Error::new(kind, error.message()).caused_by(error))
            }
            // Credentials can be withdrawn before their time.
            Err(error) if error.kind() == ErrorKind::Configuration && self.keyring.renews() => {
                let newer = self.keyring.after(issued.as_deref()).await?;
                self.open_as(newer, endpoint, patience).await
            }
            opened => opened,
        }
    }

    /// A client of redis-rs that connects as this does, with the latest credentials.
    pub fn client(&self, endpoint: &Endpoint) -> Client {
        let mut settings = self.info.redis_settings().clone();
        if let Some(Issued { credentials, .. }) = self.keyring.latest().as_deref() {
            settings = settings.set_password(&credentials.password);
            settings = credentials.username.iter().fold(settings, |all, it| all.set_username(it));
        }
        let info = self.info.clone().set_addr(endpoint.address.clone());
        Client::open(info.set_redis_settings(settings)).expect("there is no URL to parse")
    }

    /// Opens no more connections.
    pub fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
    }

    pub fn ensure_open(&self) -> Result<()> {
        if self.closed.load(Ordering::SeqCst) { Err(closed()) } else { Ok(()) }
    }

    async fn open_as(
        &self,
        issued: Option<Arc<Issued>>,
        endpoint: &Endpoint,
        patience: &Patience,
    ) -> Result<Connection> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let place = endpoint.address.to_string();
        let logging_in = async {
            let channel = self.reach(endpoint).await.map_err(|e| cannot_connect(&place, e))?;
            let (channel, place) = (Arc::new(channel), place.clone());
            let login = Login { channel, place, patience: patience.longest() };
            let credentials = issued.as_ref().map(|issued| &issued.credentials);
            login.run(credentials, self.info.redis_settings().db(), self.ping).await?;
            Ok(login)
        };
        let login = timeout(patience.current(), logging_in).await.unwrap_or_else(|_| {
            patience.ran_out();
            Err(Error::new(ErrorKind::Unavailable, format!("{place} did not answer in time")))
        })?;
        let channel = Arc::clone(&login.channel);
        let renewal = issued.filter(|_| self.keyring.renews()).map(|issued| {
            let renewing = login.renew(Arc::clone(&self.keyring), issued);
            Arc::new(AbortOnDrop(tokio::spawn(renewing).abort_handle()))
        });
        Ok(Connection { id: OPENED.fetch_add(1, Ordering::Relaxed), channel, _renewal: renewal })
    }

    async fn reach(&self, endpoint: &Endpoint) -> io::Result<Channel> {
        let (tcp, timeout) = (self.info.tcp_settings(), self.timeout);
        Ok(Channel::Own(match &endpoint.address {
            ConnectionAddr::Tcp(host, port) => {
                Driven::new(socket::tcp(host, *port, tcp).await?, timeout)
            }
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => {
                Driven::new(tokio::net::UnixStream::connect(path).await?, timeout)
            }
            #[cfg(feature = "tls")]
            ConnectionAddr::TcpTls { host, port, .. } if let Some(tls) = &self.tls => {
                Driven::new(tls.connect(endpoint, (host, *port), tcp).await?, timeout)
            }
            address => {
                let foreign = Foreign::open(self.info.clone().set_addr(address.clone())).await;
                return foreign.map(Channel::Foreign).map_err(io::Error::other);
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use redis::IntoConnectionInfo;
    use redis::io::tcp::socket2::SockRef;

    use super::*;

    #[tokio::test]
    async fn keepalive_is_on_unless_the_application_has_set_it() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let info = ("127.0.0.1", port).into_connection_info().unwrap();
        let own = TcpKeepalive::new().with_time(Duration::from_secs(7));
        let tuned = info.clone().set_tcp_settings(info.tcp_settings().clone().set_keepalive(own));
        for (info, seconds) in [(info, 30), (tuned, 7)] {
            let dialer = Dialer::new(info, Keyring::fixed(None), Duration::from_secs(1));
            let socket = socket::tcp("127.0.0.1", port, dialer.info.tcp_settings()).await.unwrap();
            assert!(SockRef::from(&socket).keepalive().unwrap());
            assert_eq!(SockRef::from(&socket).tcp_keepalive_time().unwrap().as_secs(), seconds);
        }
    }
}
