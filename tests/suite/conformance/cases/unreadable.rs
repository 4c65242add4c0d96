//! Records that do not decode.

use super::*;
use cas_core::Outbox;

const SECRET: &str = "hunter2";

/// Stores the account [`ID`] with a balance that is no number, and gives its version.
async fn garble(scene: &Scene) -> Result<Version> {
    scene.theirs.accounts.delete(&ID).await?;
    scene.seed(0).await?;
    scene.set_fields("account:7", &[("balance", SECRET), ("unknown", "x")]).await;
    Ok(scene.inspect().await?.version.expect("its version is sound"))
}

pub async fn the_error_names_key_and_field_but_not_the_value(scene: &Scene) -> Result<()> {
    garble(scene).await?;
    scene.set_fields("account:8", &[("balance", "1"), ("tags", "[]")]).await;
    let ours = &scene.ours;
    let results = [
        ours.accounts.get(&ID).await.map(drop),
        ours.deposit(1).await.map(drop),
        ours.accounts.update_locked(&ID, async |old| Ok(old)).await.map(drop),
        ours.transaction(async |tx| tx.get::<Account>(&ID).await).await.map(drop),
    ];
    for result in results {
        assert!(!format!("{result:?}").contains(SECRET));
        assert_fails_naming(result, Unreadable, &["account:7", "`balance`"]);
    }
    assert_fails_naming(ours.accounts.get(&8).await, Unreadable, &["account:8", "`owner`"]);
    assert_eq!(ours.stats().retries, 0);
    Ok(())
}

pub async fn it_can_be_inspected_and_replaced(scene: &Scene) -> Result<()> {
    let (accounts, version) = (&scene.ours.accounts, garble(scene).await?);
    let found = scene.inspect().await?;
    assert_eq!((text(&found, "balance"), version.number()), (Some(SECRET), 1));
    assert_fails(accounts.create(Account::new(ID, 1)).await, AlreadyExists);
    accounts.put(Account::new(ID, 1)).await?;
    assert_eq!(
        (scene.state().await?, text(&scene.inspect().await?, "unknown")),
        ((1, 2), Some("x"))
    );

    garble(scene).await?;
    scene.ours.transaction(async |tx| tx.put(Account::new(ID, 2)).await).await?;
    assert_eq!(scene.state().await?, (2, 2));
    Ok(())
}

pub async fn it_can_be_replaced_at_its_inspected_version(scene: &Scene) -> Result<()> {
    let (accounts, stale) = (&scene.ours.accounts, garble(scene).await?);
    let current = garble(scene).await?;
    // A version can come from a newer build, so holding one is no consent to overwrite blindly.
    assert_fails(accounts.compare_and_swap(&current, Account::new(ID, 1)).await, Unreadable);
    let replace_at = |version| Change::write(Account::new(ID, 1)).if_version(version);
    assert_fails(accounts.apply_blind(&ID, replace_at(stale)).await, Conflict);
    accounts.apply_blind(&ID, replace_at(current)).await?;
    assert_eq!(scene.state().await?, (1, 2));
    Ok(())
}

pub async fn it_can_be_deleted(scene: &Scene) -> Result<()> {
    let (accounts, stale) = (&scene.ours.accounts, garble(scene).await?);
    assert!(accounts.delete(&ID).await?);
    let current = garble(scene).await?;
    assert_fails(accounts.delete_if(&ID, &stale).await, Conflict);
    accounts.delete_if(&ID, &current).await?;
    garble(scene).await?;
    assert!(scene.ours.transaction(async |tx| tx.delete::<Account>(&ID).await).await?);
    assert_eq!(scene.stored().await?, None);
    Ok(())
}

pub async fn a_garbled_version_is_an_error_until_it_is_replaced(scene: &Scene) -> Result<()> {
    let accounts = &scene.ours.accounts;
    scene.seed(0).await?;
    for garbled in ["", "7", "1-abc", "01-0123456789abcdef", "1-0123456789ABCDEF"] {
        scene.set_fields("account:7", &[("_version", garbled)]).await;
        assert_fails_naming(accounts.get(&ID).await, Unreadable, &["`_version`"]);
        assert_fails(accounts.increment(&ID, Account::FIELDS.balance.plus(1)).await, Unreadable);
        assert_eq!(scene.inspect().await?.version, None);
        accounts.put(Account::new(ID, 1)).await?;
        assert_eq!(scene.state().await?, (1, 1));
    }
    Ok(())
}

pub async fn a_key_of_another_type_harms_no_other_in_its_batch(scene: &Scene) -> Result<()> {
    let (accounts, stream) = (&scene.ours.accounts, Outbox::new("account:1"));
    scene.theirs.transaction(async |tx| tx.publish(&stream, &0)).await?;
    let mut results = accounts.create_many((0..3).map(|id| Account::new(id, 0))).await;
    assert_fails_naming(results.remove(1), Unreadable, &["account:1"]);
    assert!(results.iter().all(Result::is_ok), "{results:?}");
    assert_fails(accounts.get(&1).await, Unreadable);
    assert_fails(accounts.increment(&1, Account::FIELDS.balance.plus(1)).await, Unreadable);
    assert_eq!(scene.fixture.messages(&scene.key("account:1")).await.len(), 1);
    Ok(())
}

pub async fn a_key_of_another_type_is_changed_only_by_delete(scene: &Scene) -> Result<()> {
    let (ours, stream) = (&scene.ours, Outbox::new("account:7"));
    let accounts = &ours.accounts;
    // The store remembers the entity that was there.
    accounts.put(Account::new(ID, 0)).await?;
    scene.theirs.accounts.delete(&ID).await?;
    scene.theirs.transaction(async |tx| tx.publish(&stream, &0)).await?;

    let advice = &["another Redis type", "`delete`"];
    assert_fails_naming(accounts.put(Account::new(ID, 1)).await, Unreadable, advice);
    assert_fails_naming(ours.deposit(1).await, Unreadable, advice);
    let put = ours.transaction(async |tx| tx.put(Account::new(ID, 2)).await);
    assert_fails_naming(put.await, Unreadable, advice);
    let found = scene.inspect().await?;
    assert!(!found.is_hash && found.record.is_absent() && found.version.is_none());
    assert_eq!(scene.fixture.messages(&found.key).await.len(), 1);

    assert!(accounts.delete(&ID).await?);
    assert!(accounts.inspect(&ID).await?.is_none());
    Ok(())
}

pub async fn a_key_that_changes_type_before_the_commit_is_left_alone(scene: &Scene) -> Result<()> {
    let (ours, stream) = (&scene.ours, Outbox::new("wallet:{acme}:1"));
    let create_both = ours.transaction(async |tx| {
        tx.create(Wallet::new(0, 1)).await?;
        tx.create(Wallet::new(1, 1)).await
    });
    let create_both = ours.stall(create_both).await;
    scene.theirs.transaction(async |tx| tx.publish(&stream, &0)).await?;
    assert_fails_naming(create_both.resume().await, Unreadable, &[stream.name()]);
    assert_eq!(scene.balances().await?, [None]);
    Ok(())
}
