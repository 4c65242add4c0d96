//! Keys that other clients chose, and scopes.

use futures_util::{StreamExt, TryStreamExt};

use super::*;
use cas_core::ErrorKind::Configuration;
use cas_core::{Outbox, StoreHandle};

const AWKWARD_IDS: [&str; 3] = ["2001:db8::7", "a%20b", "https://example.org/a"];

#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(key = "limit:<id>")]
struct Limit {
    id: String,
    hits: u32,
}

#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(prefix = "limit")]
struct Escaped {
    id: String,
    hits: u32,
}

/// Can spell any key that is not refused.
#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(key = "<id>")]
struct Anything {
    id: String,
}

/// What `id` makes of each entity that a scan finds, in order.
async fn scanned<T: Versioned>(store: &StoreHandle, id: fn(T) -> String) -> Result<Vec<String>> {
    let found = store.repository::<T>().scan().map_ok(|it| id(it.value));
    let mut ids: Vec<String> = found.try_collect().await?;
    ids.sort();
    ids.dedup();
    Ok(ids)
}

pub async fn a_pattern_reaches_existing_keys_and_spares_their_siblings(
    scene: &Scene,
) -> Result<()> {
    let limits = scene.ours.repository::<Limit>();
    scene.set_fields("limit:7:counters", &[("views", "1")]).await;
    scene.set_fields("limit:7:history", &[("id", "7"), ("hits", "1")]).await;
    for id in AWKWARD_IDS {
        scene.set_fields(&format!("limit:{id}"), &[("hits", "1")]).await;
        assert_eq!(
            limits.get(id).await?.map(|it| it.value),
            Some(Limit { id: id.into(), hits: 1 })
        );
    }
    assert_eq!(scanned(&scene.ours, |it: Limit| it.id).await?, AWKWARD_IDS);
    for id in AWKWARD_IDS {
        let hit = Limit::FIELDS.hits.plus(1).or_create(Limit { id: id.into(), hits: 0 });
        assert_eq!(limits.increment(id, hit).await?.value, 2);
    }
    for sibling in ["7:counters", "7:history"] {
        assert_fails(limits.get(sibling).await, InvalidInput);
        assert_fails(limits.update_with(sibling, |old| old).await, InvalidInput);
        assert_fails(limits.delete(sibling).await, InvalidInput);
        assert_fails(limits.put(Limit { id: sibling.into(), hits: 0 }).await, InvalidInput);
    }
    assert_fails(limits.get("{7}").await, InvalidInput);
    let report = limits.migrate().await?;
    assert_eq!((report.rewritten, report.failed), (0, 0));
    Ok(())
}

pub async fn an_entity_under_its_unescaped_key_is_never_taken_for_absent(
    scene: &Scene,
) -> Result<()> {
    let (ours, limits) = (&scene.ours, scene.ours.repository::<Escaped>());
    let advice = [r#"key = "limit:<id>""#];
    for id in AWKWARD_IDS {
        scene.set_fields(&format!("limit:{id}"), &[("id", id), ("hits", "1")]).await;
        let new = || Escaped { id: id.into(), hits: 0 };
        let results = [
            limits.get(id).await.map(drop),
            limits.inspect(id).await.map(drop),
            limits.create(new()).await.map(drop),
            limits.put(new()).await.map(drop),
            limits.upsert_with(id, |_| new()).await.map(drop),
            limits.update_locked(id, async |old| Ok(old)).await.map(drop),
            limits.increment(id, Escaped::FIELDS.hits.plus(1).or_create(new())).await.map(drop),
            limits.delete(id).await.map(drop),
            ours.transaction(async |tx| tx.get::<Escaped>(id).await).await.map(drop),
            ours.transaction(async |tx| tx.create(new()).await).await,
        ];
        results.into_iter().for_each(|result| assert_fails_naming(result, Configuration, &advice));
    }
    let items: Vec<_> = limits.scan().collect().await;
    assert!(items.len() >= AWKWARD_IDS.len() && limits.migrate().await?.failed >= 3);
    items.into_iter().for_each(|item| assert_fails_naming(item, Configuration, &advice));

    // This key is also where the id `a:b` is escaped to.
    scene.set_fields("limit:a%3Ab", &[("id", "a%3Ab"), ("hits", "1")]).await;
    assert_fails_naming(limits.delete("a:b").await, Configuration, &advice);
    Ok(())
}

pub async fn an_escaped_id_passes_over_a_sibling_key(scene: &Scene) -> Result<()> {
    let limits = scene.ours.repository::<Escaped>();
    scene.set_fields("limit:7:counters", &[("id", "7"), ("hits", "1")]).await;
    assert_eq!(limits.get("7:counters").await?, None);
    let new = Escaped { id: "7:counters".into(), hits: 5 };
    let hit =
        || limits.increment("7:counters", Escaped::FIELDS.hits.plus(1).or_create(new.clone()));
    assert_eq!((hit().await?.value, hit().await?.value), (6, 7));
    assert_eq!(scanned(&scene.ours, |it: Escaped| it.id).await?, ["7:counters"]);
    Ok(())
}

pub async fn a_pattern_cannot_fall_to_the_name_of_another_type(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone, Debug)]
    #[versioned(key = "wallet:<bank>:<id>")]
    struct Purse {
        bank: String,
        id: u64,
    }
    let clash = scene.ours.repository::<Purse>().get(&(BANK, 0)).await;
    assert_fails_naming(clash, Configuration, &["Purse", "Wallet"]);
    Ok(())
}

pub async fn no_name_reaches_the_keys_of_another_scope(scene: &Scene) -> Result<()> {
    let ours = &scene.ours;
    let names = [
        "a",
        "a:limit",
        "a:_scope:b",
        "a%3Alimit",
        "*",
        "?",
        "[a]",
        "\\a",
        "{a}",
        "limit",
        "_cas",
        " ",
    ];
    let mut scopes = names.map(|name| ours.scoped(name)).into_iter().collect::<Result<Vec<_>>>()?;
    scopes.extend([ours.scoped("a")?.scoped("b")?, StoreHandle::clone(ours)]);
    for (number, scope) in scopes.iter().enumerate() {
        scope.repository().create(Account::new(ID, number as i64)).await?;
        scope.repository().create(Anything { id: format!("limit:{number}") }).await?;
    }
    for (number, scope) in scopes.iter().enumerate() {
        let balances = scanned(scope, |it: Account| it.balance.to_string()).await?;
        assert_eq!(balances, [number.to_string()]);
        assert_eq!(scanned(scope, |it: Anything| it.id).await?, [format!("limit:{number}")]);
    }
    assert_fails(ours.repository::<Anything>().delete("_scope:a:account:7").await, InvalidInput);
    assert_fails(ours.scoped(""), InvalidInput);
    assert_fails(ours.scoped(&"x".repeat(1024)), InvalidInput);
    Ok(())
}

pub async fn transactions_and_outboxes_keep_to_their_scope(scene: &Scene) -> Result<()> {
    let (tenant, events) = (scene.ours.scoped("org:1")?, Outbox::new("events:{acme}"));
    let open = tenant.transaction(async |tx| {
        tx.create(Wallet::new(0, 5)).await?;
        tx.publish(&events, &1)
    });
    open.await?;
    let theirs = scene.theirs.scoped("org:1")?.repository::<Wallet>();
    theirs.apply(&(BANK, 0), &mut |_| Change::keep().publish(&events, &2)).await?;
    assert_eq!(theirs.get(&(BANK, 0)).await?.map(|it| it.value.balance), Some(5));
    assert_eq!(scene.balances().await?, [None]);
    let stream = scene.key("_scope:org%3A1:events:{acme}");
    assert_eq!(tenant.outbox_key(&events), stream);
    assert_eq!(scene.fixture.messages(&stream).await, [b"1", b"2"]);

    let intruder = Outbox::new("_scope:org%3A1:events:{acme}");
    assert_fails(scene.ours.transaction(async |tx| tx.publish(&intruder, &3)).await, InvalidInput);
    Ok(())
}

pub async fn one_tag_is_one_slot_for_entities_and_outboxes(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone)]
    #[versioned(key = "cart:{<id>}")]
    struct Cart {
        id: String,
    }
    let (ours, events) = (&scene.ours, Outbox::new("events:{org:42}"));
    for outbox in [events.clone(), Outbox::new("events:{org%3A42}")] {
        let open = ours.transaction(async |tx| {
            tx.put(Wallet { bank: "org:42".into(), ..Wallet::new(0, 1) }).await?;
            tx.publish(&outbox, &1)
        });
        open.await?;
    }
    assert_eq!(ours.outbox_key(&events), scene.key("events:{org%3A42}"));
    assert_eq!(scene.fixture.messages(&ours.outbox_key(&events)).await.len(), 2);

    let events = events.verbatim();
    let mut open = |_| Change::write(Cart { id: "org:42".into() }).publish(&events, &1);
    ours.repository::<Cart>().apply("org:42", &mut open).await?;
    assert_eq!(scene.fixture.messages(&scene.key("events:{org:42}")).await.len(), 1);
    Ok(())
}
