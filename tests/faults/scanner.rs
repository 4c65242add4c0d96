//! Scans that go on through the faults, over entities that nobody changes.

use std::collections::BTreeSet;
use std::time::Duration;

use cas_core::{ErrorKind, Repo, Result, StoreHandle, Versioned};
use futures_util::TryStreamExt;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// Enough for several pages on each server.
const STONES: usize = 4500;
/// The first of these tags are the workload's, whose slots move.
const TAGS: usize = 30;
/// A scan takes about a second, so most faults strike in the middle of one.
const PAUSE_EVERY: usize = 100;
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Versioned, Clone)]
struct Stone {
    #[versioned(id, hash_tag)]
    tag: usize,
    #[versioned(id)]
    number: usize,
}

pub struct Scanner {
    stop: CancellationToken,
    task: JoinHandle<Tally>,
}

/// How the scans ended.
#[derive(Debug, Default)]
pub struct Tally {
    complete: usize,
    failed: usize,
    /// The scans that ended without an error and yet lacked an entity.
    incomplete: usize,
}

impl Scanner {
    /// Returns once the entities are stored, and confirmed by the store's replicas.
    pub async fn start(store: &StoreHandle) -> Self {
        let stones = store.repository();
        let mut missing =
            Vec::from_iter((0..STONES).map(|number| Stone { tag: number % TAGS, number }));
        while !missing.is_empty() {
            let mut results = stones.put_many(missing.clone()).await.into_iter();
            missing.retain(|_| results.next().is_some_and(|put| put.is_err()));
        }
        let stop = CancellationToken::new();
        Self { task: tokio::spawn(scan_until(stop.clone(), stones)), stop }
    }

    /// Lets the last scan finish.
    pub async fn stop(self) -> Tally {
        self.stop.cancel();
        self.task.await.expect("the scanner does not panic")
    }
}

impl Tally {
    pub fn assert_nothing_was_skipped(&self) {
        assert!(self.incomplete == 0 && self.complete > self.failed, "{self:?}");
    }
}

async fn scan_until(stop: CancellationToken, stones: Repo<Stone>) -> Tally {
    let mut tally = Tally::default();
    while !stop.is_cancelled() {
        match distinct(&stones).await {
            Ok(STONES) => tally.complete += 1,
            Ok(_) => tally.incomplete += 1,
            Err(error) => {
                assert!(
                    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout),
                    "{error}"
                );
                tally.failed += 1;
            }
        }
    }
    tally
}

async fn distinct(stones: &Repo<Stone>) -> Result<usize> {
    let (mut scan, mut numbers) = (stones.scan(), BTreeSet::new());
    while let Some(stone) = scan.try_next().await? {
        if numbers.insert(stone.value.number) && numbers.len() % PAUSE_EVERY == 0 {
            sleep(PAUSE).await;
        }
    }
    Ok(numbers.len())
}
