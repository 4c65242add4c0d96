//! Many calls on one key whose closures are more than quick.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::*;

/// Runs `calls` transactions at once on the two stores, and checks that little work was wasted.
async fn number_invoices(scene: &Scene, calls: u64, think: Duration) -> Result<()> {
    scene.seed_wallets(&[0]).await?;
    let runs = Arc::new(AtomicU64::new(0));
    let numbers = scene.race(calls, |client, _| {
        let runs = Arc::clone(&runs);
        async move {
            let number_one = client.transaction(async |tx| {
                runs.fetch_add(1, SeqCst);
                Wallet::add(&tx, 0, 1).await?;
                let number = Wallet::balance(&tx, 0).await?;
                if !think.is_zero() {
                    tokio::time::sleep(think).await;
                }
                tx.create(Wallet::new(number as u64, 0)).await.map(|()| number)
            });
            number_one.await
        }
    });
    let mut numbers = numbers.await?;
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(1..=calls as i64));
    // Left to race, they would take a number of runs that grows with the square of the crowd.
    assert!(runs.load(SeqCst) <= 8 * calls, "{runs:?} runs");
    Ok(())
}

pub async fn transactions_whose_second_key_depends_on_the_first_all_finish(
    scene: &Scene,
) -> Result<()> {
    number_invoices(scene, 500, Duration::ZERO).await
}

pub async fn transactions_that_await_in_between_all_finish(scene: &Scene) -> Result<()> {
    number_invoices(scene, 100, Duration::from_millis(1)).await
}

pub async fn a_waiter_that_is_never_polled_holds_up_nobody(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let inside = Breakpoint::default();
    let holder =
        inside.run_to(scene.ours.accounts.update_locked(&ID, |old| inside.deposit(old))).await;
    let forgotten = Vec::from_iter((0..200).map(|_| begin(scene.ours.deposit(10))));
    let (holder, last) = join(holder, scene.ours.deposit(100)).await;
    assert_eq!((holder?.value.balance, last?.value.balance), (1, 101));
    join_all(forgotten).await.into_iter().try_for_each(|deposit| deposit.map(drop))?;
    assert_eq!(scene.state().await?.0, 2101);
    Ok(())
}

pub async fn a_change_that_nobody_waits_for_is_dropped_unsent(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let first = scene.ours.stall(scene.ours.deposit(1)).await;
    drop([begin(scene.ours.deposit(10)), begin(scene.ours.deposit(100))]);
    let hasty =
        scene.ours.accounts.with_retry_policy(patient().deadline(Duration::from_millis(20)));
    assert_fails(hasty.update_with(&ID, |old| old.plus(1000)).await, ErrorKind::Timeout);
    first.resume().await?;
    assert_eq!(scene.ours.deposit(1).await?.value.balance, 2);
    Ok(())
}
