//! Indexes at scale: long builds, eviction, and crowds of expired entities.

use std::time::Duration;

use cas_core::{ErrorKind, Expiry, RetryPolicy, StoreHandle, Versioned};
use cas_tests::{Fault, Proxy, Request, Server, eventually};
use futures_util::future::{join_all, select};

use super::rig::*;

in_both_modes!(
    one_scan_serves_every_store_and_no_plain_write_waits_for_it,
    a_bulk_load_starts_the_build,
    a_build_goes_on_from_where_a_dead_process_left_it,
    a_count_costs_nothing_for_the_expired_entities_of_others,
);

const DAY: Expiry = Expiry::After(Duration::from_secs(24 * 3600));

#[derive(Versioned, Clone, Debug)]
struct Visit {
    id: u64,
    #[versioned(index)]
    room: u64,
}

async fn calls(server: &Server, command: &str) -> u64 {
    let calls = server.info::<String>(&format!("cmdstat_{command}")).await.unwrap_or_default();
    calls.split(['=', ',']).nth(1).map_or(0, |count| count.parse().unwrap())
}

async fn count(store: &StoreHandle, room: u64) -> cas_core::Result<u64> {
    store.repository().find(Visit::INDEXES.room.eq(room)).count().await
}

/// A server with 50 visits that are in no index, among other keys that take some 40 pages to scan.
async fn crowded_server() -> Server {
    let server = Server::start().await;
    let fill = "for i = 1, 40000 do redis.call('SET', 'other:' .. i, '') end \
                for i = 1, 50 do redis.call('HSET', 'visit:' .. i, 'room', 1) end";
    server.run(&["EVAL", fill, "0"]).await;
    server
}

async fn one_scan_serves_every_store_and_no_plain_write_waits_for_it(mode: Mode) {
    let server = crowded_server().await;
    let stores = join_all((0..4).map(|_| async { mode.connect(&server.url()).await })).await;
    stores[0].repository().create(Visit { id: 51, room: 1 }).await.unwrap();
    assert_eq!(calls(&server, "scan").await, 0);
    for counted in join_all(stores.iter().map(|store| count(store, 1))).await {
        assert_eq!(counted.unwrap(), 51);
    }
    assert!((30..60).contains(&calls(&server, "scan").await));
}

async fn a_bulk_load_starts_the_build(mode: Mode) {
    let server = Server::start().await;
    let visits = mode.connect(&server.url()).await.repository();
    let next_id = std::cell::Cell::new(0);
    eventually("the index is built without a query", || async {
        let first = next_id.replace(next_id.get() + 256);
        visits.create_many((first..first + 256).map(|id| Visit { id, room: 1 })).await;
        hash(&server, "_cas:indexes:visit:<id>").await.values().any(|trust| trust == "built")
    })
    .await;
}

async fn a_build_goes_on_from_where_a_dead_process_left_it(mode: Mode) {
    let server = crowded_server().await;
    let proxy = Proxy::start(&server).await;
    let dying = mode.connect(&proxy.url()).await;
    let nth_scan = |number| {
        let mut scans = 1..;
        proxy.once(
            move |r: &Request| r.name() == "SCAN" && scans.next() == Some(number),
            Fault::StallRequest,
        )
    };
    let slow = nth_scan(30);
    let impatient = dying.with_retry_policy(RetryPolicy::default().deadline(BRIEF));
    fails(count(&impatient, 1).await, ErrorKind::Timeout, &["being built", "`prepare`"]);
    slow.fired().await;
    // Its progress is stored after the next page, since this one has taken so long.
    tokio::time::sleep(BRIEF).await;
    let last = nth_scan(2);
    slow.release();
    last.fired().await;
    select(Box::pin(dying.close()), Box::pin(tokio::time::sleep(BRIEF))).await;

    server.run(&["CONFIG", "RESETSTAT"]).await;
    assert_eq!(count(&mode.connect(&proxy.url()).await.into(), 1).await.unwrap(), 50);
    assert!(calls(&server, "scan").await < 25);
}

async fn a_count_costs_nothing_for_the_expired_entities_of_others(mode: Mode) {
    let server = Server::start().await;
    let store = mode.connect(&server.url()).await;
    let visits = store.repository::<Visit>();
    visits.prepare().await.unwrap();
    visits.with_expiry(DAY).put_many((0..3005).map(|id| Visit { id, room: id / 3000 })).await;
    store.close().await;
    let expire = "for i = 0, 3001 do redis.call('DEL', 'visit:' .. i) \
                  redis.call('ZADD', '_cas:expiries:visit:<id>', 1, 'visit:' .. i) end";
    server.run(&["EVAL", expire, "0"]).await;

    // This user cannot remove an entry, so the count must do without.
    let reader = mode.connect(&add_user(&server, "reader", "~* +@read +ping +time").await).await;
    assert_eq!((count(&reader, 1).await.unwrap(), count(&reader, 0).await.unwrap()), (3, 0));
    let store = mode.connect(&server.url()).await;
    assert_eq!(count(&store, 1).await.unwrap(), 3);
    let entries = async || server.query::<u64>(&["ZCARD", "_cas:entries:visit:<id>"]).await;
    assert!(entries().await > 1000, "the count waited for the sweep");
    eventually("the others are swept", async || entries().await == 4).await;
}

#[tokio::test]
async fn entries_of_evicted_entities_never_fill_the_server() {
    let server = Server::start().await;
    let store = Mode::Script.connect(&server.url()).await;
    let visits = store.repository::<Visit>().with_expiry(DAY);
    visits.prepare().await.unwrap();
    let limit = server.info::<u64>("used_memory").await.unwrap() + (8 << 20);
    server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]).await;
    server.run(&["CONFIG", "SET", "maxmemory", &limit.to_string()]).await;
    for created in visits.create_many((0..60_000).map(|id| Visit { id, room: 1 })).await {
        // An eviction can take a receipt at just the wrong moment.
        assert!(created.as_ref().err().is_none_or(|it| it.may_have_written()), "{created:?}");
    }
    // How many are left depends on how far the sweeps lagged, and they may still be catching up.
    let left = keys(&server, "visit:*").await.len() as u64;
    assert!(left < 30_000, "only {} were evicted", 60_000 - left);
    eventually("the count is about right", async || {
        count(&store, 1).await.unwrap() <= 2 * left + 100
    })
    .await;
}
