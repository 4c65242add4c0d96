//! Independent stores on one key. Merging cannot hide a broken check here.

use super::*;

pub async fn racing_stores_lose_no_update(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let deposits = scene.race(16, async |client, _| {
        let mut versions = Vec::new();
        for _ in 0..25 {
            let saved = client.deposit(1).await?;
            assert_eq!(saved.version.number(), saved.value.balance as u64 + 1);
            versions.push(saved.version);
        }
        Ok(versions)
    });
    assert_consecutive(deposits.await?.concat(), 2);
    assert_eq!(scene.state().await?, (400, 401));
    Ok(())
}

pub async fn racing_buyers_take_exactly_the_stock(scene: &Scene) -> Result<()> {
    scene.seed(40).await?;
    let sales = scene.race(100, async |client, _| Ok(client.withdraw(1).await)).await?;
    let (sold, refused): (Vec<_>, Vec<_>) = sales.into_iter().partition(Result::is_ok);
    refused.into_iter().for_each(|sale| assert_fails(sale, REFUSED));
    assert_eq!((sold.len(), scene.state().await?), (40, (0, 41)));
    Ok(())
}

pub async fn a_loser_runs_again_and_returns_its_last_run(scene: &Scene) -> Result<()> {
    scene.seed(1).await?;
    let mut seen = Vec::new();
    let double = scene.ours.accounts.modify(&ID, |account| {
        seen.push(account.balance);
        account.balance *= 2;
        seen.len()
    });
    let double = scene.ours.stall(double).await;
    scene.theirs.deposit(10).await?;
    let (saved, run) = double.resume().await?;
    assert_eq!((saved.value.balance, run, seen), (22, 2, vec![1, 11]));
    assert_eq!(scene.stored().await?, Some(saved));
    Ok(())
}

pub async fn only_one_of_two_creates_wins(scene: &Scene) -> Result<()> {
    let create = scene.ours.stall(scene.ours.accounts.create(Account::new(ID, 1))).await;
    let winner = scene.seed(2).await?;
    assert_fails(create.resume().await, AlreadyExists);
    assert_eq!(scene.stored().await?, Some(winner));
    Ok(())
}

pub async fn only_one_of_two_deletes_finds_the_entity(scene: &Scene) -> Result<()> {
    scene.seed(1).await?;
    let delete = scene.ours.stall(scene.ours.accounts.delete(&ID)).await;
    assert!(scene.theirs.accounts.delete(&ID).await?);
    assert!(!delete.resume().await?);
    Ok(())
}

pub async fn a_conditional_delete_spares_a_later_write(scene: &Scene) -> Result<()> {
    let version = scene.seed(1).await?.version;
    let delete = scene.ours.stall(scene.ours.accounts.delete_if(&ID, &version)).await;
    scene.theirs.deposit(1).await?;
    assert_fails(delete.resume().await, Conflict);
    assert_eq!(scene.state().await?, (2, 2));
    Ok(())
}

pub async fn an_update_does_not_revive_a_deleted_entity(scene: &Scene) -> Result<()> {
    scene.seed(1).await?;
    let deposit = scene.ours.stall(scene.ours.deposit(1)).await;
    scene.theirs.accounts.delete(&ID).await?;
    assert_fails(deposit.resume().await, NotFound);
    assert_eq!(scene.stored().await?, None);
    Ok(())
}

pub async fn an_update_does_not_revive_an_expired_entity(scene: &Scene) -> Result<()> {
    scene.seed(1).await?;
    let deposit = scene.ours.stall(scene.ours.deposit(1)).await;
    scene.expire().await?;
    assert_fails(deposit.resume().await, NotFound);
    assert_eq!(scene.stored().await?, None);
    Ok(())
}

pub async fn a_recreated_entity_defeats_a_stale_commit(scene: &Scene) -> Result<()> {
    let (accounts, first) = (&scene.ours.accounts, scene.seed(1).await?);
    let swap = accounts.compare_and_swap(&first.version, Account::new(ID, 9));
    let swap = scene.ours.stall(swap).await;
    scene.theirs.accounts.delete(&ID).await?;
    let second = scene.seed(1).await?;
    assert_eq!((&second.value, second.version.number()), (&first.value, first.version.number()));
    assert_fails(swap.resume().await, Conflict);
    assert_eq!(scene.stored().await?, Some(second));
    Ok(())
}

pub async fn a_store_never_answers_from_what_it_wrote_earlier(scene: &Scene) -> Result<()> {
    let ours = &scene.ours;
    ours.accounts.create(Account::new(ID, 0)).await?;
    scene.theirs.deposit(5).await?;
    assert_eq!(ours.withdraw(5).await?.value.balance, 0);
    let latest = scene.theirs.deposit(5).await?;
    assert_eq!(ours.deposit(0).await?, latest);
    ours.deposit(1).await?;
    let latest = scene.theirs.deposit(5).await?;
    assert_eq!(ours.accounts.get(&ID).await?, Some(latest));
    assert_eq!(ours.try_deposit(1).await?.value.balance, 12);
    scene.theirs.accounts.delete(&ID).await?;
    ours.accounts.create(Account::new(ID, 0)).await.map(drop)
}

pub async fn the_attempt_limit_ends_a_losing_call(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let accounts = scene.ours.accounts.with_retry_policy(patient().max_attempts(2));
    let mut runs = 0;
    let update = accounts.modify(&ID, |account| (account.balance, runs) = (-1, runs + 1));
    let update = scene.ours.tap.before_each_write(|| scene.theirs.deposit(1), update).await;
    assert_fails(update, Conflict);
    assert_eq!((runs, scene.state().await?), (2, (2, 3)));
    Ok(())
}
