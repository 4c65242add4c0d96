//! What other clients see on the server. If one of these fails, existing data is at risk.

use std::collections::{BTreeMap, HashMap};

use cas_core::{Change, Outbox, Version, Versioned};
use cas_tests::Server;
use serde::{Deserialize, Serialize};

use super::rig::*;

in_both_modes!(
    an_entity_is_a_plain_hash,
    a_packed_entity_is_one_field_beside_its_counter,
    changing_a_small_field_of_a_large_entity_sends_only_that_field,
    thousands_of_fields_survive_a_replacement_or_go_with_it,
    an_outbox_is_read_through_an_ordinary_consumer_group,
);

#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(prefix = "customer", ttl = "1h")]
struct Customer {
    #[versioned(id, hash_tag)]
    tenant: String,
    #[versioned(id)]
    number: u64,
    name: String,
    active: bool,
    email: Option<String>,
    tags: Vec<String>,
}

fn ada() -> Customer {
    Customer {
        tenant: "acme".into(),
        number: 7,
        name: "Ada".into(),
        active: true,
        email: Some("ada@example.com".into()),
        tags: vec!["a".into(), "b".into()],
    }
}

const ADA: &str = "customer:{acme}:7";

/// Checks that `key` holds `fields`, and a `_version` with the number of `version`.
async fn assert_stored(server: &Server, key: &str, version: Version, fields: &[(&str, &str)]) {
    let mut stored = hash(server, key).await;
    let stored_version: Version = stored.remove("_version").unwrap().parse().unwrap();
    assert_eq!(stored_version.number(), version.number());
    let fields = fields.iter().map(|&(name, value)| (name.into(), value.into()));
    assert_eq!(stored, BTreeMap::from_iter(fields));
}

async fn an_entity_is_a_plain_hash(mode: Mode) {
    let Rig { server, store, .. } = &Rig::start(mode).await;
    let mut fields = vec![
        ("tenant", "acme"),
        ("number", "7"),
        ("name", "Ada"),
        ("active", "true"),
        ("tags", r#"["a","b"]"#),
        ("email", "ada@example.com"),
    ];
    let created = store.repository().create(ada()).await.unwrap();
    assert_stored(server, ADA, created.version, &fields).await;

    let updated = store.repository().put(Customer { email: None, ..ada() }).await.unwrap();
    fields.pop();
    assert_stored(server, ADA, updated.version, &fields).await;
    assert!(expires(server, ADA).await);

    let sum = store.repository().increment(&1, Account::FIELDS.balance.minus(5)).await.unwrap();
    let fields = [("id", "1"), ("balance", "-5")];
    assert_stored(server, "account:1", sum.version, &fields).await;
}

async fn a_packed_entity_is_one_field_beside_its_counter(mode: Mode) {
    #[derive(Versioned, Clone, Debug)]
    #[versioned(json, counter = "version")]
    struct Cart {
        id: u64,
        items: Vec<String>,
    }

    let Rig { server, store, .. } = &Rig::start(mode).await;
    store.repository().create(Cart { id: 7, items: vec!["tea".into()] }).await.unwrap();
    let mut stored = hash(server, "cart:7").await;
    assert!(stored.remove("_version").unwrap().starts_with("1-"));
    let expected = [("value", r#"{"id":7,"items":["tea"]}"#), ("version", "1")];
    assert_eq!(stored, expected.map(|(name, value)| (name.into(), value.into())).into());
}

async fn changing_a_small_field_of_a_large_entity_sends_only_that_field(mode: Mode) {
    let Rig { server, store, .. } = &Rig::start(mode).await;
    let large = Customer { name: "x".repeat(1 << 20), ..ada() };
    store.repository().create(large.clone()).await.unwrap();
    server.run(&["CONFIG", "RESETSTAT"]).await;
    let changed = Customer { active: false, ..large };
    store.repository().put(changed.clone()).await.unwrap();
    let received: usize = server.info("total_net_input_bytes").await.unwrap();
    assert!(received < 2000, "the server received {received} bytes");
    let stored = store.repository::<Customer>().get(&("acme", 7)).await.unwrap().unwrap();
    assert!(stored.value == changed);
}

/// Lua cannot unpack more than some 8,000 values at once.
async fn thousands_of_fields_survive_a_replacement_or_go_with_it(mode: Mode) {
    let Rig { server, store, .. } = &Rig::start(mode).await;
    let foreign: Vec<_> = (0..9000).map(|number| (format!("extra{number}"), number)).collect();
    let mut fill = redis::cmd("HSET");
    fill.arg("account:3").arg(("id", 3, "balance", 0)).arg(foreign);
    fill.exec_async(&mut server.connection().await).await.unwrap();
    assert_eq!(credit(store, 3).await.unwrap(), 1);
    assert_eq!(hash(server, "account:3").await.len(), 9003);

    let replace = store.transaction(async |tx| {
        tx.delete::<Account>(&3).await?;
        tx.create(Account::empty(3)).await
    });
    replace.await.unwrap();
    assert_eq!(hash(server, "account:3").await.len(), 3);
}

async fn an_outbox_is_read_through_an_ordinary_consumer_group(mode: Mode) {
    #[derive(Serialize, Deserialize, Debug, PartialEq)]
    struct Order {
        number: u64,
    }
    type Entries = Vec<(String, HashMap<String, String>)>;
    const ORDERS: Outbox<Order> = Outbox::new("orders");

    let server = Server::start().await;
    let builder = mode.builder(&server.url()).settings(patient().namespace("shop"));
    let store = builder.connect().await.unwrap();
    assert_eq!(store.outbox_key(&ORDERS).as_str(), "shop:orders");
    server.run(&["XGROUP", "CREATE", "shop:orders", "workers", "0", "MKSTREAM"]).await;
    let mut order = |_| Change::write(Account::empty(1)).publish(&ORDERS, &Order { number: 1 });
    store.repository().apply(&1, &mut order).await.unwrap();
    store.transaction(async |tx| tx.publish(&ORDERS, &Order { number: 2 })).await.unwrap();

    let read = ["XREADGROUP", "GROUP", "workers", "first", "STREAMS", "shop:orders", ">"];
    let [(_, entries)]: [(String, Entries); 1] = server.query(&read).await;
    let values: Vec<_> = entries.iter().map(|(_, fields)| &fields["value"]).collect();
    assert_eq!(values, [r#"{"number":1}"#, r#"{"number":2}"#]);
    assert_eq!(ORDERS.decode(values[1].as_bytes()).unwrap(), Order { number: 2 });
}
