//! Transactions among other writers.

use super::*;
use cas_core::Transaction;

async fn transfer(tx: Transaction, from: u64, to: u64, amount: i64) -> Result<()> {
    Wallet::add(&tx, from, -amount).await?;
    Wallet::add(&tx, to, amount).await
}

/// Takes 10 from `wallet` if wallets 0 and 1 hold that much between them.
async fn overdraw(tx: Transaction, wallet: u64) -> Result<()> {
    if Wallet::balance(&tx, 0).await? + Wallet::balance(&tx, 1).await? < 10 {
        return Err(refusal());
    }
    Wallet::add(&tx, wallet, -10).await
}

pub async fn write_skew_is_impossible(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[5, 5]).await?;
    let ours = scene.ours.stall(scene.ours.transaction(|tx| overdraw(tx, 0))).await;
    scene.theirs.transaction(|tx| overdraw(tx, 1)).await?;
    assert_fails(ours.resume().await, REFUSED);
    assert_eq!(scene.balances().await?, [Some(5), Some(-5)]);
    Ok(())
}

pub async fn an_entity_read_as_absent_is_checked(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[10]).await?;
    let ours = scene.ours.stall(scene.ours.transaction(|tx| overdraw(tx, 0))).await;
    scene.theirs.wallets.create(Wallet::new(1, -1)).await?;
    assert_fails(ours.resume().await, REFUSED);
    assert_eq!(scene.balances().await?, [Some(10), Some(-1)]);
    Ok(())
}

pub async fn a_conflict_on_the_last_entity_writes_none(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[5, 5]).await?;
    let once = scene.ours.with_retry_policy(patient().max_attempts(1));
    let ours = scene.ours.stall(once.transaction(|tx| transfer(tx, 0, 1, 1))).await;
    scene.theirs.wallets.put(Wallet::new(1, 9)).await?;
    assert_fails(ours.resume().await, Conflict);
    assert_eq!(scene.balances().await?, [Some(5), Some(9)]);
    Ok(())
}

/// What `judge` makes of the sum of two wallets that hold 10, if `mover` moves it all between the
/// two reads.
async fn sum_across_a_transfer(
    scene: &Scene,
    mover: &Client,
    judge: fn(i64) -> Result<i64>,
) -> Result<i64> {
    scene.seed_wallets(&[0, 10]).await?;
    let between = Breakpoint::default();
    let sum = scene.ours.transaction(async |tx| {
        let first = Wallet::balance(&tx, 0).await?;
        between.pass().await;
        judge(first + Wallet::balance(&tx, 1).await?)
    });
    let sum = between.run_to(sum).await;
    mover.transaction(|tx| transfer(tx, 1, 0, 10)).await?;
    sum.await
}

pub async fn a_result_comes_from_a_consistent_view(scene: &Scene) -> Result<()> {
    assert_eq!(sum_across_a_transfer(scene, &scene.theirs, Ok).await?, 10);
    Ok(())
}

pub async fn a_transfer_on_the_same_store_is_noticed_too(scene: &Scene) -> Result<()> {
    assert_eq!(sum_across_a_transfer(scene, &scene.ours, Ok).await?, 10);
    Ok(())
}

pub async fn a_refusal_comes_from_a_consistent_view(scene: &Scene) -> Result<()> {
    let refuse_if_empty = |sum| if sum == 0 { Err(refusal()) } else { Ok(sum) };
    assert_eq!(sum_across_a_transfer(scene, &scene.theirs, refuse_if_empty).await?, 10);
    Ok(())
}

pub async fn a_refusal_does_not_rest_on_an_uncommitted_transaction(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[5, 5]).await?;
    let first = scene.ours.stall(scene.ours.transaction(|tx| overdraw(tx, 0))).await;
    let second = begin(scene.ours.transaction(|tx| overdraw(tx, 1)));
    scene.theirs.wallets.put(Wallet::new(1, 15)).await?;
    let (first, second) = join(first.resume(), second).await;
    first.and(second)?;
    assert_eq!(scene.balances().await?, [Some(-5), Some(5)]);
    Ok(())
}

pub async fn opposite_orders_do_not_deadlock(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[0, 0]).await?;
    let transfers = scene.race(8, async |client, task| {
        let (from, to, amount) = if task < 4 { (0, 1, 3) } else { (1, 0, 1) };
        for _ in 0..10 {
            client.transaction(|tx| transfer(tx, from, to, amount)).await?;
        }
        Ok(())
    });
    transfers.await?;
    assert_eq!(scene.balances().await?, [Some(-80), Some(80)]);
    Ok(())
}

pub async fn every_audit_among_transfers_finds_the_total(scene: &Scene) -> Result<()> {
    const WALLETS: u64 = 5;
    scene.seed_wallets(&[100; WALLETS as usize]).await?;
    let audit = async |tx| {
        let balances = Vec::from_iter((0..WALLETS).map(|id| Wallet::balance(&tx, id)));
        join_all(balances).await.into_iter().sum::<Result<i64>>()
    };
    let tasks = scene.race(8, move |client, task| async move {
        for round in 0..10 {
            let (from, to) = ((task + round) % WALLETS, (task * 2 + round * 3) % WALLETS);
            client.transaction(|tx| transfer(tx, from, to, 7)).await?;
            assert_eq!(client.transaction(audit).await?, 500);
        }
        Ok(())
    });
    tasks.await.map(drop)
}

pub async fn transactions_compose_with_every_other_update(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[0, 0]).await?;
    let tasks = scene.race(8, async |client, task| {
        let (wallets, id) = (&client.wallets, &(BANK, 0));
        let raise = |old: Wallet| Wallet { balance: old.balance + 1, ..old };
        for _ in 0..10 {
            match task / 2 {
                0 => client.transaction(|tx| transfer(tx, 1, 0, 1)).await?,
                1 => drop(wallets.update_with(id, raise).await?),
                2 => drop(wallets.update_async(id, async |old| Ok::<_, Error>(raise(old))).await?),
                _ => wallets.increment(id, Wallet::FIELDS.balance.plus(1)).await.map(drop)?,
            }
        }
        Ok(())
    });
    tasks.await?;
    assert_eq!(scene.balances().await?, [Some(80), Some(-20)]);
    Ok(())
}
