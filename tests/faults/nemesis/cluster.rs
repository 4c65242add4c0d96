//! A Cluster of three primaries with a replica each.

use cas_tests::{Cluster, Server};
use fastrand::Rng;
use tokio::time::sleep;

use super::replication::Pair;
use super::server::Mishap;
use super::{Nemesis, a_while};
use crate::workload::{TRACKS, Workload, tag};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Server(Mishap),
    StalledReplica,
    Resharding,
    PlannedFailover,
    CrashFailover,
    FrozenPrimaryFailover,
}

impl Nemesis for Cluster {
    type Fault = Fault;

    const NAME: &str = "Cluster";
    const REPLICAS: u32 = 1;
    const FAULTS: &[(Fault, usize)] = &[
        (Fault::Server(Mishap::KilledConnections), 30),
        (Fault::Server(Mishap::ScriptFlush), 10),
        (Fault::Server(Mishap::OutOfMemory), 10),
        (Fault::Server(Mishap::EvictedReceipts), 25),
        (Fault::StalledReplica, 10),
        (Fault::Resharding, 8),
        (Fault::PlannedFailover, 3),
        (Fault::CrashFailover, 2),
        (Fault::FrozenPrimaryFailover, 1),
    ];

    async fn set_up(_: &mut Rng) -> Self {
        Self::start_with_replicas().await
    }

    fn url_for(&self, store: usize) -> String {
        self.nodes()[store].url()
    }

    async fn home_of(&self, key: &str) -> Server {
        self.primary_of(key).await
    }

    fn is_failover(fault: Fault) -> bool {
        // A planned one loses no write and leaves no stale primary, so it is judged in full.
        matches!(fault, Fault::CrashFailover | Fault::FrozenPrimaryFailover)
    }

    async fn strike(&mut self, fault: Fault, workload: &Workload, rng: &mut Rng) {
        let slot = self.slot_of(&tag(rng.usize(..TRACKS))).await;
        let primary = self.owner_of(slot).await;
        let replica = self.replicas_of(&primary).await.pop().expect("each primary has a replica");
        let pair = Pair { primary, replica };
        match fault {
            Fault::Server(mishap) => mishap.befall(&pair.primary, workload).await,
            Fault::StalledReplica => pair.stall_replica(workload).await,
            Fault::Resharding => {
                let mut others = self.primaries().await;
                others.retain(|other| *other != pair.primary);
                let target = rng.choice(&others).expect("there are three primaries");
                let migration = self.begin_migration(slot, target).await;
                sleep(a_while(rng) / 2).await;
                migration.move_keys().await;
                sleep(a_while(rng) / 2).await;
                migration.finish().await;
            }
            Fault::PlannedFailover => _ = self.fail_over(&pair.primary).await,
            Fault::CrashFailover => {
                pair.crash_with_unreplicated_writes(workload).await;
                self.wait_until_healthy().await;
                self.rejoin(&pair.primary).await;
            }
            Fault::FrozenPrimaryFailover => {
                pair.freeze_primary(self.wait_until_healthy()).await;
                self.wait_until_healthy().await;
            }
        }
    }
}
