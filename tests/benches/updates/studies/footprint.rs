//! Memory on the server and in the client.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cas_core::{Repo, Settings};
use cas_redis::RedisStore;
use futures_util::TryStreamExt;
use memory_stats::memory_stats;
use tokio::task::JoinSet;

use super::{Lines, line};
use crate::account::Account;
use crate::library::{Hash, Layout};
use crate::measure::Trial;

const ENTITIES: u64 = 1_000_000;
const FEW_WAITING: u64 = 5_000;
const MANY_WAITING: u64 = 50_000;

/// Resident memory shows growth only past what the process has held before, so the order matters,
/// and this study is best run by itself.
pub(super) async fn measure(trial: &Trial<'_>) -> Result<Lines> {
    // What recent records free as they are forgotten would hide the growth that is measured here.
    let builder =
        RedisStore::builder(&trial.site.url).settings(Settings::default().recent_records(0));
    let repo = builder.connect().await?.repository::<Hash>();
    let server = trial.site.server();
    let used = async || {
        server.query::<redis::InfoDict>(&["INFO", "memory"]).await.get::<u64>("used_memory")
    };
    let empty = used().await.context("no `used_memory`")?;
    for first in (0..ENTITIES).step_by(1000) {
        let accounts = (first..first + 1000).map(|id| Hash::new(Account::new(id, trial.workload)));
        repo.create_many(accounts).await.into_iter().try_for_each(|created| created.map(drop))?;
    }
    let per_entity = (used().await.context("no `used_memory`")? - empty) / ENTITIES;
    let (scan_time, scan_growth) = scan(&repo).await?;

    server.pause();
    let before = resident()?;
    let update = |id| {
        let repo = repo.clone();
        async move { repo.modify(&id, |account| *account.balance() += 1).await.map(drop) }
    };
    let (mut calls, mut per_call) = (JoinSet::new(), Vec::new());
    for waiting in [FEW_WAITING, MANY_WAITING] {
        calls.extend((calls.len() as u64..waiting).map(update));
        tokio::time::sleep(Duration::from_millis(300)).await;
        per_call.push(format!("{} B", resident()?.saturating_sub(before) / waiting));
    }
    server.resume();
    calls.join_all().await.into_iter().collect::<Result<(), _>>()?;

    Ok(vec![
        line(["Measure", "Result"]),
        line(["Server memory for each entity", &format!("{per_entity} B")]),
        line(["Client memory for each of 5,000 waiting calls, with its task", &per_call[0]]),
        line(["The same for each of 50,000", &per_call[1]]),
        line(["Scan of 1,000,000 entities", &format!("{scan_time:.1?}")]),
        line(["Growth of client memory during that scan", &format!("{} KiB", scan_growth >> 10)]),
    ])
}

async fn scan(repo: &Repo<Hash>) -> Result<(Duration, u64)> {
    let (started, before) = (Instant::now(), resident()?);
    let (mut entities, mut found, mut peak) = (repo.scan(), 0, before);
    while entities.try_next().await?.is_some() {
        found += 1;
        if found % 50_000 == 0 {
            peak = peak.max(resident()?);
        }
    }
    ensure!(found >= ENTITIES, "the scan found only {found} entities");
    Ok((started.elapsed(), peak - before))
}

fn resident() -> Result<u64> {
    Ok(memory_stats().context("cannot read this process's memory")?.physical_mem as u64)
}
