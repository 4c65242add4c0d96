//! The delay from a commit to its watchers, against a hand-written watcher with `CLIENT TRACKING`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cas_core::Repo;
use cas_redis::RedisStore;
use futures_util::StreamExt;
use redis::{AsyncConnectionConfig, Client, Cmd, PushKind};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Lines, line};
use crate::account::Account;
use crate::library::{Hash, Layout};
use crate::measure::Trial;
use crate::peers::key;

const COMMITS: u64 = 100;
/// Lets each commit find the watchers at rest.
const PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
enum Way {
    ByHand,
    Tracking,
    Polling,
}

/// Each with its number of entities, and of watchers for each entity.
const CASES: [(&str, Way, u64, u64); 5] = [
    ("1, by hand", Way::ByHand, 1, 1),
    ("1", Way::Tracking, 1, 1),
    ("10,000 of as many entities", Way::Tracking, 10_000, 1),
    ("10,000 of one entity, until the last", Way::Tracking, 1, 10_000),
    ("1, with tracking denied", Way::Polling, 1, 1),
];

pub(super) async fn measure(trial: &Trial<'_>, rounds: usize) -> Result<Lines> {
    let denied = ["ACL", "SETUSER", "poller", "on", ">secret", "~*", "+@all", "-client"];
    trial.site.server().run(&denied).await;
    let writer = RedisStore::connect(&trial.site.url).await?.repository::<Hash>();
    let accounts = (0..10_000).map(|id| Hash::new(Account::new(id, trial.workload)));
    ensure!(writer.put_many(accounts).await.iter().all(Result::is_ok), "an account was not stored");

    let mut delays = CASES.map(|_| Vec::new());
    for _ in 0..rounds {
        for ((_, way, entities, each), delays) in CASES.into_iter().zip(&mut delays) {
            delays.extend(time(&trial.site.url, &writer, way, entities, each).await?);
        }
    }
    delays.iter_mut().for_each(|delays| delays.sort());
    let percentile = |case: usize, rank: usize| delays[case][delays[case].len() * rank / 100];
    let mut lines = vec![line(["Watchers", "Median from sending the commit", "p99", "vs by hand"])];
    for (case, (name, ..)) in CASES.into_iter().enumerate() {
        let (median, worst) = (percentile(case, 50), percentile(case, 99));
        let ratio = format!("{:.1}x", median.div_duration_f64(percentile(0, 50)));
        lines.push(line([name, &format!("{median:.1?}"), &format!("{worst:.1?}"), &ratio]));
    }
    Ok(lines)
}

async fn time(
    url: &str,
    writer: &Repo<Hash>,
    way: Way,
    entities: u64,
    each: u64,
) -> Result<Vec<Duration>> {
    let ((seen, mut sightings), mut watchers) = (mpsc::unbounded_channel(), JoinSet::new());
    let store = match way {
        Way::Polling => RedisStore::connect(&url.replace("://", "://poller:secret@")).await?,
        Way::ByHand | Way::Tracking => RedisStore::connect(url).await?,
    };
    for id in (0..entities * each).map(|place| place % entities) {
        match way {
            Way::ByHand => watchers.spawn(by_hand(url.to_owned(), id, seen.clone())),
            _ => watchers.spawn(by_library(store.repository(), id, seen.clone())),
        };
    }
    let mut last_of = async |count: u64| {
        let mut last = None;
        for _ in 0..count {
            last = sightings.recv().await;
        }
        last.context("the watchers have ended")
    };
    drop(seen);
    last_of(entities * each).await?;

    let mut delays = Vec::new();
    for id in (0..COMMITS).map(|commit| commit % entities) {
        sleep(PAUSE).await;
        let sent = Instant::now();
        writer.increment(&id, Hash::BALANCE.plus(1)).await?;
        delays.push(last_of(each).await? - sent);
    }
    watchers.shutdown().await;
    store.close().await;
    Ok(delays)
}

async fn by_library(accounts: Repo<Hash>, id: u64, seen: UnboundedSender<Instant>) -> Result<()> {
    let mut states = accounts.watch(&id);
    while let Some(state) = states.next().await {
        state?;
        seen.send(Instant::now())?;
    }
    Ok(())
}

/// The least that works: no reconnects, no expiry and no decoding.
async fn by_hand(url: String, id: u64, seen: UnboundedSender<Instant>) -> Result<()> {
    let (sender, mut pushes) = mpsc::unbounded_channel();
    let config = AsyncConnectionConfig::new().set_response_timeout(None).set_push_sender(sender);
    let client = Client::open(format!("{url}?protocol=resp3"))?;
    let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
    redis::cmd("CLIENT").arg("TRACKING").arg("ON").exec_async(&mut connection).await?;
    loop {
        Cmd::hgetall(key(id)).exec_async(&mut connection).await?;
        seen.send(Instant::now())?;
        ensure!(pushes.recv().await.is_some_and(|push| push.kind == PushKind::Invalidate));
    }
}
