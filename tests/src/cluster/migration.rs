//! Moving a slot between primaries, one step at a time.

use super::{Cluster, node_id};
use crate::Server;

const KEYS_PER_STEP: &str = "100";
const MIGRATE_TIMEOUT_MS: u32 = 30_000;

/// A slot on its way from one primary to another.
#[derive(Debug)]
#[must_use = "the slot keeps migrating until `finish` is called"]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: String,
    source: Server,
    target: Server,
}

impl Cluster {
    /// Moves `slot` and its keys to `target`.
    pub async fn migrate(&self, slot: u16, target: &Server) {
        self.begin_migration(slot, target).await.finish().await;
    }

    /// Marks `slot` as migrating to `target`, and moves no key yet.
    pub async fn begin_migration(&self, slot: u16, target: &Server) -> Migration<'_> {
        let source = self.owner_of(slot).await;
        assert_ne!(&source, target, "slot {slot} is already there");
        let slot = slot.to_string();
        target.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &node_id(&source).await]).await;
        source.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &node_id(target).await]).await;
        Migration { cluster: self, slot, source, target: target.clone() }
    }
}

impl Migration<'_> {
    /// Moves one key, which leaves the slot's keys split between the two nodes.
    pub async fn move_key(&self, key: &str) {
        self.transfer(&[key.into()]).await;
    }

    /// Moves every key that the source still has. The source goes on owning the slot.
    pub async fn move_keys(&self) {
        let list = ["CLUSTER", "GETKEYSINSLOT", &self.slot, KEYS_PER_STEP];
        loop {
            let keys: Vec<Vec<u8>> = self.source.query(&list).await;
            if keys.is_empty() {
                return;
            }
            self.transfer(&keys).await;
        }
    }

    /// Moves the remaining keys, hands over the slot, and waits until every node knows.
    pub async fn finish(self) {
        self.move_keys().await;
        let assign = ["CLUSTER", "SETSLOT", &self.slot, "NODE", &node_id(&self.target).await];
        // Target first, or each of the two would redirect to the other.
        self.target.run(&assign).await;
        self.source.run(&assign).await;
        self.cluster.wait_until_healthy().await;
    }

    async fn transfer(&self, keys: &[Vec<u8>]) {
        let mut migrate = redis::cmd("MIGRATE");
        migrate.arg(("127.0.0.1", self.target.port(), "", 0, MIGRATE_TIMEOUT_MS));
        if let Some(password) = self.target.password() {
            migrate.arg(("AUTH", password));
        }
        let mut source = self.source.connection().await;
        migrate.arg("KEYS").arg(keys).exec_async(&mut source).await.expect("cannot move keys");
    }
}
