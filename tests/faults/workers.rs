//! Consumers beside the workload, in processes that are killed in the middle of their messages.
//!
//! Each job is stored and published in one commit, and is run by a transaction that acknowledges its
//! message. A failover takes back whole commits, so whatever job is there in the end ran exactly once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cas_core::{
    Backlog, Change, Consumer, Delivery, ErrorKind, Outbox, Repository, RetryPolicy, StoreHandle,
    Versioned,
};
use cas_redis::Builder;
use cas_tests::eventually;
use fastrand::Rng;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};
use tokio::runtime;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

static JOBS: Outbox<u64> = Outbox::new("jobs");

/// The consumers in one process.
const MEMBERS: u64 = 2;
const DEADLINE: Duration = Duration::from_secs(1);
/// Shorter than some jobs take, so that two workers have the same message.
const REDELIVER_AFTER: Duration = Duration::from_millis(40);
/// Leaves the processor to the workload.
const PAUSE: Duration = Duration::from_millis(40);

#[derive(Versioned, Clone, Debug)]
struct Job {
    #[versioned(id)]
    number: u64,
    runs: u32,
}

pub struct Workers {
    stop: CancellationToken,
    tasks: JoinSet<()>,
    tally: Arc<Tally>,
}

#[derive(Debug, Default)]
pub struct Tally {
    published: AtomicU64,
    kills: AtomicU64,
    redeliveries: AtomicU64,
    /// Transactions that were refused because their message was no longer due.
    repeats: AtomicU64,
    replays: AtomicU64,
}

impl Workers {
    /// `stores` publish, and each of `builders` connects one process after another.
    pub fn start(stores: &[StoreHandle], builders: Vec<Builder>, rng: &mut Rng) -> Self {
        let (stop, tally, mut tasks) = (CancellationToken::new(), Arc::default(), JoinSet::new());
        tasks.spawn(publish(stores.to_vec(), Arc::clone(&tally), stop.clone(), rng.fork()));
        for builder in builders {
            tasks.spawn(supervise(builder, Arc::clone(&tally), stop.clone(), rng.fork()));
        }
        Self { stop, tasks, tally }
    }

    pub async fn stop(self) -> Arc<Tally> {
        self.stop.cancel();
        self.tasks.join_all().await;
        self.tally
    }
}

fn consumer(store: &StoreHandle) -> Consumer<u64> {
    store.consumer(&JOBS, "workers").redeliver_after(REDELIVER_AFTER).max_deliveries(2)
}

fn count(counter: &AtomicU64, happened: bool) -> u64 {
    counter.fetch_add(happened.into(), Ordering::Relaxed)
}

fn hasty(store: &StoreHandle) -> StoreHandle {
    store.with_retry_policy(RetryPolicy::default().deadline(DEADLINE))
}

async fn publish(
    stores: Vec<StoreHandle>,
    tally: Arc<Tally>,
    stop: CancellationToken,
    mut rng: Rng,
) {
    for store in stores.iter().cycle().take_while(|_| !stop.is_cancelled()) {
        let number = count(&tally.published, true);
        let delay = Duration::from_millis(if rng.bool() { 0 } else { rng.u64(1..200) });
        let job = Change::write(Job { number, runs: 0 });
        let job = job.publish_after(delay, &JOBS, &number);
        let _ = hasty(store).repository().apply(&number, &mut |_| job.clone()).await;
        sleep(PAUSE).await;
    }
}

/// A process is a runtime with a store of its own. Dropping the runtime stops every task where it is.
async fn supervise(builder: Builder, tally: Arc<Tally>, stop: CancellationToken, mut rng: Rng) {
    while !stop.is_cancelled() {
        let (builder, counts, seed) = (builder.clone(), Arc::clone(&tally), rng.u64(..));
        let life = Duration::from_millis(rng.u64(100..1500));
        let process = move || {
            let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let live = async {
                let Ok(store) = builder.connect().await else { return sleep(PAUSE).await };
                let store = hasty(&store);
                join_all((0..MEMBERS).map(|member| work(&store, &counts, seed ^ member))).await;
            };
            runtime.block_on(async { timeout(life, live).await.is_err() })
        };
        count(&tally.kills, spawn_blocking(process).await.expect("no worker panics"));
    }
}

async fn work(store: &StoreHandle, tally: &Tally, seed: u64) {
    let (mut jobs, mut rng) = (consumer(store), Rng::with_seed(seed));
    loop {
        let delivery = match jobs.next().await {
            Ok(delivery) => delivery,
            Err(error) if error.message().contains("memory is full") => continue,
            Err(error) => panic!("{error}"),
        };
        count(&tally.redeliveries, delivery.deliveries > 1);
        if rng.u8(..3) == 0 {
            sleep(3 * REDELIVER_AFTER).await;
        }
        count(&tally.repeats, run(store, &delivery).await);
        if rng.u8(..10) == 0 {
            replay(&jobs, tally).await;
        }
    }
}

/// Says whether another delivery was first.
async fn run(store: &StoreHandle, delivery: &Delivery<u64>) -> bool {
    let run = store.transaction(async |tx| {
        tx.modify(&delivery.message, |job: &mut Job| job.runs += 1).await?;
        tx.ack(delivery)
    });
    run.await.is_err_and(|error| error.kind() == ErrorKind::AlreadyAcknowledged)
}

async fn replay(jobs: &Consumer<u64>, tally: &Tally) {
    let mut letters = jobs.dead_letters();
    while let Ok(Some(letter)) = letters.try_next().await {
        count(&tally.replays, letter.replay().await.unwrap_or(false));
    }
}

/// Runs the jobs that are left, now that the faults are over. Then each must have run once.
pub async fn audit(store: &StoreHandle, tally: &Tally) {
    let deliveries = consumer(store).into_stream();
    let working = deliveries.for_each(async |it| _ = run(store, &it.unwrap()).await);
    let jobs = consumer(store);
    let is_empty = async || jobs.backlog().await.unwrap() == Backlog::default();
    // One look can miss a message that becomes a dead letter meanwhile.
    let is_done = || async {
        replay(&jobs, tally).await;
        is_empty().await && is_empty().await
    };
    tokio::select! {
        () = working => unreachable!("the store is open"),
        () = eventually("every message is acknowledged", is_done) => {}
    }
    let jobs = store.repository::<Job>().get_many(0..count(&tally.published, false)).await;
    let jobs: Vec<Job> = jobs.into_iter().filter_map(|job| Some(job.unwrap()?.value)).collect();
    println!("{} jobs ran: {tally:?}", jobs.len());
    jobs.iter().for_each(|job| assert_eq!(job.runs, 1, "{job:?}"));
    assert!(count(&tally.kills, false) > 0 && count(&tally.repeats, false) > 0, "{tally:?}");
}
