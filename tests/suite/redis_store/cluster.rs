//! Redis Cluster. One takes seconds to form, so a test that leaves it intact checks several things.

use std::collections::BTreeSet;

use cas_core::{Change, ErrorKind, Outbox, Versioned};
use cas_redis::RedisStore;
use cas_tests::{Cluster, Fault, Proxy, Server, eventually};
use futures_util::TryStreamExt;

use super::acl::{assert_nothing_denied, documented};
use super::load::Load;
use super::rig::*;

/// One account on each of the three shards.
const SPREAD: [u64; 3] = [1, 2, 3];

#[derive(Versioned, Clone, Debug)]
struct Cart {
    #[versioned(id, hash_tag)]
    tenant: String,
    #[versioned(id)]
    number: u64,
}

async fn both_modes(url: &str) -> [RedisStore; 2] {
    [Mode::Script.connect(url).await, Mode::Watch.connect(url).await]
}

#[tokio::test]
async fn any_node_or_seed_leads_to_every_shard() {
    let cluster = Cluster::start_with_replicas().await;
    let dead = Server::start().await;
    dead.kill();
    let seeded = Mode::Script.builder(&dead.url()).seed(&cluster.url()).connect().await.unwrap();
    let accounts = seeded.repository();
    assert!(accounts.create_many((0..3000).map(Account::empty)).await.iter().all(Result::is_ok));
    let scanned: BTreeSet<_> =
        accounts.scan().map_ok(|account| account.value.id).try_collect().await.unwrap();
    assert!(scanned.into_iter().eq(0..3000));

    let mut urls: Vec<_> = cluster.nodes().iter().map(Server::url).collect();
    urls.push(format!("{}?protocol=resp3", cluster.url()));
    for (url, sum) in urls.iter().zip(1..) {
        let store = Mode::Script.connect(url).await;
        store.health_check().await.unwrap();
        for id in SPREAD {
            assert_eq!(credit(&store, id).await.unwrap(), sum);
        }
    }
}

#[tokio::test]
async fn nodes_that_announce_no_endpoint_are_reached_by_what_is_known_of_them() {
    let cluster = Cluster::start().await;
    let nodes = cluster.nodes();
    let named = "*2\r\n+hostname\r\n+localhost\r\n";
    let ranges =
        [(0, 5460, "$-1", "*0\r\n"), (5461, 10_921, "+", "*0\r\n"), (10_922, 16_383, "+?", named)];
    let slots = ranges.iter().zip(&nodes).map(|((first, last, endpoint, facts), node)| {
        format!(
            "*3\r\n:{first}\r\n:{last}\r\n*4\r\n{endpoint}\r\n:{}\r\n+id\r\n{facts}",
            node.port()
        )
    });
    let slots = Fault::Intercept(format!("*3\r\n{}", String::from_iter(slots)).leak());
    let proxy = Proxy::start(&nodes[0]).await;
    let _trap = proxy.always(move |request| (request.name() == "CLUSTER").then_some(slots));
    let store = Mode::Script.connect(&proxy.url()).await;
    open_accounts(&store, SPREAD).await;
    for key in &SPREAD.map(|id| format!("account:{id}")) {
        assert_eq!(keys(&cluster.primary_of(key).await, key).await, [&**key]);
    }
}

#[tokio::test]
async fn helper_keys_are_under_the_namespace_and_in_the_slot_of_any_id() {
    #[derive(Versioned, Clone, Debug)]
    struct Label {
        id: String,
    }

    let cluster = Cluster::start().await;
    let ids = ["", "7", "a@example.com", "{x}", "{}", "}{", "a:b", "é *"];
    for (mode, namespace) in [(Mode::Script, "a"), (Mode::Watch, "b"), (Mode::Script, "{c}")] {
        let builder = mode.builder(&cluster.url()).settings(patient().namespace(namespace));
        let store = builder.connect().await.unwrap();
        for id in ids {
            store.repository().create(Label { id: id.into() }).await.unwrap();
            let cart = Cart { tenant: format!("t{id}"), number: 7 };
            store.repository().create(cart).await.unwrap();
        }
        let (mut entities, mut helpers) = (BTreeSet::new(), Vec::new());
        for node in cluster.nodes() {
            for key in keys(&node, "*").await {
                let slot = cluster.slot_of(&key).await;
                if key.starts_with(&format!("{namespace}:_cas:")) {
                    assert!(expires(&node, &key).await);
                    helpers.push(slot);
                } else {
                    assert!(key.starts_with(&format!("{namespace}:")), "{key}");
                    entities.insert(slot);
                }
            }
            node.run(&["FLUSHALL"]).await;
        }
        helpers.sort_unstable();
        assert_eq!(helpers, Vec::from_iter(entities), "one receipt in each slot that was written");
    }
}

#[tokio::test]
async fn one_commit_spans_a_hash_tag_and_is_refused_across_slots() {
    let cluster = Cluster::start().await;
    let stores = both_modes(&cluster.url()).await;
    open_accounts(&stores[0], [1, 2]).await;
    for (store, tenant) in stores.iter().zip(["acme", "zenith"]) {
        let refused = credit_all(store, &[1, 2]).await;
        fails(refused, ErrorKind::InvalidInput, &["account:1", "account:2", "hash_tag"]);
        let outbox = Outbox::named(format!("orders:{{{tenant}}}"));
        let mut publish =
            |old: Option<Account>| Change::write(old.unwrap().credited()).publish(&outbox, &1);
        let refused = store.repository().apply(&1, &mut publish).await;
        fails(refused, ErrorKind::InvalidInput, &["account:1", outbox.name(), "hash_tag"]);
        assert_eq!((balance(store, 1).await, balance(store, 2).await), (Some(0), Some(0)));

        let tagged = store.transaction(async |tx| {
            tx.create(Cart { tenant: tenant.into(), number: 1 }).await?;
            tx.create(Cart { tenant: tenant.into(), number: 2 }).await?;
            tx.publish(&outbox, &2)
        });
        tagged.await.unwrap();
        let node = cluster.primary_of(outbox.name()).await;
        assert_eq!(keys(&node, &format!("cart:{{{tenant}}}:*")).await.len(), 2);
        assert_eq!(node.query::<u64>(&["XLEN", outbox.name()]).await, 1);
    }
}

#[tokio::test]
async fn slot_migration_under_load_is_ridden_out_with_the_documented_rule() {
    let cluster = Cluster::start().await;
    let (empty, neighbour) = (cluster.add_node().await, cluster.primary_of("account:3").await);
    let rule = documented(&["Every store", "Script commits", "`WATCH` commits", "Cluster"]);
    for node in cluster.nodes() {
        add_user(&node, "app", &format!("{rule} ~*")).await;
    }
    let stores = both_modes(&format!("redis://app:secret@{}", neighbour.address())).await;
    let load = Load::start(&stores, &SPREAD).await;
    let slot = cluster.slot_of("account:1").await;
    for target in [&empty, &neighbour] {
        let migration = cluster.begin_migration(slot, target).await;
        migration.move_key("account:1").await;
        assert!(balance(&stores[0], 1).await > Some(0), "a read follows the key");
        migration.finish().await;
        load.progress().await;
    }
    load.assert_exact().await;

    for store in &stores {
        store.close().await;
    }
    for node in cluster.nodes() {
        assert_nothing_denied(&node).await;
        logged_out(&node, "app").await;
    }
}

#[tokio::test]
async fn a_planned_failover_under_load_fails_no_call() {
    let cluster = Cluster::start_with_replicas().await;
    let load = Load::start(&both_modes(&cluster.url()).await, &SPREAD).await;
    cluster.fail_over(&cluster.primary_of("account:1").await).await;
    load.assert_exact().await;
}

#[tokio::test]
async fn a_crashed_primary_loses_no_write_that_its_replica_confirmed() {
    let cluster = Cluster::start_with_replicas().await;
    // The stores know the Cluster only through the node that dies.
    let primary = cluster.primary_of("account:1").await;
    let connect = async |mode: Mode| {
        mode.builder(&primary.url()).settings(patient().replicas(1)).connect().await.unwrap()
    };
    let stores = [connect(Mode::Script).await, connect(Mode::Watch).await];
    let load = Load::start(&stores, &SPREAD).await;
    cluster.kill_primary(&primary).await;
    cluster.rejoin(&primary).await;
    load.assert_none_lost_or_repeated().await;
}

#[tokio::test]
async fn a_paused_or_dead_shard_delays_only_its_own_keys() {
    let cluster = Cluster::start().await;
    let stores = both_modes(&cluster.url()).await;
    open_accounts(&stores[0], SPREAD).await;
    let victim = cluster.primary_of("account:1").await;
    let others_work = async |store: &RedisStore| {
        for id in &SPREAD[1..] {
            credit(store, *id).await.unwrap();
        }
    };
    for (store, sum) in stores.iter().zip(1..) {
        victim.pause();
        let (delayed, ()) = tokio::join!(increment(store, 1), async {
            others_work(store).await;
            victim.resume();
        });
        assert_eq!(delayed.unwrap(), sum);
    }

    victim.kill();
    let newcomer = Mode::Script.connect(&cluster.url()).await;
    for store in stores.iter().chain([&newcomer]) {
        assert!(!credit(&hasty(store), 1).await.unwrap_err().may_have_written());
        fails(store.health_check().await, ErrorKind::Unavailable, &[&victim.port().to_string()]);
        others_work(store).await;
    }
    cluster.rejoin(&victim).await;
    eventually("the store is healthy", || async { newcomer.health_check().await.is_ok() }).await;
}
