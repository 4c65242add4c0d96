//! One server: starting it, finding it and breaking it.

mod admin;
mod process;
mod setup;
mod tls;

use std::fmt;
use std::fs::OpenOptions;
use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use self::process::Process;
pub use self::setup::{Setup, is_kvrocks};
pub use self::tls::Certificates;
use crate::port::Port;
use crate::wait::eventually;

/// A `redis-server` on a loopback port and a Unix socket, with a directory of its own.
///
/// Clones refer to the same server, which is killed when the last one is dropped.
#[derive(Clone)]
pub struct Server(Arc<Inner>);

struct Inner {
    process: Process,
    port: Port,
    setup: Setup,
    args: Vec<String>,
}

impl Server {
    /// Starts a server that keeps nothing on disk.
    pub async fn start() -> Self {
        Self::launch(&Setup::new()).await
    }

    /// Starts a server with extra command-line arguments.
    pub async fn start_with(args: &[&str]) -> Self {
        Self::launch(&Setup::new().args(args)).await
    }

    /// Starts a server with any settings.
    pub async fn launch(setup: &Setup) -> Self {
        let process = Process::new();
        let mut ports_left = 20;
        loop {
            let port = Port::reserve();
            let args = setup.install(process.dir(), port.address().port());
            match process.start(&args).await {
                Ok(()) => {
                    return Self(Arc::new(Inner { process, port, setup: setup.clone(), args }));
                }
                Err(log) if log.contains("already in use") && ports_left > 0 => ports_left -= 1,
                Err(log) => panic!("redis-server did not start:\n{log}"),
            }
        }
    }

    /// Starts a replica with the same settings, and waits until it is in step.
    pub async fn start_replica(&self) -> Self {
        let replica = Self::launch(&self.0.setup.clone().config(&self.replicaof())).await;
        eventually("the replica is in step", || replica.follows(self)).await;
        replica
    }

    /// `redis://127.0.0.1:port`, or `rediss://` with TLS, including the password if there is one.
    pub fn url(&self) -> String {
        self.url_at(self.address())
    }

    /// The URL of the Unix socket, including the password if there is one.
    pub fn unix_url(&self) -> String {
        let query = self.password().map(|password| format!("?pass={password}"));
        format!("redis+unix://{}{}", self.socket_path().display(), query.unwrap_or_default())
    }

    /// The path of the Unix socket.
    pub fn socket_path(&self) -> PathBuf {
        self.0.process.dir().join(setup::SOCKET_FILE)
    }

    /// The TCP address.
    pub fn address(&self) -> SocketAddr {
        self.0.port.address()
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.address().port()
    }

    /// The password given to [`Setup::password`].
    pub fn password(&self) -> Option<&str> {
        self.0.setup.password.as_deref()
    }

    /// The certificates made by [`Setup::tls`].
    pub fn certificates(&self) -> Option<&Certificates> {
        self.0.setup.certificates.as_ref()
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        self.0.process.log()
    }

    /// Whether the server is neither killed nor paused.
    pub fn is_running(&self) -> bool {
        self.0.process.is_running()
    }

    /// Ends the server with `SIGKILL`. Its port and directory are kept for [`Self::restart`].
    pub fn kill(&self) {
        self.0.process.kill();
    }

    /// Kills the server if need be, starts it again and waits until it has loaded its data.
    pub async fn restart(&self) {
        if let Err(log) = self.0.process.start(&self.0.args).await {
            panic!("redis-server did not restart:\n{log}");
        }
    }

    /// Stops the server with `SIGSTOP`: connections open and requests queue, but none is answered.
    pub fn pause(&self) {
        self.0.process.pause();
    }

    /// Lets a paused server continue.
    pub fn resume(&self) {
        self.0.process.resume();
    }

    pub(crate) async fn restart_as_replica_of(&self, primary: &Self) {
        self.kill();
        let path = self.0.process.dir().join(setup::CONFIG_FILE);
        let config = OpenOptions::new().append(true).open(path);
        config
            .and_then(|mut config| writeln!(config, "{}", primary.replicaof()))
            .expect("cannot extend the server's configuration");
        self.restart().await;
    }

    /// This server's URL with another address in it.
    pub(crate) fn url_at(&self, address: impl fmt::Display) -> String {
        let scheme = if self.certificates().is_some() { "rediss" } else { "redis" };
        let credentials = self.password().map(|password| format!(":{password}@"));
        format!("{scheme}://{}{address}", credentials.unwrap_or_default())
    }

    fn replicaof(&self) -> String {
        format!("replicaof 127.0.0.1 {}", self.port())
    }
}

impl PartialEq for Server {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Server {}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.address()).finish()
    }
}
