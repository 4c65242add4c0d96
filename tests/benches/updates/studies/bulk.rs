//! The bulk methods and `scan`, against hand-written pipelines on the same kind of hash.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use cas_core::Repository;
use cas_redis::RedisStore;
use futures_util::TryStreamExt;

use super::{Lines, line, median};
use crate::account::Account;
use crate::library::{Hash, Layout};
use crate::measure::Trial;
use crate::peers::{Plain, key};

const ENTITIES: u64 = 100_000;
const PIPELINE: usize = 1000;
const STEPS: [Step; 5] = [Step::Create, Step::Get, Step::Scan, Step::Put, Step::Delete];

#[derive(Clone, Copy, Debug)]
enum Step {
    Create,
    Get,
    Scan,
    Put,
    Delete,
}

pub(super) async fn compare(trial: &Trial<'_>, rounds: usize) -> Result<Lines> {
    let repo = RedisStore::connect(&trial.site.url).await?.repository::<Hash>();
    let shared: Arc<dyn Repository<Hash>> = Arc::new(repo.clone());
    let plain = Plain::connect(trial).await?;
    let accounts = |balance| {
        (0..ENTITIES).map(move |id| Account { balance, ..Account::new(id, trial.workload) })
    };
    let mut times = STEPS.map(|_| [Vec::new(), Vec::new(), Vec::new()]);
    for _ in 0..rounds {
        for way in 0..3 {
            for (step, times) in STEPS.into_iter().zip(&mut times) {
                let accounts: Vec<Account> = accounts(step as i64).collect();
                let started = Instant::now();
                let done = match way {
                    0 => by_library(&repo, step, accounts).await?,
                    1 => by_library(&shared, step, accounts).await?,
                    _ => by_hand(&plain, step, accounts).await?,
                };
                times[way].push(started.elapsed());
                ensure!(done as u64 == ENTITIES, "{step:?} dealt with {done} entities");
            }
        }
    }
    let mut lines = vec![line([
        "100,000 entities",
        "cas",
        "As a trait object",
        "Pipeline",
        "Time vs pipeline",
    ])];
    for (step, times) in STEPS.into_iter().zip(times) {
        let [ours, shared, theirs] = times.map(median);
        let ratio = format!("{:.2}x", ours.div_duration_f64(theirs));
        lines.push(vec![
            format!("{step:?}"),
            format!("{ours:.0?}"),
            format!("{shared:.0?}"),
            format!("{theirs:.0?}"),
            ratio,
        ]);
    }
    Ok(lines)
}

async fn by_library(
    repo: &impl Repository<Hash>,
    step: Step,
    accounts: Vec<Account>,
) -> Result<usize> {
    fn count<T>(results: Vec<cas_core::Result<T>>, done: impl Fn(T) -> bool) -> Result<usize> {
        results.into_iter().map(|result| Ok(usize::from(done(result?)))).sum()
    }
    let ids: Vec<u64> = accounts.iter().map(|account| account.id).collect();
    let values = accounts.into_iter().map(Hash::new);
    match step {
        Step::Create => count(repo.create_many(values).await, |_| true),
        Step::Get => count(repo.get_many(&ids).await, |entity| entity.is_some()),
        Step::Scan => Ok(repo.scan().try_fold(0, async |found, _| Ok(found + 1)).await?),
        Step::Put => count(repo.put_many(values).await, |stored| stored.version.number() == 2),
        Step::Delete => count(repo.delete_many(&ids).await, |existed| existed),
    }
}

async fn by_hand(plain: &Plain, step: Step, accounts: Vec<Account>) -> Result<usize> {
    let (mut done, mut found) = (0, Vec::new());
    for chunk in accounts.chunks(PIPELINE) {
        let keys = chunk.iter().map(|account| key(account.id));
        match step {
            Step::Create | Step::Put => {
                let must_be_new = matches!(step, Step::Create);
                done += plain
                    .count(chunk.iter().map(|account| plain.write(account, must_be_new)))
                    .await?;
            }
            Step::Get => found.extend(plain.read_many(keys).await?),
            Step::Delete => done += plain.count(keys.map(|key| Ok(redis::Cmd::del(key)))).await?,
            Step::Scan => return scan_by_hand(plain).await,
        }
    }
    Ok(done + found.len())
}

async fn scan_by_hand(plain: &Plain) -> Result<usize> {
    let (mut cursor, mut found) = (0, 0);
    loop {
        let keys;
        (cursor, keys) = plain.keys(cursor).await?;
        found += plain.read_many(keys.into_iter()).await?.len();
        if cursor == 0 {
            return Ok(found);
        }
    }
}
