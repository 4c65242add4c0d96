//! Request keys are never evicted, and are removed after their lifetime.

use std::time::Duration;

use cas_core::{Error, ErrorKind, Result, Settings, StoreHandle};
use cas_redis::RedisStore;
use cas_tests::{Cluster, Fault, Proxy, Request, Server, Then, eventually};
use futures_util::future::{join_all, try_join_all};

use super::acl::{assert_nothing_denied, documented};
use super::requests::credit_once;
use super::rig::*;

in_both_modes!(
    a_server_that_evicts_all_it_may_applies_no_request_twice,
    any_store_removes_what_a_dead_one_left_in_any_scope_or_partition,
    a_record_that_is_rewritten_while_it_is_being_removed_stays,
    requests_are_shared_with_a_build_whose_records_expire,
    several_stores_clear_a_backlog_and_leave_what_has_not_lapsed,
    the_documented_rule_is_enough_and_without_it_nothing_is_written,
);

/// The list of a server without slots.
const LIST: &str = "_cas:lapses:{3560}";
const HOME: &str = "_cas:request:pay";

/// A store whose request keys lapse at once, and which therefore sweeps often.
async fn fleeting(mode: Mode, url: &str, settings: Settings) -> RedisStore {
    let settings = settings.request_key_lifetime(Duration::from_millis(1));
    mode.builder(url).settings(settings).connect().await.unwrap()
}

/// Makes a request that writes no entity.
async fn request(store: &StoreHandle, key: &str) -> Result<()> {
    store.transaction_once(key, async |_| Ok(())).await
}

/// Leaves a fence.
async fn refuse(store: &StoreHandle, key: &str) {
    let refusal = async |_| Err::<(), _>(Error::new(ErrorKind::OutOfBounds, "refused"));
    fails(store.transaction_once(key, refusal).await, ErrorKind::OutOfBounds, &[]);
}

/// Makes every listed record due, as if its time had passed.
async fn age(server: &Server) {
    for list in keys(server, "*_cas:lapses*").await {
        server.run(&["ZUNIONSTORE", &list, "1", &list, "WEIGHTS", "0"]).await;
    }
}

async fn all_are_removed(server: &Server) {
    eventually("the records and their lists are gone", || async {
        let records = keys(server, "*_cas:re[qs]u*").await;
        records.is_empty() && keys(server, "*_cas:lapses*").await.is_empty()
    })
    .await;
}

async fn evict_all_that_expires(server: &Server) {
    server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]).await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    eventually("nothing that expires is left", || async {
        server.info::<String>("db0").await.is_none_or(|it| it.contains("expires=0"))
    })
    .await;
    server.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
}

async fn pay_many(store: &StoreHandle) -> Vec<i64> {
    let pay = async |number: u32| credit_once(store, &number.to_string()).await;
    try_join_all((0..100).map(pay)).await.unwrap()
}

async fn a_server_that_evicts_all_it_may_applies_no_request_twice(mode: Mode) {
    let Rig { server, store, rival, .. } = &Rig::start(mode).await;
    let results = pay_many(store).await;
    refuse(store, "pay").await;
    evict_all_that_expires(server).await;
    assert_eq!(pay_many(rival).await, results);
    assert_eq!(balance(rival, 1).await, Some(100));
    assert_eq!(keys(server, HOME).await, [HOME], "the fence is gone");
}

#[tokio::test]
async fn on_a_cluster_pointers_are_kept_and_removed_like_results() {
    let cluster = Cluster::start().await;
    let store = Mode::Script.connect(&cluster.url()).await;
    open_accounts(&store, [1]).await;
    let results = pay_many(&store).await;
    let primaries = cluster.primaries().await;
    join_all(primaries.iter().map(evict_all_that_expires)).await;
    // Only a pointer leads from this closure's slot to the result.
    for (number, result) in results.into_iter().enumerate() {
        let repeat = store.transaction_once(number.to_string(), async |_| Ok::<_, Error>(0));
        assert_eq!(repeat.await.unwrap(), result);
    }
    store.close().await;

    join_all(primaries.iter().map(age)).await;
    let successor = fleeting(Mode::Script, &cluster.url(), patient()).await;
    request(&successor, "another").await.unwrap();
    join_all(primaries.iter().map(all_are_removed)).await;
}

async fn any_store_removes_what_a_dead_one_left_in_any_scope_or_partition(mode: Mode) {
    for settings in [patient(), patient().namespace("{shop}"), patient().partitions(4)] {
        let server = Server::start().await;
        let store = mode.builder(&server.url()).settings(settings.clone()).connect().await.unwrap();
        for number in 0..20 {
            request(&store.scoped(&number.to_string()).unwrap(), "pay").await.unwrap();
        }
        refuse(&store, "pay").await;
        store.close().await;
        assert_eq!(keys(&server, "*_cas:request:*").await.len(), 21);

        age(&server).await;
        let successor = fleeting(mode, &server.url(), settings).await;
        request(&successor, "another").await.unwrap();
        all_are_removed(&server).await;
    }
}

#[tokio::test]
async fn a_full_server_is_rid_of_what_has_lapsed() {
    for policy in ["noeviction", "volatile-lru"] {
        let Rig { server, store, .. } = &Rig::start(Mode::Script).await;
        pay_many(store).await;
        store.close().await;
        let successor = fleeting(Mode::Script, &server.url(), patient()).await;
        age(server).await;
        server.run(&["CONFIG", "SET", "maxmemory-policy", policy]).await;
        server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
        fails(request(&successor, "another").await, ErrorKind::Rejected, &["full"]);
        all_are_removed(server).await;
    }
}

async fn a_record_that_is_rewritten_while_it_is_being_removed_stays(mode: Mode) {
    let server = Server::start().await;
    let (proxy, rival) = (Proxy::start(&server).await, mode.connect(&server.url()).await);
    open_accounts(&rival, [1]).await;
    refuse(&rival, "pay").await;
    let store = fleeting(mode, &proxy.url(), patient()).await;
    let removes = |it: &Request| it.is_commit() && it.contains(HOME);
    let trap = proxy.once(removes, Fault::Hold(Then::Silence));
    request(&store, "another").await.unwrap();
    age(&server).await;
    let mut removal = trap.held().await;

    assert_eq!(credit_once(&rival, "pay").await.unwrap(), 1);
    removal.deliver().await.unwrap();
    assert_eq!(credit_once(&rival, "pay").await.unwrap(), 1);
}

async fn requests_are_shared_with_a_build_whose_records_expire(mode: Mode) {
    let Rig { server, store, .. } = &Rig::start(mode).await;
    let write_as_that_build = async |key: &str, fields: &[&str]| {
        server.run(&[&["HSET", key, "_version", "7-0123456789abcdef"], fields].concat()).await;
        server.run(&["EXPIRE", key, "3600"]).await;
    };
    write_as_that_build("_cas:request:fenced", &[]).await;
    assert_eq!(credit_once(store, "fenced").await.unwrap(), 1);
    assert!(!expires(server, "_cas:request:fenced").await);

    // Its result takes the place of our fence, which is still listed.
    refuse(store, "pay").await;
    write_as_that_build(HOME, &["result", "77"]).await;
    age(server).await;
    assert_eq!(credit_once(store, "pay").await.unwrap(), 77);
    let successor = fleeting(mode, &server.url(), patient()).await;
    request(&successor, "another").await.unwrap();
    eventually("the list is empty", || async { keys(server, LIST).await.is_empty() }).await;
    assert_eq!(keys(server, "_cas:request:*").await, [HOME]);
}

async fn several_stores_clear_a_backlog_and_leave_what_has_not_lapsed(mode: Mode) {
    let Rig { server, store, .. } = &Rig::start(mode).await;
    credit_once(store, "pay").await.unwrap();
    let backlog = "for n = 1, 15000 do
        redis.call('HSET', '_cas:request:' .. n, '_version', '1-0123456789abcdef', 'result', n)
        redis.call('ZADD', KEYS[1], n, '_cas:request:' .. n)
    end";
    server.run(&["EVAL", backlog, "1", LIST]).await;
    // On default settings a store sweeps when it starts, and not again within this test.
    let stores = join_all([(); 3].map(async |()| mode.connect(&server.url()).await)).await;
    try_join_all(stores.iter().map(|store| credit_once(store, "pay"))).await.unwrap();
    eventually("the backlog is gone", || async {
        server.query::<u64>(&["ZCARD", LIST]).await == 1
    })
    .await;
    assert_eq!(keys(server, "_cas:request:*").await, [HOME]);
}

async fn the_documented_rule_is_enough_and_without_it_nothing_is_written(mode: Mode) {
    let server = Server::start().await;
    let commits = if mode == Mode::Script { "Script commits" } else { "`WATCH` commits" };
    let rule = documented(&["Every store", commits, "Request keys"]);
    let settings = patient().namespace("shop");
    let store = fleeting(mode, &add_user(&server, "app", &rule).await, settings.clone()).await;
    open_accounts(&store, [1]).await;
    credit_once(&store, "pay").await.unwrap();
    all_are_removed(&server).await;
    assert_nothing_denied(&server).await;

    let url = add_user(&server, "other", &format!("{rule} -zadd")).await;
    let store = fleeting(mode, &url, settings).await;
    fails(credit_once(&store, "pay").await, ErrorKind::Rejected, &[]);
    assert_eq!(balance(&store, 1).await, Some(1));
    assert_eq!(keys(&server, "*_cas:request:*").await, [""; 0]);
}

#[tokio::test]
async fn the_sweeper_does_not_keep_a_dropped_store_connected() {
    let server = Server::start().await;
    let url = add_user(&server, "app", "~* +@all").await;
    request(&fleeting(Mode::Script, &url, patient()).await.into(), "pay").await.unwrap();
    logged_out(&server, "app").await;
}
