//! A mirror in another database ends equal to the store, although its worker is killed at random.
//!
//! An ordered group runs one job at a time, so the mirror takes at most one change per round trip.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use cas_core::{Delivery, Outbox, StoreHandle, Versioned, Write};
use cas_examples::Demo;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

const PLAYERS: u64 = 8;
const CHANGES_EACH: usize = 30;
const GROUP: &str = "mirror";
/// How soon a dead worker's message comes again. The default of 30 seconds suits a real service.
const TAKEOVER: Duration = Duration::from_millis(50);

#[derive(Versioned, Clone)]
#[versioned(on_write = publish_score)]
struct Player {
    id: u64,
    score: u64,
}

/// A player's id and new score, which is `None` after a delete.
type Update = (u64, Option<u64>);

static SCORES: Outbox<Update> = Outbox::new("scores");

fn publish_score(write: &mut Write<'_, Player>) -> cas_core::Result<()> {
    write.publish(&SCORES, &(*write.id(), write.after().map(|player| player.score)))
}

/// Stands in for the other database, with a position and a score for each player. A deleted
/// player keeps a row, so that no late write can bring them back.
type Mirror = Mutex<BTreeMap<u64, (u128, Option<u64>)>>;

fn write_row(mirror: &Mirror, position: u128, (id, score): Update) {
    let mut rows = mirror.lock();
    if rows.get(&id).is_none_or(|(latest, _)| *latest < position) {
        rows.insert(id, (position, score));
    }
}

/// Runs a worker until it is killed in a random job, and returns the write that was on its way.
async fn work_until_killed(store: StoreHandle, mirror: &Mirror) -> Result<(u128, Update)> {
    let jobs_left = AtomicU32::new(fastrand::u32(10..30));
    let (kill, mut killed) = tokio::sync::mpsc::unbounded_channel();
    let consumer = store.consumer(&SCORES, GROUP).in_order().redeliver_after(TAKEOVER);
    let worker = consumer.run(1, async |delivery: Delivery<Update>| {
        if jobs_left.fetch_sub(1, Ordering::Relaxed) == 0 {
            kill.send((delivery.position(), delivery.message))?;
            return pending().await;
        }
        write_row(mirror, delivery.position(), delivery.message);
        anyhow::Ok(())
    });
    tokio::select! {
        stopped = worker => bail!("the worker stopped by itself: {stopped:?}"),
        Some(write) = killed.recv() => Ok(write),
    }
}

/// Creates, changes and deletes players. The hook publishes each write, whichever method makes it.
async fn play(store: &StoreHandle) -> cas_core::Result<()> {
    let players = store.repository::<Player>();
    for _ in 0..CHANGES_EACH {
        let (id, score) = (fastrand::u64(..PLAYERS), fastrand::u64(..1_000));
        if fastrand::u8(..4) == 0 {
            players.delete(&id).await?;
        } else {
            players.put(Player { id, score }).await?;
        }
    }
    Ok(())
}

pub(crate) async fn run(demo: &Demo) -> Result<()> {
    let (stores, mirror, mut late) = (demo.stores(3).await?, Mirror::default(), Vec::new());
    let caught_up = async {
        try_join_all(stores.iter().map(play)).await?;
        while stores[0].backlog(&SCORES, GROUP).await?.messages > 0 {
            sleep(Duration::from_millis(10)).await;
        }
        anyhow::Ok(())
    };
    let workers = async {
        loop {
            late.push(work_until_killed(demo.store().await?, &mirror).await?);
        }
    };
    tokio::select! {
        outcome = timeout(Duration::from_secs(60), caught_up) => outcome??,
        failure = workers => return failure,
    }

    // The dead workers' writes arrive last, and only their positions keep them from doing harm.
    println!("The worker was killed {} times.", late.len());
    late.into_iter().for_each(|(position, update)| write_row(&mirror, position, update));

    let players = stores[0].repository::<Player>();
    let scan = players.scan().map_ok(|player| (player.value.id, player.value.score));
    let stored: BTreeMap<u64, u64> = scan.try_collect().await?;
    let rows = mirror.into_inner().into_iter();
    let mirrored: BTreeMap<_, _> = rows.filter_map(|(id, (_, score))| Some((id, score?))).collect();
    println!("Store:  {stored:?}\nMirror: {mirrored:?}");
    ensure!(mirrored == stored, "the mirror differs from the store");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    cas_examples::run("mirror", run).await
}
