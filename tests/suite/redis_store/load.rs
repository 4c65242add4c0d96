//! Writers that go on through a fault, and a check of the sums afterwards.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use cas_core::StoreHandle;
use cas_redis::RedisStore;
use cas_tests::eventually;
use tokio::task::JoinHandle;

use super::rig::{balance, credit, credit_all, increment, open_accounts};

/// For each store and account, a closure, an increment and a transaction that each keep adding 1.
pub struct Load {
    store: StoreHandle,
    ids: Vec<u64>,
    writers: Vec<(Arc<Writer>, JoinHandle<()>)>,
}

#[derive(Default)]
struct Writer {
    id: u64,
    acknowledged: AtomicI64,
    /// Calls that failed, but may have written.
    doubtful: AtomicI64,
    stopped: AtomicBool,
}

impl Load {
    /// Creates the accounts, and returns once every writer is under way.
    pub async fn start(stores: &[RedisStore], ids: &[u64]) -> Self {
        open_accounts(&stores[0], ids.iter().copied()).await;
        let mut writers = Vec::new();
        for (store, &id) in stores.iter().flat_map(|store| ids.iter().map(move |id| (store, id))) {
            for way in [Way::Closure, Way::Increment, Way::Transaction] {
                let writer = Arc::new(Writer { id, ..Writer::default() });
                writers.push((Arc::clone(&writer), tokio::spawn(writer.run(store.clone(), way))));
            }
        }
        let load = Self { store: stores[0].clone().into(), ids: ids.to_vec(), writers };
        load.progress().await;
        load
    }

    /// Waits until every writer has begun and completed another call.
    pub async fn progress(&self) {
        let acknowledged = |writer: &Writer| writer.acknowledged.load(SeqCst);
        let goals: Vec<_> = self.writers.iter().map(|(w, _)| acknowledged(w) + 2).collect();
        for ((writer, task), goal) in self.writers.iter().zip(goals) {
            eventually("every writer gets through", || async {
                assert!(!task.is_finished(), "a writer failed");
                acknowledged(writer) >= goal
            })
            .await;
        }
    }

    /// Checks that no call failed, and that each was applied exactly once.
    pub async fn assert_exact(self) {
        assert_eq!(self.assert_none_lost_or_repeated().await, 0, "calls were left in doubt");
    }

    /// Allows for the calls that were left in doubt, and gives their number.
    pub async fn assert_none_lost_or_repeated(self) -> i64 {
        self.progress().await;
        self.writers.iter().for_each(|(writer, _)| writer.stopped.store(true, SeqCst));
        let mut writers = Vec::new();
        for (writer, task) in self.writers {
            task.await.unwrap();
            writers.push(writer);
        }
        for id in self.ids {
            let own = || writers.iter().filter(|writer| writer.id == id);
            let least: i64 = own().map(|writer| writer.acknowledged.load(SeqCst)).sum();
            let most = least + own().map(|writer| writer.doubtful.load(SeqCst)).sum::<i64>();
            let stored = balance(&self.store, id).await.unwrap();
            assert!((least..=most).contains(&stored), "{id} holds {stored}, not {least}..={most}");
        }
        writers.iter().map(|writer| writer.doubtful.load(SeqCst)).sum()
    }
}

#[derive(Clone, Copy)]
enum Way {
    Closure,
    Increment,
    Transaction,
}

impl Writer {
    async fn run(self: Arc<Self>, store: RedisStore, way: Way) {
        while !self.stopped.load(SeqCst) {
            let added = match way {
                Way::Closure => credit(&store, self.id).await.map(drop),
                Way::Increment => increment(&store, self.id).await.map(drop),
                Way::Transaction => credit_all(&store, &[self.id]).await,
            };
            match added {
                Ok(()) => self.acknowledged.fetch_add(1, SeqCst),
                Err(error) if error.may_have_written() => self.doubtful.fetch_add(1, SeqCst),
                Err(error) => panic!("{error:?}"),
            };
            // Leaves the servers the processor time that they need to agree with each other.
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}
