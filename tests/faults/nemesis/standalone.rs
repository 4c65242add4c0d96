//! One durable server, which each store reaches through a proxy of its own.

use cas_tests::Fault as Glitch;
use cas_tests::{Answer, Held, Proxy, Request, Server, Then, Trap};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::server::{Mishap, evict_receipts};
use super::{Nemesis, STORES, WATCH_STORE, a_while};
use crate::workload::Workload;

/// One in so many commits loses its reply at any time, so that every fault can meet a resend.
const BACKGROUND_LOSS: u32 = 300;

pub struct Standalone {
    server: Server,
    proxies: Vec<Proxy>,
    background: Vec<Trap>,
    /// A request that arrives only after the next fault.
    straggler: Option<Held>,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Server(Mishap),
    DroppedRequest,
    DroppedReply,
    DroppedReplyAndReceipt,
    DelayedRequest,
    DelayedReply,
    DuplicatedRequest,
    /// A commit arrives after its sender has given up on the connection and others have written.
    Straggler,
    BlackHole,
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
        (Fault::DroppedRequest, 2),
        (Fault::DroppedReply, 2),
        (Fault::DroppedReplyAndReceipt, 3),
        (Fault::DelayedRequest, 2),
        (Fault::DelayedReply, 2),
        (Fault::DuplicatedRequest, 2),
        (Fault::Straggler, 3),
        (Fault::BlackHole, 1),
        (Fault::PausedServer, 1),
        (Fault::KillAndRestart, 1),
    ];

    async fn set_up(rng: &mut Rng) -> Self {
        let server = Server::start_with(&["--appendonly", "yes", "--appendfsync", "always"]).await;
        let proxies = join_all((0..STORES).map(|_| Proxy::start(&server))).await;
        let lose_replies = |proxy: &Proxy| {
            let mut rng = rng.fork();
            proxy.always(move |request| {
                let lost = request.is_commit() && rng.u32(..BACKGROUND_LOSS) == 0;
                lost.then_some(Glitch::DropReply(Then::Cut))
            })
        };
        let background = proxies.iter().map(lose_replies).collect();
        Self { server, proxies, background, straggler: None }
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

    async fn strike(&mut self, fault: Fault, workload: &Workload, rng: &mut Rng) {
        let straggler = self.straggler.take();
        // No network repeats bytes within a connection, or moves them to another. The script bears
        // even that, but an `EXEC` has lost its `WATCH` by then.
        let stores = if let Fault::DuplicatedRequest = fault { WATCH_STORE } else { STORES };
        let proxy = &self.proxies[rng.usize(..stores)];
        let then = if rng.bool() { Then::Cut } else { Then::Silence };
        let answer = if rng.bool() { Answer::First } else { Answer::Second };
        let (commits_only, delay) = (rng.u8(..4) > 0, a_while(rng));
        let once = async |glitch| {
            let aim = move |request: &Request| {
                request.is_commit() || !commits_only && request.name() == "HGETALL"
            };
            proxy.once(aim, glitch).fired().await;
        };
        match fault {
            Fault::Server(mishap) => mishap.befall(&self.server, workload).await,
            Fault::DroppedRequest => once(Glitch::DropRequest(then)).await,
            Fault::DroppedReply => once(Glitch::DropReply(then)).await,
            Fault::DroppedReplyAndReceipt => {
                let trap = proxy.once_then_freeze(Request::is_commit, Glitch::DropReply(then));
                trap.fired().await;
                evict_receipts(&self.server).await;
            }
            Fault::DelayedRequest => once(Glitch::DelayRequest(delay)).await,
            Fault::DelayedReply => once(Glitch::DelayReply(delay)).await,
            Fault::DuplicatedRequest => once(Glitch::Duplicate(answer)).await,
            Fault::Straggler => {
                let held = proxy.once(Request::is_commit, Glitch::Hold(then)).held().await;
                if rng.bool() {
                    sleep(delay).await;
                    deliver(Some(held)).await;
                } else {
                    self.straggler = Some(held);
                }
            }
            Fault::BlackHole => {
                proxy.black_hole();
                sleep(delay).await;
                proxy.heal().await;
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
        deliver(straggler).await;
    }

    async fn relent(&mut self) {
        self.background.clear();
        deliver(self.straggler.take()).await;
    }
}

async fn deliver(straggler: Option<Held>) {
    if let Some(mut straggler) = straggler {
        // Its connection or its script may be gone by now, and its sender is not listening anyway.
        let _ = straggler.deliver().await;
    }
}
