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
}

impl Mishap {
    pub async fn befall(self, server: &Server, workload: &Workload) {
        match self {
            Self::KilledConnections => kill_connections(server).await,
            Self::ScriptFlush => server.run(&["SCRIPT", "FLUSH"]).await,
            Self::OutOfMemory => {
                server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
                workload.suffer(ErrorKind::Rejected, 10).await;
                server.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
            }
            Self::EvictedReceipts => {
                // A receipt is missed most by a commit that has just lost its reply.
                kill_connections(server).await;
                evict_receipts(server).await;
            }
        }
    }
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
