//! Faults between a primary and its one replica.

use cas_core::ErrorKind;
use cas_tests::{Server, eventually};

use crate::workload::Workload;

/// Enough to be sure that several stores are among the callers.
const CALLS: usize = 12;

/// The ways in which a replica comes to replace its primary.
#[derive(Clone, Copy, Debug)]
pub enum Failover {
    Planned,
    Crash,
    FrozenPrimary,
}

pub struct Pair {
    pub primary: Server,
    pub replica: Server,
}

impl Pair {
    /// Waits until the replica has all that was written before now. No failover can then take back
    /// a state that an earlier call saw, so earlier calls are judged in full.
    pub async fn catch_up(&self) {
        eventually("the replica has caught up", || self.replica.follows(&self.primary)).await;
    }

    /// Has writes go unconfirmed for a moment. They are committed all the same.
    pub async fn stall_replica(&self, workload: &Workload) {
        self.replica.pause();
        workload.suffer(ErrorKind::NotReplicated, CALLS).await;
        self.replica.resume();
    }

    /// Kills the primary while it holds writes that the replica will never get.
    pub async fn crash_with_unreplicated_writes(&self, workload: &Workload) {
        self.catch_up().await;
        self.replica.pause();
        self.primary.run(&["CLIENT", "KILL", "TYPE", "replica"]).await;
        workload.suffer(ErrorKind::NotReplicated, CALLS).await;
        self.primary.kill();
        self.replica.resume();
    }

    /// Pauses the primary until it has been `replaced`. It wakes up believing that it still leads.
    pub async fn freeze_primary(&self, replaced: impl Future) {
        self.catch_up().await;
        self.primary.pause();
        replaced.await;
        self.primary.resume();
    }
}
