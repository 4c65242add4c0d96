//! Which server holds which key: one server, the primary that sentinels name, or a Cluster's shards.

mod access;
mod cluster;
mod link;
mod map;
mod node;
mod pool;
mod sentinels;
mod source;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cas_core::{Error, Key, Result};
use parking_lot::{Mutex, RwLock};
use tokio::runtime::{self, Handle};
use tokio::time::{Instant, sleep};

use crate::client::connection::Dialer;
use crate::client::errors::{Reason, Rejection, Undelivered, is_tls_refusal};
use crate::client::resp::{Commands, Replies};
use crate::client::slot::slot_of;
pub(crate) use access::{Access, Target};
pub(crate) use link::Link;
use map::Map;
pub(crate) use node::Node;
pub(crate) use pool::Traffic;
use source::{Discovery, NodeSource};

/// The least time between two refreshes.
const REFRESH_PAUSE: Duration = Duration::from_millis(25);

pub(crate) struct Topology {
    /// What the keys that the store keeps for itself begin with.
    pub helper_prefix: String,
    /// Kvrocks 2.14 can crash if it wakes a blocked `XREAD` while another thread runs an `EXEC`. It also
    /// has no approximate `XTRIM`.
    pub is_kvrocks: bool,
    source: NodeSource,
    dialer: Arc<Dialer>,
    map: RwLock<Map>,
    /// Whether one command takes only the keys of one slot. If not, all count as being in slot 0.
    has_slots: AtomicBool,
    /// The runtimes that are refreshing the map. None relies on another, which may not be running.
    refreshing: Mutex<Vec<runtime::Id>>,
}

impl Topology {
    pub async fn discover(
        targets: &[Target],
        access: &Access,
        helper_prefix: String,
    ) -> Result<Arc<Self>> {
        let Discovery { dialer, source, shards, is_kvrocks } =
            source::discover(targets, access).await?;
        dialer.has_other_servers.store(!matches!(source, NodeSource::Fixed(_)), Ordering::Relaxed);
        Ok(Arc::new(Self {
            helper_prefix,
            is_kvrocks,
            has_slots: AtomicBool::new(matches!(source, NodeSource::Cluster(_))),
            source,
            dialer,
            map: RwLock::new(Map::new(shards, Instant::now())),
            refreshing: Mutex::default(),
        }))
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.source, NodeSource::Cluster(_))
    }

    /// Whether the store knows only one address, behind which there may be a proxy.
    pub fn is_fixed(&self) -> bool {
        matches!(self.source, NodeSource::Fixed(_))
    }

    pub fn has_slots(&self) -> bool {
        self.has_slots.load(Ordering::Relaxed)
    }

    pub fn slot_of(&self, key: &Key) -> u16 {
        if self.has_slots() { slot_of(key.as_str()) } else { 0 }
    }

    pub fn shard_of(&self, slot: u16) -> u16 {
        if self.is_cluster() { self.map.read().shard_of(slot) } else { 0 }
    }

    /// The primary that was last known to serve `slot`.
    pub fn node(self: &Arc<Self>, slot: u16) -> Arc<Node> {
        if matches!(&self.source, NodeSource::Sentinels(sentinels) if sentinels.is_due()) {
            self.doubt();
        }
        let map = self.map.read();
        Arc::clone(&map.nodes[usize::from(map.shard_of(slot))])
    }

    /// One slot of each primary: its last, or `otherwise` one from the middle.
    pub fn slot_of_each_shard(&self, otherwise: bool) -> Vec<u16> {
        let map = self.map.read();
        let pick = |slots: Vec<u16>| match otherwise {
            true => slots.get(slots.len() / 2).copied(),
            false => slots.last().copied(),
        };
        (0..map.nodes.len() as u16).filter_map(|shard| pick(map.slots_of(shard))).collect()
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.map.read().nodes.clone()
    }

    /// Sends a pipeline on the node's shared connection.
    pub async fn send(
        self: &Arc<Self>,
        node: &Node,
        commands: Commands,
    ) -> Result<Replies, Undelivered> {
        let replies = async { node.shared().await?.send(commands, Duration::ZERO).await };
        replies.await.inspect_err(|_| self.doubt())
    }

    /// The error of a pipeline that is safe to repeat. Its server may have been replaced.
    pub fn unreached(self: &Arc<Self>, undelivered: Undelivered) -> Error {
        self.doubt();
        undelivered.error
    }

    /// The node to which `sender` has redirected a command.
    pub fn redirected(&self, sender: &Node, rejection: &Rejection) -> Option<Arc<Node>> {
        let NodeSource::Cluster(cluster) = &self.source else { return None };
        cluster.redirected(sender, rejection)
    }

    /// Takes note of what a rejection says about where keys are.
    pub fn heed(self: &Arc<Self>, node: &Node, rejection: &Rejection) {
        match rejection.reason {
            // A managed service fails over by pointing the same name at another server.
            Reason::Moved if self.is_fixed() => node.disconnect(),
            Reason::Moved => self.doubt(),
            // There are shards behind the address.
            Reason::CrossSlot => self.has_slots.store(true, Ordering::Relaxed),
            _ => {}
        }
    }

    /// Starts a refresh in the background, so that no healthy shard waits for it.
    pub fn doubt(self: &Arc<Self>) {
        let Some(runtime) = Handle::try_current().ok().filter(|_| !self.is_fixed()) else { return };
        let Some(refresh) = RefreshGuard::begin(self, runtime.id()) else { return };
        runtime.spawn(async move {
            if let Err(error) = refresh.topology.refresh().await {
                tracing::debug!(%error, "could not refresh the topology");
            }
            sleep(REFRESH_PAUSE).await;
            drop(refresh);
        });
    }

    /// The same, unless the primaries were asked for within `age`.
    pub fn doubt_if_older_than(self: &Arc<Self>, age: Duration) {
        if self.map.read().asked.elapsed() > age {
            self.doubt();
        }
    }

    /// The latest moment at which the primaries are known to have been where the map says.
    pub fn confirmed_at(&self) -> Instant {
        if self.is_fixed() { Instant::now() } else { self.map.read().asked }
    }

    /// Asks where the primaries are now.
    pub async fn refresh(&self) -> Result<()> {
        let asked = Instant::now();
        let shards = self.source.shards(&self.dialer, self.nodes()).await;
        let has_others = !self.is_fixed() && !shards.as_ref().is_err_and(is_tls_refusal);
        self.dialer.has_other_servers.store(has_others, Ordering::Relaxed);
        let new = Map::new(shards?, asked);
        let mut map = self.map.write();
        if map.asked <= asked {
            *map = new;
        }
        Ok(())
    }

    /// A client of the primary that serves `slot` now, with credentials that are valid now.
    pub async fn client(self: &Arc<Self>, slot: u16) -> Result<redis::Client> {
        self.dialer.keyring.valid().await?;
        self.refresh().await?;
        Ok(self.node(slot).client())
    }

    /// Whether [`Self::client`] has anybody to ask.
    pub fn client_can_change(&self) -> bool {
        !self.is_fixed() || self.dialer.keyring.renews()
    }

    pub fn timeout(&self) -> Duration {
        self.dialer.timeout
    }

    /// Lets go of every connection, for good.
    pub fn close(&self) {
        self.dialer.close();
        self.source.close();
        self.nodes().iter().for_each(|node| node.disconnect());
    }
}

/// Allows its runtime the next refresh once it is dropped.
struct RefreshGuard {
    topology: Arc<Topology>,
    runtime: runtime::Id,
}

impl RefreshGuard {
    fn begin(topology: &Arc<Topology>, runtime: runtime::Id) -> Option<Self> {
        let mut refreshing = topology.refreshing.lock();
        (!refreshing.contains(&runtime)).then(|| {
            refreshing.push(runtime);
            Self { topology: Arc::clone(topology), runtime }
        })
    }
}

impl Drop for RefreshGuard {
    fn drop(&mut self) {
        self.topology.refreshing.lock().retain(|runtime| *runtime != self.runtime);
    }
}
