//! How a server is configured.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use super::Certificates;

pub(super) const CONFIG_FILE: &str = "redis.conf";
pub(super) const SOCKET_FILE: &str = "redis.sock";

/// No snapshots, and replication that starts at once and shows signs of life often.
const DATA_CONFIG: &str = "save \"\"\nrepl-diskless-sync-delay 0\nrepl-ping-replica-period 1\n";
const KVROCKS_CONFIG: &str = "dir .\nlog-dir stdout\nworkers 2\n";

/// Whether the `redis-server` on `PATH` is Kvrocks, which has its own settings and no ACL.
pub fn is_kvrocks() -> bool {
    static IS_KVROCKS: LazyLock<bool> = LazyLock::new(|| {
        let version = Command::new("redis-server").arg("--version").output();
        version.is_ok_and(|version| version.stdout.starts_with(b"kvrocks"))
    });
    *IS_KVROCKS
}

/// The settings of a [`Server`](crate::Server), or of every data server in a group.
#[derive(Clone, Debug)]
pub struct Setup {
    config: String,
    args: Vec<String>,
    pub(super) password: Option<String>,
    pub(super) certificates: Option<Certificates>,
}

impl Default for Setup {
    fn default() -> Self {
        let config = if is_kvrocks() { KVROCKS_CONFIG } else { DATA_CONFIG };
        Self { config: config.into(), args: Vec::new(), password: None, certificates: None }
    }
}

impl Setup {
    /// No persistence, no password and no TLS.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds command-line arguments, such as `["--appendonly", "yes"]`.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|&arg| arg.to_owned()));
        self
    }

    /// Requires a password of the default user. URLs carry it as it is, without escaping.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.to_owned());
        self.config(&format!("requirepass \"{password}\""))
    }

    /// Speaks only TLS on the port, under a new authority, and demands a client certificate
    /// unless the arguments include `--tls-auth-clients no`.
    pub fn tls(self) -> Self {
        self.tls_for(&["localhost", "127.0.0.1"])
    }

    /// Like [`Self::tls`], with a certificate for only these names.
    pub fn tls_for(mut self, names: &[&str]) -> Self {
        let certificates = Certificates::generate(names).expect("cannot generate certificates");
        self.certificates = Some(certificates);
        self
    }

    /// Like [`Self::tls_for`], but the server presents the authority's own certificate, which is
    /// what `openssl req -x509` makes.
    pub fn self_signed_tls_for(self, names: &[&str]) -> Self {
        let mut setup = self.tls_for(names);
        setup.certificates = setup.certificates.map(Certificates::self_signed);
        setup
    }

    /// Adds lines to the configuration file. Unlike arguments, Sentinel can rewrite them.
    pub(crate) fn config(mut self, lines: &str) -> Self {
        self.config.extend([lines, "\n"]);
        self
    }

    /// The settings of a sentinel that can reach servers with these settings.
    pub(crate) fn sentinel(&self) -> Self {
        let certificates = self.certificates.clone();
        Self { config: String::new(), certificates, ..Self::new() }.args(&["--sentinel"])
    }

    /// Writes a server's files into `dir` and returns its command line.
    pub(super) fn install(&self, dir: &Path, port: u16) -> Vec<String> {
        let mut config = self.config.clone();
        if let Some(password) = self.password.as_ref().filter(|_| !self.is_sentinel()) {
            config += &format!("masterauth \"{password}\"\n");
        }
        config += &format!("bind 127.0.0.1\nunixsocket \"{}\"\n", dir.join(SOCKET_FILE).display());
        config += &match self.certificates {
            Some(_) => format!("port 0\ntls-port {port}\ntls-replication yes\ntls-cluster yes\n"),
            None => format!("port {port}\n"),
        };
        let config_file = dir.join(CONFIG_FILE);
        fs::write(&config_file, config).expect("cannot write the server's configuration");

        let mut args = Vec::from_iter(is_kvrocks().then(|| "--config".to_owned()));
        args.push(config_file.display().to_string());
        args.extend_from_slice(&self.args);
        args.extend(self.certificates.iter().flat_map(|certificates| certificates.install(dir)));
        args
    }

    fn is_sentinel(&self) -> bool {
        self.args.iter().any(|arg| arg == "--sentinel")
    }
}
