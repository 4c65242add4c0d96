//! Which certificates a server may present.

use std::sync::Arc;

use rustls::CertificateError::{
    Expired, ExpiredContext, NotValidForNameContext, NotValidYet, NotValidYetContext,
};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{VerifierBuilderError, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

#[derive(Debug)]
pub(super) struct Trust {
    /// Without any, every certificate is accepted.
    authorities: Option<Arc<WebPkiServerVerifier>>,
    /// Certificates that need no authority. By itself rustls refuses the usual self-signed one,
    /// because it is marked as an authority's.
    exact: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn of(
        roots: RootCertStore,
        exact: Vec<CertificateDer<'static>>,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, VerifierBuilderError> {
        let builder = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        Ok(Self { authorities: Some(builder.build()?), exact, ..Self::of_anybody(provider) })
    }

    pub fn of_anybody(provider: &CryptoProvider) -> Self {
        let algorithms = provider.signature_verification_algorithms;
        Self { authorities: None, exact: Vec::new(), algorithms }
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(authorities) = &self.authorities else {
            return Ok(ServerCertVerified::assertion());
        };
        match authorities.verify_server_cert(presented, chain, name, ocsp, now) {
            // The dates are checked before all else, so any other error means that they are right.
            Err(error) if self.exact.contains(presented) && !is_about_dates(&error) => {
                check_name_if_any(presented, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        signed: &[u8],
        signer: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(signed, signer, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        signed: &[u8],
        signer: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(signed, signer, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn is_about_dates(error: &Error) -> bool {
    let Error::InvalidCertificate(flaw) = error else { return false };
    matches!(flaw, Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. })
}

/// Many self-signed certificates have only a common name, which no longer counts as a name.
fn check_name_if_any(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> Result<(), Error> {
    match verify_server_name(&ParsedCertificate::try_from(certificate)?, name) {
        Err(Error::InvalidCertificate(NotValidForNameContext { presented, .. }))
            if presented.is_empty() =>
        {
            Ok(())
        }
        verdict => verdict,
    }
}
