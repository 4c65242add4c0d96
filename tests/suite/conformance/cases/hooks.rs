//! The function that sees every write of a type.

use super::*;
use cas_core::{Outbox, Write};

/// An id, its balance before and after, and whether the old record could not be read.
type Seen = (u64, Option<i64>, Option<i64>, bool);

static FEED: Outbox<Seen> = Outbox::new("feed:{acme}");

#[derive(Versioned, Clone, Debug)]
#[versioned(prefix = "{acme}purse", on_write = audit)]
struct Purse {
    id: u64,
    balance: i64,
    #[versioned(default)]
    label: String,
    #[versioned(skip)]
    bonus: i64,
}

#[derive(Versioned, Clone, Debug)]
#[versioned(prefix = "{acme}coin", string, on_write = keep_forever)]
struct Coin {
    id: u64,
}

fn purse(id: u64, balance: i64) -> Purse {
    Purse { id, balance, label: String::new(), bonus: 0 }
}

fn audit(write: &mut Write<'_, Purse>) -> Result<()> {
    let [before, after] =
        [write.before(), write.after()].map(|it| it.map(|it| it.balance + it.bonus));
    write.publish(&FEED, &(*write.id(), before, after, write.was_unreadable()))?;
    if after.is_some_and(|balance| balance < 0) { Err(refusal()) } else { Ok(()) }
}

fn keep_forever(write: &mut Write<'_, Coin>) -> Result<()> {
    write.after().map(drop).ok_or_else(|| Error::new(NotFound, "there is no permission"))
}

async fn feed(scene: &Scene) -> Result<Vec<Seen>> {
    let bodies = scene.fixture.messages(&scene.key(FEED.name())).await;
    bodies.iter().map(|body| FEED.decode(body)).collect()
}

pub async fn every_way_of_writing_is_seen_once(scene: &Scene) -> Result<()> {
    let (purses, balance) = (scene.ours.repository::<Purse>(), Purse::FIELDS.balance);
    purses.create(purse(1, 1)).await?;
    purses.put(purse(1, 2)).await?;
    purses.modify(&1, |purse| (purse.balance, purse.bonus) = (3, 100)).await?;
    let version = purses.increment(&1, balance.plus(1)).await?.version;
    purses.compare_and_swap(&version, purse(1, 5)).await?;
    purses.update_locked(&1, async |_| Ok::<_, Error>(purse(1, 6))).await?;
    purses.update_many([1], |_| purse(1, 7)).await.remove(0)?;
    let two_writes = scene.ours.transaction(async |tx| {
        tx.modify(&1, |purse: &mut Purse| purse.balance = 8).await?;
        tx.delete::<Purse>(&1).await
    });
    two_writes.await?;
    purses.increment(&1, balance.plus(9).or_create(purse(1, 0))).await?;
    purses.delete(&1).await?;

    let states = [None].into_iter().chain((1..=8).map(Some)).chain([None, Some(9), None]);
    let changes =
        states.clone().zip(states.skip(1)).map(|(before, after)| (1, before, after, false));
    assert_eq!(feed(scene).await?, Vec::from_iter(changes));
    Ok(())
}

pub async fn a_write_that_changes_nothing_is_not_seen_but_a_migration_is(
    scene: &Scene,
) -> Result<()> {
    let purses = scene.ours.repository::<Purse>();
    scene.set_fields("{acme}purse:1", &[("id", "1"), ("balance", "5")]).await;
    purses.modify(&1, |_| ()).await?;
    purses.increment(&1, Purse::FIELDS.balance.plus(0)).await?;
    purses.set_expiry(&1, Expiry::After(HOUR)).await?;
    assert!(!purses.delete(&2).await?);
    assert_eq!(feed(scene).await?, []);
    assert_eq!(purses.migrate().await?.rewritten, 1);
    assert_eq!(feed(scene).await?, [(1, Some(5), Some(5), false)]);
    Ok(())
}

pub async fn a_refusal_writes_nothing_and_rests_on_a_real_state(scene: &Scene) -> Result<()> {
    let (purses, take) = (scene.ours.repository::<Purse>(), || Purse::FIELDS.balance.minus(3));
    purses.create(purse(1, 1)).await?;
    assert_fails_naming(purses.increment(&1, take()).await, REFUSED, &["purse:1"]);
    let overdraft = scene.ours.transaction(async |tx| tx.put(purse(2, -1)).await);
    assert_fails(overdraft.await, REFUSED);
    // Our store still remembers the balance of 1.
    scene.theirs.repository().put(purse(1, 3)).await?;
    assert_eq!(purses.increment(&1, take()).await?.value, 0);
    assert_eq!(feed(scene).await?.len(), 3);
    Ok(())
}

pub async fn a_delete_is_seen_with_what_another_client_has_just_written(
    scene: &Scene,
) -> Result<()> {
    let purses = scene.ours.repository::<Purse>();
    purses.create(purse(1, 1)).await?;
    scene.set_fields("{acme}purse:1", &[("balance", "2")]).await;
    purses.delete(&1).await?;
    assert_eq!(feed(scene).await?[1..], [(1, Some(2), None, false)]);
    Ok(())
}

pub async fn a_record_that_does_not_decode_is_seen_by_its_id(scene: &Scene) -> Result<()> {
    let purses = scene.ours.repository::<Purse>();
    for id in 1..=3 {
        scene.set_fields(&format!("{{acme}}purse:{id}"), &[("balance", "much")]).await;
    }
    purses.put(purse(1, 5)).await?;
    purses.delete(&2).await?;
    scene.ours.transaction(async |tx| tx.delete::<Purse>(&3).await).await?;
    let repairs = [(1, None, Some(5), true), (2, None, None, true), (3, None, None, true)];
    assert_eq!(feed(scene).await?, repairs);
    Ok(())
}

pub async fn a_refused_delete_is_not_taken_for_an_absent_entity(scene: &Scene) -> Result<()> {
    let coins = scene.ours.repository::<Coin>();
    coins.create(Coin { id: 1 }).await?;
    assert_fails_naming(coins.delete(&1).await, InvalidInput, &["no permission"]);
    Ok(())
}

pub async fn racing_writes_are_published_in_the_order_of_their_states(scene: &Scene) -> Result<()> {
    scene.theirs.repository().create(purse(1, 0)).await?;
    let add = |client: Client, _| async move {
        client.repository::<Purse>().increment(&1, Purse::FIELDS.balance.plus(1)).await
    };
    scene.race(100, add).await?;
    let steps = (0..100).map(|before| (1, Some(before), Some(before + 1), false));
    assert_eq!(feed(scene).await?[1..], Vec::from_iter(steps));
    Ok(())
}
