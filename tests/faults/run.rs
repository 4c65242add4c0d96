//! One run: calls and faults on one topology, then the verdict.

use std::env;
use std::str::FromStr;

use cas_core::{ErrorKind, Key, Settings, StoreHandle};
use cas_redis::{Builder, RedisStore};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::sync::Semaphore;

use crate::cached::CachedReaders;
use crate::indexes::Indexed;
use crate::migration::{self, Migrations};
use crate::mirror::Mirror;
use crate::nemesis::{Nemesis, RESPONSE_TIMEOUT, STORES, WATCH_STORE, partitioned};
use crate::report::Report;
use crate::requests::Requests;
use crate::scanner::Scanner;
use crate::strings::{self, Strings};
use crate::verdict::Judge;
use crate::watchers::Watchers;
use crate::workers::{self, Workers};
use crate::workload::{RedisOutsider, Workload};

/// The store that remembers no recent records.
const FORGETFUL_STORE: usize = 2;
const CONNECTION_TRIES: u32 = 100;

/// Unoptimized, one run keeps two cores busy. Three at once would spend most of their time on timeouts.
static RUNS_AT_ONCE: Semaphore = Semaphore::const_new(if cfg!(debug_assertions) { 1 } else { 3 });

/// The number in the environment variable `name`, if that is set.
fn setting<T: FromStr>(name: &str) -> Option<T> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

/// The source of every choice in a run. How tasks and servers interleave is not among them.
pub fn seeded(name: &str) -> Rng {
    let seed = setting("FAULTS_SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("{name}: FAULTS_SEED={seed}");
    Rng::with_seed(seed)
}

/// The least number of faults in a run.
pub fn fault_count() -> usize {
    setting("FAULTS_COUNT").unwrap_or(15)
}

pub async fn run<N: Nemesis>() {
    let _permit = RUNS_AT_ONCE.acquire().await;
    let mut rng = seeded(N::NAME);
    let calls = setting("FAULTS_CALLS").unwrap_or(4_000);
    let faults = schedule(N::FAULTS, fault_count(), &mut rng);
    let mut nemesis = N::set_up(&mut rng).await;
    let (mut stores, mut twins) = (Vec::new(), Vec::new());
    for index in 0..STORES {
        stores.push(StoreHandle::from(connect(&nemesis, index).await));
        twins.push(StoreHandle::from(connect_with(&nemesis, index, partitioned()).await));
    }

    let mut report = Report::begin(N::NAME);
    let mut judge = Judge::default();
    let scanner = Scanner::start(&stores[0]).await;
    let outsider = RedisOutsider::new(connect(&nemesis, 0).await, N::REPLICAS);
    let workload = Workload::start(&stores, Box::new(outsider), &mut rng);
    let migrations = Migrations::start(&stores);
    let watchers = Watchers::start(&stores);
    let mut cached = CachedReaders::start(&stores);
    let requests = [Requests::start(&stores, false), Requests::start(&twins, true)];
    let indexed = Indexed::start(&stores, &mut rng);
    let strings = Strings::start(&stores, &mut rng);
    let builders = [0, WATCH_STORE].map(|index| builder(&nemesis, index, partitioned()));
    let workers = Workers::start(&twins, builders.into(), &mut rng);
    let mut mirror = Mirror::start(&twins, &mut rng);
    workers.have_all_joined().await;
    workload.recover().await;
    for (index, &fault) in faults.iter().enumerate() {
        nemesis.prepare(fault).await;
        watchers.assert_none_went_back();
        let (began, struck) = (workload.now(), tokio::time::Instant::now());
        nemesis.strike(fault, &workload, &mut rng).await;
        workload.recover().await;
        if N::is_failover(fault) {
            judge.failovers.push(began..workload.now());
            watchers.excuse_failover().await;
            cached.excuse_failover(struck);
        }
        report.count_fault(fault);
        workload.reach(calls * (index + 1) / faults.len()).await;
    }
    nemesis.relent().await;
    watchers.catch_up().await;
    watchers.assert_none_went_back();
    drop(watchers);
    cached.stop();
    let scans = scanner.stop().await;
    let finished = workload.stop().await;
    let scopes = migrations.stop().await;
    let answered = join_all(requests.map(Requests::stop)).await;
    let indexed = indexed.stop().await;
    let additions = strings.stop().await;
    let jobs = workers.stop().await;
    mirror.stop().await;
    // Closing waits for the commits of calls that were dropped.
    for store in stores.iter().chain(&twins) {
        store.close().await;
    }

    let read_outbox = async |key: &Key| {
        let range = ["XRANGE", key.as_str(), "-", "+"];
        let entries: Vec<redis::Value> = nemesis.home_of(key.as_str()).await.query(&range).await;
        entries.into_iter().map(body_of).collect()
    };
    let auditor = StoreHandle::from(connect(&nemesis, 0).await);
    let histories = finished.audit(&auditor, read_outbox).await;
    migration::audit(&auditor, scopes, !judge.failovers.is_empty()).await;
    let twin = StoreHandle::from(connect_with(&nemesis, 0, partitioned()).await);
    for (answered, store) in answered.into_iter().zip([&auditor, &twin]) {
        answered.audit(store, read_outbox).await;
    }
    indexed.conclude(&auditor).await;
    strings::audit(&auditor, &additions).await;
    workers::audit(&twin, &jobs).await;
    mirror.audit(&twin, !judge.failovers.is_empty()).await;
    drop(nemesis);
    report.count_calls(&histories, &judge, stores.iter().map(StoreHandle::stats).sum());
    println!("{report}  scans: {scans:?}");
    scans.assert_nothing_was_skipped();
    if let Some(violation) = histories.iter().flat_map(|history| judge.violations(history)).next() {
        panic!("{violation}");
    }
    println!("  the hardest history took {} states", judge.most_states.get());
    report.assert_not_vacuous();
}

/// At least `count` faults by their weights, and at least one of each, in any order.
fn schedule<F: Copy>(faults: &[(F, usize)], count: usize, rng: &mut Rng) -> Vec<F> {
    let total: usize = faults.iter().map(|(_, weight)| weight).sum();
    let times = |weight: usize| (count * weight).div_ceil(total).max(1);
    let mut schedule: Vec<_> =
        faults.iter().flat_map(|&(fault, weight)| vec![fault; times(weight)]).collect();
    rng.shuffle(&mut schedule);
    schedule
}

fn builder<N: Nemesis>(nemesis: &N, index: usize, settings: Settings) -> Builder {
    let mut settings = settings.replicas(N::REPLICAS);
    if index == FORGETFUL_STORE {
        settings = settings.recent_records(0);
    }
    builder_for(&nemesis.url_for(index), settings, index == WATCH_STORE)
}

fn builder_for(url: &str, settings: Settings, uses_watch: bool) -> Builder {
    let builder = RedisStore::builder(url)
        .settings(settings)
        .response_timeout(RESPONSE_TIMEOUT)
        .replication_timeout(RESPONSE_TIMEOUT);
    if uses_watch { builder.commit_with_watch() } else { builder }
}

async fn connect<N: Nemesis>(nemesis: &N, index: usize) -> RedisStore {
    connect_with(nemesis, index, Settings::default()).await
}

async fn connect_with<N: Nemesis>(nemesis: &N, index: usize, settings: Settings) -> RedisStore {
    connect_by(builder(nemesis, index, settings)).await
}

/// A store for a run that has no nemesis.
pub async fn connect_to(url: &str, settings: Settings, uses_watch: bool) -> StoreHandle {
    connect_by(builder_for(url, settings, uses_watch)).await.into()
}

async fn connect_by(builder: Builder) -> RedisStore {
    // On a loaded machine the short timeout can fail a first connection.
    let mut tries = 1..CONNECTION_TRIES;
    loop {
        match builder.clone().connect().await {
            Err(error) if error.kind() == ErrorKind::Unavailable && tries.next().is_some() => {}
            connected => return connected.expect("the store connects"),
        }
    }
}

fn body_of(entry: redis::Value) -> Vec<u8> {
    let (_id, (_field, body)): (String, (String, Vec<u8>)) =
        redis::from_redis_value(entry).expect("an entry has one field");
    body
}
