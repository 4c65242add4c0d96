//! Acknowledgements that are part of a transaction.

use super::consumers::{JOBS, SOON, assert_idle, member, publish, work};
use super::*;
use cas_core::ErrorKind::AlreadyAcknowledged;
use cas_core::{Delivery, Outbox};

/// One message, as the two stores have each had it delivered.
async fn delivered_twice(scene: &Scene) -> Result<[Delivery<u64>; 2]> {
    scene.seed_wallets(&[0, 0]).await?;
    publish(&scene.theirs, 0..1).await?;
    let first = member(&scene.ours, "a").next().await?;
    Ok([first, member(&scene.theirs, "a").redeliver_after(SOON).next().await?])
}

async fn credit(client: &Client, wallet: u64, delivery: &Delivery<u64>) -> Result<()> {
    let credit = client.transaction(async |tx| {
        Wallet::add(&tx, wallet, 1).await?;
        tx.ack(delivery)?;
        tx.ack(delivery)
    });
    credit.await
}

pub async fn only_the_first_commit_of_a_message_has_its_effect(scene: &Scene) -> Result<()> {
    let [ours, theirs] = delivered_twice(scene).await?;
    let late = scene.ours.stall(credit(&scene.ours, 0, &ours)).await;
    credit(&scene.theirs, 1, &theirs).await?;
    assert_fails_naming(late.resume().await, AlreadyAcknowledged, &[JOBS.name()]);
    assert_eq!(scene.balances().await?, [Some(0), Some(1)]);
    assert_idle(&mut member(&scene.ours, "a").redeliver_after(SOON)).await;
    Ok(())
}

pub async fn stores_that_race_for_each_message_apply_it_once(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[0, 0]).await?;
    publish(&scene.theirs, 0..40).await?;
    let mut consumer = member(&scene.ours, "a");
    for _ in 0..40 {
        let delivery = consumer.next().await?;
        let both = join(credit(&scene.ours, 0, &delivery), credit(&scene.theirs, 1, &delivery));
        let (ours, theirs) = both.await;
        assert_fails(ours.and(theirs), AlreadyAcknowledged);
    }
    assert_eq!(scene.balances::<2>().await?.iter().flatten().sum::<i64>(), 40);
    Ok(())
}

pub async fn a_repeat_in_a_merged_commit_fails_alone(scene: &Scene) -> Result<()> {
    let [first, repeat] = delivered_twice(scene).await?;
    publish(&scene.theirs, 1..2).await?;
    let (ours, other) = (&scene.ours, member(&scene.ours, "a").next().await?);
    let add = || ours.wallets.modify(&(BANK, 0), |wallet| wallet.balance += 10);
    let ahead = ours.stall(add()).await;
    let credits = begin(join_all([&first, &repeat, &other].map(|it| credit(ours, 0, it))));
    let beside = begin(add());
    let ((ahead, beside), mut credits) = join(join(ahead.resume(), beside), credits).await;
    ahead.and(beside)?;
    credits.remove(2)?;
    assert_fails(credits.into_iter().collect::<Result<()>>(), AlreadyAcknowledged);
    assert_eq!(scene.balances().await?, [Some(22)]);
    Ok(())
}

pub async fn a_transaction_that_fails_acknowledges_nothing(scene: &Scene) -> Result<()> {
    let [delivery, _] = delivered_twice(scene).await?;
    let refused = scene.ours.transaction(async |tx| tx.ack(&delivery).and(Err::<(), _>(refusal())));
    assert_fails(refused.await, REFUSED);
    let losing = scene.ours.stall(credit(&scene.ours, 0, &delivery)).await;
    scene.theirs.wallets.put(Wallet::new(0, 5)).await?;
    losing.resume().await?;
    assert_eq!(scene.balances().await?, [Some(6)]);
    Ok(())
}

pub async fn a_message_that_was_acknowledged_by_itself_is_not_due(scene: &Scene) -> Result<()> {
    let [ours, theirs] = delivered_twice(scene).await?;
    theirs.ack().await?;
    theirs.ack().await?;
    assert_fails(credit(&scene.ours, 0, &ours).await, AlreadyAcknowledged);
    assert_fails(credit(&scene.theirs, 0, &theirs).await, AlreadyAcknowledged);
    assert_eq!(scene.balances().await?, [Some(0)]);
    Ok(())
}

pub async fn a_message_is_beside_the_entity_that_published_it(scene: &Scene) -> Result<()> {
    let store = scene.partitioned(8).await.scoped("tenant")?;
    let (jobs, done) = (Outbox::new("jobs"), Outbox::new("done"));
    let accounts = store.repository::<Account>();
    for id in 0..20 {
        accounts
            .apply(&id, &mut |_| Change::write(Account::new(id, 0)).publish(&jobs, &id))
            .await?;
    }
    let mut consumer = store.consumer(&jobs, "a");
    for _ in 0..20 {
        let delivery = consumer.next().await?;
        let finish = store.transaction(async |tx| {
            tx.publish(&done, &delivery.message)?;
            tx.ack(&delivery)?;
            tx.modify(&delivery.message, |account: &mut Account| account.balance += 1).await
        });
        finish.await?;
    }
    work(&mut store.consumer(&done, "a"), 20).await.map(drop)
}

pub async fn entities_in_another_partition_are_refused_with_the_remedies(
    scene: &Scene,
) -> Result<()> {
    let (store, jobs) = (scene.partitioned(8).await, Outbox::new("jobs"));
    store.accounts.apply(&0, &mut |_| Change::keep().publish(&jobs, &0)).await?;
    let delivery = store.consumer(&jobs, "a").next().await?;
    let namespace = store.namespace();
    let key = |id| namespace.key(&format!("account:{id}"));
    let far = (1..).find(|&id| !namespace.share_partition(&key(id), &key(0))).expect("it exists");
    for acks_first in [true, false] {
        let finish = store.transaction(async |tx| {
            acks_first.then(|| tx.ack(&delivery)).transpose()?;
            tx.put(Account::new(far, 0)).await?;
            tx.ack(&delivery)
        });
        assert_fails_naming(finish.await, InvalidInput, &["hash_tag", "transaction_once"]);
    }
    let open =
        || store.transaction_once(delivery.id(), async |tx| tx.create(Account::new(far, 0)).await);
    open().await.and(open().await)?;
    let finish = store.transaction_once("finish", async |tx| tx.ack(&delivery));
    assert_fails_naming(finish.await, InvalidInput, &["`delivery.ack()`"]);
    delivery.ack().await?;
    assert_fails(store.transaction(async |tx| tx.ack(&delivery)).await, AlreadyAcknowledged);
    Ok(())
}

pub async fn a_message_of_another_scope_is_refused(scene: &Scene) -> Result<()> {
    let (root, tenant) = (&*scene.ours, scene.ours.scoped("tenant")?);
    tenant.transaction(async |tx| tx.publish(&JOBS, &0)).await?;
    let delivery = tenant.consumer(&JOBS, "a").next().await?;
    for other in [root, &root.scoped("other")?, &tenant.scoped("team")?] {
        let acknowledged = other.transaction(async |tx| tx.ack(&delivery)).await;
        assert_fails_naming(acknowledged, InvalidInput, &["scope", "transaction_once"]);
    }
    scene.theirs.scoped("tenant")?.transaction(async |tx| tx.ack(&delivery)).await
}
