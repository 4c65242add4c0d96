//! Jobs that far outlast `redeliver_after`, under faults that are much briefer than it.
//!
//! The other runs cut workers off for long enough that a job may rightly be given again, so they ask only
//! that its effect happens once. Here it must not be given again at all.

use std::time::Duration;

use cas_core::{Consumer, Delivery, Outbox, Result, Settings, StoreHandle, Versioned};
use cas_tests::{Fault, Proxy, Server, Then, eventually};
use fastrand::Rng;
use futures_util::TryStreamExt;
use tokio::time::{Instant, timeout};

use crate::nemesis::a_while;
use crate::run::{connect_to, fault_count, seeded};

static REPORTS: Outbox<u64> = Outbox::new("reports");

/// Long enough that a busy machine does not look like a dead worker.
const REDELIVER_AFTER: Duration = Duration::from_millis(1500);
const JOB_LENGTH: Duration = Duration::from_millis(3500);
const JOBS_AT_ONCE: u64 = 8;
/// About so many faults strike during one round of jobs.
const FAULTS_IN_A_ROUND: usize = 30;

#[derive(Versioned, Clone)]
struct Report {
    id: u64,
}

/// A worker behind a proxy, and a rival that is eager for its messages.
struct Scene {
    server: Server,
    proxy: Proxy,
    worker: StoreHandle,
    rival: StoreHandle,
}

pub async fn run() {
    let mut rng = seeded("long jobs");
    let rounds = fault_count().div_ceil(FAULTS_IN_A_ROUND);
    let mut faults = 0;
    for _ in 0..rounds {
        let (busy, cut_off) = (Scene::set_up(rng.bool()).await, Scene::set_up(rng.bool()).await);
        faults += tokio::join!(busy.keep_long_jobs(&mut rng), cut_off.finish_buried_jobs()).0;
    }
    println!(
        "{} long jobs were each given once, through {faults} faults",
        rounds as u64 * JOBS_AT_ONCE
    );
}

fn consumer(store: &StoreHandle) -> Consumer<u64> {
    store.consumer(&REPORTS, "writers").redeliver_after(REDELIVER_AFTER)
}

impl Scene {
    async fn set_up(uses_watch: bool) -> Self {
        let server = Server::start().await;
        let proxy = Proxy::start(&server).await;
        let worker = connect_to(&proxy.url(), Settings::default(), uses_watch).await;
        let rival = connect_to(&server.url(), Settings::default(), false).await;
        Self { server, proxy, worker, rival }
    }

    /// Gives the number of faults.
    async fn keep_long_jobs(&self, rng: &mut Rng) -> usize {
        let (mut jobs, mut running) = (consumer(&self.worker), Vec::new());
        for number in 0..JOBS_AT_ONCE {
            running.push(self.begin(&mut jobs, number).await);
        }
        let (mut eager, until) = (consumer(&self.rival), Instant::now() + JOB_LENGTH);
        let mut faults = 0;
        while Instant::now() < until {
            let mut traps = Vec::new();
            match rng.u8(..4) {
                0 => traps.push(self.proxy.once(|_| true, Fault::DropRequest(Then::Cut))),
                1 => traps.push(self.proxy.once(|_| true, Fault::DropReply(Then::Cut))),
                2 => self.server.run(&["SCRIPT", "FLUSH"]).await,
                _ => self.proxy.kill_connections(),
            }
            faults += 1;
            if let Ok(taken) = timeout(a_while(rng), eager.next()).await {
                panic!("a job that is still running was given again: {taken:?}");
            }
        }

        let abandoned = running.swap_remove(rng.usize(..running.len())).message;
        for delivery in &running {
            finish(&self.worker, delivery).await.expect("nobody else has done the job");
        }
        drop(jobs);
        let again = timeout(20 * REDELIVER_AFTER, eager.next()).await;
        assert_eq!(again.expect("an abandoned job comes again").unwrap().message, abandoned);
        faults
    }

    /// The worker is cut off for so long that the group gives up on its jobs.
    async fn finish_buried_jobs(&self) {
        let mut jobs = consumer(&self.worker).max_deliveries(1);
        let (transactional, plain) =
            (self.begin(&mut jobs, 0).await, self.begin(&mut jobs, 1).await);
        self.proxy.black_hole();
        let dead_letters =
            || async { self.rival.backlog(&REPORTS, "writers").await.unwrap().dead_letters };
        let mut eager = consumer(&self.rival).max_deliveries(1);
        tokio::select! {
            taken = eager.next() => panic!("a job had more than its deliveries: {taken:?}"),
            () = eventually("both jobs are dead letters", || async { dead_letters().await == 2 }) => {}
        }
        self.proxy.heal().await;
        let refusal = finish(&self.worker, &transactional).await.unwrap_err();
        assert!(refusal.message().contains("became a dead letter"), "{refusal}");
        plain.ack().await.unwrap();
        eventually("a finished job is no dead letter", || async { dead_letters().await < 2 }).await;
        let letters: Vec<_> = eager.dead_letters().try_collect().await.unwrap();
        assert_eq!(Vec::from_iter(letters.into_iter().map(|it| it.message.unwrap())), [0]);
    }

    async fn begin(&self, jobs: &mut Consumer<u64>, number: u64) -> Delivery<u64> {
        self.rival.transaction(async |tx| tx.publish(&REPORTS, &number)).await.unwrap();
        jobs.next().await.unwrap()
    }
}

async fn finish(store: &StoreHandle, delivery: &Delivery<u64>) -> Result<()> {
    let finishing = store.transaction(async |tx| {
        tx.create(Report { id: delivery.message }).await?;
        tx.ack(delivery)
    });
    finishing.await
}
