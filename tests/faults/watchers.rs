//! Watches that go on through the faults, of entities whose numbers only rise.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use cas_core::{ErrorKind, Repo, StoreHandle, Versioned};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::workload::TRACKS;

const RAISE_EVERY: Duration = Duration::from_millis(20);
/// Over before a watcher that has missed a notice would read again without one.
const CATCH_UP_WITHIN: Duration = Duration::from_secs(19);

/// There is one for each of the workload's tags, whose slots move.
#[derive(Versioned, Clone)]
struct Beacon {
    #[versioned(id, hash_tag)]
    tag: usize,
    number: u64,
}

/// Dropping it stops them.
pub struct Watchers {
    /// The number that the next write stores. None is used twice, even if a failover loses it.
    next: Arc<AtomicU64>,
    views: Vec<Arc<Mutex<View>>>,
    _tasks: JoinSet<()>,
}

/// What one watcher has been told.
#[derive(Debug, Default)]
struct View {
    number: u64,
    /// Steps back, and errors that no outage explains.
    surprises: Vec<String>,
}

impl Watchers {
    pub fn start(stores: &[StoreHandle]) -> Self {
        let (next, mut views, mut tasks) = (Arc::new(AtomicU64::new(1)), vec![], JoinSet::new());
        for tag in 0..TRACKS {
            tasks.spawn(raise(stores[0].repository(), tag, Arc::clone(&next)));
            for store in stores {
                let view = Arc::default();
                tasks.spawn(watch(store.repository(), tag, Arc::clone(&view)));
                views.push(view);
            }
        }
        Self { next, views, _tasks: tasks }
    }

    /// Waits until every watcher has seen a write that began after this call.
    pub async fn catch_up(&self) {
        let (goal, began) = (self.next.load(SeqCst), Instant::now());
        while self.views.iter().any(|view| view.lock().number < goal) {
            assert!(began.elapsed() < CATCH_UP_WITHIN, "not all at {goal}: {:?}", self.views);
            sleep(RAISE_EVERY).await;
        }
    }

    pub fn assert_none_went_back(&self) {
        assert!(self.views.iter().all(|view| view.lock().surprises.is_empty()), "{:?}", self.views);
    }

    /// A failover can lose a write that a watcher has seen, and then the entity itself goes back.
    pub async fn excuse_failover(&self) {
        self.catch_up().await;
        self.views.iter().for_each(|view| view.lock().surprises.clear());
    }
}

async fn raise(beacons: Repo<Beacon>, tag: usize, next: Arc<AtomicU64>) {
    loop {
        let number = next.fetch_add(1, SeqCst);
        // A write that fails is made up for by the next.
        let _ = beacons.put(Beacon { tag, number }).await;
        sleep(RAISE_EVERY).await;
    }
}

async fn watch(beacons: Repo<Beacon>, tag: usize, view: Arc<Mutex<View>>) {
    let mut states = beacons.watch(&tag);
    while let Some(state) = states.next().await {
        let View { number: seen, surprises } = &mut *view.lock();
        match state.map(|beacon| beacon.map_or(0, |it| it.value.number)) {
            Ok(number) => {
                surprises.extend((number < *seen).then(|| format!("{number} after {seen}")));
                *seen = number;
            }
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout) => {}
            Err(error) => surprises.push(error.to_string()),
        }
    }
}
