//! An index is built by itself, and `migrate` mends it after outsiders.

use cas_core::ErrorKind::Duplicate;

use super::*;
use crate::conformance::orders::{Order, Unindexed, ids, put_all};

async fn seed_unindexed(scene: &Scene, orders: impl Iterator<Item = Order>) -> Result<()> {
    put_all(&scene.theirs, orders.map(Order::unindexed)).await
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

pub async fn an_added_index_is_built_beside_the_traffic_of_both_builds(
    scene: &Scene,
) -> Result<()> {
    seed_unindexed(scene, (0..200).map(|id| Order::new(id, 0))).await?;
    let traffic = async {
        let (orders, lacking) = (scene.theirs.orders(), scene.theirs.repository::<Unindexed>());
        for id in 0..20 {
            orders.update_many(id * 10..id * 10 + 2, |it| Order { cents: 1, ..it }).await;
            lacking.update_many(id * 10 + 2..id * 10 + 5, |it| Unindexed { cents: 1, ..it }).await;
            lacking.delete(&(id * 10 + 9)).await?;
            lacking.create(Order::new(200 + id, 2).unindexed()).await?;
        }
        Result::Ok(())
    };
    let orders = scene.ours.orders();
    let (found, traffic) = join(orders.prepare(), traffic).await;
    let (found, ()) = (found?, traffic?);
    assert_eq!((found.failed, found.duplicates), (0, 0));
    for (cents, count) in [(0, 80), (1, 100), (2, 20)] {
        assert_eq!(ids(orders.find(Order::INDEXES.cents.eq(cents))).await?.len(), count);
    }
    assert_eq!(scene.entry_count().await?, 2 * 200);
    Ok(())
}

pub async fn a_write_at_any_point_of_a_build_is_not_missed(scene: &Scene) -> Result<()> {
    seed_unindexed(scene, (0..3).map(|id| Order::new(id, 0))).await?;
    let (lacking, mut ids) = (scene.theirs.repository::<Unindexed>(), 10..30);
    let interfere = || lacking.put_many(ids.next().map(|id| Order::new(id, 1).unindexed()));
    scene.ours.tap.before_each_write(interfere, scene.ours.orders().prepare()).await?;
    assert!(scene.ours.ids_by_cents().await?.into_iter().eq((0..3).chain(10..ids.start)));
    Ok(())
}

pub async fn migrate_reports_duplicates_and_indexes_them_all(scene: &Scene) -> Result<()> {
    seed_unindexed(
        scene,
        (0..5).map(|id| Order::called(id, ["secret", "b", "secret", "c", "secret"][id as usize])),
    )
    .await?;
    let orders = scene.ours.orders();
    assert_eq!(orders.prepare().await?.duplicates, 2);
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

pub async fn migrate_repairs_what_outsiders_did(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, (0..3).map(|id| Order::new(id, 0))).await?;
    scene.ours.orders().prepare().await?;
    scene.set_fields("{shop}order:0", &[("cents", "7")]).await;
    scene.evict(&scene.key("{shop}order:1")).await?;
    let fields = [("customer", "ada"), ("placed", "3"), ("cents", "5"), ("views", "0")];
    scene.set_fields("{shop}order:3", &fields).await;
    scene.ours.orders().migrate().await?;
    assert_eq!(scene.entry_count().await?, 2 * 3);
    assert_eq!(ids(scene.ours.orders().find(Order::INDEXES.cents.range(1..))).await?, [3, 0]);
    Ok(())
}

pub async fn an_evicted_index_is_built_again(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, (0..3).map(|id| Order::called(id, &id.to_string()))).await?;
    for (round, key) in (1..).zip(&["entries", "indexes", "owners"].map(|it| scene.index_key(it))) {
        scene.evict(key).await?;
        scene.theirs.orders().modify(&0, |order| order.cents = round).await?;
        assert_eq!(scene.ours.ids_by_cents().await?, [1, 2, 0]);
        scene.evict(key).await?;
        assert_fails(scene.ours.orders().create(Order::called(9, "1")).await, Duplicate);
    }
    Ok(())
}

pub async fn an_index_is_built_for_every_scope_at_once(scene: &Scene) -> Result<()> {
    let scope = |name| scene.ours.scoped(name).expect("the name is valid");
    scope("acme").scoped("east")?.repository().create(Order::new(1, 0).unindexed()).await?;
    assert_eq!(scope("zenith").repository::<Order>().prepare().await?.indexed, 1);
    assert_eq!(
        ids(scope("acme").scoped("east")?.repository().find(Order::INDEXES.cents)).await?,
        [1]
    );
    assert_eq!(ids(scope("new").repository().find(Order::INDEXES.cents)).await?, [0; 0]);
    Ok(())
}

pub async fn one_migration_can_serve_every_scope(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone)]
    #[versioned(prefix = "{shop}order")]
    struct Noted {
        id: u64,
        #[versioned(default)]
        note: String,
    }

    let acme = scene.ours.scoped("acme")?;
    for store in [&*scene.ours, &acme, &acme.scoped("east")?, &scene.ours.scoped("acme2")?] {
        store.repository().create(Order::new(1, 0).unindexed()).await?;
    }
    assert_eq!(acme.repository::<Noted>().migrate_all_scopes().await?.rewritten, 2);
    assert_eq!(scene.ours.repository::<Noted>().migrate().await?.rewritten, 1);
    assert_eq!(scene.ours.repository::<Noted>().migrate_all_scopes().await?.rewritten, 1);
    Ok(())
}

pub async fn an_entity_that_cannot_be_indexed_is_reported_and_stops_no_other(
    scene: &Scene,
) -> Result<()> {
    seed_unindexed(scene, [Order::called(1, &"a".repeat(2000)), Order::new(2, 0)].into_iter())
        .await?;
    scene.set_fields("{shop}order:3", &[("cents", "lots")]).await;
    let orders = scene.ours.orders();
    assert_eq!((orders.prepare().await?.failed, orders.migrate().await?.failed), (2, 2));
    assert_eq!(scene.ours.ids_by_cents().await?, [1, 2]);
    orders.modify(&1, |order| order.reference = None).await?;
    assert_eq!(orders.migrate().await?.failed, 1);
    Ok(())
}
