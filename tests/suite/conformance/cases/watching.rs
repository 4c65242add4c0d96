//! `watch`.

use std::sync::Arc;

use futures_util::stream::{BoxStream, StreamExt};
use tokio::time::timeout;

use super::*;
use crate::conformance::tap::Point;

/// Long enough for a busy machine, and too short for a backend that catches up only as a last resort.
const SOON: Duration = Duration::from_secs(15);

type States<T> = BoxStream<'static, Result<Option<Stored<T>>>>;

async fn next<T>(states: &mut States<T>) -> Result<Option<Stored<T>>> {
    timeout(SOON, states.next()).await.expect("a state comes soon").expect("the stream goes on")
}

async fn next_balance(states: &mut States<Account>) -> Result<Option<i64>> {
    Ok(next(states).await?.map(|account| account.value.balance))
}

pub async fn an_absence_that_could_not_be_given_comes_again(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone, Debug)]
    struct Page {
        id: String,
    }

    // An id that is escaped takes one more call, for which a full store has no room.
    let store = scene.open(|settings| settings.max_waiting_calls(1)).await;
    let mut states = store.repository::<Page>().watch("a:b");
    let stalled = store.stall(store.accounts.create(Account::new(ID, 0))).await;
    assert_fails(next(&mut states).await, ErrorKind::Overloaded);
    stalled.resume().await?;
    assert!(next(&mut states).await?.is_none());
    Ok(())
}

pub async fn every_kind_of_change_is_given(scene: &Scene) -> Result<()> {
    let mut states = scene.ours.accounts.watch(&ID);
    assert_eq!(next(&mut states).await?, None);
    let created = scene.seed(1).await?;
    assert_eq!(next(&mut states).await?, Some(created));
    let deposited = scene.ours.deposit(1).await?;
    assert_eq!(next(&mut states).await?, Some(deposited));
    scene.theirs.accounts.increment(&ID, Account::FIELDS.balance.plus(1)).await?;
    assert_eq!(next_balance(&mut states).await?, Some(3));
    for field in ["balance", "unmapped"] {
        scene.set_fields("account:7", &[(field, "100")]).await;
        assert_eq!(next(&mut states).await?, scene.stored().await?);
    }
    // A new time to live is no new state.
    scene.theirs.accounts.set_expiry(&ID, Expiry::After(HOUR)).await?;
    assert!(timeout(Duration::from_millis(50), states.next()).await.is_err());
    scene.theirs.accounts.delete(&ID).await?;
    assert_eq!(next(&mut states).await?, None);
    scene.seed(5).await?;
    assert_eq!(next_balance(&mut states).await?, Some(5));
    Ok(())
}

pub async fn an_expiry_is_given(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let mut states = scene.ours.accounts.watch(&ID);
    assert_eq!(next_balance(&mut states).await?, Some(0));
    let brief = Duration::from_millis(100);
    scene.theirs.accounts.set_expiry(&ID, Expiry::After(brief)).await?;
    assert_eq!(join(next(&mut states), scene.fixture.elapse(brief)).await.0?, None);
    Ok(())
}

pub async fn the_first_state_is_current_although_others_watch(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let mut earlier = scene.ours.accounts.watch(&ID);
    let stale_read = scene.ours.tap.stall(Point::AfterRead, next(&mut earlier)).await;
    scene.theirs.deposit(1).await?;
    let mut later = scene.ours.accounts.watch(&ID);
    let first = begin(next_balance(&mut later));
    assert_eq!(join(stale_read.resume(), first).await.1?, Some(1));
    Ok(())
}

pub async fn a_change_during_a_read_is_not_missed(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let mut states = scene.ours.accounts.watch(&ID);
    let first = scene.ours.tap.stall(Point::AfterRead, next_balance(&mut states)).await;
    scene.theirs.deposit(1).await?;
    if first.resume().await? == Some(0) {
        assert_eq!(next_balance(&mut states).await?, Some(1));
    }
    Ok(())
}

pub async fn a_slow_watcher_holds_up_nobody_and_skips_to_the_latest(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let [mut slow, mut quick] = [(); 2].map(|()| scene.ours.accounts.watch(&ID));
    assert_eq!(next_balance(&mut slow).await?, Some(0));
    for balance in 1..=20 {
        scene.theirs.deposit(1).await?;
        assert_eq!(next_balance(&mut quick).await?, Some(balance));
    }
    scene.theirs.deposit(1).await?;
    assert_eq!(next_balance(&mut slow).await?, Some(21));
    Ok(())
}

pub async fn watchers_among_racing_writers_never_go_back_and_catch_up(scene: &Scene) -> Result<()> {
    const TASKS: u64 = 8;
    const DEPOSITS: u64 = 25;
    scene.seed(0).await?;
    let watch = scene.race(TASKS, async |client, _| {
        let (mut states, mut seen) = (client.accounts.watch(&ID), None);
        while seen != Some((TASKS * DEPOSITS) as i64) {
            let balance = next_balance(&mut states).await?;
            assert!(balance > seen, "{balance:?} came after {seen:?}");
            seen = balance;
        }
        Ok(())
    });
    let write = scene.race(TASKS, async |client, _| {
        for _ in 0..DEPOSITS {
            client.deposit(1).await?;
        }
        Ok(())
    });
    let (watched, written) = join(watch, write).await;
    watched.and(written).map(drop)
}

pub async fn an_unreadable_state_is_an_error_and_the_stream_goes_on(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    scene.set_fields("account:7", &[("balance", "plenty")]).await;
    let mut states = scene.ours.accounts.watch(&ID);
    assert_fails_naming(next(&mut states).await, Unreadable, &["account:7", "balance"]);
    scene.set_fields("account:7", &[("balance", "5")]).await;
    assert_eq!(next_balance(&mut states).await?, Some(5));
    Ok(())
}

pub async fn only_closing_or_an_id_without_a_key_ends_the_stream(scene: &Scene) -> Result<()> {
    let mut keyless = scene.ours.wallets.watch(&("", 1));
    assert_fails(next(&mut keyless).await, InvalidInput);
    assert!(keyless.next().await.is_none());

    let [mut waiting, mut late] = [(); 2].map(|()| scene.ours.accounts.watch(&ID));
    assert_eq!(next(&mut waiting).await?, None);
    assert_fails(join(next(&mut waiting), scene.ours.close()).await.0, ErrorKind::Closed);
    assert_fails(next(&mut late).await, ErrorKind::Closed);
    assert!(waiting.next().await.is_none() && late.next().await.is_none());
    Ok(())
}

pub async fn a_trait_object_gives_a_stream_that_outlives_it(scene: &Scene) -> Result<()> {
    let (tenant, bank) = (scene.ours.scoped("tenant")?, BANK.to_owned());
    let wallets: Arc<dyn Repository<Wallet>> = Arc::new(tenant.repository());
    let mut states = wallets.watch(&(bank.as_str(), 1));
    drop((wallets, bank));
    assert_eq!(next(&mut states).await?, None);
    let watcher = tokio::spawn(async move { next(&mut states).await });
    scene.theirs.wallets.create(Wallet::new(1, 1)).await?;
    let created = scene.theirs.scoped("tenant")?.repository().create(Wallet::new(1, 2)).await?;
    assert_eq!(watcher.await.expect("no task panics")?, Some(created));
    Ok(())
}
