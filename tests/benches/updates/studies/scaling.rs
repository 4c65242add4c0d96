//! How the time of a job grows with ten times the keys or the tasks.

use std::time::Instant;

use anyhow::Result;
use cas_core::Repo;
use cas_redis::RedisStore;
use tokio::task::JoinSet;

use super::{Lines, line, median};
use crate::account::Account;
use crate::library::{Hash, Layout};
use crate::measure::Trial;

/// The largest is as many calls as may wait on a store.
const SIZES: [u64; 3] = [1_000, 10_000, 100_000];

#[derive(Clone, Copy)]
enum Job {
    Bulk,
    TasksOnOwnKeys,
    TasksOnOneKey,
}

pub(super) async fn measure(trial: &Trial<'_>, rounds: usize) -> Result<Lines> {
    let repo = RedisStore::connect(&trial.site.url).await?.repository::<Hash>();
    let accounts = (0..SIZES[2]).map(|id| Hash::new(Account::new(id, trial.workload)));
    repo.create_many(accounts).await.into_iter().try_for_each(|created| created.map(drop))?;

    let mut lines = vec![line(["Time for this many updates", "1,000", "10,000", "100,000"])];
    for (name, job) in [
        ("`update_many`, each on its own key", Job::Bulk),
        ("As many tasks at once, each on its own key", Job::TasksOnOwnKeys),
        ("As many tasks at once, all on one key", Job::TasksOnOneKey),
    ] {
        let mut times = SIZES.map(|_| Vec::new());
        for _ in 0..rounds {
            for (size, times) in SIZES.into_iter().zip(&mut times) {
                let started = Instant::now();
                run(&repo, job, size).await?;
                times.push(started.elapsed());
            }
        }
        let times = times.map(|times| format!("{:.1?}", median(times)));
        lines.push([name.to_owned()].into_iter().chain(times).collect());
    }
    Ok(lines)
}

async fn run(repo: &Repo<Hash>, job: Job, size: u64) -> Result<()> {
    let credit = |mut account: Hash| {
        *account.balance() += 1;
        account
    };
    let task = |id| {
        let repo = repo.clone();
        async move { repo.update_with(&id, credit).await }
    };
    let ids: Vec<u64> = (0..size).collect();
    let saved = match job {
        Job::Bulk => repo.update_many(&ids, credit).await,
        Job::TasksOnOwnKeys => JoinSet::from_iter((0..size).map(task)).join_all().await,
        Job::TasksOnOneKey => JoinSet::from_iter((0..size).map(|_| task(0))).join_all().await,
    };
    Ok(saved.into_iter().try_for_each(|saved| saved.map(drop))?)
}
