//! Consumers on `MemoryStore`: exact times on a paused clock, injected faults, runtimes and metrics.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use cas_core::{
    Consumer, Delivery, ErrorKind, Fault, MemoryStore, Outbox, Result, Settings, StoreHandle,
};
use futures_util::{StreamExt, TryStreamExt};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tokio::runtime::Builder;
use tokio::sync::Notify;
use tokio::time::{Instant, advance, sleep, timeout};

static JOBS: Outbox<u64> = Outbox::new("jobs");
const SECOND: Duration = Duration::from_secs(1);
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

async fn publish(store: &StoreHandle, delay: Duration, jobs: std::ops::Range<u64>) -> Result<()> {
    let all = store.transaction(async |tx| {
        jobs.clone().try_for_each(|job| tx.publish_after(delay, &JOBS, &job))
    });
    all.await
}

async fn timed(consumer: &mut Consumer<u64>) -> Result<(Delivery<u64>, Duration)> {
    let began = Instant::now();
    Ok((consumer.next().await?, began.elapsed()))
}

#[tokio::test(start_paused = true)]
async fn delays_and_redeliveries_are_exact() -> Result<()> {
    let store = MemoryStore::new();
    let mut consumer = store.consumer(&JOBS, "a");
    publish(&store, YEAR, 0..1).await?;
    assert_eq!(timed(&mut consumer).await?.1, YEAR);
    for deliveries in 2..=10 {
        let (delivery, waited) = timed(&mut consumer).await?;
        assert_eq!((delivery.deliveries, waited), (deliveries, 30 * SECOND));
    }
    assert!(timeout(YEAR, consumer.next()).await.is_err());
    assert_eq!(consumer.backlog().await?.dead_letters, 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_test_can_take_the_delayed_messages_that_are_due() -> Result<()> {
    let store = MemoryStore::new();
    publish(&store, 600 * SECOND, 0..2).await?;
    advance(599 * SECOND).await;
    assert_eq!(store.take_messages(&JOBS)?, [0; 0]);
    advance(SECOND).await;
    assert_eq!([store.take_messages(&JOBS)?, store.take_messages(&JOBS)?], [vec![0, 1], vec![]]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_group_has_the_messages_from_when_its_consumer_was_made() -> Result<()> {
    let store = MemoryStore::new();
    publish(&store, Duration::ZERO, 0..1).await?;
    let (mut first, mut second) = (store.consumer(&JOBS, "a"), store.consumer(&JOBS, "b"));
    first.next().await?.ack().await?;
    first.close().await?;
    assert_eq!(second.next().await?.message, 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn slow_jobs_are_shared_evenly_and_none_comes_twice() -> Result<()> {
    let store = MemoryStore::new();
    publish(&store, Duration::ZERO, 0..300).await?;
    let member = || {
        let deliveries = store.independent().consumer(&JOBS, "a").into_stream().take(100);
        deliveries.try_for_each(async |delivery| {
            sleep(20 * SECOND).await;
            assert_eq!(delivery.deliveries, 1);
            delivery.ack().await
        })
    };
    let began = Instant::now();
    tokio::try_join!(member(), member(), member())?;
    assert_eq!(began.elapsed(), 2000 * SECOND);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_job_that_turns_slow_costs_the_messages_behind_it_no_delivery() -> Result<()> {
    let store = MemoryStore::new();
    publish(&store, Duration::ZERO, 0..1000).await?;
    let mut consumer = store.consumer(&JOBS, "a");
    for job in 0..1000 {
        let delivery = consumer.next().await?;
        assert_eq!((delivery.message, delivery.deliveries), (job, 1));
        sleep(if job < 900 { Duration::ZERO } else { 20 * SECOND }).await;
        delivery.ack().await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_consumer_waits_through_an_outage_and_unknown_outcomes() -> Result<()> {
    let store = MemoryStore::new();
    publish(&store, SECOND, 0..1).await?;
    store.inject(Fault::Outage(600 * SECOND));
    store.inject(Fault::UnknownOutcome { applied: false });
    store.inject(Fault::UnknownOutcome { applied: true });
    let mut consumer = store.consumer(&JOBS, "a");
    let (delivery, waited) = timed(&mut consumer).await?;
    assert!((600 * SECOND..602 * SECOND).contains(&waited), "{waited:?}");

    store.inject(Fault::Outage(15 * SECOND));
    assert_eq!(delivery.ack().await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert!(timeout(YEAR, consumer.next()).await.is_err());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_no_member_can_decode_is_buried_after_five_minutes() -> Result<()> {
    let (store, text) = (MemoryStore::new(), Outbox::<String>::new("jobs"));
    store
        .transaction(async |tx| (0..2000).try_for_each(|_| tx.publish(&text, &"secret".into())))
        .await?;
    publish(&store, Duration::ZERO, 5..6).await?;
    let mut consumer = store.consumer(&JOBS, "a");
    // More of them wait than one listing holds, and a failed job behind them still comes again.
    assert_eq!(consumer.next().await?.message, 5);
    let (again, waited) = timed(&mut consumer).await?;
    assert!(waited < 31 * SECOND, "{waited:?}");
    again.ack().await?;

    assert!(timeout(260 * SECOND, consumer.next()).await.is_err());
    assert_eq!(consumer.backlog().await?.dead_letters, 0);
    assert!(timeout(20 * SECOND, consumer.next()).await.is_err());
    let letters: Vec<_> = consumer.dead_letters().try_collect().await?;
    assert_eq!((letters.len(), letters[0].body()), (2000, &b"\"secret\""[..]));
    assert_eq!(letters[0].message.as_ref().unwrap_err().kind(), ErrorKind::Unreadable);
    assert!(letters[0].reason.contains("u64") && !letters[0].reason.contains("secret"));
    assert_eq!([letters[0].discard().await?, letters[0].replay().await?], [true, false]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_message_waits_for_a_busy_member_that_can_decode_it() -> Result<()> {
    let (store, text) = (MemoryStore::new(), Outbox::<String>::new("jobs"));
    let say =
        async |word: &str| store.transaction(async |tx| tx.publish(&text, &word.into())).await;
    let (mut newer, mut older) = (store.consumer(&text, "a"), store.consumer(&JOBS, "a"));
    say("first").await?;
    let long_job = newer.next().await?;
    say("second").await?;
    assert!(timeout(1800 * SECOND, older.next()).await.is_err());
    long_job.ack().await?;
    assert_eq!(timeout(SECOND, newer.next()).await.expect("it has waited")?.message, "second");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_job_keeps_its_message_for_an_hour() -> Result<()> {
    let store = MemoryStore::new();
    publish(&store, Duration::ZERO, 0..1).await?;
    let mut first = store.consumer(&JOBS, "a");
    let _hanging = first.next().await?;
    first.close().await?;
    let (again, waited) = timed(&mut store.independent().consumer(&JOBS, "a")).await?;
    assert!((3600 * SECOND..=3630 * SECOND).contains(&waited), "{waited:?}");
    assert_eq!(again.deliveries, 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn acknowledged_messages_stay_for_five_minutes_from_then() -> Result<()> {
    for (wait, kept) in [(295 * SECOND, 3), (340 * SECOND, 0)] {
        let store = MemoryStore::new();
        publish(&store, Duration::ZERO, 0..3).await?;
        sleep(3600 * SECOND).await;
        let mut consumer = store.consumer(&JOBS, "a");
        for _ in 0..3 {
            consumer.next().await?.ack().await?;
        }
        sleep(wait).await;
        assert_eq!(store.backlog(&JOBS, "late").await?.messages, kept);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_publisher_removes_what_is_old_once_the_consumers_have_gone() -> Result<()> {
    let store = MemoryStore::new();
    publish(&store, Duration::ZERO, 0..1).await?;
    let mut consumer = store.independent().consumer(&JOBS, "a");
    consumer.next().await?.ack().await?;
    consumer.close().await?;
    for (wait, kept) in [(295 * SECOND, 1), (20 * SECOND, 0)] {
        sleep(wait).await;
        assert_eq!(store.backlog(&JOBS, "late").await?.messages, kept);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn few_large_messages_stay_once_they_are_acknowledged() -> Result<()> {
    let (store, files) = (MemoryStore::new(), Outbox::<String>::new("files"));
    let (mut consumer, file) = (store.consumer(&files, "a"), "x".repeat(1_000_000));
    for _ in 0..20 {
        store.transaction(async |tx| tx.publish(&files, &file)).await?;
        consumer.next().await?.ack().await?;
    }
    consumer.close().await?;
    assert_eq!(store.backlog(&files, "late").await?.messages, 8);
    Ok(())
}

/// Runs a process until it meets the message `poison`, whose job kills it. Each other job takes a second
/// if there are several `at_once`. It gives the count of deliveries of each job that was done.
fn process(store: &MemoryStore, poison: u64, at_once: usize) -> (Vec<(u64, u32)>, bool) {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (store, done, killed) = (store.independent(), Mutex::new(Vec::new()), Notify::new());
    let job = async |delivery: Delivery<u64>| {
        if delivery.message == poison {
            killed.notify_one();
            return std::future::pending().await;
        }
        if at_once > 1 {
            sleep(SECOND).await;
        }
        done.lock().unwrap().push((delivery.message, delivery.deliveries));
        delivery.ack().await
    };
    let mut work = Box::pin(async {
        let deliveries = store.consumer(&JOBS, "a").max_deliveries(5).into_stream();
        deliveries.try_for_each_concurrent(at_once, &job).await
    });
    let was_killed = runtime.block_on(async {
        tokio::select! {
            biased;
            () = killed.notified() => true,
            () = sleep(3600 * SECOND) => false,
            ended = &mut work => panic!("{ended:?}"),
        }
    });
    // A process that is killed runs no destructor.
    drop(runtime);
    drop(work);
    (done.into_inner().unwrap(), was_killed)
}

#[test]
fn a_message_that_kills_its_process_costs_its_neighbours_one_delivery() -> Result<()> {
    for at_once in [1, 16] {
        let (store, mut done, mut kills) = (MemoryStore::new(), BTreeMap::new(), 0);
        let runtime = Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(publish(&store, Duration::ZERO, 0..1000))?;
        loop {
            let (jobs, was_killed) = process(&store, 600, at_once);
            done.extend(jobs);
            if !was_killed {
                break;
            }
            kills += 1;
        }
        assert_eq!(
            (done.len(), done.values().max(), kills),
            (999, Some(&2), 5),
            "{at_once} at once"
        );
        assert_eq!(runtime.block_on(store.backlog(&JOBS, "a"))?.dead_letters, 1);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn messages_that_fail_for_ever_starve_no_others() -> Result<()> {
    let store = MemoryStore::new();
    publish(&store, Duration::ZERO, 0..10).await?;
    let mut consumer = store.consumer(&JOBS, "a").redeliver_after(SECOND).max_deliveries(u32::MAX);
    for _ in 0..100 {
        if consumer.next().await?.message == 9 {
            return Ok(());
        }
        sleep(2 * SECOND).await;
    }
    panic!("the last message never came");
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_made_in_an_outage_misses_nothing() -> Result<()> {
    for extra in 0..20 {
        let store = MemoryStore::new();
        publish(&store, Duration::ZERO, 0..1).await?;
        store.inject(Fault::Outage((60 + extra) * SECOND));
        let (mut first, mut second) = (store.consumer(&JOBS, "a"), store.consumer(&JOBS, "b"));
        first.next().await?.ack().await?;
        first.close().await?;
        assert_eq!(timeout(YEAR, second.next()).await.expect("it was kept")?.message, 0);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_nobody_polls_keeps_no_message() -> Result<()> {
    let store = MemoryStore::new();
    let mut idle = store.consumer(&JOBS, "a").into_stream();
    assert!(timeout(SECOND, idle.next()).await.is_err());
    publish(&store, Duration::ZERO, 0..1).await?;
    sleep(2 * SECOND).await;
    let delivery = store.consumer(&JOBS, "a").next().await?;
    assert_eq!(delivery.deliveries, 1);
    delivery.ack().await?;
    publish(&store, SECOND, 1..2).await?;
    assert_eq!(idle.try_next().await?.map(|delivery| delivery.message), Some(1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_onlooker_sees_a_late_message_and_keeps_none() -> Result<()> {
    let store = MemoryStore::new();
    publish(&store, SECOND, 0..1).await?;
    sleep(5 * SECOND).await;
    assert_eq!(store.backlog(&JOBS, "mistyped").await?.age, 4 * SECOND);
    assert_eq!(store.dead_letters(&JOBS, "mistyped").count().await, 0);
    let mut consumer = store.consumer(&JOBS, "a");
    consumer.next().await?.ack().await?;
    consumer.close().await?;
    assert_eq!(store.take_messages(&JOBS)?, [0; 0]);
    Ok(())
}

#[test]
fn a_consumer_goes_along_to_another_runtime() -> Result<()> {
    let [first, second] =
        [(); 2].map(|()| Builder::new_current_thread().enable_time().build().unwrap());
    let store = MemoryStore::new();
    let mut consumer = store.consumer(&JOBS, "a");
    for (job, runtime) in (0..4).zip([&first, &second].into_iter().cycle()) {
        runtime.block_on(async {
            publish(&store, Duration::ZERO, job..job + 1).await?;
            let delivery = consumer.next().await?;
            assert_eq!(delivery.message, job);
            delivery.ack().await
        })?;
    }
    first.block_on(consumer.close())
}

#[tokio::test(start_paused = true)]
async fn the_backlog_reaches_the_metrics_while_the_job_is_stuck() -> Result<()> {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let store =
        MemoryStore::with_settings(Settings::default().namespace("shop"))?.scoped("acme")?;
    publish(&store, Duration::ZERO, 9..10).await?;
    let mut consumer = store.consumer(&JOBS, "a").max_deliveries(1);
    consumer.next().await?;
    assert!(timeout(40 * SECOND, consumer.next()).await.is_err());
    publish(&store, Duration::ZERO, 0..1).await?;
    let mut consumer = consumer.max_deliveries(2);
    consumer.next().await?;
    consumer.next().await?;
    publish(&store, Duration::ZERO, 1..3).await?;
    publish(&store, YEAR, 3..8).await?;
    sleep(60 * SECOND).await;

    let mut series = BTreeMap::new();
    for (key, _, description, value) in recorder.snapshotter().snapshot().into_vec() {
        let labels: Vec<_> = key.key().labels().map(|label| label.value()).collect();
        if labels == ["shop:_scope:acme", "jobs", "a"] && description.is_some() {
            let value = match value {
                DebugValue::Counter(count) => count,
                DebugValue::Gauge(level) => level.0 as u64,
                DebugValue::Histogram(_) => unreachable!(),
            };
            series.insert(key.key().name().to_owned(), value);
        }
    }
    assert!(matches!(series.remove("cas_backlog_age_seconds"), Some(89..=90)), "{series:?}");
    let expected = [
        ("cas_backlog_dead_letters", 1),
        ("cas_backlog_delayed", 5),
        ("cas_backlog_messages", 3),
        ("cas_dead_letters_total", 1),
        ("cas_deliveries_total", 3),
        ("cas_redeliveries_total", 1),
    ];
    assert_eq!(Vec::from_iter(series.iter().map(|(name, value)| (&**name, *value))), expected);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_ordered_worker_skips_nothing_in_a_long_outage() -> Result<()> {
    let store = MemoryStore::new();
    publish(&store, Duration::ZERO, 0..3).await?;
    let (outage_ends, done) = (Instant::now() + 24 * 3600 * SECOND, Mutex::new(Vec::new()));
    let job = async |delivery: Delivery<u64>| {
        if Instant::now() < outage_ends {
            return Err("the other database is down");
        }
        done.lock().unwrap().push(delivery.message);
        Ok(())
    };
    store.consumer(&JOBS, "a").in_order().run_until(sleep(25 * 3600 * SECOND), 1, job).await?;
    assert_eq!(done.into_inner().unwrap(), [0, 1, 2]);
    Ok(())
}

/// A runtime that nobody drives is a process that is frozen: it neither renews nor looks at its group.
#[test]
fn an_ordered_member_that_was_frozen_does_not_use_what_it_had_read_ahead() -> Result<()> {
    let [frozen, lively] =
        [(); 2].map(|()| Builder::new_current_thread().enable_time().build().unwrap());
    let (store, patience) = (MemoryStore::new(), Duration::from_millis(200));
    let member = || store.consumer(&JOBS, "a").in_order().redeliver_after(patience);
    let work = async |member: &mut Consumer<u64>, jobs: std::ops::Range<u64>| {
        for job in jobs {
            let delivery = member.next().await?;
            assert_eq!(delivery.message, job);
            delivery.ack().await?;
        }
        Result::<()>::Ok(())
    };
    let mut slow = frozen.block_on(async {
        publish(&store, Duration::ZERO, 0..40).await?;
        let mut slow = member();
        // Its reads have doubled, so it ends with further messages in hand.
        work(&mut slow, 0..20).await.map(|()| slow)
    })?;
    let late = frozen.block_on(slow.next())?;
    lively.block_on(async { work(&mut member(), 20..40).await })?;
    frozen.block_on(async {
        late.ack().await?;
        assert!(timeout(patience, slow.next()).await.is_err());
        Ok(())
    })
}
