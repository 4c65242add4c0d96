//! Nobody starves. Each slow call here would lose for ever if it did not take a turn.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};

use tokio::time::sleep;

use super::*;

/// Runs `slow`, which adds 1,000, while the other store tries to get in before each of its commits.
async fn against_a_rival_that_always_gets_in_first<T>(
    scene: &Scene,
    slow: impl Future<Output = Result<T>>,
) -> Result<()> {
    scene.seed(0).await?;
    let wins = AtomicI64::new(0);
    let rival = || async {
        match scene.theirs.try_deposit(1).await {
            Ok(_) => drop(wins.fetch_add(1, SeqCst)),
            held_back => assert_fails(held_back, Conflict),
        }
    };
    scene.ours.tap.before_each_write(rival, slow).await?;
    let wins = wins.into_inner();
    assert!(wins > 0, "the call did not start optimistically");
    assert_eq!(scene.theirs.deposit(1).await?.value.balance, 1000 + wins + 1);
    Ok(())
}

pub async fn a_losing_update_holds_other_stores_back(scene: &Scene) -> Result<()> {
    against_a_rival_that_always_gets_in_first(scene, scene.ours.deposit(1000)).await
}

pub async fn a_losing_async_closure_holds_other_stores_back(scene: &Scene) -> Result<()> {
    let slow = scene.ours.accounts.update_async(&ID, async |old| old.minus(-1000));
    against_a_rival_that_always_gets_in_first(scene, slow).await
}

pub async fn a_losing_transaction_holds_other_stores_back(scene: &Scene) -> Result<()> {
    let deposit = |account: &mut Account| account.balance += 1000;
    let slow = scene.ours.transaction(async |tx| tx.modify(&ID, deposit).await);
    against_a_rival_that_always_gets_in_first(scene, slow).await
}

/// Runs `slow`, which adds 1,000, while a task of `fast` keeps depositing until it is done.
async fn among_fast_writers<T>(
    scene: &Scene,
    fast: &Client,
    slow: impl Future<Output = Result<T>>,
) -> Result<()> {
    scene.seed(0).await?;
    let done = std::sync::Arc::new(AtomicBool::new(false));
    let (fast, stop) = (fast.clone(), done.clone());
    let writer = tokio::spawn(async move {
        let mut deposits = 0;
        while !stop.load(SeqCst) {
            fast.deposit(1).await?;
            deposits += 1;
            // A paused clock moves only while every task waits.
            sleep(Duration::from_millis(1)).await;
        }
        Ok::<_, Error>(deposits)
    });
    let result = slow.await;
    done.store(true, SeqCst);
    let deposits = writer.await.expect("the writer does not panic")?;
    result?;
    assert_eq!(scene.state().await?.0, 1000 + deposits);
    Ok(())
}

const SLOW: Duration = Duration::from_millis(10);

async fn deposit_slowly(old: Account) -> Result<Account> {
    sleep(SLOW).await;
    Ok(old.plus(1000))
}

pub async fn a_slow_closure_finishes_among_writers_of_its_own_store(scene: &Scene) -> Result<()> {
    let slow = scene.ours.accounts.update_async(&ID, deposit_slowly);
    among_fast_writers(scene, &scene.ours, slow).await
}

pub async fn a_slow_closure_finishes_among_writers_of_another_store(scene: &Scene) -> Result<()> {
    let slow = scene.ours.accounts.update_async(&ID, deposit_slowly);
    among_fast_writers(scene, &scene.theirs, slow).await
}

pub async fn a_blocking_closure_finishes_among_writers_of_its_own_store(
    scene: &Scene,
) -> Result<()> {
    let slow = scene.ours.accounts.update_with(&ID, |old| {
        std::thread::sleep(SLOW);
        old.plus(1000)
    });
    among_fast_writers(scene, &scene.ours, slow).await
}

pub async fn a_slow_transaction_finishes_among_writers_of_its_own_store(
    scene: &Scene,
) -> Result<()> {
    let slow = scene.ours.transaction(async |tx| {
        let old = tx.get::<Account>(&ID).await?.ok_or_else(refusal)?;
        tx.put(deposit_slowly(old.value).await?).await
    });
    among_fast_writers(scene, &scene.ours, slow).await
}
