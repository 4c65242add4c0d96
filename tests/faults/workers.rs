//! Consumers beside the workload, in processes that are killed in the middle of their messages.
//!
//! Each job is stored and published in one commit, and is run by a transaction that acknowledges its
//! message. A failover takes back whole commits, so whatever job is there in the end ran exactly once
//! in each of two groups. One group gives up on a message soon, and replays its dead letters. The other
//! joins late, is shared by an old and a new build, and must have no dead letter.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use cas_core::{
    Backlog, Change, Consumer, Delivery, ErrorKind, Outbox, Result, RetryPolicy, StoreHandle,
    Versioned,
};
use cas_redis::Builder;
use cas_tests::eventually;
use fastrand::Rng;
use futures_util::TryStreamExt;
use futures_util::future::{join, join_all};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::runtime;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

static JOBS: Outbox<Order> = Outbox::new("jobs");
static OLD_JOBS: Outbox<OldOrder> = Outbox::new("jobs");

/// The places of the groups among a job's runs.
const HASTY: usize = 0;
const MIXED: usize = 1;
/// The mixed group first joins once the hasty one has finished so many jobs.
const HEAD_START: u64 = 10;
/// The consumers of the hasty group in one process.
const MEMBERS: u64 = 2;
const DEADLINE: Duration = Duration::from_secs(1);
/// Shorter than some jobs take, and than some processes stall, so that two workers have the same message.
const REDELIVER_AFTER: Duration = Duration::from_millis(40);
/// Leaves the processor to the workload.
const PAUSE: Duration = Duration::from_millis(40);

#[derive(Versioned, Clone, Debug)]
struct Job {
    #[versioned(id)]
    number: u64,
    runs: [u32; 2],
}

/// The message of a job.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Order {
    Plain(u64),
    Urgent(u64),
}

/// The same in the old build, which cannot decode an urgent one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum OldOrder {
    Plain(u64),
}

impl From<Order> for u64 {
    fn from((Order::Plain(number) | Order::Urgent(number)): Order) -> Self {
        number
    }
}

impl From<OldOrder> for u64 {
    fn from(OldOrder::Plain(number): OldOrder) -> Self {
        number
    }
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
    hasty_jobs: AtomicU64,
    old_build_jobs: AtomicU64,
    redeliveries: AtomicU64,
    /// Transactions that were refused because their message was no longer due.
    repeats: AtomicU64,
    replays: AtomicU64,
}

impl Workers {
    /// `stores` publish, and each of `builders` connects one process after another. The first
    /// has the old build.
    pub fn start(stores: &[StoreHandle], builders: Vec<Builder>, rng: &mut Rng) -> Self {
        let (stop, tally, mut tasks) = (CancellationToken::new(), Arc::default(), JoinSet::new());
        tasks.spawn(publish(stores.to_vec(), Arc::clone(&tally), stop.clone(), rng.fork()));
        for (place, builder) in builders.into_iter().enumerate() {
            tasks.spawn(supervise(
                builder,
                place == 0,
                Arc::clone(&tally),
                stop.clone(),
                rng.fork(),
            ));
        }
        Self { stop, tasks, tally }
    }

    /// Returns once the late group is running. A full server keeps nothing for a group that has yet to join.
    pub async fn have_all_joined(&self) {
        eventually("the late group runs", async || count(&self.tally.old_build_jobs, false) > 0)
            .await;
    }

    pub async fn stop(self) -> Arc<Tally> {
        self.stop.cancel();
        self.tasks.join_all().await;
        self.tally
    }
}

fn hasty_member(store: &StoreHandle) -> Consumer<Order> {
    store.consumer(&JOBS, "hasty").redeliver_after(REDELIVER_AFTER).max_deliveries(2)
}

/// No run lasts long enough for this group to give up on a message.
fn mixed_member<M>(store: &StoreHandle, outbox: &Outbox<M>) -> Consumer<M> {
    store.consumer(outbox, "mixed").redeliver_after(REDELIVER_AFTER).max_deliveries(100_000)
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
        let job = Change::write(Job { number, runs: [0; 2] });
        let order = if rng.bool() { Order::Plain(number) } else { Order::Urgent(number) };
        let job = job.publish_after(delay, &JOBS, &order);
        let _ = hasty(store).repository().apply(&number, &mut |_| job.clone()).await;
        sleep(PAUSE).await;
    }
}

/// A process is a runtime with a store of its own. Dropping the runtime stops every task where it is.
async fn supervise(
    builder: Builder,
    is_old: bool,
    tally: Arc<Tally>,
    stop: CancellationToken,
    mut rng: Rng,
) {
    while !stop.is_cancelled() {
        let (builder, counts, seed) = (builder.clone(), Arc::clone(&tally), rng.u64(..));
        let life = Duration::from_millis(rng.u64(100..1500));
        let process = move || {
            let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let live = async {
                let Ok(store) = builder.connect().await else { return sleep(PAUSE).await };
                let store = hasty(&store);
                let members =
                    (0..MEMBERS).map(|member| work_hastily(&store, &counts, seed ^ member));
                join(join_all(members), work_in_mixed_group(&store, &counts, is_old)).await;
            };
            runtime.block_on(async { timeout(life, live).await.is_err() })
        };
        count(&tally.kills, spawn_blocking(process).await.expect("no worker panics"));
    }
}

async fn next<M: Serialize + DeserializeOwned>(jobs: &mut Consumer<M>) -> Delivery<M> {
    loop {
        match jobs.next().await {
            Ok(delivery) => return delivery,
            Err(error) => assert!(error.message().contains("memory is full"), "{error}"),
        }
    }
}

async fn work_hastily(store: &StoreHandle, tally: &Tally, seed: u64) {
    let (mut jobs, mut rng) = (hasty_member(store), Rng::with_seed(seed));
    loop {
        let delivery = next(&mut jobs).await;
        count(&tally.redeliveries, delivery.deliveries > 1);
        match rng.u8(..10) {
            // The job fails.
            0 => continue,
            // The whole process stalls, so that nothing shows that it is alive.
            1 => thread::sleep(4 * REDELIVER_AFTER),
            2 | 3 => sleep(3 * REDELIVER_AFTER).await,
            _ => {}
        }
        let ran = run(store, HASTY, &delivery).await;
        count(&tally.hasty_jobs, ran.is_ok());
        count(&tally.repeats, ran.is_err_and(|it| it.kind() == ErrorKind::AlreadyAcknowledged));
        if rng.u8(..10) == 0 {
            replay(&jobs, tally).await;
        }
    }
}

async fn work_in_mixed_group(store: &StoreHandle, tally: &Tally, is_old: bool) {
    while count(&tally.hasty_jobs, false) < HEAD_START {
        sleep(PAUSE).await;
    }
    if !is_old {
        return work_steadily(store, MIXED, mixed_member(store, &JOBS)).await;
    }
    let mut jobs = mixed_member(store, &OLD_JOBS);
    loop {
        count(&tally.old_build_jobs, run(store, MIXED, &next(&mut jobs).await).await.is_ok());
    }
}

async fn work_steadily(store: &StoreHandle, group: usize, mut jobs: Consumer<Order>) {
    loop {
        // A job that fails comes again.
        let _ = run(store, group, &next(&mut jobs).await).await;
    }
}

async fn run<M>(store: &StoreHandle, group: usize, delivery: &Delivery<M>) -> Result<()>
where
    M: Copy + Into<u64> + Sync,
{
    let number: u64 = delivery.message.into();
    let run = store.transaction(async |tx| {
        tx.modify(&number, |job: &mut Job| job.runs[group] += 1).await?;
        tx.ack(delivery)
    });
    run.await
}

async fn replay(jobs: &Consumer<Order>, tally: &Tally) {
    let mut letters = jobs.dead_letters();
    while let Ok(Some(letter)) = letters.try_next().await {
        count(&tally.replays, letter.replay().await.unwrap_or(false));
    }
}

/// Runs the jobs that are left, now that the faults are over. Then each must have run once in each group.
pub async fn audit(store: &StoreHandle, tally: &Tally) {
    let working = join(
        work_steadily(store, HASTY, hasty_member(store)),
        work_steadily(store, MIXED, mixed_member(store, &JOBS)),
    );
    let (hasty, mixed) = (hasty_member(store), mixed_member(store, &JOBS));
    let is_empty = async || {
        let backlogs = [hasty.backlog().await.unwrap(), mixed.backlog().await.unwrap()];
        assert_eq!(
            backlogs[MIXED].dead_letters, 0,
            "a message was buried that a member could read"
        );
        backlogs == [Backlog::default(); 2]
    };
    // One look can miss a message that becomes a dead letter meanwhile.
    let is_done = || async {
        replay(&hasty, tally).await;
        is_empty().await && is_empty().await
    };
    tokio::select! {
        _ = working => unreachable!("the members never stop"),
        () = eventually("every message is acknowledged", is_done) => {}
    }
    let jobs = store.repository::<Job>().get_many(0..count(&tally.published, false)).await;
    let jobs: Vec<Job> = jobs.into_iter().filter_map(|job| Some(job.unwrap()?.value)).collect();
    println!("{} jobs ran: {tally:?}", jobs.len());
    jobs.iter().for_each(|job| assert_eq!(job.runs, [1, 1], "{job:?}"));
    let happenings = [&tally.kills, &tally.repeats, &tally.old_build_jobs];
    assert!(happenings.iter().all(|it| count(it, false) > 0), "{tally:?}");
}
