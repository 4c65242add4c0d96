//! Edits and fields from clients that leave the version alone.

use super::*;

/// Only a store that remembers no records promises to see such edits.
async fn forgetful(scene: &Scene) -> Client {
    scene.open(|settings| settings.recent_records(0)).await
}

pub async fn an_edit_to_an_idle_key_is_seen_by_the_next_call(scene: &Scene) -> Result<()> {
    let ours = forgetful(scene).await;
    ours.accounts.create(Account::new(ID, 0)).await?;
    scene.set_fields("account:7", &[("balance", "100")]).await;
    assert_eq!(ours.deposit(1).await?.value.balance, 101);
    Ok(())
}

pub async fn an_edit_to_a_key_that_is_never_idle_is_seen_soon(scene: &Scene) -> Result<()> {
    let ours = forgetful(scene).await;
    scene.seed(0).await?;
    let _keeps_the_key_in_use = ours.stall(ours.deposit(1)).await.resume();
    ours.deposit(1).await?;
    scene.set_fields("account:7", &[("owner", "Grace")]).await;
    for _ in 0..50 {
        if ours.deposit(1).await?.value.owner == "Grace" {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("the key was not read again");
}

pub async fn a_write_touches_only_the_fields_that_changed(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let deposit = scene.ours.stall(scene.ours.deposit(1)).await;
    scene.set_fields("account:7", &[("owner", "Grace"), ("tags", "[ ]")]).await;
    deposit.resume().await?;
    let found = scene.inspect().await?;
    let fields = ["owner", "tags", "balance"].map(|name| text(&found, name));
    assert_eq!(fields, ["Grace", "[ ]", "1"].map(Some));
    Ok(())
}

pub async fn unknown_fields_survive_every_kind_of_write(scene: &Scene) -> Result<()> {
    let (accounts, seeded) = (&scene.ours.accounts, scene.seed(0).await?);
    let unknown = [("note", "x"), ("_other", ""), ("", "nameless")];
    scene.set_fields("account:7", &unknown).await;
    accounts.compare_and_swap(&seeded.version, Account::new(ID, 1)).await?;
    accounts.put(Account::new(ID, 2)).await?;
    accounts.update_with(&ID, |old| old.plus(1)).await?;
    accounts.update_locked(&ID, async |old| old.minus(-1)).await?;
    accounts.increment(&ID, Account::FIELDS.balance.plus(1)).await?;
    scene.ours.transaction(async |tx| tx.put(Account::new(ID, 6)).await).await?;
    let found = scene.inspect().await?;
    assert_eq!(unknown.map(|(name, _)| text(&found, name)), unknown.map(|(_, value)| Some(value)));
    assert_eq!(scene.state().await?, (6, 7));
    Ok(())
}

pub async fn ten_thousand_unknown_fields_are_no_obstacle(scene: &Scene) -> Result<()> {
    let names = Vec::from_iter((0..10_000).map(|number| format!("extra{number}")));
    let mut fields = Vec::from_iter(names.iter().map(|name| (&**name, "x")));
    fields.extend([("id", "7"), ("owner", "Ada"), ("balance", "0"), ("tags", "[]")]);
    scene.set_fields("account:7", &fields).await;

    // Adoption compares them all, a conflict brings them all back, and recreating removes them all.
    let deposit = scene.ours.stall(scene.ours.deposit(1)).await;
    scene.theirs.deposit(10).await?;
    assert_eq!(deposit.resume().await?.value.balance, 11);
    assert_eq!(scene.inspect().await?.record.fields().len(), fields.len());
    let recreate = scene.ours.transaction(async |tx| {
        tx.delete::<Account>(&ID).await?;
        tx.create(Account::new(ID, 0)).await
    });
    recreate.await?;
    assert_eq!(scene.inspect().await?.record.fields().len(), 4);
    Ok(())
}
