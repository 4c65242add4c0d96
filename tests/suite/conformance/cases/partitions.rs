//! Partitions, which mean the same on every backend.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;

use super::*;
use cas_core::{Outbox, StoreHandle};

static EVENTS: Outbox<u64> = Outbox::new("events");

/// The messages in each of the outbox's streams.
async fn streams(scene: &Scene, store: &StoreHandle, outbox: &Outbox<u64>) -> Vec<Vec<u64>> {
    let read = async |key| {
        let bodies = scene.fixture.messages(&key).await;
        bodies.iter().map(|body| outbox.decode(body).expect("it decodes")).collect()
    };
    join_all(store.outbox_keys(outbox).into_iter().map(read)).await
}

pub async fn a_message_goes_to_the_partition_of_its_commit(scene: &Scene) -> Result<()> {
    for store in [scene.partitioned(4).await.scoped("acme")?, (*scene.partitioned(4).await).clone()]
    {
        let (accounts, keys) = (store.repository(), store.outbox_keys(&EVENTS));
        let mut expected = vec![Vec::new(); 4];
        for id in 0..24 {
            let mut open = |_| Change::write(Account::new(id, 0)).publish(&EVENTS, &id);
            accounts.apply(&id, &mut open).await?;
            let deposit = store.transaction(async |tx| {
                tx.publish(&EVENTS, &(100 + id))?;
                tx.modify(&id, |account: &mut Account| account.balance += 1).await
            });
            deposit.await?;
            let key = accounts.inspect(&id).await?.expect("it exists").key;
            let (partition, _) = key.as_str().split_once('}').expect("it has a tag");
            let at = keys.iter().position(|it| it.as_str().starts_with(&format!("{partition}}}")));
            expected[at.expect("its partition has a stream")].extend([id, 100 + id]);
        }
        assert!(expected.iter().all(|stream| !stream.is_empty()), "{expected:?}");
        assert_eq!(streams(scene, &store, &EVENTS).await, expected);
    }
    Ok(())
}

pub async fn transactions_that_only_publish_keep_their_order(scene: &Scene) -> Result<()> {
    let store = scene.partitioned(4).await;
    let others: Vec<_> = (0..8).map(|number| Outbox::named(format!("other-{number}"))).collect();
    for number in 0..5 {
        let publish = store.transaction(async |tx| {
            [&EVENTS].into_iter().chain(&others).try_for_each(|outbox| tx.publish(outbox, &number))
        });
        publish.await?;
    }
    let first = streams(scene, &store, &EVENTS).await;
    assert!(first.contains(&vec![0, 1, 2, 3, 4]));
    for other in &others {
        assert_eq!(streams(scene, &store, other).await, first);
    }
    Ok(())
}

pub async fn an_outbox_with_a_hash_tag_has_one_stream(scene: &Scene) -> Result<()> {
    let (store, tagged) = (scene.partitioned(2).await, Outbox::new("events:{acme}"));
    let publish = |_| Change::write(Wallet::new(0, 1)).publish(&tagged, &1);
    store.wallets.apply(&(BANK, 0), &mut { publish }).await?;
    for id in 0..8 {
        let mut open = |_| Change::write(Account::new(id, 0)).publish(&tagged, &2);
        assert_fails_naming(
            store.accounts.apply(&id, &mut open).await,
            InvalidInput,
            &["hash_tag"],
        );
    }
    assert_eq!(streams(scene, &store, &tagged).await, [[1]]);
    Ok(())
}

pub async fn keys_never_share_a_commit_by_chance(scene: &Scene) -> Result<()> {
    let store = scene.partitioned(2).await;
    for id in 1..16 {
        let untagged = store.transaction(async |tx| tx.get_many::<Account>([0, id]).await);
        assert_fails_naming(untagged.await, InvalidInput, &["account:0", "hash_tag"]);
        let other_tag = store.transaction(async |tx| {
            tx.put(Wallet::new(0, 1)).await?;
            tx.put(Wallet { bank: id.to_string(), ..Wallet::new(0, 1) }).await
        });
        assert_fails_naming(other_tag.await, InvalidInput, &["{acme}", "hash_tag"]);
    }
    assert!(store.wallets.get(&(BANK, 0)).await?.is_none());
    Ok(())
}

pub async fn one_partition_holds_any_transaction(scene: &Scene) -> Result<()> {
    let store = scene.partitioned(1).await;
    let open = store.transaction(async |tx| {
        tx.create(Account::new(1, 5)).await?;
        tx.create(Wallet::new(0, 5)).await?;
        tx.publish(&Outbox::new("events:{zenith}"), &1)
    });
    open.await?;
    assert!(store.accounts.get(&1).await?.is_some());
    Ok(())
}

pub async fn a_scan_covers_every_partition_of_its_own_scope(scene: &Scene) -> Result<()> {
    let store = scene.partitioned(16).await;
    let scopes = [(*store).clone(), store.scoped("a")?, store.scoped("a")?.scoped("*")?];
    for (balance, scope) in (0..).zip(&scopes) {
        let accounts =
            scope.repository().create_many((0..50).map(|id| Account::new(id, balance))).await;
        accounts.into_iter().try_for_each(|it| it.map(drop))?;
    }
    // No id leads to a copy in another partition.
    for key in store.outbox_keys(&Outbox::<u64>::new("account:7")) {
        scene
            .fixture
            .set_fields(&key, &[("id", "7"), ("owner", "Ada"), ("balance", "0"), ("tags", "[]")])
            .await;
    }
    for (balance, scope) in (0..).zip(&scopes) {
        let found: Vec<Stored<Account>> = scope.repository().scan().try_collect().await?;
        let ids: BTreeSet<_> = found.iter().map(|it| (it.value.id, it.value.balance)).collect();
        assert_eq!((found.len(), ids), (50, (0..50).map(|id| (id, balance)).collect()));
    }
    Ok(())
}
