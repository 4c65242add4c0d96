//! A Cluster of three primaries with a replica each, and a proxy in front of every node.

use std::time::Duration;

use cas_tests::{Cluster, Network, Server};
use fastrand::Rng;
use tokio::time::{Instant, sleep, sleep_until};

use super::network::{Glitch, Weather};
use super::replication::{Failover, Pair};
use super::server::Mishap;
use super::{Nemesis, a_while, partitioned};
use crate::workload::{TRACKS, Workload, tag};

/// Twice the node timeout. A node that stands again sooner can reuse the votes of its last election,
/// and then claims its slots under an old epoch that the others never accept.
const BETWEEN_FAILOVERS: Duration = Duration::from_secs(3);

pub struct Shards {
    cluster: Cluster,
    network: Network,
    weather: Weather,
    next_failover: Instant,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Server(Mishap),
    Network(Glitch),
    StalledReplica,
    Resharding,
    Failover(Failover),
}

impl Nemesis for Shards {
    type Fault = Fault;

    const NAME: &str = "Cluster";
    const REPLICAS: u32 = 1;
    const FAULTS: &[(Fault, usize)] = &[
        (Fault::Server(Mishap::KilledConnections), 15),
        (Fault::Server(Mishap::ScriptFlush), 5),
        (Fault::Server(Mishap::OutOfMemory), 5),
        (Fault::Server(Mishap::EvictedReceipts), 10),
        (Fault::Server(Mishap::Eviction), 5),
        (Fault::Network(Glitch::DroppedRequest), 4),
        (Fault::Network(Glitch::DroppedReply), 4),
        (Fault::Network(Glitch::DroppedReplyAndReceipt), 6),
        (Fault::Network(Glitch::DelayedRequest), 4),
        (Fault::Network(Glitch::DelayedReply), 4),
        (Fault::Network(Glitch::DuplicatedRequest), 4),
        (Fault::Network(Glitch::Straggler), 6),
        (Fault::Network(Glitch::UnknownError), 4),
        (Fault::Network(Glitch::BlackHole), 2),
        (Fault::Network(Glitch::SlowLink), 2),
        (Fault::StalledReplica, 10),
        (Fault::Resharding, 8),
        (Fault::Failover(Failover::Planned), 3),
        (Fault::Failover(Failover::Crash), 2),
        (Fault::Failover(Failover::FrozenPrimary), 1),
    ];

    async fn set_up(rng: &mut Rng) -> Self {
        let cluster = Cluster::start_with_replicas().await;
        let network = Network::around(&cluster.nodes()).await;
        let weather = Weather::over(network.proxies(), rng);
        Self { cluster, network, weather, next_failover: Instant::now() }
    }

    fn url_for(&self, store: usize) -> String {
        self.network.proxies()[store].url()
    }

    async fn home_of(&self, key: &str) -> Server {
        self.cluster.primary_of(key).await
    }

    fn is_failover(fault: Fault) -> bool {
        // A planned one loses no write and leaves no stale primary, so it is judged in full.
        matches!(fault, Fault::Failover(Failover::Crash | Failover::FrozenPrimary))
    }

    async fn prepare(&self, fault: Fault) {
        if let Fault::Failover(_) = fault {
            sleep_until(self.next_failover).await;
        }
    }

    async fn cause(&mut self, fault: Fault, workload: &Workload, rng: &mut Rng) {
        let cluster = &self.cluster;
        let slot = cluster.slot_of(&tag(rng.usize(..TRACKS))).await;
        let primary = cluster.owner_of(slot).await;
        let replica =
            cluster.replicas_of(&primary).await.pop().expect("each primary has a replica");
        let pair = Pair { primary, replica };
        match fault {
            Fault::Server(mishap) => mishap.befall(&pair.primary, workload).await,
            Fault::Network(glitch) => {
                let proxy = self.network.proxy_of(&pair.primary);
                self.weather.strike(glitch, proxy, &pair.primary, rng).await;
            }
            Fault::StalledReplica => pair.stall_replica(workload).await,
            Fault::Resharding => {
                let twin = partitioned().root_namespace().unwrap().key(&tag(rng.usize(..TRACKS)));
                let slot =
                    if rng.u8(..4) == 0 { cluster.slot_of(twin.as_str()).await } else { slot };
                let (source, mut others) =
                    (cluster.owner_of(slot).await, cluster.primaries().await);
                others.retain(|other| *other != source);
                let target = rng.choice(&others).expect("there are three primaries");
                let migration = cluster.begin_migration(slot, target).await;
                sleep(a_while(rng) / 2).await;
                migration.move_keys().await;
                sleep(a_while(rng) / 2).await;
                migration.finish().await;
            }
            Fault::Failover(Failover::Planned) => _ = cluster.fail_over(&pair.primary).await,
            Fault::Failover(Failover::Crash) => {
                pair.crash_with_unreplicated_writes(workload).await;
                cluster.wait_until_healthy().await;
                cluster.rejoin(&pair.primary).await;
            }
            Fault::Failover(Failover::FrozenPrimary) => {
                pair.freeze_primary(cluster.wait_until_healthy()).await;
                cluster.wait_until_healthy().await;
            }
        }
        if let Fault::Failover(_) = fault {
            self.next_failover = Instant::now() + BETWEEN_FAILOVERS;
        }
    }

    fn weather(&mut self) -> &mut Weather {
        &mut self.weather
    }
}
