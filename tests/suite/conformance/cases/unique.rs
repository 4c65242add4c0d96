//! A unique value has one holder at most, and is free once that is gone.

use super::*;
use crate::conformance::orders::{Order, put_all};
use cas_core::ErrorKind::{Configuration, Duplicate};

fn call(reference: &str) -> impl Fn(&mut Order) + Send + Copy {
    move |order| order.reference = Some(reference.into())
}

pub async fn a_rival_is_told_the_constraint_and_not_the_value(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, [Order::called(1, "secret"), Order::new(2, 0), Order::new(3, 0)])
        .await?;
    let orders = scene.ours.orders();
    let refusals = [
        orders.create(Order::called(4, "secret")).await.map(drop),
        orders.put(Order::called(2, "secret")).await.map(drop),
        orders.modify(&2, call("secret")).await.map(drop),
        orders.update_locked(&2, async |_| Ok(Order::called(2, "secret"))).await.map(drop),
        scene.ours.transaction(async |tx| tx.modify(&2, call("secret")).await).await,
    ];
    for refusal in refusals {
        let error = refusal.expect_err("the value is taken");
        assert_eq!((error.kind(), error.constraint()), (Duplicate, Some("reference")), "{error}");
        assert!(!format!("{error} {error:?}").contains("secret") && !error.may_have_written());
    }
    assert_eq!(scene.ours.ids_by_cents().await?, [1, 2, 3]);
    // The holder may keep it, and a value that begins with it is another.
    orders.put(Order { cents: 5, ..Order::called(1, "secret") }).await?;
    orders.create(Order::called(5, "secret\0")).await.map(drop)
}

pub async fn one_of_many_racing_claims_wins(scene: &Scene) -> Result<()> {
    let claim = |client: Client, id| async move {
        match client.orders().create(Order::called(id, &format!("A-{}", id % 3))).await {
            Err(error) if error.kind() == Duplicate => Ok(0),
            created => created.map(|_| 1),
        }
    };
    assert_eq!(scene.race(24, claim).await?.iter().sum::<u64>(), 3);
    assert_eq!(scene.ours.ids_by_cents().await?.len(), 3);
    Ok(())
}

pub async fn a_refused_claim_harms_no_neighbour_and_hides_behind_none(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, [Order::called(1, "taken"), Order::new(2, 0)]).await?;
    let orders = scene.ours.orders();
    let view = || orders.modify(&2, |order| order.views += 1);
    let first = scene.ours.stall(view()).await;
    let (before, claim) = (begin(view()), begin(orders.modify(&2, call("taken"))));
    let (other, after) = (begin(orders.modify(&2, call("free"))), begin(view()));
    let (first, (before, (claim, (other, after)))) =
        join(first.resume(), join(before, join(claim, join(other, after)))).await;
    assert_fails(claim, Duplicate);
    let (_, _, _, _) = (first?, before?, other?, after?);
    let stored = orders.get(&2).await?.expect("it exists").value;
    assert_eq!((stored.views, scene.ours.holder_of("free").await?), (3, Some(2)));
    Ok(())
}

pub async fn a_transaction_can_swap_values_but_not_share_one(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, [Order::called(1, "a"), Order::called(2, "b")]).await?;
    let give = |first: &'static str, second: &'static str| {
        scene.ours.transaction(move |tx| async move {
            tx.modify(&1, call(first)).await?;
            tx.modify(&2, |order: &mut Order| (call(second)(order), order.cents += 1)).await?;
            Ok(())
        })
    };
    give("b", "a").await?;
    for (first, second) in [("c", "c"), ("a", "a"), ("b", "b")] {
        assert_fails(give(first, second).await, Duplicate);
    }
    let holders = join_all(["a", "b", "c"].map(|it| scene.theirs.holder_of(it))).await;
    assert_eq!(holders.into_iter().collect::<Result<Vec<_>>>()?, [Some(2), Some(1), None]);

    let hand_over = scene.ours.transaction(async |tx| {
        tx.create(Order::called(3, "a")).await?;
        tx.delete::<Order>(&2).await
    });
    assert!(hand_over.await?);
    assert_eq!(scene.theirs.holder_of("a").await?, Some(3));
    Ok(())
}

pub async fn an_entity_is_not_its_own_rival(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, [Order::called(1, "a")]).await?;
    let there_and_back = scene.ours.transaction(async |tx| {
        tx.modify(&1, call("b")).await?;
        tx.modify(&1, call("a")).await
    });
    there_and_back.await?;
    assert_eq!(scene.theirs.holder_of("a").await?, Some(1));
    Ok(())
}

pub async fn an_unreadable_holder_can_hand_over_its_value(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, [Order::called(1, "a")]).await?;
    scene.set_fields("{shop}order:1", &[("cents", "many")]).await;
    let hand_over = scene.ours.transaction(async |tx| {
        tx.create(Order::called(0, "a")).await?;
        tx.delete::<Order>(&1).await
    });
    assert!(hand_over.await?);
    assert_eq!(scene.theirs.holder_of("a").await?, Some(0));
    Ok(())
}

pub async fn a_remembered_holder_that_has_moved_on_is_no_duplicate(scene: &Scene) -> Result<()> {
    put_all(&scene.ours, [Order::called(1, "a"), Order::new(2, 0)]).await?;
    scene.theirs.orders().modify(&1, call("c")).await?;
    let claim = scene.ours.transaction(async |tx| {
        tx.modify(&1, |order: &mut Order| order.cents += 1).await?;
        tx.modify(&2, call("a")).await
    });
    claim.await
}

pub async fn a_value_is_free_once_its_holder_is_gone(scene: &Scene) -> Result<()> {
    let (ours, theirs) = (scene.ours.orders(), scene.theirs.orders());
    let take = async |id| ours.create(Order::called(id, "a")).await.map(drop);
    take(1).await?;
    theirs.delete(&1).await?;
    take(2).await?;
    theirs.set_expiry(&2, Expiry::After(Duration::from_millis(1))).await?;
    scene.fixture.elapse(Duration::from_millis(5)).await;
    take(3).await?;
    scene.evict(&scene.key("{shop}order:3")).await?;
    take(4).await?;
    scene.set_fields("{shop}order:4", &[("reference", "b")]).await;
    take(5).await?;
    assert_eq!(scene.ours.ids_by_cents().await?, [4, 5]);
    assert_eq!(scene.ours.holder_of("b").await?, Some(4));

    // A record that cannot be read may still have it.
    scene.set_fields("{shop}order:5", &[("views", "many")]).await;
    assert_fails(take(6).await, Duplicate);
    Ok(())
}

pub async fn a_failed_write_holds_no_value(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, [Order::called(1, "taken")]).await?;
    assert_fails(scene.ours.orders().create(Order::called(1, "a")).await, AlreadyExists);
    let both = scene.ours.transaction(async |tx| {
        tx.create(Order::called(2, "a")).await?;
        tx.create(Order::called(3, "taken")).await
    });
    assert_fails(both.await, Duplicate);
    let long = Order::called(4, &"a".repeat(1024));
    assert_fails_naming(
        scene.ours.orders().create(long).await,
        InvalidInput,
        &["`reference`", "1024"],
    );
    assert_eq!(scene.entry_count().await?, 3);
    scene.theirs.orders().create(Order::called(5, "a")).await.map(drop)
}

#[derive(Versioned, Clone, Debug)]
#[versioned(unique(by_seat = (event, seat)))]
struct Ticket {
    #[versioned(id, hash_tag)]
    event: u64,
    #[versioned(id)]
    number: u64,
    seat: u32,
}

#[derive(Versioned, Clone, Debug)]
struct Member {
    id: u64,
    #[versioned(unique)]
    email: String,
}

pub async fn rivals_must_share_a_partition(scene: &Scene) -> Result<()> {
    let store = scene.partitioned(4).await;
    put_all(&store, (0..9).map(|event| Ticket { event, number: 1, seat: 7 })).await?;
    for event in 0..9 {
        assert_fails(
            store.repository().create(Ticket { event, number: 2, seat: 7 }).await,
            Duplicate,
        );
    }
    let created = store.repository().create(Member { id: 1, email: "ada".into() }).await;
    assert_fails_naming(created, Configuration, &["`email`", "braces", "hash_tag"]);
    Ok(())
}
