//! Calls that are dropped, forgotten, out of time, or overtaken by `close`.

use futures_util::future::abortable;

use super::*;
use crate::conformance::tap::Point;

pub async fn a_call_that_is_never_polled_does_nothing(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let _idle = scene.ours.deposit(100);
    scene.ours.deposit(1).await?;
    assert_eq!(scene.state().await?, (1, 2));
    Ok(())
}

pub async fn a_call_dropped_while_reading_writes_nothing(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    drop(scene.ours.tap.stall(Point::AfterRead, scene.ours.deposit(100)).await);
    scene.ours.deposit(1).await?;
    assert_eq!(scene.state().await?, (1, 2));
    Ok(())
}

pub async fn a_call_dropped_while_committing_is_applied_at_most_once(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let dropped = scene.ours.stall(scene.ours.deposit(100)).await;
    drop(begin(scene.ours.deposit(10)));
    let survivor = begin(scene.ours.deposit(1));
    drop(dropped);
    let saved = survivor.await?;
    assert!([1, 11, 101, 111].contains(&saved.value.balance), "{saved:?}");
    assert_eq!(scene.stored().await?, Some(saved));
    Ok(())
}

pub async fn a_dropped_delete_that_arrives_late_spares_a_newer_entity(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let (delete, abort) = abortable(scene.ours.accounts.delete(&ID));
    let late = scene.ours.stall(delete).await;
    abort.abort();
    scene.theirs.accounts.delete(&ID).await?;
    scene.theirs.accounts.create(Account::new(ID, 5)).await?;
    assert!(late.resume().await.is_err());
    // This is committed behind the delete.
    assert_eq!(scene.ours.deposit(1).await?.value.balance, 6);
    Ok(())
}

pub async fn a_forgotten_call_holds_up_nobody(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let reading = scene.ours.tap.stall(Point::AfterRead, scene.ours.deposit(100)).await.resume();
    let committing = scene.ours.stall(scene.ours.deposit(10)).await.resume();
    scene.ours.deposit(1).await?;
    scene.theirs.deposit(1).await?;
    committing.await?;
    reading.await?;
    assert_eq!(scene.state().await?, (112, 5));
    Ok(())
}

/// Deposits 1 with a deadline that passes while its request is stopped at `point`. Gives its error,
/// and the balance once the same store has deposited 10 more.
async fn outlast_deadline(scene: &Scene, point: Point) -> Result<(Error, i64)> {
    // On a busy machine a short deadline can pass before the request is made.
    let mut deadline = Duration::from_millis(50);
    loop {
        scene.theirs.accounts.put(Account::new(ID, 0)).await?;
        let ours = scene.open(|settings| settings).await;
        let hasty = ours.accounts.with_retry_policy(patient().deadline(deadline));
        let deposit = hasty.update_with(&ID, |old| old.plus(1));
        if let (true, result) = ours.tap.stop_throughout(point, deposit).await {
            return Ok((result.unwrap_err(), ours.deposit(10).await?.value.balance));
        }
        ours.close().await;
        deadline *= 4;
    }
}

pub async fn a_deadline_before_the_commit_is_a_timeout(scene: &Scene) -> Result<()> {
    let (error, balance) = outlast_deadline(scene, Point::AfterRead).await?;
    assert_eq!((error.kind(), error.may_have_written(), balance), (ErrorKind::Timeout, false, 10));
    Ok(())
}

pub async fn a_deadline_during_the_commit_leaves_the_outcome_unknown(scene: &Scene) -> Result<()> {
    let (error, balance) = outlast_deadline(scene, Point::BeforeWrite).await?;
    assert_eq!((error.kind(), error.may_have_written()), (ErrorKind::OutcomeUnknown, true));
    assert!([10, 11].contains(&balance), "{balance}");
    Ok(())
}

pub async fn close_lets_a_commit_finish_and_refuses_new_calls(scene: &Scene) -> Result<()> {
    let (ours, closed) = (&scene.ours, ErrorKind::Closed);
    scene.seed(0).await?;
    ours.health_check().await?;
    let deposit = ours.stall(ours.deposit(1)).await;
    let mut close = Box::pin(ours.close());
    assert!((&mut close).now_or_never().is_none());
    assert_fails(ours.deposit(100).await, closed);
    let deposit = deposit.resume();
    close.await;
    assert_eq!(scene.state().await?, (1, 2));
    deposit.await?;

    assert_fails(ours.accounts.get(&ID).await, closed);
    assert_fails(ours.transaction(async |tx| Wallet::balance(&tx, 0).await).await, closed);
    assert_fails(ours.health_check().await, closed);
    ours.close().await;
    scene.theirs.deposit(1).await.map(drop)
}
