//! Fields that other clients wrote.

use super::*;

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
    let accounts = &scene.ours.accounts;
    scene.seed(0).await?;
    let unknown = [("note", "x"), ("_other", ""), ("", "nameless")];
    scene.set_fields("account:7", &unknown).await;
    let version = scene.inspect().await?.version.expect("its version is sound");
    accounts.compare_and_swap(&version, Account::new(ID, 1)).await?;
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
