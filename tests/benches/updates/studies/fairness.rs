//! How long a slow closure takes to get through among fast writers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cas_core::Repo;
use cas_redis::RedisStore;
use tokio::task::JoinSet;

use super::{Lines, line};
use crate::account::Account;
use crate::library::{Hash, Layout};
use crate::measure::Trial;

const SLOW_CLOSURE: Duration = Duration::from_millis(5);
const SLOW_CALLS: usize = 40;
const TASKS_PER_STORE: usize = 32;

pub(super) async fn measure(trial: &Trial<'_>) -> Result<Lines> {
    let mut lines = vec![line(["A 5 ms closure among fast writers", "Median", "Slowest"])];
    for (name, own, others) in
        [("32 in its own store", 1, 0), ("224 in 7 other stores", 0, 7), ("256 in both", 1, 7)]
    {
        let mut times = contend(trial, own, others).await?;
        times.sort();
        let (median, slowest) = (times[SLOW_CALLS / 2], times[SLOW_CALLS - 1]);
        lines.push(vec![name.to_owned(), format!("{median:.0?}"), format!("{slowest:.0?}")]);
    }
    Ok(lines)
}

async fn contend(trial: &Trial<'_>, own: usize, others: usize) -> Result<Vec<Duration>> {
    let open =
        async || anyhow::Ok(RedisStore::connect(&trial.site.url).await?.repository::<Hash>());
    let slow = open().await?;
    slow.put(Hash::new(Account::new(0, trial.workload))).await?;
    let mut repos = vec![slow.clone(); own];
    for _ in 0..others {
        repos.push(open().await?);
    }
    let stop = Arc::new(AtomicBool::new(false));
    let tasks = repos.iter().cycle().take(repos.len() * TASKS_PER_STORE);
    let writers: JoinSet<_> =
        tasks.map(|repo| write_until(repo.clone(), Arc::clone(&stop))).collect();
    let mut times = Vec::new();
    for _ in 0..SLOW_CALLS {
        let started = Instant::now();
        let add_slowly = |account: &mut Hash| {
            std::thread::sleep(SLOW_CLOSURE);
            *account.balance() += 1;
        };
        slow.modify(&0, add_slowly).await?;
        times.push(started.elapsed());
        // Lets the fast writers take the key back.
        tokio::time::sleep(10 * SLOW_CLOSURE).await;
    }
    stop.store(true, Ordering::Relaxed);
    let fast_calls: i64 = writers.join_all().await.into_iter().sum::<Result<_>>()?;
    let stored = *slow.get(&0).await?.context("no such account")?.value.balance();
    ensure!(stored == fast_calls + SLOW_CALLS as i64, "the sum is wrong");
    Ok(times)
}

async fn write_until(repo: Repo<Hash>, stop: Arc<AtomicBool>) -> Result<i64> {
    let mut calls = 0;
    while !stop.load(Ordering::Relaxed) {
        repo.modify(&0, |account| *account.balance() += 1).await?;
        calls += 1;
    }
    Ok(calls)
}
