//! Consumers that run a handler, retry later, or keep the order.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::{try_join, try_join_all};
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep};

use super::consumers::{JOBS, MOMENT, SOON, assert_idle, dead_letters, member, publish, work};
use super::*;
use cas_core::{Delivery, Outbox};

/// Returns once the group has nothing left to do.
async fn drained<M>(client: &Client, outbox: &Outbox<M>) {
    while client.backlog(outbox, "a").await.expect("the store is open").messages > 0 {
        sleep(10 * SOON).await;
    }
}

pub async fn jobs_run_side_by_side_up_to_the_limit(scene: &Scene) -> Result<()> {
    publish(&scene.theirs, 0..40).await?;
    let (running, is_full, done) = (&AtomicUsize::new(0), &SetOnce::new(), &Mutex::new(Vec::new()));
    let job = async |delivery: Delivery<u64>| {
        match running.fetch_add(1, SeqCst) + 1 {
            8 => _ = is_full.set(()),
            count => assert!(count < 8),
        }
        is_full.wait().await;
        sleep(SOON).await;
        running.fetch_sub(1, SeqCst);
        done.lock().push((delivery.message, delivery.deliveries));
        Ok::<_, Error>(())
    };
    member(&scene.ours, "a").run_until(drained(&scene.theirs, &JOBS), 8, job).await?;
    done.lock().sort_unstable();
    assert_eq!(*done.lock(), Vec::from_iter((0..40).map(|job| (job, 1))));
    Ok(())
}

pub async fn a_failure_backs_off_and_its_dead_letter_has_the_last_error(
    scene: &Scene,
) -> Result<()> {
    publish(&scene.theirs, 0..2).await?;
    let tries = &Mutex::new(Vec::new());
    let job = async |delivery: Delivery<u64>| {
        if delivery.message == 1 {
            panic!("on purpose");
        }
        tries.lock().push(Instant::now());
        Err(format!("try {} failed", delivery.deliveries))
    };
    let worker = member(&scene.ours, "a").backoff(MOMENT / 3).max_deliveries(3);
    worker.run_until(drained(&scene.theirs, &JOBS), 2, job).await?;
    let [first, second, third] = tries.lock()[..] else { panic!("there were not three tries") };
    assert!(second - first >= MOMENT / 3 && third - second >= 2 * MOMENT / 3);
    let mut letters = dead_letters(&member(&scene.ours, "a")).await?;
    letters.sort_by_key(|letter| letter.body().to_vec());
    let reasons = Vec::from_iter(letters.iter().map(|it| (it.deliveries, &*it.reason)));
    assert_eq!(reasons, [(3, "try 3 failed"), (3, "the job panicked: on purpose")]);
    Ok(())
}

pub async fn closing_the_store_waits_for_the_jobs_and_stores_their_results(
    scene: &Scene,
) -> Result<()> {
    publish(&scene.theirs, 0..2).await?;
    let has_begun = &SetOnce::new();
    let job = async |_| {
        let _ = has_begun.set(());
        sleep(MOMENT).await;
        Ok::<_, Error>(())
    };
    let closing = async {
        has_begun.wait().await;
        scene.ours.close().await;
        scene.theirs.backlog(&JOBS, "a").await
    };
    let ((), backlog) = try_join(member(&scene.ours, "a").run(1, job), closing).await?;
    assert_eq!(backlog.messages, 1);
    assert_eq!(work(&mut member(&scene.theirs, "a"), 1).await?, [1]);
    Ok(())
}

pub async fn a_worker_that_can_never_work_says_why(scene: &Scene) -> Result<()> {
    let job = async |_| Ok::<_, Error>(());
    assert_fails_naming(member(&scene.ours, "a").run(0, job).await, InvalidInput, &["concurrency"]);
    assert_fails_naming(member(&scene.ours, "").run(1, job).await, InvalidInput, &["group"]);
    Ok(())
}

pub async fn a_wait_is_for_one_group_and_may_be_longer_or_shorter(scene: &Scene) -> Result<()> {
    let (mut consumer, mut other_group) = (member(&scene.ours, "a"), member(&scene.theirs, "b"));
    other_group.join().await?;
    publish(&scene.theirs, 0..2).await?;
    let (first, second, began) = (consumer.next().await?, consumer.next().await?, Instant::now());
    first.retry_after(HOUR).await?;
    second.retry_after(MOMENT).await?;
    let again = consumer.next().await?;
    assert!(began.elapsed() >= MOMENT);
    assert_eq!(
        (again.id(), again.position(), again.deliveries),
        (second.id(), second.position(), 2)
    );
    again.ack().await?;
    assert_idle(&mut member(&scene.theirs, "a").redeliver_after(SOON)).await;
    assert_eq!(work(&mut other_group, 2).await?, [0, 1]);
    assert_idle(&mut other_group).await;
    Ok(())
}

pub async fn a_handler_that_sets_a_wait_is_not_acknowledged(scene: &Scene) -> Result<()> {
    publish(&scene.theirs, 0..1).await?;
    let tries = &AtomicUsize::new(0);
    let job = async |delivery: Delivery<u64>| match tries.fetch_add(1, SeqCst) {
        0 => delivery.retry_after(SOON).await,
        1 => delivery.retry_after(SOON).await.and(Err(refusal())),
        _ => Ok(()),
    };
    let worker = member(&scene.ours, "a").backoff(HOUR);
    worker.run_until(drained(&scene.theirs, &JOBS), 1, job).await?;
    assert_eq!(tries.load(SeqCst), 3);
    Ok(())
}

pub async fn members_keep_the_order_through_failures(scene: &Scene) -> Result<()> {
    publish(&scene.theirs, 0..150).await?;
    let log = &Mutex::new(Vec::new());
    let fails_once = |job| job % 40 == 7;
    let job = async |delivery: Delivery<u64>| {
        log.lock().push(delivery.message);
        tokio::task::yield_now().await;
        log.lock().push(delivery.message);
        let is_first = log.lock().iter().filter(|&&job| job == delivery.message).count() == 2;
        if fails_once(delivery.message) && is_first { Err("once") } else { Ok(()) }
    };
    let workers = [&scene.ours, &scene.theirs, &scene.theirs].map(|client| {
        member(client, "a").in_order().backoff(SOON).run_until(drained(client, &JOBS), 4, job)
    });
    try_join_all(workers).await?;
    let expected = (0..150).flat_map(|job| vec![job; if fails_once(job) { 4 } else { 2 }]);
    assert_eq!(*log.lock(), Vec::from_iter(expected));
    Ok(())
}

pub async fn nothing_passes_a_message_that_another_member_has(scene: &Scene) -> Result<()> {
    publish(&scene.theirs, 0..40).await?;
    let mut first = member(&scene.ours, "a").in_order();
    let mut second = member(&scene.theirs, "a").in_order();
    assert_eq!(work(&mut first, 30).await?, Vec::from_iter(0..30));
    let running = first.next().await?;
    assert_idle(&mut first).await;
    assert_idle(&mut second).await;

    // Its process dies, as far as the others can tell.
    drop((running, first));
    let mut second = second.redeliver_after(MOMENT);
    let again = second.next().await?;
    assert_eq!((again.message, again.deliveries), (30, 2));
    again.ack().await?;
    assert_eq!(work(&mut second, 9).await?, Vec::from_iter(31..40));
    Ok(())
}

pub async fn a_stalled_member_starts_no_further_job(scene: &Scene) -> Result<()> {
    publish(&scene.theirs, 0..40).await?;
    let mut slow = member(&scene.ours, "a").in_order().redeliver_after(8 * MOMENT);
    // Its reads have doubled, so it now has messages in hand after the one that it stalls on.
    work(&mut slow, 20).await?;
    let late = slow.next().await?;
    // To this member, a renewal comes as rarely as it would from one that is stalled.
    let mut quick = member(&scene.theirs, "a").in_order().redeliver_after(MOMENT);
    for job in 20..40 {
        let delivery = quick.next().await?;
        assert_eq!(delivery.message, job);
        delivery.ack().await?;
    }
    sleep(2 * MOMENT).await;
    late.ack().await?;
    assert_idle(&mut slow).await;
    Ok(())
}

pub async fn a_transaction_can_acknowledge_in_order(scene: &Scene) -> Result<()> {
    publish(&scene.theirs, 0..3).await?;
    let (mut consumer, mut kept) = (member(&scene.ours, "a").in_order(), Vec::new());
    for job in 0..3 {
        let delivery = consumer.next().await?;
        assert_eq!((delivery.message, delivery.deliveries), (job, 1));
        scene.ours.transaction(async |tx| tx.ack(&delivery)).await?;
        kept.push(delivery);
    }
    Ok(())
}

pub async fn a_dead_letter_is_passed_and_keeps_its_position(scene: &Scene) -> Result<()> {
    let delayed =
        async |job| scene.theirs.transaction(async |tx| tx.publish_after(SOON, &JOBS, &job)).await;
    publish(&scene.theirs, 0..1).await?;
    delayed(1).await?;
    delayed(2).await?;
    let (positions, is_over) = (&Mutex::new(Vec::new()), &SetOnce::new());
    let job = async |delivery: Delivery<u64>| {
        positions.lock().push(delivery.position());
        if delivery.message < 2 { Err("no") } else { is_over.set(()).map_err(|_| "twice") }
    };
    let worker = member(&scene.ours, "a").in_order().max_deliveries(1);
    worker.run_until(is_over.wait().map(drop), 1, job).await?;
    let positions = positions.lock().clone();
    assert!(positions.len() == 3 && positions.is_sorted_by(|left, right| left < right));

    let mut consumer = member(&scene.ours, "a").in_order();
    for (letter, position) in dead_letters(&consumer).await?.iter().zip(positions) {
        letter.replay().await?;
        let replayed = consumer.next().await?;
        assert_eq!(replayed.position(), position);
        replayed.ack().await?;
    }
    Ok(())
}

pub async fn a_stuck_partition_holds_up_no_other(scene: &Scene) -> Result<()> {
    static TOUCHED: Outbox<u64> = Outbox::new("touched");
    let store = scene.partitioned(4).await;
    for id in 0..40 {
        let mut touch = |_| Change::write(Account::new(id, 0)).publish(&TOUCHED, &id);
        store.accounts.apply(&id, &mut touch).await?;
    }
    let (begun, all_have_begun) = (&AtomicUsize::new(0), &SetOnce::new());
    let job = async |_| {
        if begun.fetch_add(1, SeqCst) == 3 {
            all_have_begun.set(()).expect("it is set once");
        }
        pending::<Result<()>>().await
    };
    let worker = store.consumer(&TOUCHED, "a").in_order().run(8, job);
    select(Box::pin(worker), Box::pin(all_have_begun.wait().then(|_| sleep(MOMENT)))).await;
    assert_eq!(begun.load(SeqCst), 4);
    Ok(())
}
