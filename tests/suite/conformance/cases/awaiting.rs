//! Async closures that start optimistically.

use parking_lot::Mutex;

use super::*;

pub async fn a_waiting_closure_holds_up_nobody_and_runs_again(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let inside = Breakpoint::default();
    let slow =
        inside.run_to(scene.ours.accounts.update_async(&ID, |old| inside.deposit(old))).await;
    scene.theirs.try_deposit(100).await?;
    scene.ours.try_deposit(10).await?;
    assert_eq!(slow.await?.value.balance, 111);
    assert_eq!(scene.state().await?, (111, 4));
    Ok(())
}

pub async fn a_closure_sees_only_committed_states(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let seen = Mutex::new(Vec::new());
    // This commit will lose, so its balance of 100 is never stored.
    let uncommitted = scene.ours.stall(scene.ours.deposit(100)).await;
    let look = begin(scene.ours.accounts.update_async(&ID, |old| {
        seen.lock().push(old.balance);
        async { old.minus(0) }
    }));
    scene.theirs.deposit(1).await?;
    let (deposit, look) = join(uncommitted.resume(), look).await;
    deposit.and(look)?;
    let seen = seen.into_inner();
    assert!(seen == [1] || seen == [101], "{seen:?}");
    Ok(())
}

pub async fn a_refusal_writes_nothing(scene: &Scene) -> Result<()> {
    let (accounts, seeded) = (&scene.ours.accounts, scene.seed(0).await?);
    assert_fails(accounts.update_async(&ID, async |old| old.minus(1)).await, REFUSED);
    assert_eq!(scene.stored().await?, Some(seeded));
    Ok(())
}

pub async fn a_delete_during_the_closure_is_not_undone(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let delete_meanwhile = async |old: Account| {
        scene.theirs.accounts.delete(&ID).await?;
        Ok(old.plus(1))
    };
    assert_fails(scene.ours.accounts.update_async(&ID, delete_meanwhile).await, NotFound);
    assert_eq!(scene.stored().await?, None);
    Ok(())
}

pub async fn racing_closures_lose_no_update(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let deposits = scene.race(24, async |client, _| {
        let inside = Breakpoint::default();
        Ok(client.accounts.update_async(&ID, |old| inside.deposit(old)).await?.version)
    });
    assert_consecutive(deposits.await?, 2);
    assert_eq!(scene.state().await?, (24, 25));
    Ok(())
}
