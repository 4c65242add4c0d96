//! `migrate` brings every record up to date, and harms none.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use super::*;
use cas_core::{Increment, Locking, Migration, Repo, Upgrade};

#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(prefix = "product")]
struct Old {
    id: u64,
    dollars: u64,
    title: String,
}

#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(prefix = "product", schema = 2, upgrade = to_cents)]
struct New {
    id: u64,
    cents: u64,
    #[versioned(alias = "title")]
    name: String,
    #[versioned(default)]
    sold: u64,
}

fn to_cents(record: &mut Upgrade) -> Result<()> {
    record.set("cents", &(record.get::<u64>("dollars")? * 100))?;
    record.remove("dollars")
}

/// [`New`] without its upgrade, its alias and its default.
#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(prefix = "product", schema = 2, upgrade = retired)]
struct Retired {
    id: u64,
    cents: u64,
    name: String,
    sold: u64,
}

fn retired(_: &mut Upgrade) -> Result<()> {
    Err(refusal())
}

async fn seed_old(scene: &Scene, count: u64) -> Result<()> {
    let olds = (0..count).map(|id| Old { id, dollars: id, title: "tea".into() });
    scene.theirs.repository().create_many(olds).await.into_iter().try_for_each(|it| it.map(drop))
}

/// How many were sold, in all of the first `count` products, which must be migrated.
async fn sold_in_migrated(scene: &Scene, count: u64) -> Result<u64> {
    let mut sold = 0;
    for (id, product) in (0..).zip(scene.theirs.repository::<Retired>().get_many(0..count).await) {
        let product = product?.expect("the product exists").value;
        assert_eq!((product.cents, &*product.name), (id * 100, "tea"));
        sold += product.sold;
    }
    Ok(sold)
}

fn counts(report: &Migration) -> [u64; 3] {
    [report.scanned, report.rewritten, report.failed]
}

pub async fn upgrades_aliases_and_defaults_can_be_retired_after_it(scene: &Scene) -> Result<()> {
    seed_old(scene, 3).await?;
    scene.theirs.repository::<Old>().set_expiry(&0, Expiry::After(2 * HOUR)).await?;
    scene.set_fields("product:0", &[("unknown", "kept")]).await;
    scene.set_fields("product:0:views", &[("dollars", "1")]).await;
    let products = scene.ours.repository::<New>().with_expiry(Expiry::Never);
    let current = products.create(New { id: 3, cents: 300, name: "tea".into(), sold: 0 }).await?;

    let shared: Arc<dyn Repository<New>> = Arc::new(products.clone());
    assert_eq!(counts(&spawn_migration(shared).await?), [4, 3, 0]);
    assert_eq!(sold_in_migrated(scene, 4).await?, 0);
    let found = products.inspect(&0).await?.expect("the product exists");
    let fields = ["dollars", "title", "unknown"].map(|name| text(&found, name));
    assert_eq!((fields, hours_left(&found)), ([None, None, Some("kept")], Some(2)));
    assert_eq!(products.get(&3).await?, Some(current));
    assert_eq!(counts(&products.migrate().await?), [4, 0, 0]);
    Ok(())
}

async fn spawn_migration<T: Versioned>(
    repository: impl Repository<T> + 'static,
) -> Result<Migration> {
    tokio::spawn(async move { repository.migrate().await }).await.expect("it does not panic")
}

pub async fn it_reports_progress_and_what_it_cannot_read(scene: &Scene) -> Result<()> {
    seed_old(scene, 1100).await?;
    for id in 2000..2101 {
        scene.set_fields(&format!("product:{id}"), &[("dollars", "many")]).await;
    }
    let mut shown = Vec::new();
    let products = scene.ours.repository::<New>();
    let report = products.migrate_with(&mut |so_far| shown.push(so_far.scanned)).await?;
    // A scan may meet a key twice.
    assert!(report.rewritten == 1100 && report.failed >= 101, "{report:?}");
    assert_eq!((shown[0], shown.last()), (1000, Some(&report.scanned)));
    assert_eq!(report.errors.len(), Migration::MAX_ERRORS);
    for error in report.errors {
        assert_fails_naming::<()>(Err(error), Unreadable, &["product:2", "`dollars`"]);
    }
    Ok(())
}

pub async fn a_write_during_it_is_not_lost(scene: &Scene) -> Result<()> {
    seed_old(scene, 1).await?;
    let products = scene.ours.repository::<New>();
    let migration = scene.ours.stall(products.migrate()).await;
    scene.set_fields("product:0", &[("dollars", "5")]).await;
    assert_eq!(counts(&migration.resume().await?), [1, 1, 0]);
    assert_eq!(products.get(&0).await?.map(|it| it.value.cents), Some(500));
    Ok(())
}

pub async fn an_upgrade_does_not_depend_on_fields_that_it_leaves_alone(
    scene: &Scene,
) -> Result<()> {
    seed_old(scene, 1).await?;
    let products = scene.ours.repository::<New>().with_retry_policy(patient().max_attempts(1));
    let sale = scene.ours.stall(products.modify(&0, |product| product.sold += 1)).await;
    scene.set_fields("product:0", &[("views", "5")]).await;
    let (sold, ()) = sale.resume().await?;
    assert_eq!(products.get(&0).await?, Some(sold));
    Ok(())
}

pub async fn a_transaction_depends_on_what_an_upgrade_reads(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone)]
    #[versioned(key = "price:{acme}:<id>", schema = 2, upgrade = to_cents)]
    struct Priced {
        id: u64,
        cents: u64,
    }
    let ours = &scene.ours;
    scene.set_fields("price:{acme}:0", &[("dollars", "1")]).await;
    let charge = ours.transaction(async |tx| {
        let price = tx.get::<Priced>(&0).await?.expect("the price exists");
        tx.create(Wallet::new(0, price.value.cents as i64)).await
    });
    let charge = ours.stall(charge).await;
    scene.set_fields("price:{acme}:0", &[("dollars", "2")]).await;
    charge.resume().await?;
    assert_eq!(scene.balances().await?, [Some(200)]);
    Ok(())
}

pub async fn it_can_be_cut_short_and_run_by_two_stores_among_updates(scene: &Scene) -> Result<()> {
    const PRODUCTS: u64 = 200;
    seed_old(scene, PRODUCTS).await?;
    let cut_short = scene.open(|settings| settings).await;
    drop(cut_short.stall(cut_short.repository::<New>().migrate()).await);
    let work = |client: Client, task: u64| async move {
        let products = client.repository::<New>();
        if task < 2 {
            return Ok(products.migrate().await?.failed);
        }
        let sell = |old: New| New { sold: old.sold + 1, ..old };
        let sales = products.update_many((0..PRODUCTS).step_by(2), sell).await;
        sales.into_iter().try_for_each(|sale| sale.map(drop)).map(|()| 0)
    };
    assert_eq!(scene.race(4, work).await?, [0; 4]);
    assert_eq!(sold_in_migrated(scene, PRODUCTS).await?, PRODUCTS);
    Ok(())
}

pub async fn a_decorator_migrates_with_the_required_methods_alone(scene: &Scene) -> Result<()> {
    seed_old(scene, 2).await?;
    scene.set_fields("product:9", &[("dollars", "many")]).await;
    let products = Bare(scene.ours.repository::<New>());
    assert_eq!(counts(&products.migrate().await?), [3, 2, 1]);
    assert_eq!(sold_in_migrated(scene, 2).await?, 0);
    assert_eq!(counts(&spawn_migration(products).await?), [3, 0, 1]);
    Ok(())
}

struct Bare<T>(Repo<T>);

type Found<T> = Result<Option<Stored<T>>>;

#[async_trait]
impl<T: Versioned> Repository<T> for Bare<T> {
    async fn get(&self, id: &T::Id<'_>) -> Found<T> {
        self.0.get(id).await
    }

    async fn apply(
        &self,
        id: &T::Id<'_>,
        decide: &mut (dyn FnMut(Option<T>) -> Change<T> + Send),
    ) -> Found<T> {
        self.0.apply(id, decide).await
    }

    async fn apply_async<'f>(
        &self,
        id: &T::Id<'_>,
        locking: Locking,
        decide: &mut (dyn FnMut(Option<T>) -> BoxFuture<'f, Change<T>> + Send),
    ) -> Found<T> {
        self.0.apply_async(id, locking, decide).await
    }

    async fn apply_blind(&self, id: &T::Id<'_>, change: Change<T>) -> Found<T> {
        self.0.apply_blind(id, change).await
    }

    async fn apply_increment(&self, id: &T::Id<'_>, by: Increment<T>) -> Result<Stored<i128>> {
        self.0.apply_increment(id, by).await
    }

    async fn inspect(&self, id: &T::Id<'_>) -> Result<Option<Inspection>> {
        self.0.inspect(id).await
    }

    fn scan(&self) -> BoxStream<'static, Result<Stored<T>>> {
        self.0.scan()
    }
}
