//! A consumer, against a hand-written loop of `XREADGROUP` and `XACK`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cas_core::{Outbox, StoreHandle};
use cas_redis::RedisStore;
use cas_tests::Proxy;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{Lines, line, median};
use crate::measure::Trial;
use crate::peers::Group;

const MESSAGES: u64 = 200_000;
const FAILING: u64 = 50_000;
/// The delayed messages that are timed, and those that wait meanwhile.
const TIMED: u64 = 50;
const WAITING: u64 = 1_000_000;
const DELAY: Duration = Duration::from_millis(20);

static MAILS: Outbox<Mail> = Outbox::new("mails");

#[derive(Serialize, Deserialize)]
struct Mail {
    order: u64,
    address: String,
}

pub(super) async fn compare(trial: &Trial<'_>, rounds: usize) -> Result<Lines> {
    let store = RedisStore::connect(&trial.site.url).await?;
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (way, times) in times.iter_mut().enumerate() {
            trial.site.clear().await;
            publish(&store, Duration::ZERO, MESSAGES).await?;
            let group = Group::create(trial, MAILS.name()).await?;
            let started = Instant::now();
            let sum = if way == 0 { by_library(&store).await? } else { by_hand(&group).await? };
            times.push(started.elapsed());
            ensure!(sum == (0..MESSAGES).sum::<u64>(), "some message was lost or repeated");
            ensure!(group.pending().await? == 0, "some message was not acknowledged");
        }
    }
    let [ours, theirs] = times.map(|times| MESSAGES as f64 / median(times).as_secs_f64());
    let mut lines = vec![line(["Consumer", "cas", "`XREADGROUP` of 100, one `XACK`", "vs that"])];
    let figures = [format!("{ours:.0}"), format!("{theirs:.0}"), format!("{:.2}x", ours / theirs)];
    lines.push(line(["Messages/s", &figures[0], &figures[1], &figures[2]]));
    trial.site.clear().await;
    let [first, again] = redelivery(trial).await?;
    let figures = format!("{first:.0} at first, {again:.0} again");
    lines.push(line(["Messages/s that each fail once, with 1 ms of round trip", &figures, "", ""]));
    trial.site.clear().await;
    for waiting in [0, WAITING] {
        publish(&store, Duration::from_secs(3600), waiting).await?;
        let late = lateness(&store).await?;
        let (worst, middle) = (late.iter().max().copied().unwrap_or_default(), median(late));
        let title = format!("Lateness of a delayed message, {waiting} waiting");
        lines.push(line([&title, &format!("{middle:.1?}, at worst {worst:.1?}"), "", ""]));
    }
    Ok(lines)
}

async fn publish(store: &StoreHandle, delay: Duration, count: u64) -> Result<()> {
    for first in (0..count).step_by(1000) {
        let mail = |order| Mail { order, address: format!("buyer-{order}@example.com") };
        let batch = store.transaction(async |tx| {
            (first..count.min(first + 1000))
                .try_for_each(|order| tx.publish_after(delay, &MAILS, &mail(order)))
        });
        batch.await?;
    }
    Ok(())
}

/// This also trims the stream, which the loop by hand does not.
async fn by_library(store: &StoreHandle) -> Result<u64> {
    let (mut mails, mut sum) = (store.consumer(&MAILS, Group::NAME), 0);
    for _ in 0..MESSAGES {
        let delivery = mails.next().await?;
        sum += delivery.message.order;
        delivery.ack().await?;
    }
    mails.close().await?;
    Ok(sum)
}

async fn by_hand(group: &Group) -> Result<u64> {
    let mut sum = 0;
    while group.consume(|mail: Mail| sum += mail.order).await? > 0 {}
    Ok(sum)
}

/// The rates of the first and the second deliveries of messages whose first jobs all fail.
async fn redelivery(trial: &Trial<'_>) -> Result<[f64; 2]> {
    let proxy = Proxy::start(trial.site.server()).await;
    let store = RedisStore::connect(&proxy.url()).await?;
    publish(&store, Duration::ZERO, FAILING).await?;
    proxy.set_latency(Duration::from_millis(1));
    let mut mails = store.consumer(&MAILS, Group::NAME).redeliver_after(Duration::from_secs(2));
    let mut rates = [0.0; 2];
    for (deliveries, rate) in (1..).zip(&mut rates) {
        let (mut count, mut started) = (0, None);
        while count < FAILING && started.is_none_or(|at: Instant| at.elapsed().as_secs() < 5) {
            let delivery = mails.next().await?;
            started.get_or_insert_with(Instant::now);
            ensure!(delivery.deliveries == deliveries, "the two rounds overlap");
            if deliveries == 2 {
                delivery.ack().await?;
            }
            count += 1;
        }
        *rate = count as f64 / started.map_or(f64::NAN, |at| at.elapsed().as_secs_f64());
    }
    Ok(rates)
}

/// The time from the call that publishes to the delivery, less the delay.
async fn lateness(store: &StoreHandle) -> Result<Vec<Duration>> {
    let (mut mails, mut late) = (store.consumer(&MAILS, Group::NAME), Vec::new());
    for _ in 0..TIMED {
        sleep(DELAY).await;
        let started = Instant::now();
        publish(store, DELAY, 1).await?;
        let delivery = mails.next().await?;
        ensure!(started.elapsed() >= DELAY, "a message was early");
        late.push(started.elapsed() - DELAY);
        delivery.ack().await?;
    }
    Ok(late)
}
