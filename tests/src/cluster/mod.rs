//! A Redis Cluster: forming it, asking who owns what, and failing over.

mod migration;
mod view;

use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;

pub use self::migration::Migration;
use self::view::{Member, View};
use crate::wait::{eventually, patiently, until_some};
use crate::{Server, Setup};

const PRIMARIES: usize = 3;
const SLOTS: usize = 16_384;

/// Failures are noticed soon, any replica may take over, a dead shard leaves the others serving,
/// and no node changes its role unasked.
const CONFIG: &str = "\
cluster-enabled yes
cluster-node-timeout 1500
cluster-replica-validity-factor 0
cluster-require-full-coverage no
cluster-allow-replica-migration no";

/// A node abandons a manual failover after five seconds.
const FAILOVER_ATTEMPT: Duration = Duration::from_secs(6);

/// A Cluster of three primaries. Starting one takes over two seconds, which nodes insist on
/// waiting before they accept writes.
#[derive(Debug)]
pub struct Cluster {
    nodes: Mutex<Vec<Server>>,
    setup: Setup,
}

impl Cluster {
    /// Starts three primaries.
    pub async fn start() -> Self {
        Self::launch(&Setup::new(), 0).await
    }

    /// Starts three primaries with a replica each.
    pub async fn start_with_replicas() -> Self {
        Self::launch(&Setup::new(), 1).await
    }

    /// Starts three primaries with `replicas` replicas each, all with the given settings.
    pub async fn launch(setup: &Setup, replicas: usize) -> Self {
        let setup = setup.clone().config(CONFIG);
        let nodes = join_all((0..PRIMARIES * (1 + replicas)).map(|_| Server::launch(&setup))).await;
        for (index, node) in nodes.iter().enumerate() {
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]).await;
            if index < PRIMARIES {
                assign_slots(node, index).await;
            }
            introduce(node, &nodes[..index]).await;
        }
        let (primaries, replicas) = nodes.split_at(PRIMARIES);
        for (replica, primary) in replicas.iter().zip(primaries.iter().cycle()) {
            let id = node_id(primary).await;
            eventually("a replica has met its primary", || async {
                replica.try_query::<()>(&["CLUSTER", "REPLICATE", &id]).await.is_ok()
            })
            .await;
        }
        let cluster = Self { nodes: Mutex::new(nodes), setup };
        cluster.wait_until_healthy().await;
        cluster
    }

    /// Adds a primary that has no slots.
    pub async fn add_node(&self) -> Server {
        let node = Server::launch(&self.setup).await;
        introduce(&node, &self.running()).await;
        self.nodes.lock().push(node.clone());
        self.wait_until_healthy().await;
        node
    }

    /// The URL of one running node.
    pub fn url(&self) -> String {
        self.witness().url()
    }

    /// Every node, running or not, in the order they were started.
    pub fn nodes(&self) -> Vec<Server> {
        self.nodes.lock().clone()
    }

    /// The running primaries, with or without slots.
    pub async fn primaries(&self) -> Vec<Server> {
        self.running_where(|_, member| member.primary.is_none()).await
    }

    /// The running replicas of `primary`.
    pub async fn replicas_of(&self, primary: &Server) -> Vec<Server> {
        self.running_where(|view, member| {
            view.primary_of(member).is_some_and(|member| member.port == primary.port())
        })
        .await
    }

    /// The slot that `key` hashes to.
    pub async fn slot_of(&self, key: &str) -> u16 {
        self.witness().query(&["CLUSTER", "KEYSLOT", key]).await
    }

    /// The node that owns the slot of `key`.
    pub async fn primary_of(&self, key: &str) -> Server {
        self.owner_of(self.slot_of(key).await).await
    }

    /// The node that owns `slot`.
    pub async fn owner_of(&self, slot: u16) -> Server {
        let view = self.view().await;
        view.owner(slot).and_then(|owner| self.node(owner)).expect("every slot has an owner")
    }

    /// Swaps `primary` with one of its replicas, losing no write, and returns the new primary.
    pub async fn fail_over(&self, primary: &Server) -> Server {
        let heir = self.replicas_of(primary).await.pop().expect("the primary has no replica");
        patiently("a replica has taken over", async {
            while !heir.is_primary().await {
                // A refusal shows as no promotion, and is tried again like a lost election.
                let _ = heir.try_query::<()>(&["CLUSTER", "FAILOVER"]).await;
                let promoted = eventually("the replica is promoted", || heir.is_primary());
                let _ = tokio::time::timeout(FAILOVER_ATTEMPT, promoted).await;
            }
        })
        .await;
        self.wait_until_healthy().await;
        heir
    }

    /// Kills `primary`, waits for the others to elect one of its replicas, and returns that one.
    pub async fn kill_primary(&self, primary: &Server) -> Server {
        let heirs = self.replicas_of(primary).await;
        assert!(!heirs.is_empty(), "the primary has no replica");
        primary.kill();
        self.wait_until_healthy().await;
        let primaries = self.primaries().await;
        heirs.into_iter().find(|heir| primaries.contains(heir)).expect("a replica was elected")
    }

    /// Restarts a killed node, which becomes a replica if it has been replaced.
    pub async fn rejoin(&self, node: &Server) {
        node.restart().await;
        self.wait_until_healthy().await;
    }

    /// Waits until the running nodes agree, serve every slot, and have their replicas in step.
    pub async fn wait_until_healthy(&self) {
        eventually("the Cluster is healthy", || async { self.health().await == Some(true) }).await;
    }

    /// `None` if some node cannot tell yet.
    async fn health(&self) -> Option<bool> {
        let view = View::of(&self.witness()).await?;
        let mut healthy = view.members().len() == self.nodes().len();
        for node in self.nodes() {
            let member = view.member(&node)?;
            if !node.is_running() {
                healthy &= member.slots.is_empty();
                continue;
            }
            let info: String = node.try_query(&["CLUSTER", "INFO"]).await.ok()?;
            healthy &= member.trusted && info.contains("cluster_state:ok");
            healthy &= View::of(&node).await? == view;
            healthy &= match view.primary_of(member) {
                Some(primary) => node.follows(&self.node(primary)?).await,
                None => node.is_primary().await,
            };
        }
        Some(healthy)
    }

    async fn running_where(&self, keep: impl Fn(&View, &Member) -> bool) -> Vec<Server> {
        let view = self.view().await;
        let kept = |node: &Server| view.member(node).is_some_and(|member| keep(&view, member));
        self.running().into_iter().filter(kept).collect()
    }

    async fn view(&self) -> View {
        until_some("a node describes the Cluster", || async { View::of(&self.witness()).await })
            .await
    }

    fn running(&self) -> Vec<Server> {
        self.nodes().into_iter().filter(Server::is_running).collect()
    }

    fn witness(&self) -> Server {
        self.running().into_iter().next().expect("no node is running")
    }

    fn node(&self, member: &Member) -> Option<Server> {
        self.nodes().into_iter().find(|node| node.port() == member.port)
    }
}

async fn assign_slots(node: &Server, shard: usize) {
    let slots: Vec<_> = (shard * SLOTS / PRIMARIES..(shard + 1) * SLOTS / PRIMARIES).collect();
    let mut connection = node.connection().await;
    let added = redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec_async(&mut connection).await;
    added.expect("cannot assign slots");
}

/// Meeting everybody is quicker than meeting one node and waiting for gossip.
async fn introduce(node: &Server, others: &[Server]) {
    for other in others {
        node.run(&["CLUSTER", "MEET", "127.0.0.1", &other.port().to_string()]).await;
    }
}

async fn node_id(node: &Server) -> String {
    node.query(&["CLUSTER", "MYID"]).await
}
