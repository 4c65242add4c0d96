//! A primary and its replica under three sentinels.

use cas_tests::{Sentinels, Server};
use fastrand::Rng;
use tokio::time::sleep;

use super::replication::{Failover, Pair};
use super::server::Mishap;
use super::{Nemesis, a_while};
use crate::workload::Workload;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Server(Mishap),
    StalledReplica,
    Failover(Failover),
}

impl Nemesis for Sentinels {
    type Fault = Fault;

    const NAME: &str = "Sentinel";
    const REPLICAS: u32 = 1;
    const FAULTS: &[(Fault, usize)] = &[
        (Fault::Server(Mishap::KilledConnections), 35),
        (Fault::Server(Mishap::ScriptFlush), 12),
        (Fault::Server(Mishap::OutOfMemory), 12),
        (Fault::Server(Mishap::EvictedReceipts), 27),
        (Fault::StalledReplica, 10),
        (Fault::Failover(Failover::Planned), 1),
        (Fault::Failover(Failover::Crash), 2),
        (Fault::Failover(Failover::FrozenPrimary), 1),
    ];

    async fn set_up(_: &mut Rng) -> Self {
        Self::start().await
    }

    fn url_for(&self, _store: usize) -> String {
        self.url()
    }

    async fn home_of(&self, _key: &str) -> Server {
        self.primary().await
    }

    fn is_failover(fault: Fault) -> bool {
        matches!(fault, Fault::Failover(_))
    }

    async fn prepare(&self, _: Fault) {
        // Killed connections include the sentinels' own. Too many in a row could start a failover.
        self.wait_until_healthy().await;
    }

    async fn strike(&mut self, fault: Fault, workload: &Workload, rng: &mut Rng) {
        let replica = self.replicas().await.pop().expect("the primary has a replica");
        let pair = Pair { primary: self.primary().await, replica };
        match fault {
            Fault::Server(mishap) => mishap.befall(&pair.primary, workload).await,
            Fault::StalledReplica => pair.stall_replica(workload).await,
            Fault::Failover(Failover::Planned) => _ = self.fail_over().await,
            Fault::Failover(Failover::Crash) => {
                pair.crash_with_unreplicated_writes(workload).await;
                self.wait_until_healthy().await;
                self.rejoin(&pair.primary).await;
            }
            Fault::Failover(Failover::FrozenPrimary) => {
                pair.freeze_primary(self.wait_until_healthy()).await;
                // There are two primaries now. The sentinels would take ten seconds to end that.
                sleep(a_while(rng)).await;
                self.rejoin(&pair.primary).await;
            }
        }
    }
}
