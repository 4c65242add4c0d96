//! One durable server, which each store reaches through a proxy of its own.

use cas_tests::{Proxy, Server};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::network::{Glitch, Weather};
use super::server::Mishap;
use super::{Nemesis, STORES, WATCH_STORE, a_while};
use crate::workload::Workload;

pub struct Standalone {
    server: Server,
    proxies: Vec<Proxy>,
    weather: Weather,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Server(Mishap),
    Network(Glitch),
    PausedServer,
    KillAndRestart,
}

impl Nemesis for Standalone {
    type Fault = Fault;

    const NAME: &str = "standalone";
    const REPLICAS: u32 = 0;
    const FAULTS: &[(Fault, usize)] = &[
        (Fault::Server(Mishap::KilledConnections), 2),
        (Fault::Server(Mishap::ScriptFlush), 1),
        (Fault::Server(Mishap::OutOfMemory), 1),
        (Fault::Server(Mishap::EvictedReceipts), 1),
        (Fault::Server(Mishap::Eviction), 1),
        (Fault::Network(Glitch::DroppedRequest), 2),
        (Fault::Network(Glitch::DroppedReply), 2),
        (Fault::Network(Glitch::DroppedReplyAndReceipt), 3),
        (Fault::Network(Glitch::DelayedRequest), 2),
        (Fault::Network(Glitch::DelayedReply), 2),
        (Fault::Network(Glitch::DuplicatedRequest), 2),
        (Fault::Network(Glitch::Straggler), 3),
        (Fault::Network(Glitch::UnknownError), 2),
        (Fault::Network(Glitch::BlackHole), 1),
        (Fault::Network(Glitch::SlowLink), 1),
        (Fault::PausedServer, 1),
        (Fault::KillAndRestart, 1),
    ];

    async fn set_up(rng: &mut Rng) -> Self {
        let server = Server::start_with(&["--appendonly", "yes", "--appendfsync", "always"]).await;
        let proxies = join_all((0..STORES).map(|_| Proxy::start(&server))).await;
        Self { weather: Weather::over(&proxies, rng), server, proxies }
    }

    fn url_for(&self, store: usize) -> String {
        self.proxies[store].url()
    }

    async fn home_of(&self, _key: &str) -> Server {
        self.server.clone()
    }

    fn is_failover(_: Fault) -> bool {
        false
    }

    async fn cause(&mut self, fault: Fault, workload: &Workload, rng: &mut Rng) {
        let delay = a_while(rng);
        match fault {
            Fault::Server(mishap) => mishap.befall(&self.server, workload).await,
            Fault::Network(glitch) => {
                let needs_script = matches!(glitch, Glitch::DuplicatedRequest);
                let store = rng.usize(..if needs_script { WATCH_STORE } else { STORES });
                self.weather.strike(glitch, &self.proxies[store], &self.server, rng).await;
            }
            Fault::PausedServer => {
                self.server.pause();
                sleep(2 * delay).await;
                self.server.resume();
            }
            Fault::KillAndRestart => {
                self.server.kill();
                sleep(delay).await;
                self.server.restart().await;
            }
        }
    }

    fn weather(&mut self) -> &mut Weather {
        &mut self.weather
    }
}
