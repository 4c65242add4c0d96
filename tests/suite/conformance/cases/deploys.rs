//! Builds with other indexes or another schema run side by side, and the answers of each are right.

use cas_core::ErrorKind::Duplicate;
use cas_core::backend::Backend;
use cas_core::{Record, Upgrade};

use super::*;
use crate::conformance::orders::{Order, Unindexed, ids, put_all};

/// An [`Order`] in a program that has one of its indexes, and one of its own.
#[derive(Versioned, Clone, Debug)]
#[versioned(prefix = "{shop}order")]
struct Viewed {
    id: u64,
    #[versioned(index)]
    cents: i64,
    #[versioned(index)]
    views: u64,
}

macro_rules! second_schema {
    ($name:ident, $upgrade:ident) => {
        #[derive(Versioned, Clone, Debug)]
        #[versioned(prefix = "{shop}order", schema = 2, upgrade = $upgrade)]
        #[versioned(index(by_customer = (customer, placed)))]
        struct $name {
            id: u64,
            customer: String,
            placed: i64,
            #[versioned(index)]
            cents: i64,
            #[versioned(unique)]
            reference: Option<String>,
            views: u64,
        }

        impl From<Order> for $name {
            fn from(Order { id, customer, placed, cents, reference, views }: Order) -> Self {
                Self { id, customer, placed, cents, reference, views }
            }
        }
    };
}

second_schema!(Canary, reset_views);
second_schema!(InMills, multiply_cents);

fn reset_views(upgrade: &mut Upgrade<'_>) -> Result<()> {
    upgrade.set("views", &0)
}

fn multiply_cents(upgrade: &mut Upgrade<'_>) -> Result<()> {
    upgrade.set("cents", &(10 * upgrade.get::<i64>("cents")?))
}

async fn status(scene: &Scene) -> Result<Record> {
    scene.theirs.tap.read(&[scene.index_key("indexes")]).await.remove(0)
}

/// Leaves the status as a process does that dies just after it has begun to end a lag.
async fn begin_to_settle(scene: &Scene) -> Result<()> {
    let (status, version) = (status(scene).await?, format!("1-{:016x}", fastrand::u64(..)));
    let lagging = status.fields().filter(|(_, state)| state == b"lagging");
    let settling =
        lagging.map(|(field, _)| (str::from_utf8(field).expect("it is text"), "settling"));
    let fields = Vec::from_iter(settling.chain([("_version", &*version)]));
    scene.fixture.set_fields(&scene.index_key("indexes"), &fields).await;
    Ok(())
}

/// Creates orders with ids from 0, and builds their indexes.
async fn seed(scene: &Scene, count: u64) -> Result<()> {
    scene.ours.orders().prepare().await?;
    put_all(&scene.ours, (0..count).map(|id| Order::called(id, &id.to_string()))).await
}

pub async fn a_call_that_is_refused_changes_nothing(scene: &Scene) -> Result<()> {
    seed(scene, 1).await?;
    let (lacking, before) = (scene.theirs.repository::<Unindexed>(), status(scene).await?);
    assert_fails(lacking.create(Order::new(0, 0).unindexed()).await, AlreadyExists);
    assert_fails(lacking.increment(&9, Unindexed::FIELDS.cents.plus(1)).await, NotFound);
    lacking.modify(&0, |_| ()).await?;
    scene.theirs.transaction(async |tx| tx.get_many::<Unindexed>([0, 1]).await).await?;
    assert_eq!(status(scene).await?, before);
    Ok(())
}

pub async fn queries_see_every_kind_of_write_by_a_build_without_the_index(
    scene: &Scene,
) -> Result<()> {
    seed(scene, 4).await?;
    let lacking = scene.theirs.repository::<Unindexed>();
    lacking.create(Order::new(4, -1).unindexed()).await?;
    assert_eq!(scene.ours.ids_by_cents().await?, [4, 0, 1, 2, 3]);
    lacking.increment(&0, Unindexed::FIELDS.cents.plus(9)).await?;
    assert_eq!(scene.ours.ids_by_cents().await?, [4, 1, 2, 3, 0]);
    lacking.delete(&1).await?;
    assert_eq!(scene.ours.ids_by_cents().await?, [4, 2, 3, 0]);
    scene
        .theirs
        .transaction(async |tx| tx.modify(&3, |it: &mut Unindexed| it.cents = -5).await)
        .await?;
    assert_eq!(scene.ours.ids_by_cents().await?, [3, 4, 2, 0]);
    lacking.set_expiry(&2, Expiry::After(Duration::from_millis(1))).await?;
    scene.fixture.elapse(Duration::from_millis(5)).await;
    assert_eq!(scene.ours.ids_by_cents().await?, [3, 4, 0]);
    Ok(())
}

pub async fn a_claim_respects_what_a_build_without_the_constraint_wrote(
    scene: &Scene,
) -> Result<()> {
    seed(scene, 2).await?;
    let (orders, lacking) = (scene.ours.orders(), scene.theirs.repository::<Unindexed>());
    for (id, name) in [(2, "a"), (3, "b"), (4, "c")] {
        lacking.put(Order::called(0, name).unindexed()).await?;
        assert_fails(orders.create(Order::called(id, name)).await, Duplicate);
    }
    orders.create(Order::called(2, "a")).await?;

    // It is not bound by a constraint that it lacks.
    lacking.put(Order::called(5, "a").unindexed()).await?;
    assert_eq!(ids(orders.find(Order::INDEXES.reference.eq("a"))).await?, [2, 5]);
    let found = orders.prepare().await?;
    assert!(found.duplicates > 0 && found.errors[0].kind() == Duplicate, "{found:?}");
    Ok(())
}

pub async fn one_tenants_marks_are_caught_up_in_its_own_scope(scene: &Scene) -> Result<()> {
    seed(scene, 1).await?;
    let (ours, theirs) = (scene.ours.scoped("acme")?, scene.theirs.scoped("acme")?);
    theirs.repository().create(Order::called(7, "a").unindexed()).await?;
    scene.ours.orders().create(Order::called(1, "a")).await?;
    assert_fails(ours.repository().create(Order::called(8, "a")).await, Duplicate);
    assert_eq!(ids(ours.repository().find(Order::INDEXES.cents)).await?, [7]);
    Ok(())
}

pub async fn two_builds_each_keep_an_index_that_the_other_lacks(scene: &Scene) -> Result<()> {
    seed(scene, 3).await?;
    let (orders, viewed) = (scene.ours.orders(), scene.theirs.repository::<Viewed>());
    let most_viewed = async || {
        let first = viewed.find(Viewed::INDEXES.views).descending().first().await?;
        Result::Ok(first.map(|it| it.value.id))
    };
    assert_eq!(most_viewed().await?, Some(2));
    for round in 1..5 {
        let id = round % 3;
        orders
            .modify(&id, |it| (it.views, it.reference) = (round, Some(format!("r{round}"))))
            .await?;
        viewed.modify(&id, |it| it.cents = round as i64).await?;
        assert_eq!(scene.ours.holder_of(&format!("r{round}")).await?, Some(id));
        assert_eq!(
            (most_viewed().await?, scene.ours.ids_by_cents().await?.pop()),
            (Some(id), Some(id))
        );
    }
    // Neither takes the other's index away.
    assert_eq!((viewed.migrate().await?.failed, orders.migrate().await?.failed), (0, 0));
    assert_eq!(scene.entry_count().await?, 3 * 4);
    viewed.delete(&0).await?;
    assert_eq!(scene.entry_count().await?, 2 * 4);
    Ok(())
}

pub async fn a_write_without_the_index_cannot_hide_in_a_merged_commit(scene: &Scene) -> Result<()> {
    seed(scene, 2).await?;
    let (orders, lacking) = (scene.ours.orders(), scene.ours.repository::<Unindexed>());
    for cents in [7, -7] {
        let place = || orders.modify(&0, |order| order.placed += 1);
        let first = scene.ours.stall(place()).await;
        let merged = join(begin(lacking.modify(&0, |order| order.cents = cents)), begin(place()));
        let (first, (second, third)) = join(first.resume(), merged).await;
        let (_, _, _) = (first?, second?, third?);
        assert_eq!(ids(scene.theirs.orders().find(Order::INDEXES.cents.eq(cents))).await?, [0]);
    }
    let claim_and_hide = scene.ours.transaction(async |tx| {
        tx.modify(&0, |it: &mut Order| it.reference = Some("1".into())).await?;
        tx.modify(&0, |it: &mut Viewed| it.cents += 1).await
    });
    assert_fails(claim_and_hide.await, Duplicate);
    Ok(())
}

pub async fn an_entity_that_another_build_keeps_changing_is_indexed(scene: &Scene) -> Result<()> {
    seed(scene, 1).await?;
    let lacking =
        scene.theirs.repository::<Unindexed>().with_retry_policy(patient().max_attempts(1));
    lacking.modify(&0, |order| order.cents = 1).await?;
    // Only a lease stops this.
    let interfere = || lacking.modify(&0, |order| order.cents += 1);
    let count = scene.ours.orders().find(Order::INDEXES.cents.range(1..)).count();
    assert_eq!(scene.ours.tap.before_each_write(interfere, count).await?, 1);
    Ok(())
}

pub async fn an_index_stops_lagging_once_the_other_build_is_gone(scene: &Scene) -> Result<()> {
    seed(scene, 1).await?;
    let is_built = |status: Record| status.fields().all(|(_, it)| it == b"built" || it == b"1");
    scene.theirs.repository::<Unindexed>().modify(&0, |order| order.cents = 1).await?;
    assert!(!is_built(status(scene).await?));
    while !is_built(status(scene).await?) {
        assert_eq!(scene.ours.ids_by_cents().await?, [0]);
        scene.ours.orders().prepare().await?;
    }
    // A mark that comes while the lag is being ended keeps it going, even if a process that has not seen
    // the mark then begins to end the lag too.
    let (lacking, mut cents) = (scene.theirs.repository::<Unindexed>(), 1);
    for writes_before in 0..6 {
        lacking.modify(&0, |order| order.views += 1).await?;
        scene.ours.ids_by_cents().await?;
        let mut writes = 0..;
        cents += 1;
        let interfere = || {
            let (is_due, lacking) = (writes.next() == Some(writes_before), &lacking);
            async move {
                if is_due {
                    lacking.modify(&0, |it| it.cents = cents).await.expect("it is written");
                    begin_to_settle(scene).await.expect("the status is read");
                }
            }
        };
        scene.ours.tap.before_each_write(interfere, scene.ours.orders().prepare()).await?;
        let stored = lacking.get(&0).await?.expect("it exists").value.cents;
        assert_eq!(ids(scene.ours.orders().find(Order::INDEXES.cents.eq(stored))).await?, [0]);
    }
    Ok(())
}

pub async fn a_raised_schema_shares_the_indexes_in_both_directions(scene: &Scene) -> Result<()> {
    seed(scene, 3).await?;
    let (orders, canary) = (scene.ours.orders(), scene.theirs.repository::<Canary>());
    let cursor = orders.find(Order::INDEXES.cents).page(1).await?.next;
    canary.create(Order::called(3, "new").into()).await?;
    assert_fails(canary.create(Order::called(4, "1").into()).await, Duplicate);
    assert_fails(orders.create(Order::called(4, "new")).await, Duplicate);
    orders.create(Order::called(4, "old")).await?;
    assert_fails(canary.create(Order::called(5, "old").into()).await, Duplicate);
    assert_eq!(canary.find(Canary::INDEXES.cents).after(cursor).count().await?, 4);
    assert_eq!(scene.entry_count().await?, 5 * 3);

    // After a rollback, only what the canary wrote cannot be read.
    assert_eq!((orders.migrate().await?.failed, scene.ours.holder_of("old").await?), (1, Some(4)));
    assert_fails(orders.create(Order::called(5, "new")).await, Duplicate);
    Ok(())
}

pub async fn racing_claims_of_two_schemas_have_one_winner(scene: &Scene) -> Result<()> {
    // The canary is the first to meet the type.
    scene.theirs.repository::<Canary>().prepare().await?;
    let claim = |client: Client, id| async move {
        let order = Order::called(id, &(id / 4).to_string());
        let created = match id % 2 {
            0 => client.repository().create(order).await.map(drop),
            _ => client.repository().create(Canary::from(order)).await.map(drop),
        };
        created.map(|()| 1).or_else(|it| if it.kind() == Duplicate { Ok(0) } else { Err(it) })
    };
    assert_eq!(scene.race(24, claim).await?.iter().sum::<u64>(), 6);
    Ok(())
}

pub async fn an_upgrade_that_changes_a_value_gets_an_index_of_its_own(scene: &Scene) -> Result<()> {
    // No value changes so far, as ten times nothing is nothing.
    seed(scene, 3).await?;
    let (orders, mills) = (scene.ours.orders(), scene.theirs.repository::<InMills>());
    mills.prepare().await?;
    assert_eq!(scene.entry_count().await?, 3 * 3);

    for cents in [5, 6] {
        orders.modify(&1, |order| order.cents = cents).await?;
        let found = mills.find(InMills::INDEXES.cents.eq(10 * cents)).first().await?;
        assert_eq!(found.map(|it| it.value.id), Some(1));
        assert_eq!(ids(orders.find(Order::INDEXES.cents.eq(cents))).await?, [1]);
    }
    assert_eq!(mills.find(InMills::INDEXES.cents).count().await?, 3);
    assert_eq!(scene.entry_count().await?, 3 * 4);
    Ok(())
}

pub async fn an_index_goes_only_once_nobody_has_used_it_for_long(scene: &Scene) -> Result<()> {
    seed(scene, 3).await?;
    scene.ours.scoped("acme")?.repository().create(Order::called(0, "a")).await?;
    let lacking = scene.theirs.repository::<Unindexed>();
    lacking.modify(&0, |order| order.cents = 1).await?;
    lacking.migrate().await?;
    assert_eq!(scene.entry_count().await?, 4 * 3);

    let hasty = scene.open(|settings| settings.unused_index_lifetime(Duration::ZERO)).await;
    hasty.repository::<Viewed>().migrate().await?;
    assert_eq!(scene.entry_count().await?, 4 * 2);
    hasty.repository::<Unindexed>().migrate().await?;
    let keys = ["indexes", "entries", "owners", "expiries"].map(|kind| scene.index_key(kind));
    for record in scene.ours.tap.read(&keys[..]).await {
        assert!(record?.is_absent());
    }
    // A build that needs it after all builds it again.
    lacking.delete(&1).await?;
    assert_eq!(scene.ours.ids_by_cents().await?, [2, 0]);
    Ok(())
}
