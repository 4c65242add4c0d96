//! One contender's run of one workload: fill the server, time the calls, check the balances.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio::runtime::Builder;

use crate::account::Account;
use crate::contender::Contender;
use crate::schedule::{Call, Schedule};
use crate::site::Site;
use crate::workload::{Operation, Workload};

/// Calls in flight while filling and checking.
const UNTIMED_CALLS: usize = 256;

/// Bytes in flight likewise, which is the tighter limit for large entities.
const UNTIMED_BYTES: usize = 16 << 20;

pub(crate) struct Trial<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) site: &'a Site,
    pub(crate) schedule: &'a Schedule,
    pub(crate) duration: Duration,
}

#[derive(Clone, Copy)]
pub(crate) struct Figures {
    pub(crate) per_second: f64,
    pub(crate) p50: Duration,
    pub(crate) p99: Duration,
    pub(crate) slowest: Duration,
}

/// The calls that end between these two instants make up the throughput.
#[derive(Clone, Copy)]
struct Window {
    opens: Instant,
    closes: Instant,
}

/// What one task did.
#[derive(Default)]
struct Log {
    calls: usize,
    calls_in_window: usize,
    /// Seconds taken by each call after the warm-up. That includes the one that outlasts the
    /// window, which is where a starved caller shows.
    latencies: Vec<f32>,
}

/// Fails if any call does, or if any balance is not what the acknowledged calls add up to.
pub(crate) fn run<C: Contender>(
    trial: &Trial,
    connect: impl AsyncFn(&Trial) -> Result<C>,
) -> Result<Figures> {
    // A runtime to itself, so that no background task of one contender runs on into the next.
    let mut runtime = match trial.workload.multi_thread {
        true => Builder::new_multi_thread(),
        false => Builder::new_current_thread(),
    };
    runtime.enable_all().build()?.block_on(async {
        // Filling and checking get stores of their own, or a contender's cache could help it.
        trial.site.clear().await;
        fill(&connect(trial).await?, trial.workload).await.context("cannot create accounts")?;

        let stores = try_join_all((0..trial.workload.stores).map(|_| connect(trial))).await?;
        let logs = race(stores, trial).await.context("a call failed")?;

        let adds = trial.workload.operation.adds();
        let expected =
            trial.schedule.balances(logs.iter().map(|log| if adds { log.calls } else { 0 }));
        check(&connect(trial).await?, trial.workload, &expected).await?;
        Ok(summarize(logs, trial.duration))
    })
}

async fn race<C: Contender>(stores: Vec<C>, trial: &Trial<'_>) -> Result<Vec<Log>> {
    let stores: Vec<_> = stores.into_iter().map(Arc::new).collect();
    // Long enough for a contender that remembers records to have met most keys.
    let opens = Instant::now() + trial.duration / 5 + trial.workload.warm_up();
    let window = Window { opens, closes: opens + trial.duration };

    let tasks = trial.schedule.tasks.iter().zip(stores.iter().cycle()).map(|(calls, store)| {
        tokio::spawn(call_repeatedly(Arc::clone(store), *trial.workload, Arc::clone(calls), window))
    });
    try_join_all(tasks).await?.into_iter().collect()
}

async fn call_repeatedly<C: Contender>(
    store: Arc<C>,
    workload: Workload,
    calls: Arc<[Call]>,
    window: Window,
) -> Result<Log> {
    let mut log = Log::default();
    let mut started = Instant::now();
    for &Call { to, from } in calls.iter().cycle() {
        let id = u64::from(to);
        match workload.operation {
            Operation::Update => store.update(id).await?,
            Operation::Increment => store.increment(id).await?,
            Operation::Swap => store.swap(id).await?,
            Operation::Transfer => store.transfer(from.context("no payer")?.into(), id).await?,
            Operation::Get => ensure!(store.balance(id).await? == 0, "read a wrong balance"),
            Operation::Put => {
                // A value that equals the stored one would let a contender skip its write.
                let email = Some(format!("{}@example.com", fastrand::u32(..)));
                store.put(Account { email, ..Account::new(id, &workload) }).await?;
            }
            Operation::CreateAndDelete => {
                let id = fastrand::u64(1 << 32..);
                store.create(Account::new(id, &workload)).await?;
                ensure!(store.delete(id).await?, "the new account was not there");
            }
        }
        // One reading of the clock ends this call and starts the next.
        let ended = Instant::now();
        log.calls += 1;
        if ended >= window.opens {
            log.latencies.push((ended - started).as_secs_f32());
            if ended >= window.closes {
                break;
            }
            log.calls_in_window += 1;
        }
        started = ended;
    }
    Ok(log)
}

pub(crate) async fn fill(store: &impl Contender, workload: &Workload) -> Result<()> {
    for_each_account(workload, |id| store.create(Account::new(id, workload))).await?;
    store.settle(workload.keys.count()).await
}

async fn check(store: &impl Contender, workload: &Workload, expected: &[i64]) -> Result<()> {
    for_each_account(workload, |id| async move {
        let (stored, expected) = (store.balance(id).await?, expected[id as usize]);
        ensure!(stored == expected, "account {id} holds {stored}, but was acknowledged {expected}");
        Ok(())
    })
    .await
}

async fn for_each_account<F>(workload: &Workload, visit: impl FnMut(u64) -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let in_flight = (UNTIMED_BYTES / workload.padding.max(1)).clamp(1, UNTIMED_CALLS);
    let ids = stream::iter(0..u64::from(workload.keys.count()));
    ids.map(Ok).try_for_each_concurrent(in_flight, visit).await
}

fn summarize(logs: Vec<Log>, duration: Duration) -> Figures {
    let calls: usize = logs.iter().map(|log| log.calls_in_window).sum();
    let mut latencies: Vec<f32> = logs.into_iter().flat_map(|log| log.latencies).collect();
    let mut percentile = |percent: usize| {
        let rank = (latencies.len() - 1) * percent / 100;
        Duration::from_secs_f32(*latencies.select_nth_unstable_by(rank, f32::total_cmp).1)
    };
    Figures {
        per_second: calls as f64 / duration.as_secs_f64(),
        p50: percentile(50),
        p99: percentile(99),
        slowest: percentile(100),
    }
}
