//! Cached readers that go on through the faults, of entities whose numbers only rise.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use cas_core::{ErrorKind, Repo, StoreHandle, Versioned};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::workload::TRACKS;

/// What the docs promise.
const MAX_STALENESS: Duration = Duration::from_secs(3);
const RAISE_EVERY: Duration = Duration::from_millis(200);
const READ_EVERY: Duration = Duration::from_millis(20);

/// There is one for each of the workload's tags, whose slots move.
#[derive(Versioned, Clone)]
struct Tariff {
    #[versioned(id, hash_tag)]
    tag: usize,
    number: u64,
}

/// Dropping it stops them.
pub struct CachedReaders {
    /// When each read began that was too stale, or failed for no good reason, and what it gave.
    surprises: Arc<Mutex<Vec<(Instant, String)>>>,
    excused: Vec<Range<Instant>>,
    tariffs: Vec<Repo<Tariff>>,
    _tasks: JoinSet<()>,
}

/// Each number that has been acknowledged, and when.
type Acknowledged = Arc<Mutex<Vec<(Instant, u64)>>>;

impl CachedReaders {
    /// The first store also writes.
    pub fn start(stores: &[StoreHandle]) -> Self {
        let tariffs = Vec::from_iter(stores.iter().map(|store| store.repository().cached()));
        let (surprises, mut tasks) = (Arc::<Mutex<Vec<_>>>::default(), JoinSet::new());
        for tag in 0..TRACKS {
            let acknowledged = Acknowledged::default();
            tasks.spawn(raise(tariffs[0].clone(), tag, acknowledged.clone()));
            for (place, tariffs) in tariffs.iter().cloned().enumerate() {
                let allowed = if place == 0 { Duration::ZERO } else { MAX_STALENESS };
                let (acknowledged, surprises) = (acknowledged.clone(), surprises.clone());
                tasks.spawn(async move {
                    loop {
                        let began = Instant::now();
                        let surprise = read(&tariffs, tag, began - allowed, &acknowledged).await;
                        surprises.lock().extend(surprise.map(|it| (began, it)));
                        sleep(READ_EVERY).await;
                    }
                });
            }
        }
        Self { surprises, excused: Vec::new(), tariffs, _tasks: tasks }
    }

    /// An uncached read can be stale during a failover too, and an entry may be used a little longer.
    pub fn excuse_failover(&mut self, began: Instant) {
        self.excused.push(began..Instant::now() + MAX_STALENESS);
    }

    pub fn stop(self) {
        let mut surprises = self.surprises.lock();
        surprises.retain(|(began, _)| !self.excused.iter().any(|span| span.contains(began)));
        assert!(surprises.is_empty(), "cached reads: {surprises:?}");
        assert!(self.tariffs.iter().all(|it| it.stats().cache_hits > 0), "a store has had no hit");
    }
}

async fn raise(tariffs: Repo<Tariff>, tag: usize, acknowledged: Acknowledged) {
    for number in 1.. {
        // A write whose outcome is unknown may be applied late, so it must not lower the number.
        let raised = tariffs.upsert_with(&tag, |old| Tariff {
            tag,
            number: old.map_or(number, |old| old.number.max(number)),
        });
        if raised.await.is_ok() {
            acknowledged.lock().push((Instant::now(), number));
        }
        sleep(RAISE_EVERY).await;
    }
}

/// Says what is wrong, unless the read has every write that was acknowledged before `horizon`.
async fn read(
    tariffs: &Repo<Tariff>,
    tag: usize,
    horizon: Instant,
    acknowledged: &Acknowledged,
) -> Option<String> {
    let due = acknowledged.lock().iter().rev().find(|(at, _)| *at < horizon).map_or(0, |it| it.1);
    match tariffs.get(&tag).await.map(|tariff| tariff.map_or(0, |it| it.value.number)) {
        Ok(number) => (number < due).then(|| format!("{number} when {due} was due")),
        Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout) => None,
        Err(error) => Some(error.to_string()),
    }
}
