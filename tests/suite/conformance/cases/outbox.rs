//! Messages that are appended in the same commit as a change.

use super::*;
use cas_core::Outbox;

static RECEIPTS: Outbox<i64> = Outbox::new("receipts:{acme}");

/// Takes 1 from wallet 0 unless it is empty, and publishes what is left.
async fn spend(client: &Client, outbox: &Outbox<i64>) -> Result<Option<Stored<Wallet>>> {
    let mut decide = |old: Option<Wallet>| match old.map(|old| old.balance - 1) {
        Some(left @ 0..) => Change::write(Wallet::new(0, left)).publish(outbox, &left),
        _ => Change::keep(),
    };
    client.wallets.apply(&(BANK, 0), &mut decide).await
}

async fn receipts(scene: &Scene) -> Result<Vec<i64>> {
    let bodies = scene.fixture.messages(&scene.key(RECEIPTS.name())).await;
    bodies.iter().map(|body| RECEIPTS.decode(body)).collect()
}

pub async fn each_committed_change_appends_one_message_in_order(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[50]).await?;
    scene.race(80, async |client, _| spend(&client, &RECEIPTS).await).await?;
    assert_eq!(receipts(scene).await?, Vec::from_iter((0..50).rev()));
    assert_eq!(scene.ours.outbox_key(&RECEIPTS), scene.key("receipts:{acme}"));
    Ok(())
}

pub async fn an_attempt_that_loses_appends_nothing(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[5]).await?;
    let ours = scene.ours.stall(spend(&scene.ours, &RECEIPTS)).await;
    scene.theirs.wallets.put(Wallet::new(0, 9)).await?;
    ours.resume().await?;
    assert_eq!(receipts(scene).await?, [8]);
    Ok(())
}

pub async fn a_refused_change_appends_nothing(scene: &Scene) -> Result<()> {
    let wallets = &scene.ours.wallets;
    let stale = wallets.create(Wallet::new(0, 5)).await?.version;
    wallets.put(Wallet::new(0, 6)).await?;
    let mut delete = |_| Change::delete().publish(&RECEIPTS, &1).if_version(stale);
    assert_fails(wallets.apply(&(BANK, 0), &mut delete).await, Conflict);
    let refused = scene.ours.transaction(async |tx| {
        tx.publish(&RECEIPTS, &2)?;
        Err::<(), _>(refusal())
    });
    assert_fails(refused.await, REFUSED);
    assert_eq!(receipts(scene).await?, [0; 0]);
    Ok(())
}

pub async fn a_transaction_appends_the_messages_of_its_last_run(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[5]).await?;
    let report = scene.ours.transaction(async |tx| {
        tx.publish(&RECEIPTS, &-1)?;
        tx.publish(&RECEIPTS, &Wallet::balance(&tx, 0).await?)
    });
    let report = scene.ours.stall(report).await;
    scene.theirs.wallets.put(Wallet::new(0, 9)).await?;
    report.resume().await?;
    assert_eq!(receipts(scene).await?, [-1, 9]);
    Ok(())
}

pub async fn a_message_needs_no_write(scene: &Scene) -> Result<()> {
    let (ours, id) = (&scene.ours, &(BANK, 0));
    ours.transaction(async |tx| tx.publish(&RECEIPTS, &1)).await?;
    ours.wallets.apply(id, &mut |_| Change::keep().publish(&RECEIPTS, &2)).await?;
    let created = ours.wallets.create(Wallet::new(0, 5)).await?;
    let kept = ours.wallets.apply(id, &mut |_| Change::keep().publish(&RECEIPTS, &3)).await?;
    assert_eq!((kept, receipts(scene).await?), (Some(created), vec![1, 2, 3]));
    Ok(())
}

pub async fn a_key_that_is_no_stream_fails_only_its_publisher(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[5]).await?;
    let broken = Outbox::new("broken:{acme}");
    scene.set_fields(broken.name(), &[("a", "hash")]).await;
    let spends = [&RECEIPTS, &broken, &RECEIPTS].map(|outbox| spend(&scene.ours, outbox));
    let mut results = join_all(spends).await;
    assert_fails_naming(results.remove(1), Unreadable, &[broken.name()]);
    assert!(results.iter().all(Result::is_ok), "{results:?}");
    assert_eq!((scene.balances().await?, receipts(scene).await?), ([Some(3)], vec![4, 3]));
    Ok(())
}

pub async fn a_message_that_cannot_be_sent_stops_its_change(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[5]).await?;
    let strict = scene.open(|settings| settings.max_entity_size(100)).await;
    let rates = Outbox::<Vec<f64>>::new("rates:{acme}");
    for message in [vec![f64::NAN], vec![0.5; 100]] {
        let mut decide = |_| Change::delete().publish(&rates, &message);
        assert_fails(strict.wallets.apply(&(BANK, 0), &mut decide).await, InvalidInput);
    }
    assert_fails(spend(&strict, &Outbox::new("_cas:{acme}")).await, InvalidInput);
    assert_eq!(scene.balances().await?, [Some(5)]);
    Ok(())
}
