//! Faults of one primary, in any topology.

use cas_core::ErrorKind;
use cas_tests::Server;

use crate::workload::Workload;

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    KilledConnections,
    ScriptFlush,
    OutOfMemory,
    EvictedReceipts,
    /// The server is full under `volatile-lru`, and so evicts every key that has an expiry.
    Eviction,
}

impl Mishap {
    pub async fn befall(self, server: &Server, workload: &Workload) {
        match self {
            Self::KilledConnections => kill_connections(server).await,
            Self::ScriptFlush => server.run(&["SCRIPT", "FLUSH"]).await,
            Self::OutOfMemory => run_short_of_memory(server, "noeviction", workload).await,
            Self::Eviction => {
                let evicted = async || server.info::<u64>("evicted_keys").await;
                let before = evicted().await;
                run_short_of_memory(server, "volatile-lru", workload).await;
                assert!(evicted().await > before, "nothing was evicted");
            }
            Self::EvictedReceipts => {
                // A receipt is missed most by a commit that has just lost its reply.
                kill_connections(server).await;
                evict_receipts(server).await;
            }
        }
    }
}

async fn run_short_of_memory(server: &Server, policy: &str, workload: &Workload) {
    server.run(&["CONFIG", "SET", "maxmemory-policy", policy]).await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    workload.suffer(ErrorKind::Rejected, 10).await;
    server.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
}

async fn kill_connections(server: &Server) {
    let killed: usize = server.query(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    assert!(killed > 0, "no store was connected");
}

/// Deletes what `volatile-lru` would evict first: receipts, and with them turns.
pub async fn evict_receipts(server: &Server) {
    let mut keys: Vec<String> = server.query(&["KEYS", "*_cas:receipt:*"]).await;
    keys.extend(server.query::<Vec<String>>(&["KEYS", "*_cas:turns:*"]).await);
    let mut deletions = redis::pipe();
    for key in &keys {
        deletions.del(key);
    }
    let deleted = deletions.exec_async(&mut server.connection().await).await;
    deleted.expect("the server has receipts, and deletes them");
}
