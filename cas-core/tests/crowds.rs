//! Crowds and deadlines. Most of these run in virtual time, so their figures are exact.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use cas_core::{
    Error, ErrorKind, Fault, MemoryStore, Repo, Result, RetryPolicy, Stored, Versioned,
};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

const MS: Duration = Duration::from_millis(1);

#[derive(Versioned, Clone, Debug)]
struct Counter {
    id: u32,
    count: u32,
}

async fn store_with_a_counter() -> Result<(MemoryStore, Repo<Counter>)> {
    let store = MemoryStore::new();
    store.repository().create(Counter { id: 0, count: 0 }).await?;
    Ok((store.clone(), store.repository()))
}

async fn add_slowly(old: Counter, time: Duration) -> Result<Counter> {
    sleep(time).await;
    Ok(Counter { count: old.count + 1, ..old })
}

async fn slow_update(counters: Repo<Counter>, time: Duration) -> Result<Stored<Counter>> {
    counters.update_async(&0, |old| add_slowly(old, time)).await
}

/// How many calls succeeded. All others must have ended in `Timeout`.
async fn successes<T: 'static>(calls: JoinSet<Result<T>>) -> u32 {
    let (done, failed): (Vec<_>, Vec<_>) =
        calls.join_all().await.into_iter().partition(Result::is_ok);
    for error in failed.into_iter().filter_map(Result::err) {
        assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
    }
    done.len() as u32
}

#[tokio::test(start_paused = true)]
async fn past_the_deadline_as_many_succeed_as_would_in_series() -> Result<()> {
    for stores in [1, 3] {
        let (store, counters) = store_with_a_counter().await?;
        let stores = Vec::from_iter((0..stores).map(|_| store.independent().repository()));
        let calls = stores.into_iter().cycle().take(60).map(|it| slow_update(it, 300 * MS));
        let succeeded = successes(calls.collect()).await;
        assert!((33..=34).contains(&succeeded), "{succeeded}");
        assert_eq!(counters.get(&0).await?.map(|it| it.value.count), Some(succeeded));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn steady_overload_keeps_the_key_working_at_its_full_rate() -> Result<()> {
    let (_, counters) = store_with_a_counter().await?;
    let (began, mut calls) = (Instant::now(), JoinSet::new());
    for _ in 0..600 {
        calls.spawn(slow_update(counters.clone(), 300 * MS));
        sleep(100 * MS).await;
    }
    let succeeded = successes(calls).await;
    assert!(300 * MS * succeeded >= began.elapsed() * 95 / 100, "{succeeded}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_closure_that_takes_most_of_the_deadline_finishes_on_a_busy_key() -> Result<()> {
    for (time, is_own_store) in
        [(3500 * MS, true), (3500 * MS, false), (9000 * MS, true), (9000 * MS, false)]
    {
        let (store, counters) = store_with_a_counter().await?;
        let rival = if is_own_store { counters.clone() } else { store.independent().repository() };
        let writer = tokio::spawn(async move {
            loop {
                rival.modify(&0, |counter| counter.count += 1).await.unwrap();
                sleep(10 * MS).await;
            }
        });
        let runs = AtomicU32::new(0);
        let add = async |old| {
            runs.fetch_add(1, SeqCst);
            add_slowly(old, time).await
        };
        counters.update_async(&0, add).await?;
        assert_eq!((runs.into_inner(), writer.is_finished()), (2, false));
        writer.abort();
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_that_is_touched_first_costs_no_more_than_a_mutex() -> Result<()> {
    let (store, _) = store_with_a_counter().await?;
    let call = async |store: MemoryStore| {
        for _ in 0..10 {
            let transaction = store.transaction(async |tx| {
                tx.modify(&0, |counter: &mut Counter| counter.count += 1).await?;
                sleep(3 * MS).await;
                Ok::<_, Error>(())
            });
            transaction.await?;
        }
        Ok(())
    };
    let began = Instant::now();
    assert_eq!(successes((0..64).map(|_| call(store.clone())).collect()).await, 64);
    assert!(began.elapsed() <= 641 * 3 * MS, "{:?}", began.elapsed());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn transactions_that_only_read_a_shared_key_do_not_queue_for_it() -> Result<()> {
    let (store, counters) = store_with_a_counter().await?;
    counters.put_many((1..=50).map(|id| Counter { id, count: 0 })).await;
    let call = async |store: MemoryStore, id: u32| {
        let transaction = store.transaction(async |tx| {
            tx.get::<Counter>(&0).await?;
            tx.modify(&id, |counter: &mut Counter| counter.count += 1).await?;
            sleep(10 * MS).await;
            Ok::<_, Error>(())
        });
        transaction.await
    };
    let began = Instant::now();
    assert_eq!(successes((0..200).map(|n| call(store.clone(), 1 + n % 50)).collect()).await, 200);
    assert_eq!(began.elapsed(), 40 * MS);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_granted_just_before_the_deadline_has_time_to_commit() -> Result<()> {
    let (store, counters) = store_with_a_counter().await?;
    let first = counters.update_locked(&0, |old| add_slowly(old, 9990 * MS));
    let second = counters.update_locked(&0, async |old| {
        store.inject(Fault::Outage(500 * MS));
        add_slowly(old, MS).await
    });
    assert_eq!(tokio::try_join!(first, second)?.1.value.count, 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_closure_that_hangs_keeps_the_queue_waiting_only_briefly() -> Result<()> {
    let (_, counters) = store_with_a_counter().await?;
    let first = counters.update_locked(&0, |old| add_slowly(old, MS));
    let began = Instant::now();
    let quick = async { counters.modify(&0, |it| it.count += 1).await.map(|_| began.elapsed()) };
    let (_, _, quick) =
        tokio::join!(biased; first, slow_update(counters.clone(), 60_000 * MS), quick);
    assert!((100 * MS..150 * MS).contains(&quick?));
    Ok(())
}

fn compute(
    counters: &Repo<Counter>,
    time: Duration,
    runs: &Arc<AtomicU32>,
) -> impl Future<Output = Result<()>> + use<> {
    let (counters, runs) = (counters.clone(), Arc::clone(runs));
    let add = move |counter: &mut Counter| {
        runs.fetch_add(1, SeqCst);
        std::thread::sleep(time);
        counter.count += 1;
    };
    async move { counters.modify(&0, add).await.map(drop) }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn closures_that_compute_run_about_once_each() -> Result<()> {
    let (counters, runs) = (store_with_a_counter().await?.1, Arc::default());
    assert_eq!(successes((0..200).map(|_| compute(&counters, 2 * MS, &runs)).collect()).await, 200);
    assert!(runs.load(SeqCst) <= 210, "{runs:?}");
    Ok(())
}

#[test]
fn closures_that_block_past_the_deadline_leave_nothing_in_doubt() -> Result<()> {
    use tokio::runtime::Builder;
    for mut runtime in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        runtime.enable_time().build().unwrap().block_on(async {
            let policy = RetryPolicy::default().deadline(1000 * MS);
            let counters = store_with_a_counter().await?.1.with_retry_policy(policy);
            let runs = Arc::default();
            let succeeded =
                successes((0..60).map(|_| compute(&counters, 30 * MS, &runs)).collect()).await;
            assert!((1..60).contains(&succeeded));
            assert_eq!(runs.load(SeqCst), succeeded);
            Ok::<_, Error>(())
        })?;
    }
    Ok(())
}
