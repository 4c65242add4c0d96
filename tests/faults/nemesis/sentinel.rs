//! A primary and its replica under three sentinels, with a proxy in front of each of the five.

use cas_tests::{Network, Sentinels, Server};
use fastrand::Rng;
use tokio::time::sleep;

use super::network::{Glitch, Weather};
use super::replication::{Failover, Pair};
use super::server::Mishap;
use super::{Nemesis, a_while};
use crate::workload::Workload;

pub struct Group {
    group: Sentinels,
    network: Network,
    weather: Weather,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Server(Mishap),
    Network(Glitch),
    /// The stores lose their connections while one sentinel is silent.
    SilentSentinel,
    StalledReplica,
    Failover(Failover),
}

impl Nemesis for Group {
    type Fault = Fault;

    const NAME: &str = "Sentinel";
    const REPLICAS: u32 = 1;
    const FAULTS: &[(Fault, usize)] = &[
        (Fault::Server(Mishap::KilledConnections), 17),
        (Fault::Server(Mishap::ScriptFlush), 6),
        (Fault::Server(Mishap::OutOfMemory), 6),
        (Fault::Server(Mishap::EvictedReceipts), 13),
        (Fault::Server(Mishap::Eviction), 6),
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
        (Fault::SilentSentinel, 4),
        (Fault::StalledReplica, 10),
        (Fault::Failover(Failover::Planned), 1),
        (Fault::Failover(Failover::Crash), 2),
        (Fault::Failover(Failover::FrozenPrimary), 1),
    ];

    async fn set_up(rng: &mut Rng) -> Self {
        let group = Sentinels::start().await;
        let network = Network::around(&[group.servers(), group.sentinels()].concat()).await;
        Self { weather: Weather::over(network.proxies(), rng), group, network }
    }

    fn url_for(&self, _store: usize) -> String {
        self.network.url(&self.group.url())
    }

    async fn home_of(&self, _key: &str) -> Server {
        self.group.primary().await
    }

    fn is_failover(fault: Fault) -> bool {
        matches!(fault, Fault::Failover(_))
    }

    async fn prepare(&self, _: Fault) {
        // Killed connections include the sentinels' own. Too many in a row could start a failover.
        self.group.wait_until_healthy().await;
    }

    async fn cause(&mut self, fault: Fault, workload: &Workload, rng: &mut Rng) {
        let Self { group, network, weather } = self;
        let replica = group.replicas().await.pop().expect("the primary has a replica");
        let pair = Pair { primary: group.primary().await, replica };
        match fault {
            Fault::Server(mishap) => mishap.befall(&pair.primary, workload).await,
            Fault::Network(glitch) => {
                weather.strike(glitch, network.proxy_of(&pair.primary), &pair.primary, rng).await;
            }
            Fault::SilentSentinel => {
                let silent =
                    network.proxy_of(rng.choice(group.sentinels()).expect("there are three"));
                silent.black_hole();
                network.proxy_of(&pair.primary).kill_connections();
                workload.recover().await;
                silent.heal().await;
            }
            Fault::StalledReplica => pair.stall_replica(workload).await,
            Fault::Failover(Failover::Planned) => _ = group.fail_over().await,
            Fault::Failover(Failover::Crash) => {
                pair.crash_with_unreplicated_writes(workload).await;
                group.wait_until_healthy().await;
                group.rejoin(&pair.primary).await;
            }
            Fault::Failover(Failover::FrozenPrimary) => {
                pair.freeze_primary(group.wait_until_healthy()).await;
                // There are two primaries now. The sentinels would take ten seconds to end that.
                sleep(a_while(rng)).await;
                group.rejoin(&pair.primary).await;
            }
        }
    }

    fn weather(&mut self) -> &mut Weather {
        &mut self.weather
    }
}
