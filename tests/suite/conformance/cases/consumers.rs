//! Groups that read an outbox.

use std::collections::BTreeSet;
use std::ops::Range;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use super::*;
use cas_core::{Consumer, DeadLetter, Outbox, StoreHandle};

pub(super) static JOBS: Outbox<u64> = Outbox::new("jobs:{acme}");

/// Long enough for a message that was wrongly on its way to arrive.
pub(super) const MOMENT: Duration = Duration::from_millis(150);
/// As good as at once.
pub(super) const SOON: Duration = Duration::from_millis(1);

pub(super) async fn publish(store: &StoreHandle, jobs: Range<u64>) -> Result<()> {
    store.transaction(async |tx| jobs.clone().try_for_each(|job| tx.publish(&JOBS, &job))).await
}

/// A member that takes over no message within the time of a case.
pub(super) fn member(store: &StoreHandle, group: &str) -> Consumer<u64> {
    store.consumer(&JOBS, group).redeliver_after(HOUR)
}

/// Acknowledges the next `count` messages, none of which has been delivered before.
pub(super) async fn work(consumer: &mut Consumer<u64>, count: usize) -> Result<Vec<u64>> {
    let mut jobs = Vec::new();
    while jobs.len() < count {
        let delivery = consumer.next().await?;
        assert_eq!(delivery.deliveries, 1, "{delivery:?}");
        delivery.ack().await?;
        jobs.push(delivery.message);
    }
    Ok(jobs)
}

pub(super) async fn assert_idle(consumer: &mut Consumer<u64>) {
    let delivery = timeout(MOMENT, consumer.next()).await;
    assert!(delivery.is_err(), "{delivery:?}");
}

async fn kept(scene: &Scene) -> Result<Vec<u64>> {
    let bodies = scene.fixture.messages(&scene.key(JOBS.name())).await;
    bodies.iter().map(|body| JOBS.decode(body)).collect()
}

pub(super) async fn dead_letters(consumer: &Consumer<u64>) -> Result<Vec<DeadLetter<u64>>> {
    consumer.dead_letters().try_collect().await
}

pub async fn a_new_group_gets_every_kept_message_in_order(scene: &Scene) -> Result<()> {
    publish(&scene.theirs, 0..2000).await?;
    let mut consumer = member(&scene.ours, "a");
    assert_eq!(work(&mut consumer, 2000).await?, Vec::from_iter(0..2000));
    assert_idle(&mut consumer).await;
    Ok(())
}

pub async fn each_message_goes_to_one_member_of_each_group(scene: &Scene) -> Result<()> {
    let (mut first, mut second) = (member(&scene.ours, "a"), member(&scene.theirs, "a"));
    let mut other = member(&scene.theirs, "b");
    other.join().await?;
    publish(&scene.theirs, 0..4).await?;
    assert_eq!(work(&mut first, 1).await?, [0]);
    assert_eq!(work(&mut second, 2).await?, [1, 2]);
    assert_eq!(work(&mut first, 1).await?, [3]);
    assert_idle(&mut second).await;
    assert_eq!(work(&mut other, 4).await?, [0, 1, 2, 3]);
    Ok(())
}

pub async fn each_scope_is_woken_by_its_own_messages(scene: &Scene) -> Result<()> {
    const SCOPES: u64 = 70;
    let scope = |client: &Client, number: u64| client.scoped(&number.to_string());
    let wait = async |number| {
        let jobs = work(&mut member(&scope(&scene.ours, number)?, "a"), 2).await?;
        assert_eq!(jobs, [number, number]);
        Ok::<_, Error>(())
    };
    let wake = async {
        for number in (0..SCOPES).chain(0..SCOPES) {
            publish(&scope(&scene.theirs, number)?, number..number + 1).await?;
        }
        Ok(())
    };
    let (waited, woken) = join(try_join_all((0..SCOPES).map(|it| wait(it))), wake).await;
    waited.and(woken)
}

pub async fn every_partition_is_read(scene: &Scene) -> Result<()> {
    let (store, jobs) = (scene.partitioned(4).await, Outbox::new("jobs"));
    for id in 0..40 {
        let mut open = |_| Change::write(Account::new(id, 0)).publish(&jobs, &id);
        store.accounts.apply(&id, &mut open).await?;
    }
    let mut consumer = store.consumer(&jobs, "a");
    assert_eq!(consumer.backlog().await?.messages, 40);
    assert_eq!(BTreeSet::from_iter(work(&mut consumer, 40).await?), BTreeSet::from_iter(0..40));
    Ok(())
}

pub async fn a_message_comes_again_until_it_is_acknowledged(scene: &Scene) -> Result<()> {
    publish(&scene.theirs, 0..1).await?;
    let first = member(&scene.theirs, "a").next().await?;
    assert_idle(&mut member(&scene.ours, "a")).await;
    let mut consumer = member(&scene.ours, "a").redeliver_after(MOMENT / 3);
    let second = consumer.next().await?.deliveries;
    let third = consumer.next().await?;
    assert_eq!([first.deliveries, second, third.deliveries], [1, 2, 3]);
    assert_eq!((third.message, third.id()), (0, first.id()));
    first.ack().await?;
    drop(third);
    assert_idle(&mut consumer).await;
    Ok(())
}

pub async fn a_dead_letter_can_be_replayed_to_its_own_group(scene: &Scene) -> Result<()> {
    let mut other = member(&scene.theirs, "b");
    other.join().await?;
    publish(&scene.theirs, 0..1).await?;
    let mut consumer = member(&scene.ours, "a").redeliver_after(SOON).max_deliveries(2);
    let first_id = consumer.next().await?.id();
    consumer.next().await?;
    while dead_letters(&consumer).await?.is_empty() {
        assert_idle(&mut consumer).await;
    }
    consumer.close().await?;

    let mut consumer = member(&scene.ours, "a");
    assert_idle(&mut consumer).await;
    let letter = dead_letters(&member(&scene.theirs, "a")).await?.remove(0);
    assert_eq!((letter.message.clone()?, letter.deliveries), (0, 2));
    assert_eq!([letter.replay().await?, letter.replay().await?], [true, false]);
    let replayed = consumer.next().await?;
    assert_eq!((replayed.message, replayed.deliveries, replayed.id()), (0, 1, first_id));
    assert_eq!(consumer.backlog().await?.messages, 1);
    scene.ours.transaction(async |tx| tx.ack(&replayed)).await?;
    assert_eq!(consumer.backlog().await?.messages, 0);
    assert_eq!(work(&mut other, 1).await?, [0]);
    join(assert_idle(&mut consumer), assert_idle(&mut other)).await;
    assert!(dead_letters(&consumer).await?.is_empty());
    Ok(())
}

pub async fn what_one_member_cannot_decode_goes_to_one_that_can(scene: &Scene) -> Result<()> {
    // The newer build's messages may be negative.
    let newer = Outbox::<i64>::named(JOBS.name());
    let jobs = (1..=40).map(|job| if job % 2 == 0 { job } else { -job });
    scene
        .theirs
        .transaction(async |tx| jobs.clone().try_for_each(|it| tx.publish(&newer, &it)))
        .await?;
    let mut older = member(&scene.ours, "a").max_deliveries(1);
    assert_eq!(work(&mut older, 20).await?, Vec::from_iter((2..=40).step_by(2)));
    let mut newer = scene.theirs.consumer(&newer, "a").redeliver_after(HOUR).max_deliveries(1);
    assert_idle(&mut older).await;
    assert!(dead_letters(&older).await?.is_empty());
    for job in jobs.filter(|job| *job < 0) {
        let delivery = newer.next().await?;
        assert_eq!((delivery.message, delivery.deliveries), (job, 1));
        delivery.ack().await?;
    }
    Ok(())
}

pub async fn a_call_for_a_message_can_be_cancelled(scene: &Scene) -> Result<()> {
    publish(&scene.theirs, 0..30).await?;
    let (mut consumer, mut jobs) = (member(&scene.ours, "a"), Vec::new());
    while jobs.len() < 30 {
        match consumer.next().now_or_never().transpose()? {
            Some(delivery) => jobs.push((delivery.message, delivery.deliveries)),
            None => sleep(SOON).await,
        }
    }
    assert_eq!(jobs, Vec::from_iter((0..30).map(|job| (job, 1))));
    Ok(())
}

pub async fn what_was_read_ahead_and_not_used_is_given_back(scene: &Scene) -> Result<()> {
    publish(&scene.theirs, 0..1500).await?;
    let (mut closed, mut stuck) = (member(&scene.theirs, "a"), member(&scene.theirs, "a"));
    let mut jobs = work(&mut closed, 500).await?;
    closed.close().await?;
    jobs.extend(work(&mut stuck, 500).await?);
    assert_eq!(jobs, Vec::from_iter(0..1000));
    let rest = work(&mut member(&scene.ours, "a"), 500).await?;
    assert_eq!(BTreeSet::from_iter(rest), BTreeSet::from_iter(1000..1500));
    assert_idle(&mut stuck).await;
    Ok(())
}

pub async fn closing_the_store_stops_consumers_and_loses_nothing(scene: &Scene) -> Result<()> {
    let mut waiting = scene.ours.consumer(&Outbox::<u64>::new("other"), "a");
    let waiting = begin(waiting.next());
    publish(&scene.theirs, 0..600).await?;
    let mut busy = member(&scene.ours, "a");
    work(&mut busy, 500).await?;
    scene.ours.close().await;
    assert_fails(waiting.await, ErrorKind::Closed);
    assert_fails(busy.next().await, ErrorKind::Closed);
    assert_eq!(work(&mut member(&scene.theirs, "a"), 100).await?, Vec::from_iter(500..600));
    Ok(())
}

pub async fn a_group_that_joins_a_moment_late_misses_nothing(scene: &Scene) -> Result<()> {
    publish(&scene.theirs, 0..300).await?;
    let mut first = member(&scene.ours, "a");
    work(&mut first, 300).await?;
    first.close().await?;
    assert_eq!(kept(scene).await?.len(), 300);
    assert_eq!(work(&mut member(&scene.theirs, "b"), 300).await?, Vec::from_iter(0..300));
    Ok(())
}

pub async fn only_what_every_group_has_acknowledged_makes_room(scene: &Scene) -> Result<()> {
    const KEPT: u64 = 10_000;
    let (mut quick, mut slow) = (member(&scene.ours, "a"), member(&scene.theirs, "b"));
    slow.join().await?;
    for first in [0, 4000, 8000] {
        publish(&scene.theirs, first..first + 4000).await?;
    }
    work(&mut quick, 12_000).await?;
    quick.close().await?;
    assert_eq!(kept(scene).await?.len(), 12_000);

    work(&mut slow, 500).await?;
    let unacknowledged = slow.next().await?;
    work(&mut slow, 11_499).await?;
    slow.close().await?;
    // Redis removes whole blocks of up to 100.
    assert!((400..=500).contains(&kept(scene).await?[0]));

    unacknowledged.ack().await?;
    let mut running = member(&scene.ours, "a");
    while kept(scene).await?.len() as u64 > KEPT + 100 {
        assert_idle(&mut running).await;
    }
    assert!(kept(scene).await?.len() as u64 >= KEPT);
    member(&scene.theirs, "b").delete_group().await?;
    running.delete_group().await?;
    assert_eq!(kept(scene).await?, [0; 0]);
    Ok(())
}

pub async fn the_backlog_counts_what_is_not_acknowledged(scene: &Scene) -> Result<()> {
    let mut consumer = member(&scene.ours, "a");
    assert_eq!(consumer.backlog().await?, Default::default());
    publish(&scene.theirs, 0..3).await?;
    scene.theirs.transaction(async |tx| tx.publish_after(HOUR, &JOBS, &9)).await?;
    scene.fixture.elapse(MOMENT).await;
    let _unacknowledged = consumer.next().await?;
    let backlog = consumer.backlog().await?;
    assert_eq!((backlog.messages, backlog.delayed), (3, 1));
    assert!((MOMENT - SOON..HOUR).contains(&backlog.age), "{backlog:?}");
    work(&mut consumer, 2).await?;
    assert_eq!(consumer.backlog().await?.messages, 1);
    Ok(())
}

pub async fn any_name_but_the_empty_one_makes_a_group_of_its_own(scene: &Scene) -> Result<()> {
    assert_fails_naming(member(&scene.ours, "").next().await, InvalidInput, &["group"]);
    let reserved = Outbox::<u64>::new("_cas:jobs");
    assert_fails_naming(scene.ours.consumer(&reserved, "a").join().await, InvalidInput, &["_cas"]);
    let mut members = ["{a}", "a:b OOM", "a%3Ab OOM", "é\n*"].map(|name| member(&scene.ours, name));
    try_join_all(members.iter().map(Consumer::join)).await?;
    publish(&scene.theirs, 0..1).await?;
    for consumer in &mut members {
        let delivery = consumer.next().await?;
        scene.ours.transaction(async |tx| tx.ack(&delivery)).await?;
    }
    Ok(())
}

pub async fn a_key_that_is_no_stream_fails_its_consumer(scene: &Scene) -> Result<()> {
    scene.set_fields(JOBS.name(), &[("a", "hash")]).await;
    assert_fails_naming(member(&scene.ours, "a").next().await, Unreadable, &[JOBS.name()]);
    Ok(())
}
