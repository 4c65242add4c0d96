//! `Consumer::run`, with and without `in_order`, against a bare loop of `next` and `ack`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cas_core::{Error, Outbox, Settings, StoreHandle, Versioned};
use cas_redis::RedisStore;
use tokio::sync::Notify;

use super::{Lines, line, median};
use crate::measure::Trial;
use crate::report::with_commas;

static JOBS: Outbox<u64> = Outbox::new("jobs");

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Loop,
    Run,
    InOrder,
}

/// Decides the partition of a batch of messages.
#[derive(Versioned, Clone)]
struct Batch {
    id: u64,
}

/// A title, the way, the partitions and the number of messages.
const ROWS: [(&str, Way, u32, u64); 4] = [
    ("`next` and `ack`", Way::Loop, 1, 200_000),
    ("`run(32, ..)`", Way::Run, 1, 200_000),
    ("`in_order`", Way::InOrder, 1, 10_000),
    ("`in_order`, 16 partitions", Way::InOrder, 16, 50_000),
];

pub(super) async fn compare(trial: &Trial<'_>, rounds: usize) -> Result<Lines> {
    let mut times = ROWS.map(|_| Vec::new());
    for _ in 0..rounds {
        for ((_, way, partitions, messages), times) in ROWS.into_iter().zip(&mut times) {
            trial.site.clear().await;
            let settings = Settings::default().partitions(partitions);
            let store = RedisStore::builder(&trial.site.url).settings(settings).connect().await?;
            times.push(time(&store, way, messages).await?);
        }
    }
    let mut lines = vec![line(["Worker", "Messages/s"])];
    for ((title, _, _, messages), times) in ROWS.into_iter().zip(times) {
        let rate = messages as f64 / median(times).as_secs_f64();
        lines.push(line([title, &with_commas(rate as u64)]));
    }
    Ok(lines)
}

async fn time(store: &StoreHandle, way: Way, messages: u64) -> Result<Duration> {
    for id in 0..messages / 100 {
        let batch = store.transaction(async |tx| {
            tx.put(Batch { id }).await?;
            (0..100).try_for_each(|_| tx.publish(&JOBS, &1))
        });
        batch.await?;
    }
    let (handled, all_handled, started) = (AtomicU64::new(0), Notify::new(), Instant::now());
    let mut consumer = store.consumer(&JOBS, "workers");
    if way == Way::Loop {
        while handled.fetch_add(1, Relaxed) < messages {
            consumer.next().await?.ack().await?;
        }
        consumer.close().await?;
    } else {
        let consumer = if way == Way::InOrder { consumer.in_order() } else { consumer };
        let working = consumer.run_until(all_handled.notified(), 32, async |delivery| {
            if handled.fetch_add(delivery.message, Relaxed) + 1 == messages {
                all_handled.notify_one();
            }
            Ok::<_, Error>(())
        });
        working.await?;
    }
    let elapsed = started.elapsed();
    ensure!(store.backlog(&JOBS, "workers").await?.messages == 0, "a message was not acknowledged");
    Ok(elapsed)
}
