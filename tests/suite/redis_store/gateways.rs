//! Shards behind one address: services that enforce slots, and proxies that route by the first key.

use cas_core::{Error, ErrorKind, Settings, Versioned};
use cas_tests::{Fault, Gateway, Proxy, Routing, Server};

use super::rig::*;

in_both_modes!(
    shards_that_enforce_slots_work_with_no_setting,
    a_proxy_that_routes_by_the_first_key_is_refused_before_any_write,
    a_proxy_that_could_not_be_examined_at_first_is_refused_at_the_first_write,
    such_a_proxy_serves_a_namespace_that_is_a_hash_tag,
    other_hashing_of_braces_refuses_a_new_namespace_that_would_have_two_pairs,
    other_hashing_of_braces_keeps_a_namespace_that_is_in_use,
    other_hashing_of_braces_serves_hash_tags_in_a_plain_namespace,
);

const OTHER_HASHINGS: [Routing; 2] =
    [Routing::EnforcingLastBraces, Routing::EnforcingOutermostBraces];

#[derive(Versioned, Clone, Debug)]
struct Cart {
    #[versioned(id, hash_tag)]
    shop: String,
}

fn cart() -> Cart {
    Cart { shop: "acme".into() }
}

/// The settings that put braces into every key.
fn braced_settings() -> [Settings; 2] {
    [patient().namespace("shop").partitions(4), patient().namespace("{shop}")]
}

async fn two_shards(routing: Routing) -> ([Server; 2], Gateway) {
    let shards = [Server::start().await, Server::start().await];
    let gateway = Gateway::start(&shards, routing);
    (shards, gateway)
}

async fn shards_that_enforce_slots_work_with_no_setting(mode: Mode) {
    let (shards, gateway) = two_shards(Routing::EnforcingSlots).await;
    let store = mode.connect(&gateway.url()).await;
    store.health_check().await.unwrap();
    open_many(&store, 200).await;
    assert_eq!((credit(&store, 1).await.unwrap(), increment(&store, 2).await.unwrap()), (1, 1));
    let accounts = store.repository::<Account>();
    accounts.update_locked(&3, async |old| Ok::<_, cas_core::Error>(old.credited())).await.unwrap();
    fails(credit_all(&store, &[1, 2]).await, ErrorKind::InvalidInput, &["hash_tag"]);

    let reader = mode.connect(&gateway.url()).await;
    assert_eq!(scanned(&reader, async |_| ()).await.unwrap().len(), 200);
    for shard in &shards {
        assert!(keys(shard, "account:*").await.len() > 50);
    }
}

async fn a_proxy_that_routes_by_the_first_key_is_refused_before_any_write(mode: Mode) {
    let (shards, gateway) = two_shards(Routing::ByFirstKey).await;
    let refused = mode.builder(&gateway.url()).connect().await;
    fails(refused, ErrorKind::Configuration, &["proxy", "first key", "braces"]);
    for shard in &shards {
        assert_eq!(keys(shard, "*").await, [""; 0]);
    }
}

async fn such_a_proxy_serves_a_namespace_that_is_a_hash_tag(mode: Mode) {
    let (_shards, gateway) = two_shards(Routing::ByFirstKey).await;
    let builder = mode.builder(&gateway.url()).settings(patient().namespace("{shop}"));
    open_many(&builder.clone().connect().await.unwrap(), 50).await;
    assert_eq!(scanned(&builder.connect().await.unwrap(), async |_| ()).await.unwrap().len(), 50);
}

async fn a_proxy_that_could_not_be_examined_at_first_is_refused_at_the_first_write(mode: Mode) {
    let (shards, gateway) = two_shards(Routing::ByFirstKey).await;
    let limit = async |bytes| {
        for shard in &shards {
            shard.run(&["CONFIG", "SET", "maxmemory", bytes]).await;
        }
    };
    limit("1").await;
    let store = mode.connect(&gateway.url()).await;
    limit("0").await;
    fails(store.repository().create(Account::empty(1)).await, ErrorKind::Configuration, &["proxy"]);
    fails(store.health_check().await, ErrorKind::Configuration, &["proxy"]);
}

#[tokio::test]
async fn a_database_that_is_given_shards_later_goes_on_working() {
    let Rig { server, proxy, store, .. } = &Rig::start(Mode::Script).await;
    let gateway = Gateway::start(std::slice::from_ref(server), Routing::EnforcingSlots);
    proxy.point_at(gateway.address());
    assert_eq!(balance(store, 1).await, Some(0));
    let (first, second) = tokio::join!(credit(store, 1), credit(store, 2));
    assert_eq!((first.unwrap(), second.unwrap()), (1, 1));
}

#[tokio::test]
async fn a_proxy_that_ignores_watch_is_never_relied_on_for_it() {
    let server = Server::start().await;
    let proxy = Proxy::start(&server).await;
    let _trap = proxy.always(|it| (it.name() == "WATCH").then_some(Fault::Intercept("+OK\r\n")));
    let refused = Mode::Watch.builder(&proxy.url()).connect().await;
    fails(refused, ErrorKind::Configuration, &["ignores WATCH", "script"]);

    // A script has large entities compared under `WATCH`, where that works.
    let files = Mode::Script.connect(&proxy.url()).await.repository();
    files.create(File::of_size(1, 1 << 20)).await.unwrap();
    let stalled = proxy.once(|it| it.is_commit() && it.contains("file:1"), Fault::StallRequest);
    let (appended, ()) =
        tokio::join!(files.modify(&1, |file: &mut File| file.text.push('!')), async {
            stalled.fired().await;
            server.run(&["HSET", "file:1", "text", "edited"]).await;
            stalled.release();
        });
    assert_eq!(appended.unwrap().0.value.text, "edited!");
}

async fn other_hashing_of_braces_refuses_a_new_namespace_that_would_have_two_pairs(mode: Mode) {
    let shards = [Server::start().await, Server::start().await];
    for settings in braced_settings() {
        for routing in OTHER_HASHINGS {
            let gateway = Gateway::start(&shards, routing);
            let refused = mode.builder(&gateway.url()).settings(settings.clone()).connect().await;
            fails(refused, ErrorKind::Configuration, &["braces", "hashing policy"]);
        }
    }
    for shard in &shards {
        assert_eq!(keys(shard, "*").await, [""; 0]);
    }
    let gateway = Gateway::start(&shards, Routing::EnforcingSlots);
    for settings in braced_settings() {
        let store = mode.builder(&gateway.url()).settings(settings).connect().await.unwrap();
        store.repository().create(cart()).await.unwrap();
    }
}

async fn other_hashing_of_braces_keeps_a_namespace_that_is_in_use(mode: Mode) {
    let server = [Server::start().await];
    let gateway = Gateway::start(&server, Routing::EnforcingLastBraces);
    for settings in braced_settings() {
        let open = |url: &str| mode.builder(url).settings(settings.clone()).connect();
        open_many(&open(&server[0].url()).await.unwrap(), 20).await;
        let store = open(&gateway.url()).await.unwrap();
        let (carts, ids) = (store.repository(), 0..20);
        let credits = futures_util::future::join_all(ids.map(|id| credit(&store, id)));
        let (refused, credits) = tokio::join!(carts.put(cart()), credits);
        fails(refused, ErrorKind::Configuration, &["braces", "hashing policy"]);
        assert!(credits.into_iter().all(|balance| balance.unwrap() == 1));
    }
}

async fn other_hashing_of_braces_serves_hash_tags_in_a_plain_namespace(mode: Mode) {
    for routing in OTHER_HASHINGS {
        let (_shards, gateway) = two_shards(routing).await;
        let carts = mode.connect(&gateway.url()).await.repository();
        carts.create(cart()).await.unwrap();
        carts.update_locked(&cart().shop, async |old| Ok::<_, Error>(old)).await.unwrap();
    }
}
