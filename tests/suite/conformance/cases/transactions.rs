//! What a transaction does by itself.

use super::*;
use cas_core::Transaction;
use cas_core::backend::Backend;

#[derive(Versioned, Clone, Debug, PartialEq)]
struct Alias {
    #[versioned(id, hash_tag)]
    bank: String,
    #[versioned(id)]
    name: String,
    wallet: u64,
}

fn alias(name: &str, wallet: u64) -> Alias {
    Alias { bank: BANK.into(), name: name.into(), wallet }
}

pub async fn mixed_types_commit_together(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[5, 0]).await?;
    let aliases = scene.theirs.repository::<Alias>();
    aliases.create(alias("old", 1)).await?;
    let moved = scene.ours.transaction(async |tx| {
        let target = tx.get::<Alias>(&(BANK, "old")).await?.ok_or_else(refusal)?.value.wallet;
        let amount = Wallet::balance(&tx, 0).await?;
        Wallet::add(&tx, target, amount).await?;
        assert!(tx.delete::<Wallet>(&(BANK, 0)).await?);
        tx.create(alias("new", target)).await?;
        tx.put(Wallet::new(2, 9)).await?;
        Ok::<_, Error>(amount)
    });
    assert_eq!(moved.await?, 5);
    assert_eq!(scene.balances().await?, [None, Some(5), Some(9)]);
    assert_eq!(aliases.get(&(BANK, "new")).await?.map(|it| it.value), Some(alias("new", 1)));
    assert_eq!(aliases.get(&(BANK, "old")).await?.map(|it| it.version.number()), Some(1));
    Ok(())
}

pub async fn reads_see_earlier_writes_that_nobody_else_sees(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[5]).await?;
    let seen = scene.ours.transaction(async |tx| {
        Wallet::add(&tx, 0, 1).await?;
        Wallet::add(&tx, 0, 1).await?;
        tx.create(Wallet::new(1, 3)).await?;
        assert_eq!(Wallet::balance(&tx, 1).await?, 3);
        assert_eq!(scene.balances().await?, [Some(5), None]);
        assert!(tx.delete::<Wallet>(&(BANK, 1)).await?);
        assert!(!tx.delete::<Wallet>(&(BANK, 1)).await?);
        tx.get::<Wallet>(&(BANK, 0)).await
    });
    assert_eq!(seen.await?, scene.theirs.wallets.get(&(BANK, 0)).await?);
    assert_eq!(scene.balances().await?, [Some(7), None]);
    Ok(())
}

pub async fn an_error_undoes_every_write(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[5, 5]).await?;
    let failed = scene.ours.transaction(async |tx| {
        Wallet::add(&tx, 0, 1).await?;
        tx.delete::<Wallet>(&(BANK, 1)).await?;
        tx.create(Wallet::new(2, 1)).await?;
        Wallet::add(&tx, 3, 1).await
    });
    assert_fails_naming(failed.await, NotFound, &["wallet:{acme}:3"]);
    assert_eq!(scene.balances().await?, [Some(5), Some(5), None]);
    Ok(())
}

pub async fn a_failed_method_has_no_effect(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[5]).await?;
    let carry_on = scene.ours.transaction(async |tx| {
        assert_fails(tx.create(Wallet::new(0, 100)).await, AlreadyExists);
        assert_fails(tx.modify(&(BANK, 0), |it| *it = Wallet::new(1, 100)).await, InvalidInput);
        Wallet::add(&tx, 0, 1).await
    });
    carry_on.await?;
    assert_eq!(scene.balances().await?, [Some(6), None]);
    Ok(())
}

pub async fn recreating_an_entity_replaces_its_record(scene: &Scene) -> Result<()> {
    scene.theirs.wallets.with_expiry(Expiry::After(HOUR)).create(Wallet::new(0, 5)).await?;
    scene.set_fields("wallet:{acme}:0", &[("unknown", "x")]).await;
    let recreate = scene.ours.transaction(async |tx| {
        tx.delete::<Wallet>(&(BANK, 0)).await?;
        tx.create(Wallet::new(0, 5)).await
    });
    recreate.await?;
    let found = scene.theirs.wallets.inspect(&(BANK, 0)).await?.expect("it exists");
    assert_eq!((text(&found, "unknown"), hours_left(&found)), (None, None));
    assert_eq!(scene.balances().await?, [Some(5)]);
    Ok(())
}

pub async fn the_stated_number_of_entities_fits_and_no_more(scene: &Scene) -> Result<()> {
    let limit = Transaction::MAX_ITEMS as u64;
    let create = |count| {
        scene.ours.transaction(move |tx| async move {
            let wallets = Vec::from_iter((0..count).map(|id| tx.create(Wallet::new(id, 1))));
            join_all(wallets).await.into_iter().collect::<Result<()>>()
        })
    };
    assert_fails_naming(create(limit + 1).await, InvalidInput, &[&limit.to_string()]);
    assert_eq!(scene.balances().await?, [None]);
    create(limit).await?;
    let ids = Vec::from_iter((0..limit).map(|id| (BANK, id)));
    let stored = scene.theirs.wallets.get_many(&ids).await;
    assert!(stored.iter().all(|wallet| matches!(wallet, Ok(Some(_)))));
    Ok(())
}

pub async fn a_leaked_handle_can_do_nothing_and_holds_up_nobody(scene: &Scene) -> Result<()> {
    scene.seed_wallets(&[5]).await?;
    let leak = scene.ours.transaction(async |tx| Wallet::add(&tx, 0, 1).await.map(|()| tx));
    let leaked = leak.await?;
    assert_fails(Wallet::add(&leaked, 0, 100).await, InvalidInput);
    assert_fails(leaked.create(Wallet::new(1, 100)).await, InvalidInput);
    scene.ours.wallets.modify(&(BANK, 0), |wallet| wallet.balance += 1).await?;
    assert_eq!(scene.balances().await?, [Some(7), None]);
    Ok(())
}

pub async fn keys_must_share_a_slot(scene: &Scene) -> Result<()> {
    let [first, second] = ["wallet:{acme}:0", "wallet:{zenith}:0"];
    let slot = |name| scene.ours.tap.slot_of(&scene.key(name));
    let create = scene.ours.transaction(async |tx| {
        tx.create(Wallet::new(0, 1)).await?;
        tx.create(Wallet { bank: "zenith".into(), ..Wallet::new(0, 1) }).await
    });
    if slot(first) == slot(second) && scene.ours.namespace().partitions().is_none() {
        create.await?;
        assert_eq!(scene.balances().await?, [Some(1)]);
    } else {
        assert_fails_naming(create.await, InvalidInput, &[first, second, "hash_tag"]);
        assert_eq!(scene.balances().await?, [None]);
    }
    Ok(())
}
