//! A long lease holds up its own key and no other. These run in virtual time.

use std::time::Duration;

use cas_core::{Error, MemoryStore, Repo, Result, Versioned};
use tokio::time::{Instant, sleep};

const MS: Duration = Duration::from_millis(1);

#[derive(Versioned, Clone, Debug)]
struct Counter {
    id: u32,
    count: u32,
}

async fn store_with_two_counters() -> Result<(MemoryStore, Repo<Counter>)> {
    let store = MemoryStore::new();
    for id in [0, 1] {
        store.repository().create(Counter { id, count: 0 }).await?;
    }
    Ok((store.clone(), store.repository()))
}

async fn add_slowly(old: Counter, time: Duration) -> Result<Counter> {
    sleep(time).await;
    Ok(Counter { count: old.count + 1, ..old })
}

/// Adds to both counters in one transaction, once the calls beside it have begun.
async fn add_to_both(store: &MemoryStore) -> Result<()> {
    sleep(10 * MS).await;
    let add = |counter: &mut Counter| counter.count += 1;
    store.transaction(async |tx| tx.modify(&0, add).await.and(tx.modify(&1, add).await)).await
}

/// How long a plain update takes that starts after `delay`.
async fn time_of_update(counters: Repo<Counter>, id: u32, delay: Duration) -> Result<Duration> {
    sleep(delay).await;
    let began = Instant::now();
    counters.modify(&id, |counter| counter.count += 1).await.map(|_| began.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_write_inside_a_lease_passes_a_transaction_that_waits_for_that_lease() -> Result<()> {
    for (is_same_store, is_locked) in [(true, true), (true, false), (false, true), (false, false)] {
        let (store, counters) = store_with_two_counters().await?;
        let lease = counters.update_locked(&0, async |old| {
            sleep(300 * MS).await;
            match is_locked {
                true => _ = counters.update_locked(&1, |it| add_slowly(it, MS)).await?,
                false => _ = counters.modify(&1, |it| it.count += 1).await?,
            }
            Ok::<_, Error>(old)
        });
        let other = if is_same_store { store.clone() } else { store.independent() };
        let began = Instant::now();
        tokio::try_join!(lease, add_to_both(&other))?;
        assert!(began.elapsed() < 500 * MS, "{is_same_store} {is_locked}: {:?}", began.elapsed());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_waits_for_a_lease_leaves_its_other_keys_free() -> Result<()> {
    for is_same_store in [true, false] {
        let (store, counters) = store_with_two_counters().await?;
        let other = if is_same_store { store.clone() } else { store.independent() };
        let (_, (), took) = tokio::try_join!(
            counters.update_locked(&0, |old| add_slowly(old, 8000 * MS)),
            add_to_both(&other),
            time_of_update(other.repository(), 1, 2000 * MS),
        )?;
        assert!(took < 50 * MS, "{is_same_store}: {took:?}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn endless_leases_on_each_of_its_keys_do_not_starve_a_transaction() -> Result<()> {
    let (store, counters) = store_with_two_counters().await?;
    let leases = async |id: u32| -> Result<()> {
        // The leases on the two keys never end together.
        sleep(5 * MS * id).await;
        loop {
            counters.update_locked(&id, |old| add_slowly(old, 70 * MS)).await?;
        }
    };
    let all = async { tokio::try_join!(leases(0), leases(0), leases(1), leases(1)) };
    let began = Instant::now();
    tokio::select! {
        biased;
        failed = all => failed.map(drop)?,
        done = add_to_both(&store) => done?,
    }
    assert!(began.elapsed() < 2000 * MS, "{:?}", began.elapsed());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_closure_that_hangs_does_not_inherit_the_time_of_a_lease() -> Result<()> {
    let (_, counters) = store_with_two_counters().await?;
    let (_, _, took) = tokio::join!(
        biased;
        counters.update_locked(&0, |old| add_slowly(old, 8000 * MS)),
        counters.update_async(&0, |old| add_slowly(old, 60_000 * MS)),
        time_of_update(counters.clone(), 0, 9000 * MS),
    );
    assert!(took? < 50 * MS);
    Ok(())
}
