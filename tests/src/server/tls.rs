//! A throwaway certificate authority.

use std::fs;
use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// What a client needs to reach a TLS server, all in PEM.
#[derive(Clone, Debug)]
pub struct Certificates {
    /// The authority that signed the certificates of both server and client.
    pub ca: Vec<u8>,
    /// The client's certificate.
    pub client_cert: Vec<u8>,
    /// The client's private key.
    pub client_key: Vec<u8>,
    server_cert: Vec<u8>,
    server_key: Vec<u8>,
    ca_key: Vec<u8>,
}

impl Certificates {
    pub(super) fn generate(names: &[&str]) -> Result<Self, rcgen::Error> {
        let mut authority = params("Test authority", names)?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let issue = |name| {
            let key = KeyPair::generate()?;
            let cert = params(name, names)?.signed_by(&key, &authority)?;
            Ok::<_, rcgen::Error>((cert.pem().into_bytes(), key.serialize_pem().into_bytes()))
        };
        let (server_cert, server_key) = issue("Test server")?;
        let (client_cert, client_key) = issue("Test client")?;
        let ca = authority.pem().into_bytes();
        let ca_key = authority.key().serialize_pem().into_bytes();
        Ok(Self { ca, client_cert, client_key, server_cert, server_key, ca_key })
    }

    pub(super) fn self_signed(self) -> Self {
        Self { server_cert: self.ca.clone(), server_key: self.ca_key.clone(), ..self }
    }

    /// Writes the server's files into its directory and returns the arguments that name them.
    pub(super) fn install(&self, dir: &Path) -> Vec<String> {
        let files = [
            ("tls-ca-cert-file", &self.ca),
            ("tls-cert-file", &self.server_cert),
            ("tls-key-file", &self.server_key),
        ];
        let install = |(setting, pem)| {
            let path = dir.join(format!("{setting}.pem"));
            fs::write(&path, pem).expect("cannot write a certificate");
            [format!("--{setting}"), path.display().to_string()]
        };
        files.into_iter().flat_map(install).collect()
    }
}

fn params(common_name: &str, names: &[&str]) -> Result<CertificateParams, rcgen::Error> {
    let names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}
