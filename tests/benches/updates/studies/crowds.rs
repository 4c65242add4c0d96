//! Crowds on one key whose calls are more than a quick closure, beside the same calls behind a mutex.

use std::hint::spin_loop;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cas_core::{Error, Transaction, Versioned};
use cas_redis::RedisStore;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::{Lines, line, median};
use crate::measure::Trial;
use crate::report::with_commas;

#[derive(Versioned, Clone)]
struct Tally {
    id: u64,
    count: u64,
    padding: String,
}

/// The id of the hot entity. The cold ones follow it.
const HOT: u64 = 0;
/// For the work that has several hot entities, which are then the first so many.
const SEVERAL: u64 = 48;

#[derive(Clone, Copy, PartialEq)]
enum Work {
    NumbersAnInvoice,
    ReadsWhatItNumbered,
    HotThenThreeCold,
    TwoHotThenCold,
    AwaitsInBetween,
    Computes,
    LargeEntity,
}

/// Each work with its name, the calls of 64 tasks together, and the tasks of its large crowd, which
/// make one call each. No crowd takes longer than a deadline in series.
const CROWDS: [(Work, &str, u64, u64); 7] = [
    (Work::NumbersAnInvoice, "Creates the key that it numbered", 3200, 5000),
    (Work::ReadsWhatItNumbered, "Updates the key that it numbered", 3200, 5000),
    (Work::HotThenThreeCold, "Hot key, then three cold ones", 3200, 5000),
    (Work::TwoHotThenCold, "Two of 48 hot keys, then a cold one", 9600, 5000),
    (Work::AwaitsInBetween, "Awaits for 1 ms in between", 320, 1000),
    (Work::Computes, "Computes for 5 ms", 128, 400),
    (Work::LargeEntity, "Entity of 2 MB", 128, 400),
];

#[derive(Clone, Copy)]
struct Crowd {
    work: Work,
    stores: u64,
    tasks: u64,
    calls: u64,
}

#[derive(Default)]
struct Counts {
    runs: AtomicU64,
    failures: AtomicU64,
}

pub(super) async fn compare(trial: &Trial<'_>, rounds: usize) -> Result<Lines> {
    let header = ["Each call", "Stores", "Tasks", "Calls/s", "Mutex", "Ratio", "Runs a call"];
    let mut lines = vec![[line(header), line(["Failed", "Mutex failed"])].concat()];
    let wanted = std::env::var("CAS_BENCH_CROWDS").unwrap_or_default();
    for (work, name, calls, most) in CROWDS.into_iter().filter(|it| it.1.contains(&wanted)) {
        for (stores, tasks, calls) in
            [(1, 64, calls), (1, most, most), (3, 64, calls), (3, most, most)]
        {
            let crowd = Crowd { work, stores, tasks, calls };
            let (mut times, counts) = ([vec![], vec![]], <[Arc<Counts>; 2]>::default());
            for side in (0..2 * rounds).map(|round| round % 2) {
                times[side].push(crowd.run(trial, side == 1, &counts[side]).await?);
            }
            let [ours, mutex] = times.map(|times| calls as f64 / median(times).as_secs_f64());
            let runs = counts[0].runs.load(Relaxed) as f64 / (calls * rounds as u64) as f64;
            let mut cells = vec![name.to_owned()];
            cells.extend([stores, tasks, ours as u64, mutex as u64].map(with_commas));
            cells.extend([format!("{:.2}x", ours / mutex), format!("{runs:.2}")]);
            cells.extend(counts.map(|counts| counts.failures.load(Relaxed).to_string()));
            lines.push(cells);
        }
    }
    Ok(lines)
}

impl Crowd {
    /// How long the calls take, with or without a mutex for each store.
    async fn run(self, trial: &Trial<'_>, locks: bool, counts: &Arc<Counts>) -> Result<Duration> {
        trial.site.clear().await;
        let tallies = RedisStore::connect(&trial.site.url).await?.repository::<Tally>();
        let padding = ".".repeat(if self.work == Work::LargeEntity { 2_000_000 } else { 0 });
        tallies.create(Tally { id: HOT, count: 0, padding }).await?;
        if self.work != Work::NumbersAnInvoice {
            let cold = (1..=3 * self.calls).map(Tally::empty);
            tallies.create_many(cold).await.into_iter().try_for_each(|it| it.map(drop))?;
        }
        let mut stores = Vec::new();
        for _ in 0..self.stores {
            stores.push((RedisStore::connect(&trial.site.url).await?, Arc::new(Mutex::new(()))));
        }

        let (started, mut tasks) = (Instant::now(), JoinSet::new());
        for (task, (store, mutex)) in (0..self.tasks).zip(stores.iter().cycle().cloned()) {
            let counts = Arc::clone(counts);
            tasks.spawn(async move {
                let mut successes = 0;
                for call in (task..self.calls).step_by(self.tasks as usize) {
                    let _guard = if locks { Some(mutex.lock().await) } else { None };
                    match self.work.call(&store, call, &counts.runs).await {
                        Ok(()) => successes += 1,
                        Err(_) => _ = counts.failures.fetch_add(1, Relaxed),
                    }
                }
                successes
            });
        }
        let successes: u64 = tasks.join_all().await.into_iter().sum();
        let time = started.elapsed();
        let (hot, each) = if self.work == Work::TwoHotThenCold { (SEVERAL, 2) } else { (1, 1) };
        let mut stored = 0;
        for tally in tallies.get_many(HOT..hot).await {
            stored += tally?.context("a hot entity is gone")?.value.count;
        }
        let successes = each * successes;
        ensure!(stored == successes, "{stored} changes were stored, and {successes} acknowledged");
        Ok(time)
    }
}

impl Work {
    async fn call(self, store: &RedisStore, call: u64, runs: &AtomicU64) -> Result<(), Error> {
        if !matches!(self, Self::Computes | Self::LargeEntity) {
            return store.transaction(|tx| self.transact(tx, call, runs)).await;
        }
        let work = |tally: &mut Tally| {
            runs.fetch_add(1, Relaxed);
            let started = Instant::now();
            while self == Self::Computes && started.elapsed() < Duration::from_millis(5) {
                spin_loop();
            }
            tally.raise()
        };
        store.repository().modify(&HOT, work).await.map(drop)
    }

    async fn transact(self, tx: Transaction, call: u64, runs: &AtomicU64) -> Result<(), Error> {
        runs.fetch_add(1, Relaxed);
        let hot = if self == Self::TwoHotThenCold { call * 7 % SEVERAL } else { HOT };
        let number = tx.modify(&hot, Tally::raise).await?;
        let cold = match self {
            Self::NumbersAnInvoice => return tx.create(Tally::empty(number)).await,
            Self::ReadsWhatItNumbered => number..=number,
            Self::HotThenThreeCold => 3 * call + 1..=3 * call + 3,
            Self::TwoHotThenCold => {
                // The hot keys are in rings of six.
                tx.modify(&(hot / 6 * 6 + (hot + 1) % 6), Tally::raise).await?;
                SEVERAL + call..=SEVERAL + call
            }
            _ => {
                tokio::time::sleep(Duration::from_millis(1)).await;
                call + 1..=call + 1
            }
        };
        for id in cold {
            tx.modify(&id, Tally::raise).await?;
        }
        Ok(())
    }
}

impl Tally {
    fn empty(id: u64) -> Self {
        Self { id, count: 0, padding: String::new() }
    }

    fn raise(&mut self) -> u64 {
        self.count += 1;
        self.count
    }
}
