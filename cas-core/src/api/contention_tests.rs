//! Nobody starves, shown in virtual time: the stores are a millisecond apart, and closures take only
//! the time that they sleep, so the figures do not depend on the machine.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::api::MemoryStore;
use crate::backend::{
    Backend, Commit, CommitOutcome, Found, KeyPrefix, Lookup, ScanPage, TurnOutcome, TurnRequest,
};
use crate::entity::Versioned;
use crate::model::{Error, Key, Record, Result, Settings, Stats};
use crate::store::{StoreHandle, Transaction};

const ROUND_TRIP: Duration = Duration::from_millis(1);
const COLD_KEYS: u32 = 10_000;

#[derive(Versioned, Clone)]
struct Counter {
    id: u32,
    count: u64,
}

/// A store whose every answer takes a round trip.
struct Distant(MemoryStore, Duration);

impl Distant {
    async fn delayed<T>(&self, answer: impl Future<Output = T>) -> T {
        let answer = answer.await;
        sleep(self.1).await;
        answer
    }
}

#[async_trait]
impl Backend for Distant {
    async fn read(&self, keys: &[Key]) -> Vec<Result<Record>> {
        self.delayed(self.0.backend().read(keys)).await
    }

    async fn commit(&self, commits: &[Commit], replicas: u32) -> Vec<Result<CommitOutcome>> {
        self.delayed(self.0.backend().commit(commits, replicas)).await
    }

    async fn turn(&self, requests: &[TurnRequest]) -> Vec<Result<TurnOutcome>> {
        self.delayed(self.0.backend().turn(requests)).await
    }

    async fn look_up(&self, lookups: &[Lookup<'_>]) -> Vec<Result<Found>> {
        self.0.backend().look_up(lookups).await
    }

    async fn time_to_live(&self, key: &Key) -> Result<Option<Duration>> {
        self.0.backend().time_to_live(key).await
    }

    async fn scan(&self, prefix: &KeyPrefix, cursor: Option<&str>) -> Result<ScanPage> {
        self.0.backend().scan(prefix, cursor).await
    }

    async fn check_health(&self, replicas: u32) -> Result<()> {
        self.0.backend().check_health(replicas).await
    }
}

#[derive(Clone, Copy, Debug)]
enum Work {
    Update,
    Transfer,
    SlowUpdate,
    SlowTransfer,
    Locked,
    /// A transaction on a busy key and a new one.
    Sale,
    /// A transfer that also writes one of very many other keys.
    Purchase,
    /// A transfer under a new request key.
    Request,
}

impl Work {
    /// Makes one call, and says how much it added.
    async fn call(self, store: &StoreHandle, keys: u32, random: &mut fastrand::Rng) -> Result<u64> {
        let (id, counters) = (random.u32(..keys), store.repository::<Counter>());
        let add = |counter: &mut Counter| counter.count += 1;
        let think = || sleep(Duration::from_millis(5));
        let add_slowly = async |old: Counter| {
            think().await;
            Ok::<_, Error>(Counter { count: old.count + 1, ..old })
        };
        match self {
            Self::Update => counters.modify(&id, add).await.map(|_| 1),
            Self::SlowUpdate => counters.update_async(&id, add_slowly).await.map(|_| 1),
            Self::Locked => counters.update_locked(&id, add_slowly).await.map(|_| 1),
            Self::Sale => {
                let receipt = Counter { id: random.u32(keys..), count: 0 };
                let sale = store.transaction(async |tx| {
                    tx.modify(&id, add).await?;
                    tx.put(receipt.clone()).await.map(|()| 1)
                });
                sale.await
            }
            Self::Purchase | Self::Request => {
                let (other, buyer) = ((id + 1) % keys, random.u32(keys..keys + COLD_KEYS));
                let buy = async |tx: Transaction| {
                    try_join(tx.modify(&id, add), tx.modify(&other, add)).await?;
                    if let Self::Purchase = self {
                        tx.modify(&buyer, add).await?;
                    }
                    Ok(2)
                };
                match self {
                    Self::Purchase => store.transaction(buy).await,
                    _ => store.transaction_once(random.u64(..).to_string(), buy).await,
                }
            }
            Self::Transfer | Self::SlowTransfer => {
                let other = (id + random.u32(1..keys)) % keys;
                let transfer = store.transaction(async |tx| {
                    try_join(tx.modify(&id, add), tx.modify(&other, add)).await?;
                    if let Self::SlowTransfer = self {
                        think().await;
                    }
                    Ok(2)
                });
                transfer.await
            }
        }
    }
}

async fn contend(keys: u32, stores: usize, works: &[(Work, usize)], slowest_allowed_ms: u64) {
    contend_across(ROUND_TRIP, keys, stores, works, slowest_allowed_ms).await;
}

/// Runs each work in a loop, on the stores in turn, and checks the sum and the slowest call.
async fn contend_across(
    round_trip: Duration,
    keys: u32,
    stores: usize,
    works: &[(Work, usize)],
    slowest_allowed_ms: u64,
) {
    fastrand::seed(7);
    let memory = MemoryStore::new();
    let counters = memory.repository::<Counter>();
    let has_buyers = works.iter().any(|(work, _)| matches!(work, Work::Purchase));
    let ids = 0..if has_buyers { keys + COLD_KEYS } else { keys };
    counters.create_many(ids.map(|id| Counter { id, count: 0 })).await;
    let open =
        |_| StoreHandle::new(Distant(memory.clone(), round_trip), Settings::default()).unwrap();
    let stores: Vec<StoreHandle> = (0..stores).map(open).collect();
    let end = Instant::now() + Duration::from_millis(slowest_allowed_ms * 3 / 2);
    let mut tasks = JoinSet::new();
    let each_task = works.iter().flat_map(|&(work, tasks)| std::iter::repeat_n(work, tasks));
    for (seed, (work, store)) in (0..).zip(each_task.zip(stores.into_iter().cycle())) {
        tasks.spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut added, mut slowest) = (0, Duration::ZERO);
            while Instant::now() < end {
                let began = Instant::now();
                added += work.call(&store, keys, &mut random).await.unwrap();
                slowest = slowest.max(began.elapsed());
            }
            (added, slowest)
        });
    }
    let (added, slowest): (Vec<u64>, Vec<Duration>) = tasks.join_all().await.into_iter().unzip();
    let ids: Vec<u32> = (0..keys).collect();
    let stored =
        counters.get_many(&ids).await.into_iter().map(|got| got.unwrap().unwrap().value.count);
    assert_eq!(stored.sum::<u64>(), added.iter().sum::<u64>());
    let slowest = slowest.into_iter().max().unwrap();
    assert!(slowest <= Duration::from_millis(slowest_allowed_ms), "a call took {slowest:?}");
}

#[tokio::test(start_paused = true)]
async fn stores_on_one_key_take_turns() {
    contend(1, 8, &[(Work::Update, 256)], 250).await;
    contend(1, 16, &[(Work::Update, 16)], 250).await;
    contend(1, 4, &[(Work::Update, 1000)], 200).await;
}

#[tokio::test(start_paused = true)]
async fn a_large_fleet_on_one_key_is_served_in_one_round() {
    contend(1, 100, &[(Work::Update, 400)], 1500).await;
}

#[tokio::test(start_paused = true)]
async fn transactions_on_few_keys_take_turns() {
    contend(10, 8, &[(Work::Transfer, 256)], 250).await;
    contend(100, 8, &[(Work::Transfer, 256)], 400).await;
}

#[tokio::test(start_paused = true)]
async fn transactions_share_turns_though_each_has_a_request_key() {
    contend(48, 3, &[(Work::Request, 600)], 800).await;
}

#[tokio::test(start_paused = true)]
async fn transactions_share_turns_though_each_has_a_key_of_its_own() {
    contend(48, 3, &[(Work::Purchase, 600)], 800).await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_closure_gets_through_among_fast_writers() {
    for stores in [1, 4] {
        contend(1, stores, &[(Work::SlowUpdate, 1), (Work::Update, 32)], 150).await;
        contend(2, stores, &[(Work::SlowTransfer, 1), (Work::Update, 32)], 150).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_line_of_lockers_is_served_in_order_and_without_gaps() {
    contend(1, 1, &[(Work::Locked, 100)], 1200).await;
}

#[tokio::test(start_paused = true)]
async fn slow_closures_get_through_among_each_other() {
    for stores in [1, 4] {
        for work in [Work::SlowUpdate, Work::Locked] {
            contend(1, stores, &[(work, 16)], 400).await;
        }
        contend(2, stores, &[(Work::SlowTransfer, 16)], 400).await;
        contend(2, stores, &[(Work::Locked, 8), (Work::Transfer, 8), (Work::Update, 8)], 400).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_crowd_shares_its_turns_however_far_away_the_server_is() {
    for (round_trip_ms, slowest_allowed_ms) in [(1, 150), (25, 1200), (60, 3000)] {
        let round_trip = Duration::from_millis(round_trip_ms);
        contend_across(round_trip, 6, 3, &[(Work::Sale, 192)], slowest_allowed_ms).await;
    }
}

/// How long `tasks` take for 20 updates each, on `keys` keys that they keep to.
async fn time_in_one_store(tasks: u32, keys: u32) -> (Duration, Stats) {
    let store = StoreHandle::new(Distant(MemoryStore::new(), ROUND_TRIP), Settings::default());
    let counters = store.unwrap().repository::<Counter>();
    counters.create_many((0..keys).map(|id| Counter { id, count: 0 })).await;
    let (began, mut all) = (Instant::now(), JoinSet::new());
    for task in 0..tasks {
        let counters = counters.clone();
        all.spawn(async move {
            for _ in 0..20 {
                counters.modify(&(task % keys), |counter| counter.count += 1).await.unwrap();
            }
        });
    }
    all.join_all().await;
    (began.elapsed(), counters.stats())
}

#[tokio::test(start_paused = true)]
async fn a_quick_crowd_takes_one_round_trip_for_each_call() {
    for (tasks, keys) in [(32, 1), (200, 1), (64, 2)] {
        let (time, stats) = time_in_one_store(tasks, keys).await;
        assert!(time <= 22 * ROUND_TRIP, "{tasks} tasks took {time:?}: {stats:?}");
    }
}
