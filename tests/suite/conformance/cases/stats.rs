//! The figures of a store and of each type in it.

use super::*;
use cas_core::Stats;

pub async fn only_calls_that_write_count_as_updates(scene: &Scene) -> Result<()> {
    let ours = &scene.ours;
    ours.accounts.create(Account::new(ID, 0)).await?;
    ours.deposit(1).await?;
    ours.accounts.update_locked(&ID, async |old| old.minus(1)).await?;
    ours.accounts.increment(&ID, Account::FIELDS.balance.plus(1)).await?;

    ours.accounts.get(&ID).await?;
    ours.deposit(0).await?;
    assert_fails(ours.withdraw(9).await, REFUSED);
    let too_much = Account::FIELDS.balance.plus(9).at_most(1);
    assert_fails(ours.accounts.increment(&ID, too_much).await, ErrorKind::OutOfBounds);
    let Stats { updates, commits, merged_calls, conflicts, unknown_outcomes, .. } = ours.stats();
    assert_eq!([updates, commits, merged_calls, conflicts, unknown_outcomes], [4, 4, 0, 0, 0]);
    Ok(())
}

pub async fn a_lost_attempt_is_a_conflict_and_a_retry(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let deposit = scene.ours.stall(scene.ours.deposit(1)).await;
    scene.theirs.deposit(1).await?;
    deposit.resume().await?;
    let stats = scene.ours.accounts.stats();
    assert_eq!((stats.updates, stats.conflicts, stats.retries, stats.retry_rate()), (1, 1, 1, 1.0));
    Ok(())
}

pub async fn concurrent_calls_share_commits_and_do_not_conflict(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    join_all((0..200).map(|_| scene.ours.deposit(1))).await;
    let stats = scene.ours.stats();
    assert_eq!((stats.updates, stats.commits + stats.merged_calls, stats.conflicts), (200, 200, 0));
    assert!(stats.merged_calls > 0, "{stats:?}");
    Ok(())
}

pub async fn the_store_counts_every_type_and_transactions(scene: &Scene) -> Result<()> {
    let ours = &scene.ours;
    ours.accounts.create(Account::new(ID, 0)).await?;
    ours.wallets.create_many([0, 1].map(|id| Wallet::new(id, 0))).await;
    ours.transaction(async |tx| Wallet::add(&tx, 0, 1).await).await?;
    let parts = [ours.repository::<Account>().stats(), ours.wallets.stats(), ours.stats()];
    assert_eq!(parts.map(|stats| stats.updates), [1, 2, 4]);
    assert_eq!(scene.theirs.stats(), Stats::default());
    Ok(())
}
