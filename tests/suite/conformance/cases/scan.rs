//! Scans over one type.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt};

use super::*;

/// The balances that a scan finds. It may repeat an entity, so they are a set.
async fn balances(client: &Client) -> Result<BTreeSet<i64>> {
    client.accounts.scan().map_ok(|account| account.value.balance).try_collect().await
}

pub async fn every_entity_is_found_across_pages_and_shards(scene: &Scene) -> Result<()> {
    assert_eq!(balances(&scene.ours).await?, BTreeSet::new());
    let accounts = (0..2100).map(|id| Account::new(id, id as i64));
    scene
        .theirs
        .accounts
        .create_many(accounts)
        .await
        .into_iter()
        .try_for_each(|it| it.map(drop))?;
    assert_eq!(balances(&scene.ours).await?, BTreeSet::from_iter(0..2100));
    Ok(())
}

pub async fn an_entity_comes_with_its_version_and_its_escaped_id(scene: &Scene) -> Result<()> {
    let wallet = Wallet { bank: "a:{b}%".into(), ..Wallet::new(1, 5) };
    let created = scene.theirs.wallets.create(wallet).await?;
    assert_eq!(scene.ours.wallets.scan().try_next().await?, Some(created));
    Ok(())
}

pub async fn glob_characters_in_a_prefix_match_only_themselves(scene: &Scene) -> Result<()> {
    let mut clients = Vec::new();
    for (balance, name) in (0..).zip(["a", "*", "?", "[a]", "\\a", "[", "\\"]) {
        let namespace = format!("{}:{name}", scene.namespace);
        let client = scene.open(|settings| settings.namespace(&namespace)).await;
        client.accounts.create(Account::new(ID, balance)).await?;
        clients.push((balance, client));
    }
    for (balance, client) in clients {
        assert_eq!(balances(&client).await?, BTreeSet::from([balance]));
    }
    Ok(())
}

pub async fn keys_that_only_begin_alike_are_left_out(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone, Debug)]
    #[versioned(prefix = "account:note")]
    struct Note {
        id: u64,
    }
    scene.seed(5).await?;
    let notes = scene.ours.repository::<Note>();
    notes.create(Note { id: ID }).await?;
    for name in ["account", "account:index", "account:07", "account:7:history", "accounts:7"] {
        scene.set_fields(name, &[("other", "data")]).await;
    }
    assert_eq!(balances(&scene.ours).await?, BTreeSet::from([5]));
    assert_eq!(notes.scan().try_next().await?.map(|note| note.value.id), Some(ID));
    Ok(())
}

pub async fn helper_keys_are_left_out(scene: &Scene) -> Result<()> {
    scene.seed(5).await?;
    // A backend that keeps receipts and turns under keys has both at this point.
    let scan_under_lease = async |old| {
        assert_eq!(balances(&scene.theirs).await?, BTreeSet::from([5]));
        Ok(old)
    };
    scene.ours.accounts.update_locked(&ID, scan_under_lease).await.map(drop)
}

pub async fn a_bad_record_does_not_end_the_scan(scene: &Scene) -> Result<()> {
    scene.theirs.accounts.create_many((0..20).map(|id| Account::new(id, id as i64))).await;
    scene.set_fields("account:0", &[("tags", "not JSON")]).await;
    let items: Vec<_> = scene.ours.accounts.scan().collect().await;
    let (good, bad): (Vec<_>, Vec<_>) = items.into_iter().partition(Result::is_ok);
    let ids = BTreeSet::from_iter(good.into_iter().flatten().map(|account| account.value.id));
    assert_eq!((ids, bad.is_empty()), (BTreeSet::from_iter(1..20), false));
    bad.into_iter()
        .for_each(|item| assert_fails_naming(item, Unreadable, &["account:0", "`tags`"]));
    Ok(())
}
