//! Messages that are delivered once their time has come.

use std::ops::Range;
use std::time::SystemTime;

use futures_util::future::try_join;
use tokio::time::Instant;

use super::consumers::{JOBS, MOMENT, SOON, assert_idle, member, publish, work};
use super::*;
use cas_core::backend::slot;
use cas_core::{Outbox, Transaction};

async fn publish_after(client: &Client, delay: Duration, jobs: &[u64]) -> Result<()> {
    let all = client.transaction(async |tx| {
        jobs.iter().try_for_each(|job| tx.publish_after(delay, &JOBS, job))
    });
    all.await
}

pub async fn a_message_waits_for_its_time_and_holds_up_no_other(scene: &Scene) -> Result<()> {
    let (mut consumer, began) = (member(&scene.ours, "a"), Instant::now());
    publish_after(&scene.theirs, HOUR, &[9]).await?;
    publish_after(&scene.theirs, MOMENT, &[1, 1, 0]).await?;
    assert_eq!(work(&mut consumer, 3).await?, [1, 1, 0]);
    assert!(began.elapsed() >= MOMENT);
    publish(&scene.theirs, 2..3).await?;
    assert_eq!(work(&mut consumer, 1).await?, [2]);
    assert_idle(&mut consumer).await;
    Ok(())
}

pub async fn a_sooner_message_wakes_a_consumer_that_waits_for_a_later(scene: &Scene) -> Result<()> {
    publish_after(&scene.theirs, HOUR, &[9]).await?;
    let mut consumer = member(&scene.ours, "a");
    assert_idle(&mut consumer).await;
    let began = Instant::now();
    publish_after(&scene.theirs, SOON, &[1]).await?;
    assert_eq!(work(&mut consumer, 1).await?, [1]);
    assert!(began.elapsed() < Duration::from_secs(20), "it was found only by chance");
    Ok(())
}

pub async fn it_outlives_its_publisher_and_reaches_each_group_once(scene: &Scene) -> Result<()> {
    let (mut first, mut second) = (member(&scene.ours, "a"), member(&scene.theirs, "b"));
    try_join(first.join(), second.join()).await?;
    let (publisher, jobs) = (scene.open(|settings| settings).await, Vec::from_iter(0..600));
    publish_after(&publisher, SOON, &jobs).await?;
    publisher.close().await;
    let worked = try_join(work(&mut first, 600), work(&mut second, 600)).await?;
    assert_eq!(worked, (jobs.clone(), jobs));
    join(assert_idle(&mut first), assert_idle(&mut second)).await;
    Ok(())
}

pub async fn only_the_attempt_that_is_committed_schedules(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[5]).await?;
    let mut report = |old: Option<Wallet>| {
        Change::delete().publish_after(SOON, &JOBS, &old.map_or(0, |old| old.balance as u64))
    };
    let ours = scene.ours.stall(scene.ours.wallets.apply(&(BANK, 0), &mut report)).await;
    scene.theirs.wallets.put(Wallet::new(0, 9)).await?;
    ours.resume().await?;
    let mut consumer = member(&scene.theirs, "a");
    assert_eq!(work(&mut consumer, 1).await?, [9]);
    assert_idle(&mut consumer).await;
    Ok(())
}

pub async fn it_comes_in_the_partition_of_its_commit(scene: &Scene) -> Result<()> {
    let (store, lapses) = (scene.partitioned(4).await, Outbox::new("lapses"));
    for id in 0..12 {
        let mut hold = |_| Change::write(Account::new(id, 0)).publish_after(SOON, &lapses, &id);
        store.accounts.apply(&id, &mut hold).await?;
    }
    let mut consumer = store.consumer(&lapses, "a");
    for _ in 0..12 {
        let delivery = consumer.next().await?;
        let lapse = store.transaction(async |tx| {
            tx.ack(&delivery)?;
            tx.delete::<Account>(&delivery.message).await
        });
        assert!(lapse.await?);
    }
    Ok(())
}

pub async fn an_outbox_without_a_hash_tag_can_delay_too(scene: &Scene) -> Result<()> {
    for name in ["plain", "odd}{}"] {
        let outbox = Outbox::new(name);
        let both = scene.theirs.transaction(async |tx| {
            tx.publish(&outbox, &0)?;
            tx.publish_after(SOON, &outbox, &1)
        });
        both.await?;
        assert_eq!(work(&mut scene.ours.consumer(&outbox, "a"), 2).await?, [0, 1]);
    }
    Ok(())
}

pub async fn no_outbox_is_named_so_that_it_gets_the_messages_of_another(
    scene: &Scene,
) -> Result<()> {
    let tag = slot::tag_for(slot::slot_of(scene.key("plain").as_str()));
    let (plain, tagged) = (Outbox::new("plain"), Outbox::named(format!("{{{tag}}}:plain")));
    scene.theirs.transaction(async |tx| tx.publish_after(SOON, &plain, &1)).await?;
    assert_idle(&mut scene.ours.consumer(&tagged, "a")).await;
    work(&mut scene.ours.consumer(&plain, "a"), 1).await.map(drop)
}

pub async fn a_delay_beyond_the_limit_is_refused(scene: &Scene) -> Result<()> {
    let refused = publish_after(&scene.ours, Duration::MAX, &[1]).await;
    assert_fails_naming(refused, InvalidInput, &["100 years"]);
    publish_after(&scene.ours, HOUR * 24 * 365 * 100, &[1]).await?;
    assert_idle(&mut member(&scene.ours, "a")).await;
    Ok(())
}

pub async fn messages_for_one_time_come_in_the_order_of_their_commits(scene: &Scene) -> Result<()> {
    let (began, time) = (Instant::now(), scene.now().await? + MOMENT);
    let publish_at = async |client: &Client, time, jobs: Range<u64>| {
        let all =
            async |tx: Transaction| jobs.clone().try_for_each(|it| tx.publish_at(time, &JOBS, &it));
        client.transaction(all).await
    };
    publish_at(&scene.ours, time + HOUR, 99..100).await?;
    for first in (1..41).step_by(4) {
        publish_at(&scene.ours, time, first..first + 3).await?;
        publish_at(&scene.theirs, time, first + 3..first + 4).await?;
    }
    publish_at(&scene.ours, SystemTime::UNIX_EPOCH, 0..1).await?;
    let mut consumer = member(&scene.ours, "a");
    assert_eq!(work(&mut consumer, 41).await?, Vec::from_iter(0..41));
    assert!(began.elapsed() >= MOMENT - SOON);
    assert_idle(&mut consumer).await;
    let too_late = publish_at(&scene.ours, time + 200 * 365 * 24 * HOUR, 0..1).await;
    assert_fails_naming(too_late, InvalidInput, &["100 years"]);
    Ok(())
}
