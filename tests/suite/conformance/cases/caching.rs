//! `cached`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cas_core::Repo;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::*;
use crate::conformance::tap::Point;

/// Long enough for a busy machine, and over before an entry would be dropped for its age.
const SOON: Duration = Duration::from_secs(15);

async fn balance(accounts: &Repo<Account>) -> Result<Option<i64>> {
    Ok(accounts.get(&ID).await?.map(|account| account.value.balance))
}

/// Reads until the cache has `expected`.
async fn settle_on(accounts: &Repo<Account>, expected: Option<i64>) -> Result<()> {
    let began = Instant::now();
    while balance(accounts).await? != expected {
        assert!(began.elapsed() < SOON, "the cache does not come to {expected:?}");
        sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}

pub async fn entities_and_absences_are_answered_from_memory(scene: &Scene) -> Result<()> {
    let (created, accounts) = (scene.seed(5).await?, scene.ours.accounts.cached());
    let read = async || accounts.get_many([ID, ID + 1]).await.into_iter().collect::<Result<_>>();
    let began = Instant::now();
    // On a busy machine, a miss may give up on having its key tracked.
    loop {
        let hits = accounts.stats().cache_hits;
        let both: Vec<_> = read().await?;
        assert_eq!(both, [Some(created.clone()), None]);
        if accounts.stats().cache_hits == if scene.fixture.tracks() { hits + 2 } else { 0 } {
            break;
        }
        assert!(began.elapsed() < SOON, "nothing is cached");
    }
    assert_eq!(scene.ours.stats().cache_hits, accounts.stats().cache_hits);
    Ok(())
}

pub async fn every_write_of_the_same_store_shows_at_once(scene: &Scene) -> Result<()> {
    let (plain, cached) = (&scene.ours.accounts, &scene.ours.accounts.cached());
    for _ in 0..20 {
        assert_eq!(balance(cached).await?, None);
        plain.create(Account::new(ID, 1)).await?;
        assert_eq!(balance(cached).await?, Some(1));
        cached.update_with(&ID, |old| old.plus(1)).await?;
        assert_eq!(balance(cached).await?, Some(2));
        plain.increment(&ID, Account::FIELDS.balance.plus(1)).await?;
        assert_eq!(balance(cached).await?, Some(3));
        scene.ours.transaction(async |tx| tx.put(Account::new(ID, 4)).await).await?;
        assert_eq!(balance(cached).await?, Some(4));
        plain.delete(&ID).await?;
    }
    Ok(())
}

pub async fn changes_by_others_and_expiry_come_through(scene: &Scene) -> Result<()> {
    let accounts = &scene.ours.accounts.cached();
    settle_on(accounts, None).await?;
    scene.seed(1).await?;
    settle_on(accounts, Some(1)).await?;
    scene.set_fields("account:7", &[("balance", "100")]).await;
    settle_on(accounts, Some(100)).await?;
    scene.expire().await?;
    settle_on(accounts, None).await
}

pub async fn a_change_during_a_miss_is_not_hidden(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let accounts = &scene.ours.accounts.cached();
    let early = scene.ours.tap.stall(Point::AfterRead, balance(accounts)).await;
    scene.theirs.deposit(1).await?;
    early.resume().await?;
    settle_on(accounts, Some(1)).await
}

pub async fn a_miss_that_began_before_a_write_is_not_shared_after_it(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let accounts = &scene.ours.accounts.cached();
    let early = scene.ours.tap.stall(Point::AfterRead, balance(accounts)).await;
    scene.ours.accounts.increment(&ID, Account::FIELDS.balance.plus(1)).await?;
    let late = begin(balance(accounts));
    assert_eq!(join(early.resume(), late).await.1?, Some(1));
    Ok(())
}

pub async fn a_cancelled_miss_holds_up_nobody(scene: &Scene) -> Result<()> {
    scene.seed(3).await?;
    let accounts = &scene.ours.accounts.cached();
    let first = scene.ours.tap.stall(Point::AfterRead, balance(accounts)).await;
    let crowd = begin(try_join_all((0..10).map(|_| balance(accounts))));
    drop(first);
    assert_eq!(crowd.await?, [Some(3); 10]);
    Ok(())
}

pub async fn scopes_and_structs_on_one_key_have_their_own_entries(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone)]
    #[versioned(prefix = "account")]
    struct Owner {
        id: u64,
        owner: String,
    }

    scene.seed(1).await?;
    let tenant = scene.ours.scoped("tenant")?;
    tenant.repository().create(Account::new(ID, 2)).await?;
    for _ in 0..2 {
        assert_eq!(balance(&scene.ours.accounts.cached()).await?, Some(1));
        assert_eq!(balance(&tenant.repository().cached()).await?, Some(2));
        let owner = scene.ours.repository::<Owner>().cached().get(&ID).await?;
        assert_eq!(owner.map(|it| it.value.owner), Some("Ada".into()));
    }
    tenant.purge().await?;
    assert_eq!(balance(&tenant.repository().cached()).await?, None);
    Ok(())
}

pub async fn no_two_callers_share_a_value(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone)]
    struct Page {
        id: u64,
        #[versioned(skip)]
        views: Arc<AtomicU64>,
    }

    let pages = scene.ours.repository::<Page>().cached();
    pages.create(Page { id: 1, views: Arc::new(9.into()) }).await?;
    for _ in 0..3 {
        let page = pages.get(&1).await?.expect("it exists").value;
        assert_eq!(page.views.fetch_add(1, Ordering::Relaxed), 0);
    }
    Ok(())
}

pub async fn an_unreadable_entity_and_a_closed_store_still_fail(scene: &Scene) -> Result<()> {
    let (accounts, other) = (&scene.ours.accounts.cached(), ID + 1);
    scene.seed(0).await?;
    scene.set_fields("account:7", &[("balance", "plenty")]).await;
    for _ in 0..2 {
        assert_fails_naming(balance(accounts).await, Unreadable, &["account:7", "balance"]);
        assert_eq!(accounts.get(&other).await?, None);
    }
    scene.ours.close().await;
    assert_fails(accounts.get(&other).await, ErrorKind::Closed);
    Ok(())
}

pub async fn the_cache_keeps_to_its_size(scene: &Scene) -> Result<()> {
    let store = scene.open(|settings| settings.cache_size(100_000)).await;
    let accounts = store.accounts.cached();
    let large = |id| Account { owner: "x".repeat(2000), ..Account::new(id, 0) };
    for created in accounts.create_many((0..200).map(large)).await {
        created?;
    }
    for _ in 0..2 {
        assert!(accounts.get_many(0..200).await.iter().all(|it| matches!(it, Ok(Some(_)))));
    }
    assert!(accounts.stats().cache_hits <= 100_000 / 2000);

    // The cache is full, and a key that is read often still gets in.
    let (hits, hot) = (accounts.stats().cache_hits, accounts.create(large(200)).await?);
    for _ in 0..400 {
        assert_eq!(accounts.get(&200).await?.as_ref(), Some(&hot));
    }
    assert_eq!(accounts.stats().cache_hits > hits, scene.fixture.tracks());
    Ok(())
}
