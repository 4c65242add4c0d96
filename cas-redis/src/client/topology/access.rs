//! From URLs, credentials and certificates to the means of connecting.

use std::sync::Arc;
use std::time::Duration;

use cas_core::{Error, ErrorKind, Result};
use redis::{ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};

use super::sentinels::Sentinels;
use crate::client::connection::{Dialer, Endpoint};
use crate::client::credentials::{Credentials, Keyring, Provider};

const SENTINEL_PORT: u16 = 26379;

/// Where to connect first.
#[derive(Clone)]
pub(crate) enum Target {
    Url(String),
    Client(Box<redis::Client>),
}

/// How to reach any server of a deployment, apart from what its URL says.
#[derive(Clone)]
pub(crate) struct Access {
    pub timeout: Duration,
    pub provider: Option<Provider>,
    pub sentinel_credentials: Option<Credentials>,
    #[cfg(feature = "tls")]
    certificates: Option<redis::TlsCertificates>,
}

impl Default for Access {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(1),
            provider: None,
            sentinel_credentials: None,
            #[cfg(feature = "tls")]
            certificates: None,
        }
    }
}

/// Where a target leads, and how to connect to the data servers there.
pub(super) struct EntryPoint {
    pub dialer: Arc<Dialer>,
    pub door: Door,
}

pub(super) enum Door {
    Server(Endpoint),
    Sentinels(Arc<Sentinels>),
}

impl Access {
    #[cfg(feature = "tls")]
    pub fn certificates_mut(&mut self) -> &mut redis::TlsCertificates {
        self.certificates
            .get_or_insert(redis::TlsCertificates { client_tls: None, root_cert: None })
    }

    pub(super) fn entry(&self, target: &Target) -> Result<EntryPoint> {
        let info = match target {
            Target::Client(client) => client.get_connection_info().clone(),
            Target::Url(url) => match url.split_once("://") {
                Some(("redis+sentinel", rest)) => return self.sentinels("redis", rest),
                Some(("rediss+sentinel", rest)) => return self.sentinels("rediss", rest),
                _ => parse(url)?,
            },
        };
        let (endpoint, dialer) = self.dialer(info.clone(), self.keyring(info.redis_settings()))?;
        Ok(EntryPoint { dialer: Arc::new(dialer), door: Door::Server(endpoint) })
    }

    fn keyring(&self, settings: &RedisConnectionInfo) -> Keyring {
        let own = match (settings.username(), settings.password()) {
            // A connection begins as that user, and a server without passwords may refuse `AUTH`.
            (None | Some("default"), None) => None,
            // A user who has no password is let in with any.
            (username, password) => Some(Credentials::new(username, password.unwrap_or_default())),
        };
        self.provider.clone().map_or_else(|| Keyring::fixed(own), Keyring::provided)
    }

    #[cfg(not(feature = "tls"))]
    fn dialer(&self, info: ConnectionInfo, keyring: Keyring) -> Result<(Endpoint, Dialer)> {
        Ok((Endpoint::new(info.addr().clone()), Dialer::new(info, keyring, self.timeout)))
    }

    #[cfg(feature = "tls")]
    fn dialer(&self, mut info: ConnectionInfo, keyring: Keyring) -> Result<(Endpoint, Dialer)> {
        let mut tls = None;
        if let redis::ConnectionAddr::TcpTls { insecure, tls_params, .. } = info.addr() {
            // rustls panics if the program has several providers compiled in and has chosen none.
            // This fails only if it has chosen, and its choice then stands.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            // Only redis-rs can see the certificates in a client.
            if tls_params.is_none() || self.certificates.is_some() {
                let certificates = self.certificates.as_ref();
                tls = Some(crate::client::connection::Tls::new(certificates, *insecure)?);
            }
        } else if self.certificates.is_some() {
            return Err(bad_url("certificates need `rediss://` or `rediss+sentinel://`"));
        }
        // The clients that the store hands out need them too.
        if let Some(certificates) = self.certificates.clone() {
            let client = redis::Client::build_with_tls(info, certificates);
            let client = client.map_err(|e| Error::new(ErrorKind::Configuration, e.to_string()))?;
            info = client.get_connection_info().clone();
        }
        let endpoint = Endpoint::new(info.addr().clone());
        let mut dialer = Dialer::new(info, keyring, self.timeout);
        dialer.tls = tls;
        Ok((endpoint, dialer))
    }

    /// `rest` is `[credentials@]host[:port][,host[:port]]/service[/db][#insecure]`.
    fn sentinels(&self, scheme: &str, rest: &str) -> Result<EntryPoint> {
        let (credentials, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        let (rest, fragment) = rest.split_at(rest.strip_suffix("#insecure").unwrap_or(rest).len());
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (service, db) = path.split_once('/').unwrap_or((path, ""));
        if service.is_empty() {
            return Err(bad_url("a Sentinel URL ends with the service's name, as in `/mymaster`"));
        }
        // No host is known yet. These URLs only carry the credentials and the database.
        let primary = parse(&format!("{scheme}://{credentials}primary/{db}{fragment}"))?;
        let (_, dialer) = self.dialer(primary.clone(), self.keyring(primary.redis_settings()))?;
        let keyring = Keyring::fixed(self.sentinel_credentials.clone());
        let sentinel = parse(&format!("{scheme}://sentinel{fragment}"))?;
        let (model, mut own) = self.dialer(sentinel, keyring)?;
        own.ping = "ROLE";

        let endpoint = |host: &str| {
            let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
            let port = if has_port { String::new() } else { format!(":{SENTINEL_PORT}") };
            match parse(&format!("redis://{host}{port}"))?.addr() {
                redis::ConnectionAddr::Tcp(host, port) => Ok(model.moved_to(host, *port)),
                _ => Err(bad_url("a sentinel is given as `host[:port]`")),
            }
        };
        let endpoints = hosts.split(',').map(endpoint).collect::<Result<_>>()?;
        let sentinels = Sentinels::new(service.to_owned(), endpoints, Arc::new(own));
        Ok(EntryPoint { dialer: Arc::new(dialer), door: Door::Sentinels(Arc::new(sentinels)) })
    }
}

/// Errors never quote the URL, which may hold a password.
fn parse(url: &str) -> Result<ConnectionInfo> {
    if cfg!(not(feature = "tls")) && url.starts_with("rediss://") {
        return Err(bad_url("`rediss://` needs the `tls` feature of cas-redis"));
    }
    url.into_connection_info().map_err(|error| {
        bad_url(&format!(
            "{error}; it should look like `redis://[[user]:password@]host[:port][/db]`"
        ))
    })
}

fn bad_url(problem: &str) -> Error {
    Error::new(ErrorKind::Configuration, format!("bad Redis URL: {problem}"))
}
