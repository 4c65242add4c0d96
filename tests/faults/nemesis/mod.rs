//! The servers of a run, and the faults that can strike them.

mod cluster;
mod network;
mod replication;
mod sentinel;
mod server;
mod standalone;

use std::fmt::Debug;
use std::time::Duration;

use cas_core::Settings;
use cas_tests::Server;
use fastrand::Rng;

pub use self::cluster::Shards;
use self::network::Weather;
pub use self::sentinel::Group;
pub use self::standalone::Standalone;
use crate::workload::Workload;

/// The store that commits with `WATCH`. The others use the script.
pub const WATCH_STORE: usize = 3;
pub const STORES: usize = 4;

/// Each store has a twin on a namespace with partitions.
pub fn partitioned() -> Settings {
    Settings::default().namespace("parted").partitions(6)
}

/// Short, so that giving up on a connection is frequent and faults can be brief.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_millis(100);

/// A topology under test.
pub trait Nemesis: Sized {
    type Fault: Copy + Debug + 'static;

    const NAME: &str;
    /// How many replicas each write waits for.
    const REPLICAS: u32;
    /// Each fault, and how often it strikes. Those that take seconds are rare.
    const FAULTS: &[(Self::Fault, usize)];

    async fn set_up(rng: &mut Rng) -> Self;

    /// Where the store with this index connects.
    fn url_for(&self, store: usize) -> String;

    /// The primary that holds `key`.
    async fn home_of(&self, key: &str) -> Server;

    /// Whether `fault` is a failover that can lose writes or leave a stale primary.
    fn is_failover(fault: Self::Fault) -> bool;

    /// Waits until the servers can bear `fault`.
    async fn prepare(&self, _fault: Self::Fault) {}

    /// Causes `fault`, makes sure that it has happened, and repairs the servers.
    async fn cause(&mut self, fault: Self::Fault, workload: &Workload, rng: &mut Rng);

    fn weather(&mut self) -> &mut Weather;

    /// Causes `fault`, and then lets the requests arrive that the fault before it held back.
    async fn strike(&mut self, fault: Self::Fault, workload: &Workload, rng: &mut Rng) {
        let stragglers = self.weather().stragglers();
        self.cause(fault, workload, rng).await;
        network::deliver(stragglers).await;
    }

    /// Ends whatever trouble is left.
    async fn relent(&mut self) {
        self.weather().relent().await;
    }
}

/// A random length of time that is as often within [`RESPONSE_TIMEOUT`] as beyond it.
pub fn a_while(rng: &mut Rng) -> Duration {
    RESPONSE_TIMEOUT.mul_f64(2.0 * rng.f64())
}
