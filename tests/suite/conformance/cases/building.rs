//! An index answers only while it is known to be complete, and `migrate` makes it so.

use super::*;
use crate::conformance::orders::{Order, Unindexed, ids, put_all};
use cas_core::ErrorKind::{Configuration, Duplicate};

/// An [`Order`] in a program that has one of its indexes.
#[derive(Versioned, Clone, Debug)]
#[versioned(prefix = "{shop}order")]
struct ByCents {
    id: u64,
    #[versioned(index)]
    cents: i64,
}

async fn seed_unindexed(scene: &Scene, orders: impl Iterator<Item = Order>) -> Result<()> {
    put_all(&scene.theirs, orders.map(Order::unindexed)).await
}

async fn assert_not_built(client: &Client) {
    let orders = client.orders();
    let advice = ["`cents`", "`migrate`"];
    assert_fails_naming(orders.find(Order::INDEXES.cents).first().await, Configuration, &advice);
    assert_fails_naming(orders.find(Order::INDEXES.cents).count().await, Configuration, &advice);
    let claim = orders.create(Order::called(999, "new")).await;
    assert_fails_naming(claim, Configuration, &["`reference`", "`migrate`"]);
}

pub async fn a_new_type_needs_no_step_however_many_stores_start_at_once(
    scene: &Scene,
) -> Result<()> {
    let start = async |id| {
        let client = scene.open(|settings| settings).await;
        match id % 3 {
            0 => client.orders().create(Order::new(id, 0)).await.map(drop),
            1 => client.orders().create(Order::called(id, &id.to_string())).await.map(drop),
            _ => client.holder_of("none").await.map(drop),
        }
    };
    join_all((0..6).map(start)).await.into_iter().collect::<Result<()>>()?;
    assert_eq!(scene.ours.ids_by_cents().await?, [0, 1, 3, 4]);
    Ok(())
}

pub async fn a_new_type_whose_first_entity_has_no_entry_needs_no_step(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone)]
    #[versioned(prefix = "{shop}user")]
    struct User {
        id: u64,
        #[versioned(unique)]
        email: Option<String>,
    }

    let users = scene.ours.repository();
    users.create(User { id: 1, email: None }).await?;
    users.modify(&1, |user| user.email = Some("ada".into())).await.map(drop)
}

pub async fn refused_queries_do_not_starve_a_writer_without_the_index(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, [Order::new(1, 0)]).await?;
    let query = || async { drop(scene.theirs.holder_of("a").await) };
    let orders = scene.ours.repository::<Unindexed>();
    let orders = orders.with_retry_policy(patient().deadline(Duration::from_secs(20)));
    let mut queries = 0;
    let counted_query = || {
        queries += 1;
        assert!(queries < 10, "the write is starving");
        query()
    };
    let write = orders.put(Order::new(2, 0).unindexed());
    scene.ours.tap.before_each_write(counted_query, write).await.map(drop)
}

pub async fn an_added_index_is_refused_until_it_is_built_beside_traffic(
    scene: &Scene,
) -> Result<()> {
    seed_unindexed(scene, (0..200).map(|id| Order::new(id, 0))).await?;
    assert_not_built(&scene.ours).await;

    let traffic = async {
        let orders = scene.theirs.orders();
        for id in 0..20 {
            orders.update_many(id * 10..id * 10 + 5, |it| Order { cents: 1, ..it }).await;
            orders.delete(&(id * 10 + 9)).await?;
            orders.create(Order::new(200 + id, 2)).await?;
        }
        Result::Ok(())
    };
    let orders = scene.ours.orders();
    let (report, traffic) = join(orders.migrate(), traffic).await;
    let (report, ()) = (report?, traffic?);
    assert_eq!((report.rewritten, report.failed, report.duplicates), (0, 0, 0));
    assert_eq!(scene.entry_count().await?, 2 * 200);
    for (cents, count) in [(0, 80), (1, 100), (2, 20)] {
        assert_eq!(ids(orders.find(Order::INDEXES.cents.eq(cents))).await?.len(), count);
    }
    Ok(())
}

pub async fn migrate_reports_duplicates_and_indexes_them_all(scene: &Scene) -> Result<()> {
    seed_unindexed(
        scene,
        (0..5).map(|id| Order::called(id, ["secret", "b", "secret", "c", "secret"][id as usize])),
    )
    .await?;
    let orders = scene.ours.orders();
    let report = orders.migrate().await?;
    assert_eq!((report.scanned, report.duplicates, report.errors.len()), (5, 2, 2));
    assert!(!format!("{report:?}").contains("secret"));
    assert_fails_naming::<()>(
        Err(report.errors[0].clone()),
        Duplicate,
        &["order:2", "order:0", "`reference`"],
    );

    assert_eq!(ids(orders.find(Order::INDEXES.reference.eq("secret"))).await?, [0, 2, 4]);
    assert_fails(orders.create(Order::called(5, "secret")).await, Duplicate);
    orders.modify(&2, |order| order.cents += 1).await?;
    orders.update_many([2, 4], |it| Order { reference: None, ..it }).await;
    assert_eq!(orders.migrate().await?.duplicates, 0);
    Ok(())
}

pub async fn any_write_by_a_program_without_the_index_is_noticed(scene: &Scene) -> Result<()> {
    put_all(&scene.ours, (0..4).map(|id| Order::new(id, 0))).await?;
    let lacking = scene.theirs.repository::<Unindexed>();
    // Neither of these writes.
    lacking.modify(&0, |_| ()).await?;
    scene.theirs.transaction(async |tx| tx.get_many::<Unindexed>([0, 1]).await).await?;
    assert_eq!(scene.ours.ids_by_cents().await?, [0, 1, 2, 3]);

    let writes = [
        lacking.create(Order::new(4, -1).unindexed()).map(|it| it.map(drop)).boxed(),
        lacking.increment(&0, Unindexed::FIELDS.cents.plus(9)).map(|it| it.map(drop)).boxed(),
        lacking.delete(&1).map(|it| it.map(drop)).boxed(),
        lacking.set_expiry(&2, Expiry::After(HOUR)).map(|it| it.map(drop)).boxed(),
    ];
    for write in writes {
        write.await?;
        assert_not_built(&scene.ours).await;
        scene.ours.orders().migrate().await?;
    }
    assert_eq!(scene.ours.ids_by_cents().await?, [4, 2, 3, 0]);
    Ok(())
}

pub async fn a_query_by_a_program_with_fewer_indexes_spoils_none(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, [Order::called(1, "a"), Order::called(2, "b")]).await?;
    scene.set_fields("{shop}order:1", &[("cents", "5")]).await;
    scene.evict(&scene.key("{shop}order:2")).await?;
    let fewer = scene.ours.repository::<ByCents>();
    assert!(fewer.find(ByCents::INDEXES.cents.eq(0)).first().await?.is_none());
    assert_eq!((scene.theirs.holder_of("a").await?, scene.entry_count().await?), (Some(1), 3));
    Ok(())
}

pub async fn a_write_without_the_index_cannot_hide_in_a_merged_commit(scene: &Scene) -> Result<()> {
    put_all(&scene.ours, [Order::new(1, 0)]).await?;
    let (orders, lacking) = (scene.ours.orders(), scene.ours.repository::<Unindexed>());
    let view = || orders.modify(&1, |order| order.views += 1);
    let first = scene.ours.stall(view()).await;
    let merged = join(begin(view()), begin(lacking.modify(&1, |order| order.cents = 7)));
    let (first, (second, third)) = join(first.resume(), merged).await;
    let (_, _, _) = (first?, second?, third?);
    assert_not_built(&scene.theirs).await;
    Ok(())
}

pub async fn a_build_that_such_a_write_spoils_does_not_finish(scene: &Scene) -> Result<()> {
    seed_unindexed(scene, (0..3).map(|id| Order::new(id, 0))).await?;
    let (orders, lacking) = (scene.ours.orders(), scene.theirs.repository::<Unindexed>());
    assert_not_built(&scene.ours).await;
    let stalled = scene.ours.stall(orders.migrate()).await;
    lacking.modify(&0, |order| order.cents += 1).await?;
    // This begins another build, whose token the first must not take for its own.
    assert_not_built(&scene.theirs).await;
    assert_fails_naming(stalled.resume().await, Configuration, &["spoilt", "`migrate`"]);
    assert_not_built(&scene.ours).await;
    Ok(())
}

pub async fn migrate_repairs_what_outsiders_did(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, (0..3).map(|id| Order::new(id, 0))).await?;
    scene.set_fields("{shop}order:0", &[("cents", "7")]).await;
    scene.evict(&scene.key("{shop}order:1")).await?;
    let fields = [("customer", "ada"), ("placed", "3"), ("cents", "5"), ("views", "0")];
    scene.set_fields("{shop}order:3", &fields).await;
    scene.ours.orders().migrate().await?;
    assert_eq!(scene.entry_count().await?, 2 * 3);
    assert_eq!(ids(scene.ours.orders().find(Order::INDEXES.cents.range(1..))).await?, [3, 0]);
    Ok(())
}

pub async fn an_evicted_index_is_refused_until_it_is_built_again(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, (0..3).map(|id| Order::new(id, 0))).await?;
    for (round, key) in (1..).zip(&["entries", "indexes"].map(|kind| scene.index_key(kind))) {
        scene.evict(key).await?;
        scene.theirs.orders().modify(&0, |order| order.cents = round).await?;
        assert_not_built(&scene.ours).await;
        scene.ours.orders().migrate().await?;
        assert_eq!(scene.ours.ids_by_cents().await?, [1, 2, 0]);
    }
    Ok(())
}

pub async fn migrate_removes_dropped_indexes(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, (0..3).map(|id| Order::called(id, &id.to_string()))).await?;
    scene.theirs.scoped("acme")?.repository().create(Order::new(0, 0)).await?;
    let fewer = scene.ours.repository::<ByCents>();
    fewer.modify(&0, |order| order.cents = 1).await?;
    assert_eq!(fewer.find(ByCents::INDEXES.cents.eq(1)).count().await?, 1);
    fewer.migrate().await?;
    assert_eq!(scene.entry_count().await?, 4);
    assert_fails(scene.theirs.holder_of("1").await, Configuration);

    scene.ours.repository::<Unindexed>().migrate().await?;
    let keys = ["indexes", "entries", "owners", "expiries"].map(|kind| scene.index_key(kind));
    for record in cas_core::backend::Backend::read(&scene.ours.tap, &keys[..]).await {
        assert!(record?.is_absent());
    }
    assert_eq!(scene.entry_count().await?, 0);
    Ok(())
}

pub async fn an_index_is_built_for_every_scope_at_once(scene: &Scene) -> Result<()> {
    let scope = |name| scene.ours.scoped(name).expect("the name is valid");
    scope("acme").scoped("east")?.repository().create(Order::new(1, 0).unindexed()).await?;
    assert_not_built(&scene.ours).await;
    scope("zenith").repository::<Order>().migrate().await?;
    assert_eq!(
        ids(scope("acme").scoped("east")?.repository().find(Order::INDEXES.cents)).await?,
        [1]
    );
    assert_eq!(ids(scope("new").repository().find(Order::INDEXES.cents)).await?, [0; 0]);
    Ok(())
}

pub async fn an_entity_that_cannot_be_indexed_keeps_the_index_unbuilt(scene: &Scene) -> Result<()> {
    seed_unindexed(scene, [Order::called(1, &"a".repeat(2000)), Order::new(2, 0)].into_iter())
        .await?;
    scene.set_fields("{shop}order:3", &[("cents", "lots")]).await;
    let orders = scene.ours.orders();
    assert_eq!(orders.migrate().await?.failed, 2);
    assert_not_built(&scene.ours).await;
    orders.modify(&1, |order| order.reference = None).await?;
    assert_eq!(orders.migrate().await?.failed, 1);
    assert_not_built(&scene.ours).await;
    orders.delete(&3).await?;
    assert_eq!(orders.migrate().await?.failed, 0);
    assert_eq!(scene.ours.ids_by_cents().await?, [1, 2]);
    Ok(())
}
