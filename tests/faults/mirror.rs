//! A mirror of a type, which its `on_write` function feeds and workers keep in order.
//!
//! Every store changes the entities in every way, and the workers keep being killed. At the end the mirror
//! must equal the store. The first time that a message is handled, it must begin where the last one ended.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cas_core::{Delivery, Error, Outbox, Result, RetryPolicy, StoreHandle, Versioned, Write};
use cas_tests::eventually;
use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// An id, and its count before and after.
static CHANGES: Outbox<(u64, Option<u64>, Option<u64>)> = Outbox::new("changes");

const ENTITIES: u64 = 16;
const DEADLINE: Duration = Duration::from_secs(1);
const REDELIVER_AFTER: Duration = Duration::from_millis(300);
/// Leaves the processor to the workload.
const PAUSE: Duration = Duration::from_millis(60);

#[derive(Versioned, Clone)]
#[versioned(on_write = feed)]
struct Tally {
    id: u64,
    count: u64,
}

fn feed(write: &mut Write<'_, Tally>) -> Result<()> {
    let [before, after] = [write.before(), write.after()].map(|it| it.map(|it| it.count));
    write.publish(&CHANGES, &(*write.id(), before, after))
}

pub struct Mirror {
    stop: CancellationToken,
    tasks: JoinSet<()>,
    rows: Arc<Mutex<Rows>>,
}

#[derive(Default)]
struct Rows {
    /// Each entity's count, and the position of the message that gave it.
    by_id: HashMap<u64, (u128, Option<u64>)>,
    applied: usize,
    repeats: usize,
    /// The messages that did not begin where the last one ended.
    gaps: usize,
}

impl Mirror {
    pub fn start(stores: &[StoreHandle], rng: &mut Rng) -> Self {
        let (stop, mut tasks, rows) = (CancellationToken::new(), JoinSet::new(), Arc::default());
        for store in stores {
            let writer = store.with_retry_policy(RetryPolicy::default().deadline(DEADLINE));
            tasks.spawn(write_until(stop.clone(), writer, rng.fork()));
        }
        for store in [&stores[0], &stores[stores.len() - 1]] {
            let (store, rows, stop, mut rng) =
                (store.clone(), Arc::clone(&rows), stop.clone(), rng.fork());
            tasks.spawn(async move {
                while !stop.is_cancelled() {
                    let life = Duration::from_millis(rng.u64(100..3000));
                    let _ = timeout(life, work(&store, &rows, rng.fork())).await;
                }
            });
        }
        Self { stop, tasks, rows }
    }

    pub async fn stop(&mut self) {
        self.stop.cancel();
        std::mem::take(&mut self.tasks).join_all().await;
    }

    /// A failover may lose a write that the mirror has seen, so after one each entity is written once more.
    pub async fn audit(self, store: &StoreHandle, had_failover: bool) {
        let tallies = store.repository::<Tally>();
        for id in (0..ENTITIES).filter(|_| had_failover) {
            let add = |old: Option<Tally>| Tally { id, count: old.map_or(0, |it| it.count + 1) };
            tallies.upsert_with(&id, add).await.unwrap();
        }
        let is_drained =
            || async { store.backlog(&CHANGES, "mirror").await.unwrap().messages == 0 };
        tokio::select! {
            () = work(store, &self.rows, Rng::with_seed(0)) => unreachable!("the store is open"),
            () = eventually("the mirror has caught up", is_drained) => {}
        }
        let stored = tallies.get_many(0..ENTITIES).await;
        let Rows { by_id, applied, repeats, gaps } = &*self.rows.lock();
        println!("mirror: {applied} changes, {repeats} repeats, {gaps} gaps");
        for (id, tally) in (0..).zip(stored) {
            let mirrored = by_id.get(&id).and_then(|(_, count)| *count);
            assert_eq!(mirrored, tally.unwrap().map(|it| it.value.count), "tally {id}");
        }
        assert!(*applied > 100 && (had_failover || *gaps == 0));
    }
}

async fn write_until(stop: CancellationToken, store: StoreHandle, mut rng: Rng) {
    let tallies = &store.repository::<Tally>();
    let write = async |id: u64, way: u8| match way {
        0 => tallies.delete(&id).await.map(drop),
        1 => tallies.put(Tally { id, count: 0 }).await.map(drop),
        2 => tallies.increment(&id, Tally::FIELDS.count.plus(1)).await.map(drop),
        3 => {
            store.transaction(async |tx| tx.modify(&id, |it: &mut Tally| it.count += 2).await).await
        }
        _ => {
            let add = |old: Option<Tally>| Tally { id, count: old.map_or(0, |it| it.count + 3) };
            tallies.upsert_with(&id, add).await.map(drop)
        }
    };
    while !stop.is_cancelled() {
        // Whether a write is applied does not matter, since the mirror must follow either way.
        join_all([(); 2].map(|()| write(rng.u64(..ENTITIES), rng.u8(..6)))).await;
        sleep(PAUSE).await;
    }
}

/// Some jobs fail before they touch the mirror, and some after.
async fn work(store: &StoreHandle, rows: &Mutex<Rows>, rng: Rng) {
    let consumer = store.consumer(&CHANGES, "mirror").in_order();
    let consumer = consumer.redeliver_after(REDELIVER_AFTER).backoff(Duration::from_millis(1));
    let rng = Mutex::new(rng);
    let job = async |delivery: Delivery<_>| {
        let fate = rng.lock().u8(..64);
        if fate != 0 {
            tokio::task::yield_now().await;
            rows.lock().apply(delivery.position(), delivery.message);
        }
        if fate > 1 { Ok(()) } else { Err(Error::new(cas_core::ErrorKind::Rejected, "by chance")) }
    };
    consumer.run(8, job).await.unwrap();
}

impl Rows {
    fn apply(&mut self, position: u128, (id, before, after): (u64, Option<u64>, Option<u64>)) {
        let row = self.by_id.entry(id).or_default();
        if position <= row.0 {
            return self.repeats += 1;
        }
        self.gaps += usize::from(row.1 != before);
        self.applied += 1;
        *row = (position, after);
    }
}
