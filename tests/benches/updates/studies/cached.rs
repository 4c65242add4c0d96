//! `cached().get`, against `HGETALL` by redis-rs without and with its own client-side cache.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cas_core::Repository;
use cas_redis::RedisStore;
use futures_util::future::try_join_all;

use super::{Lines, line};
use crate::account::Account;
use crate::contender::Contender;
use crate::library::{Hash, Layout};
use crate::measure::Trial;
use crate::peers::Plain;
use crate::report::with_commas;
use crate::workload::Workload;

const TASKS: usize = 64;
/// So many reads share one look at the clock, which would be a tenth of a hit.
const READS_IN_A_ROW: u64 = 16;

/// Keys, and the bytes that each entity is padded by.
const ROWS: [(u64, usize); 4] = [(1000, 0), (50_000, 0), (1000, 10 << 10), (500_000, 0)];

pub(super) async fn compare(trial: &Trial<'_>, rounds: usize) -> Result<Lines> {
    let heading =
        ["Keys", "Padding", "`HGETALL`", "Its cache", "`get`", "`cached`", "`dyn`", "vs `HGETALL`"];
    let mut lines = vec![line(heading)];
    for (keys, padding) in ROWS {
        trial.site.clear().await;
        let repo = RedisStore::connect(&trial.site.url).await?.repository::<Hash>();
        let workload = Workload { padding, ..*trial.workload };
        let accounts = (0..keys).map(|id| Hash::new(Account::new(id, &workload)));
        repo.create_many(accounts).await.into_iter().try_for_each(|it| it.map(drop))?;
        let (plain, caching) = (Plain::connect(trial).await?, Plain::caching(trial).await?);
        let (plain, caching) = (Arc::new(plain), Arc::new(caching));
        let shared: Arc<dyn Repository<Hash>> = Arc::new(repo.cached());

        let mut rates = [const { Vec::new() }; 5];
        // The first round fills the caches.
        for _ in 0..=rounds {
            let reading = Reading { keys, duration: trial.duration };
            rates[0].push(reading.by_hand(&plain).await?);
            rates[1].push(reading.by_hand(&caching).await?);
            rates[2].push(reading.through(&repo).await?);
            rates[3].push(reading.through(&repo.cached()).await?);
            rates[4].push(reading.through(&shared).await?);
        }
        let rates = rates.map(|mut rates| *rates[1..].select_nth_unstable(rounds / 2).1);
        let ratio = format!("{:.1}x", rates[3] as f64 / rates[0] as f64);
        let [plain, caching, get, cached, shared] = rates.map(with_commas);
        let (keys, padding) = (with_commas(keys), with_commas(padding as u64));
        lines.push(line([&keys, &padding, &plain, &caching, &get, &cached, &shared, &ratio]));
    }
    Ok(lines)
}

#[derive(Clone, Copy)]
struct Reading {
    keys: u64,
    duration: Duration,
}

impl Reading {
    async fn by_hand(self, peer: &Arc<Plain>) -> Result<u64> {
        self.rate(|| {
            let peer = Arc::clone(peer);
            self.task(async move |id| peer.balance(id).await)
        })
        .await
    }

    async fn through(self, repo: &(impl Repository<Hash> + Clone + 'static)) -> Result<u64> {
        self.rate(|| {
            let repo = repo.clone();
            self.task(async move |id| {
                Ok(*repo.get(&id).await?.context("an account is missing")?.value.balance())
            })
        })
        .await
    }

    /// Reads a second.
    async fn rate<F>(self, task: impl Fn() -> F) -> Result<u64>
    where
        F: Future<Output = Result<u64>> + Send + 'static,
    {
        let started = Instant::now();
        let counts = try_join_all((0..TASKS).map(|_| tokio::spawn(task()))).await?;
        let reads = counts.into_iter().sum::<Result<u64>>()?;
        Ok((reads as f64 / started.elapsed().as_secs_f64()) as u64)
    }

    /// Reads random balances until the time is up, and counts them.
    fn task(self, read: impl AsyncFn(u64) -> Result<i64>) -> impl Future<Output = Result<u64>> {
        let (end, mut rng, mut reads) = (Instant::now() + self.duration, fastrand::Rng::new(), 0);
        async move {
            while Instant::now() < end {
                for _ in 0..READS_IN_A_ROW {
                    ensure!(read(rng.u64(..self.keys)).await? == 0, "a balance is wrong");
                }
                reads += READS_IN_A_ROW;
            }
            Ok(reads)
        }
    }
}
