//! TLS, through rustls.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use cas_core::{Error, ErrorKind, Result};
use redis::TlsCertificates;
use redis::io::tcp::TcpSettings;
use rustls::CertificateError::{NotValidForName, NotValidForNameContext};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::endpoint::Endpoint;
use super::socket::{self, Socket};
use super::trust::Trust;

/// By itself rustls would make a system call for every 4 KiB.
const READ_SIZE: usize = 64 << 10;

type TlsStream = tokio_rustls::client::TlsStream<BufReader<TcpStream>>;

impl Socket for TlsStream {
    fn is_quiet(&self) -> bool {
        self.get_ref().0.get_ref().is_quiet()
    }

    fn fails_midway(&self) -> bool {
        true
    }
}

pub(in crate::client) struct Tls(TlsConnector);

impl Tls {
    /// If it is `insecure`, any certificate is accepted from a server.
    pub fn new(certificates: Option<&TlsCertificates>, insecure: bool) -> Result<Self> {
        let provider = CryptoProvider::get_default().expect("the caller has installed a provider");
        let trust = match certificates.and_then(|all| all.root_cert.as_ref()) {
            Some(_) if insecure => {
                let remedy = "the URL ends in `#insecure`; leave out either that or `tls_roots`";
                return Err(unusable("the TLS roots", remedy));
            }
            Some(pem) => {
                let certificates = certificates_in(pem, "the TLS roots")?;
                Trust::of(roots_of(&certificates)?, certificates, provider)
            }
            None if insecure => Ok(Trust::of_anybody(provider)),
            None => Trust::of(system_roots()?, Vec::new(), provider),
        };
        let trust = trust.map_err(|error| unusable("the TLS roots", error))?;
        let config = ClientConfig::builder_with_provider(Arc::clone(provider))
            .with_safe_default_protocol_versions()
            .map_err(|error| unusable("the program's rustls provider", error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(trust));
        let config = match certificates.and_then(|all| all.client_tls.as_ref()) {
            Some(identity) => {
                // The parser's error could quote the key.
                let key = PrivateKeyDer::from_pem_slice(&identity.client_key)
                    .map_err(|_| unusable("the private key", "it is not PEM"))?;
                let chain = certificates_in(&identity.client_cert, "the client certificate")?;
                let config = config.with_client_auth_cert(chain, key);
                config.map_err(|error| unusable("the client certificate", error))?
            }
            None => config.with_no_client_auth(),
        };
        Ok(Self(Arc::new(config).into()))
    }

    /// Tries each name that the endpoint's certificate may have, beginning with the last that it had.
    pub(super) async fn connect(
        &self,
        endpoint: &Endpoint,
        (host, port): (&str, u16),
        settings: &TcpSettings,
    ) -> io::Result<TlsStream> {
        let names: Vec<&str> = endpoint.names().collect();
        let first = endpoint.certified_name.load(Ordering::Relaxed);
        let mut mismatch = None;
        for place in (first..names.len()).chain(0..first) {
            let name = ServerName::try_from(names[place].to_owned()).map_err(io::Error::other)?;
            let socket = socket::tcp(host, port, settings).await?;
            match self.0.connect(name, BufReader::with_capacity(READ_SIZE, socket)).await {
                Err(error) if is_for_another_name(&error) => mismatch = Some(error),
                Err(error) => return Err(error),
                Ok(stream) => {
                    endpoint.certified_name.store(place, Ordering::Relaxed);
                    return Ok(stream);
                }
            }
        }
        Err(mismatch.expect("an endpoint has a name"))
    }
}

fn is_for_another_name(error: &io::Error) -> bool {
    matches!(
        error.get_ref().and_then(|cause| cause.downcast_ref()),
        Some(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
    )
}

fn roots_of(certificates: &[CertificateDer<'_>]) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates {
        roots.add(certificate.clone()).map_err(|error| unusable("the TLS roots", error))?;
    }
    Ok(roots)
}

fn system_roots() -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        let remedy = "there are none; install them, or use `Builder::tls_roots`";
        return Err(unusable("the system's certificate authorities", remedy));
    }
    Ok(roots)
}

fn certificates_in(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let certificates = certificates.ok().filter(|all| !all.is_empty());
    certificates.ok_or_else(|| unusable(what, "expected certificates in PEM"))
}

fn unusable(what: &str, cause: impl Display) -> Error {
    Error::new(ErrorKind::Configuration, format!("cannot use {what}: {cause}"))
}
