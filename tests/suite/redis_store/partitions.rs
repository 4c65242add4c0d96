//! Where partitions put keys, and how a namespace keeps to its count.

use std::time::Duration;

use cas_core::{ErrorKind, Expiry, Outbox, Result, Settings};
use cas_redis::RedisStore;
use cas_tests::{Cluster, Fault, Proxy, Server};
use futures_util::TryStreamExt;

use super::rig::*;

in_both_modes!(
    a_namespace_opens_only_with_its_own_count,
    a_server_that_takes_no_writes_can_be_read_and_gets_the_count_with_the_first_write,
);

fn shop(partitions: Option<u32>) -> Settings {
    let settings = patient().namespace("shop");
    partitions.into_iter().fold(settings, Settings::partitions)
}

async fn open(mode: Mode, url: &str, partitions: Option<u32>) -> Result<RedisStore> {
    mode.builder(url).settings(shop(partitions)).connect().await
}

#[tokio::test]
async fn keys_are_as_documented() {
    let server = Server::start().await;
    let store = open(Mode::Script, &server.url(), Some(4)).await.unwrap();
    open_accounts(&store, [7]).await;
    open_accounts(&store.scoped("acme").unwrap(), [7]).await;
    assert_eq!(
        keys(&server, "*account*").await,
        ["shop:{1296}:_scope:acme:account:7", "shop:{48576}:account:7"]
    );
    assert_eq!(hash(&server, "shop:_cas:partitions").await["count"], "4");
}

#[tokio::test]
async fn partitions_are_spread_evenly_and_go_by_the_slot_of_the_name() {
    let cluster = Cluster::start().await;
    let store = open(Mode::Script, &cluster.url(), Some(12)).await.unwrap();
    let streams = store.outbox_keys(&Outbox::<u8>::new("events"));
    for (index, stream) in (0..).zip(&streams) {
        assert_eq!(u32::from(cluster.slot_of(stream.as_str()).await), (2 * index + 1) * 16384 / 24);
    }
    open_many(&store, 900).await;
    for node in cluster.nodes() {
        assert!((250..350).contains(&keys(&node, "*account*").await.len()));
    }
    let index = usize::from(cluster.slot_of("account:7").await) * 12 / 16384;
    let key = store.repository::<Account>().inspect(&7).await.unwrap().unwrap().key;
    assert_eq!(key.as_str(), streams[index].as_str().replace("events", "account:7"));
}

#[tokio::test]
async fn on_one_server_partitions_share_script_calls_and_a_pass_of_scan() {
    let server = Server::start().await;
    let store = open(Mode::Script, &server.url(), Some(256)).await.unwrap();
    server.run(&["CONFIG", "RESETSTAT"]).await;
    open_many(&store, 500).await;
    assert_eq!(scanned(&store, async |_| {}).await.unwrap().len(), 500);
    let calls = async |command: &str| -> u32 {
        let line: String = server.info(&format!("cmdstat_{command}")).await.unwrap();
        line["calls=".len()..].split(',').next().unwrap().parse().unwrap()
    };
    assert!(calls("evalsha").await < 50 && calls("scan").await == 1);
}

async fn a_namespace_opens_only_with_its_own_count(mode: Mode) {
    let server = Server::start().await;
    let url = &server.url();
    open(mode, url, Some(8)).await.unwrap();
    for other in [None, Some(1), Some(16)] {
        fails(open(mode, url, other).await, ErrorKind::Configuration, &["partitions(8)"]);
    }
    open_accounts(&open(mode, url, Some(8)).await.unwrap(), [1]).await;
    server.run(&["DEL", "shop:_cas:partitions"]).await;
    fails(open(mode, url, Some(16)).await, ErrorKind::Configuration, &["account:1"]);
    open(mode, url, Some(8)).await.unwrap();

    // What other programs keep in the namespace is no obstacle, but our own entities are.
    server.run(&["FLUSHALL"]).await;
    server.run(&["HSET", "shop:cache", "a", "b"]).await;
    open(mode, url, Some(8)).await.unwrap();
    server.run(&["FLUSHALL"]).await;
    open_accounts(&open(mode, url, None).await.unwrap(), [1]).await;
    fails(open(mode, url, Some(8)).await, ErrorKind::Configuration, &["shop:account:1", "copy"]);
    open(mode, url, None).await.unwrap();
}

async fn a_server_that_takes_no_writes_can_be_read_and_gets_the_count_with_the_first_write(
    mode: Mode,
) {
    let server = Server::start().await;
    let replica = server.start_replica().await;
    let reader = add_user(&server, "reader", "~shop:* +hgetall +ping").await;
    for url in [&reader, &replica.url()] {
        assert_eq!(balance(&open(mode, url, Some(8)).await.unwrap(), 1).await, None);
    }

    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    let store = open(mode, &server.url(), Some(8)).await.unwrap();
    let rival = open(mode, &server.url(), Some(4)).await.unwrap();
    fails(store.repository().put(Account::empty(1)).await, ErrorKind::Rejected, &["full"]);
    server.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
    open_accounts(&store, [1]).await;
    let put = rival.repository().put(Account::empty(1)).await;
    fails(put, ErrorKind::Configuration, &["partitions(8)"]);
    fails(increment(&rival, 1).await, ErrorKind::Configuration, &["partitions(8)"]);

    assert_eq!(balance(&open(mode, &reader, Some(8)).await.unwrap(), 1).await, Some(0));
    fails(open(mode, &reader, None).await, ErrorKind::Configuration, &["partitions(8)"]);
}

#[tokio::test]
async fn a_namespace_is_copied_from_one_server_into_a_partitioned_cluster() {
    let (server, cluster) = (Server::start().await, Cluster::start().await);
    let old = open(Mode::Script, &server.url(), None).await.unwrap();
    open_many(&old, 100).await;
    let new = open(Mode::Script, &cluster.url(), Some(16)).await.unwrap();
    let (from, to) = (old.repository::<Account>(), new.repository::<Account>());
    from.set_expiry(&7, Expiry::After(Duration::from_secs(3600))).await.unwrap();

    let (from, to) = (&from, &to);
    let copy = from.scan().try_for_each_concurrent(256, async |account| {
        let Some(found) = from.inspect(&account.value.id).await? else { return Ok(()) };
        let left = found.time_to_live.map(|left| left.max(Duration::from_millis(1)));
        let expiry = left.map_or(Expiry::Never, Expiry::After);
        to.with_expiry(expiry).put(account.value).await.map(drop)
    });
    copy.await.unwrap();

    assert_eq!(scanned(&new, async |_| {}).await.unwrap(), (0..100).collect());
    let minutes = async |id| {
        to.inspect(&id)
            .await
            .unwrap()
            .unwrap()
            .time_to_live
            .map(|left| left.as_secs().div_ceil(600) * 10)
    };
    assert_eq!((minutes(7).await, minutes(8).await), (Some(60), None));
}

#[tokio::test]
async fn a_store_that_could_not_read_the_count_does_so_before_it_writes() {
    let server = Server::start().await;
    open(Mode::Script, &server.url(), Some(8)).await.unwrap();
    let proxy = Proxy::start(&server).await;
    let loading = Fault::Intercept("-LOADING the dataset\r\n");
    let _trap = proxy.once(|r| r.contains("_cas:partitions"), loading);
    let store = open(Mode::Script, &proxy.url(), None).await.unwrap();
    let put = store.repository().put(Account::empty(1)).await;
    fails(put, ErrorKind::Configuration, &["partitions(8)"]);
}
