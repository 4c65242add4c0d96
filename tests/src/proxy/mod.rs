//! A TCP proxy that understands RESP and misbehaves on request.

mod connection;
mod control;
mod fault;
mod gateway;
mod held;
mod network;
mod request;
mod resp;
mod throttle;
mod trap;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::control::Control;
pub use self::fault::{Answer, Fault, Then};
pub use self::gateway::{Gateway, Routing};
pub use self::held::Held;
pub use self::network::Network;
pub use self::request::{Command, Request};
pub use self::trap::Trap;
use self::trap::{Choose, Rule};
use crate::Server;
use crate::port::Port;
use crate::wait::until_some;

/// An unreliable network between clients and one plain-text [`Server`].
///
/// Each request is offered to the rules in the order they were added, until one picks a fault.
/// The proxy has a thread of its own, so it keeps working while a test blocks.
pub struct Proxy {
    server: Server,
    port: Port,
    control: Arc<Mutex<Control>>,
    listener: Mutex<Option<JoinHandle<()>>>,
    runtime: Handle,
    _stop: DropGuard,
}

impl Proxy {
    /// Starts a proxy that forwards faithfully until told otherwise.
    pub async fn start(server: &Server) -> Self {
        let (runtime, stop) = spawn_runtime();
        let mut proxy = Self {
            server: server.clone(),
            port: Port::reserve(),
            control: Arc::default(),
            listener: Mutex::default(),
            runtime,
            _stop: stop,
        };
        proxy.point_at(server.address());
        while let Err(error) = proxy.listen() {
            assert_eq!(error.kind(), io::ErrorKind::AddrInUse, "cannot listen: {error}");
            proxy.port = Port::reserve();
        }
        proxy
    }

    /// The server's URL, with the proxy's address in it.
    pub fn url(&self) -> String {
        self.server.url_at(self.address())
    }

    /// The address that the proxy listens on.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Applies `fault` to the next request that `matches`.
    pub fn once(
        &self,
        matches: impl FnMut(&Request) -> bool + Send + 'static,
        fault: Fault,
    ) -> Trap {
        self.add_rule(first_match(matches, fault), false)
    }

    /// Like [`Self::once`], and from that request on holds back all others, on old and new
    /// connections, until the trap is released. The test can thus act on the server after the
    /// fault and before the client's reaction to it.
    pub fn once_then_freeze(
        &self,
        matches: impl FnMut(&Request) -> bool + Send + 'static,
        fault: Fault,
    ) -> Trap {
        self.add_rule(first_match(matches, fault), true)
    }

    /// Lets `choose` pick a fault, or none, for every request until the trap is released.
    pub fn always(&self, choose: impl FnMut(&Request) -> Option<Fault> + Send + 'static) -> Trap {
        self.add_rule(Box::new(choose), false)
    }

    /// Adds `latency` to every round trip, without limiting throughput.
    pub fn set_latency(&self, latency: Duration) {
        self.control.lock().latency = latency;
    }

    /// Limits each connection to so many bytes a second in each direction, or lifts the limit.
    pub fn set_bandwidth(&self, bytes_per_second: Option<u32>) {
        self.control.lock().bandwidth = bytes_per_second;
    }

    /// Closes every open connection and leads new ones to `server`, as a managed service does when
    /// it fails over.
    pub fn point_at(&self, server: SocketAddr) {
        self.lead_new_connections_to(server);
        self.kill_connections();
    }

    /// The same for a service that leaves the open connections as they are.
    pub fn lead_new_connections_to(&self, server: SocketAddr) {
        self.control.lock().upstream = Some(server);
    }

    /// Closes every open connection.
    pub fn kill_connections(&self) {
        std::mem::take(&mut self.control.lock().killed).cancel();
    }

    /// Silences every open connection for good, and every new one until [`Self::heal`].
    pub fn black_hole(&self) {
        self.control.lock().silenced.cancel();
    }

    /// Refuses new connections until [`Self::heal`]. Open ones carry on.
    pub async fn refuse_connections(&self) {
        let listener = self.listener.lock().take();
        if let Some(listener) = listener {
            listener.abort();
            // The socket is closed once the task has ended.
            let _ = listener.await;
        }
    }

    /// Serves new connections again, after [`Self::black_hole`] or [`Self::refuse_connections`].
    pub async fn heal(&self) {
        {
            let silenced = &mut self.control.lock().silenced;
            if silenced.is_cancelled() {
                *silenced = CancellationToken::new();
            }
        }
        until_some("the proxy listens again", || async { self.listen().ok() }).await;
    }

    /// How many commands called `name` the rules have been offered, lost ones included.
    pub fn count(&self, name: &str) -> u64 {
        self.control.lock().counts.get(&name.to_ascii_uppercase()).copied().unwrap_or(0)
    }

    /// Starts every [`Self::count`] from zero again.
    pub fn reset_counts(&self) {
        self.control.lock().counts.clear();
    }

    fn add_rule(&self, choose: Choose, freezes: bool) -> Trap {
        let (rule, trap) = Rule::new(choose, freezes);
        self.control.lock().rules.push(rule);
        trap
    }

    fn listen(&self) -> io::Result<()> {
        let mut task = self.listener.lock();
        if task.is_some() {
            return Ok(());
        }
        let _runtime = self.runtime.enter();
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(self.address())?;
        let listener = socket.listen(1024)?;

        let control = Arc::clone(&self.control);
        *task = Some(tokio::spawn(async move {
            loop {
                let Ok((client, _)) = listener.accept().await else { continue };
                let control = Arc::clone(&control);
                let orders = control.lock().admit();
                tokio::spawn(async move { connection::serve(client, &control, orders).await });
            }
        }));
        Ok(())
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Proxy").field(&self.address()).field(&self.server).finish()
    }
}

fn first_match(mut matches: impl FnMut(&Request) -> bool + Send + 'static, fault: Fault) -> Choose {
    let mut fault = Some(fault);
    Box::new(move |request| fault.take_if(|_| matches(request)))
}

/// Runs a runtime on a new thread until the guard is dropped.
fn spawn_runtime() -> (Handle, DropGuard) {
    let runtime = Builder::new_current_thread().enable_all().build().expect("cannot start tokio");
    let stop = CancellationToken::new();
    let handles = (runtime.handle().clone(), stop.clone().drop_guard());
    std::thread::spawn(move || runtime.block_on(stop.cancelled()));
    handles
}
