//! Every way of writing keeps the indexes.

use super::*;
use crate::conformance::orders::{Order, ids, put_all};
use cas_core::backend::Backend;
use cas_core::backend::{Lookup, Sought};

const BRIEF: Duration = Duration::from_millis(1);

pub async fn every_kind_of_write_moves_the_entries(scene: &Scene) -> Result<()> {
    let orders = scene.ours.orders();
    put_all(&scene.theirs, (0..9).map(|id| Order::new(id, 0))).await?;
    let version = orders.get(&3).await?.expect("it exists").version;
    orders.modify(&0, |order| order.cents = 90).await?;
    orders.put(Order::new(1, 80)).await?;
    orders.update_async(&2, async |_| Ok::<_, Error>(Order::new(2, 70))).await?;
    orders.compare_and_swap(&version, Order::new(3, 60)).await?;
    orders.increment(&4, Order::FIELDS.cents.plus(50)).await?;
    orders.increment(&9, Order::FIELDS.views.plus(1).or_create(Order::new(9, 40))).await?;
    orders.update_many([5], |_| Order::new(5, 30)).await.remove(0)?;
    orders.delete(&6).await?;
    let replace = scene.ours.transaction(async |tx| {
        tx.delete::<Order>(&7).await?;
        tx.create(Order::new(7, 99)).await?;
        tx.modify(&7, |order: &mut Order| order.cents = 20).await?;
        tx.modify(&7, |order: &mut Order| order.views += 1).await?;
        tx.delete::<Order>(&8).await
    });
    replace.await?;
    assert_eq!(scene.entry_count().await?, 2 * 8);
    assert_eq!(
        ids(orders.find(Order::INDEXES.cents.range(20..=90))).await?,
        [7, 5, 9, 4, 3, 2, 1, 0]
    );
    Ok(())
}

pub async fn merged_and_racing_updates_leave_one_entry_each(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, [Order::new(0, 0), Order::new(1, 0)]).await?;
    let update = |client: Client, task| async move {
        for _ in 0..5 {
            let change = |it: &mut Order| if task % 3 == 0 { it.views += 1 } else { it.cents += 1 };
            client.orders().modify(&(task / 12), change).await?;
        }
        Ok(())
    };
    scene.race(24, update).await?;
    assert_eq!(scene.entry_count().await?, 4);
    assert_eq!(ids(scene.ours.orders().find(Order::INDEXES.cents.eq(40))).await?, [0, 1]);
    Ok(())
}

pub async fn the_entries_of_an_unreadable_or_edited_record_go_with_it(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, (0..4).map(|id| Order::called(id, &id.to_string()))).await?;
    scene.set_fields("{shop}order:0", &[("cents", "lots")]).await;
    scene.set_fields("{shop}order:1", &[("cents", "lots")]).await;
    scene.set_fields("{shop}order:2", &[("cents", "5")]).await;
    scene.evict(&scene.key("{shop}order:3")).await?;
    let orders = scene.ours.orders();
    orders.delete(&0).await?;
    orders.put(Order::called(1, "1")).await?;
    orders.modify(&2, |order| order.cents = -1).await?;
    orders.create(Order::new(3, 3)).await?;
    assert_eq!(scene.entry_count().await?, 3 + 3 + 2);
    assert_eq!(scene.ours.ids_by_cents().await?, [2, 1, 3]);
    Ok(())
}

pub async fn an_update_of_other_fields_leaves_the_entries_alone(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, [Order::called(1, "a")]).await?;
    scene.evict(&scene.index_key("entries")).await?;
    scene.ours.orders().modify(&1, |order| order.views += 1).await?;
    scene.ours.orders().increment(&1, Order::FIELDS.views.plus(1)).await?;
    assert_eq!(scene.entry_count().await?, 0);
    Ok(())
}

pub async fn expired_entities_are_never_counted(scene: &Scene) -> Result<()> {
    let orders = scene.ours.orders();
    let (lasting, brief) = (orders.with_expiry(Expiry::After(HOUR)), Expiry::After(BRIEF));
    put_all(&scene.theirs, (0..4).map(|id| Order::new(id, 0))).await?;
    lasting.put_many((4..604).map(|id| Order::new(id, 0))).await;
    orders.set_expiry(&0, brief).await?;
    orders.with_expiry(brief).modify(&1, |order| order.views += 1).await?;
    orders.with_expiry(brief).increment(&2, Order::FIELDS.views.plus(1)).await?;
    orders.set_expiry(&4, Expiry::Never).await?;
    orders.with_expiry(brief).update_many(6..604, |it| Order { cents: 1, ..it }).await;
    scene.fixture.elapse(5 * BRIEF).await;
    assert_eq!(scene.theirs.ids_by_cents().await?, [3, 4, 5]);
    assert_eq!(scene.entry_count().await?, 2 * 3);
    Ok(())
}

pub async fn later_writes_clear_away_the_entries_of_expired_entities(scene: &Scene) -> Result<()> {
    let brief = scene.theirs.orders().with_expiry(Expiry::After(BRIEF));
    brief.put_many((0..300).map(|id| Order::new(id, 0))).await;
    scene.fixture.elapse(5 * BRIEF).await;
    scene.ours.orders().with_expiry(Expiry::After(HOUR)).create(Order::new(300, 0)).await?;
    while scene.entry_count().await? > 2 {
        tokio::time::sleep(BRIEF).await;
    }
    let expired = Lookup { key: &scene.index_key("expiries"), sought: Sought::Due(0..1) };
    let expired = scene.ours.tap.look_up(&[expired]).await.remove(0)?.due;
    assert_eq!((scene.entry_count().await?, expired.len()), (2, 0));
    Ok(())
}

pub async fn later_writes_clear_away_the_entries_of_evicted_entities(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, (0..60).map(|id| Order::new(id, 0))).await?;
    for id in 0..60 {
        scene.evict(&scene.key(&format!("{{shop}}order:{id}"))).await?;
    }
    scene.ours.orders().create(Order::new(300, 0)).await?;
    while scene.entry_count().await? > 2 {
        tokio::time::sleep(BRIEF).await;
    }
    Ok(())
}
