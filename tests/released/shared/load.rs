//! What each process does in a rolling deploy. Release 0.2.0 and today's tests both compile this file.

use std::time::Duration;

#[allow(unused_imports, reason = "only release 0.2.0 needs the trait")]
use cas_core::Repository;
use cas_core::{ErrorKind, Result, StoreHandle, Versioned};
use futures_util::future::try_join_all;

use super::shop::{GROUP, JOBS, Tally, Ticket, count_once, finish, publish};

/// How often a process takes each step.
pub const ROUNDS: u64 = 60;
/// The tally that every process updates in each of the three ways.
pub const UPDATED: u64 = 1_000_000;
/// The tally that every request raises.
pub const REQUESTED: u64 = 1_000_001;
/// The show whose few tickets keep changing seats.
pub const CHURNED: u64 = 1;
/// The show for each of whose seats all the processes race.
pub const RACED: u64 = 2;

/// Does the share of the process numbered `process`, and gives the result of each request.
pub async fn run(store: &StoreHandle, process: u64) -> Result<Vec<f64>> {
    let request = async |round| {
        count_once(store, &format!("request-{round}"), REQUESTED, process as f64).await
    };
    let (results, ..) = tokio::try_join!(
        in_rounds(request),
        in_rounds(async |_| update(store).await),
        in_rounds(async |round| book(store, process, round).await),
        in_rounds(async |round| {
            let delay = (round % 2 == 0).then(|| Duration::from_millis(round));
            publish(store, process * ROUNDS + round, delay).await
        }),
        work(store),
    )?;
    Ok(results)
}

/// Takes `step` for each round, three at a time, so that commits are also merged within a process.
async fn in_rounds<T>(step: impl AsyncFn(u64) -> Result<T>) -> Result<Vec<T>> {
    let mut results = Vec::new();
    for first in (0..ROUNDS).step_by(3) {
        results.extend(try_join_all((first..first + 3).map(|round| step(round))).await?);
    }
    Ok(results)
}

async fn update(store: &StoreHandle) -> Result<()> {
    let tallies = store.repository::<Tally>();
    tallies.modify(&UPDATED, |tally| tally.count += 1).await?;
    tallies.increment(&UPDATED, Tally::FIELDS.count.plus(1)).await?;
    store.transaction(async |tx| tx.modify(&UPDATED, |it: &mut Tally| it.count += 1).await).await
}

async fn book(store: &StoreHandle, process: u64, round: u64) -> Result<()> {
    let (tickets, id) = (store.repository::<Ticket>(), process * ROUNDS + round);
    let raced = Ticket { show: RACED, id, seat: round, price: id as i64 };
    let churned = Ticket { show: CHURNED, id: round % 5, seat: id % 7, price: -(id as i64) };
    for ticket in [raced, churned] {
        match tickets.put(ticket).await {
            Err(error) if error.kind() != ErrorKind::Duplicate => return Err(error),
            _ => {}
        }
    }
    if round.is_multiple_of(7) {
        tickets.delete(&(CHURNED, id % 5)).await?;
    }
    Ok(())
}

/// Finishes as many jobs as a process publishes, so that no build can leave the work to the others.
async fn work(store: &StoreHandle) -> Result<()> {
    // So short a time has members take jobs from one another while those are running.
    let jobs = store.consumer(&JOBS, GROUP).redeliver_after(Duration::from_millis(10));
    let (mut jobs, mut finished) = (jobs.max_deliveries(u32::MAX), 0);
    while finished < ROUNDS {
        let job = jobs.next().await?;
        // Some jobs fail at first, and come again to any member.
        if job.deliveries == 1 && job.message % 5 == 0 {
            continue;
        }
        match finish(store, &job).await {
            Ok(()) => finished += 1,
            Err(error) if error.kind() == ErrorKind::AlreadyAcknowledged => {}
            Err(error) => return Err(error),
        }
    }
    jobs.close().await
}
