//! How watches get notice of changes, and what they do without it.

use std::time::Duration;

use cas_core::{ErrorKind, Result, StoreHandle, Stored};
use cas_tests::{Cluster, Fault, Network, Proxy, Sentinels, Server, Then, eventually};
use futures_util::future::join_all;
use futures_util::stream::{BoxStream, StreamExt};
use tokio::time::timeout;

use super::acl::documented;
use super::rig::*;

/// Long enough for a busy machine, and over before a watcher would read again without notice.
const SOON: Duration = Duration::from_secs(15);

pub struct Watcher(BoxStream<'static, Result<Option<Stored<Account>>>>);

impl Watcher {
    /// Starts to watch an account that has `balance`.
    pub async fn of(store: &StoreHandle, id: u64, balance: Option<i64>) -> Self {
        let mut watcher = Self(store.repository().watch(&id));
        watcher.sees(balance).await;
        watcher
    }

    pub async fn sees(&mut self, balance: Option<i64>) {
        assert_eq!(self.next().await.unwrap(), balance);
    }

    async fn next(&mut self) -> Result<Option<i64>> {
        let state = timeout(SOON, self.0.next()).await.expect("a state comes soon");
        Ok(state.expect("the stream goes on")?.map(|account| account.value.balance))
    }
}

pub async fn set_balance(server: &Server, balance: i64) {
    server.run(&["HSET", "account:1", "balance", &balance.to_string()]).await;
}

pub async fn trackers(server: &Server) -> usize {
    server.info("tracking_clients").await.unwrap()
}

#[tokio::test]
async fn ten_thousand_watchers_share_a_connection_and_read_only_what_changes() {
    let Rig { server, proxy, store, rival } = Rig::start(Mode::Script).await;
    let watchers = (0..10_000).map(|place| Watcher::of(&store, 10 + place / 2, None));
    let mut watchers = join_all(watchers).await;
    assert_eq!(trackers(&server).await, 1);
    assert!(server.info::<usize>("connected_clients").await.unwrap() < 10);

    proxy.reset_counts();
    open_accounts(&rival, [10]).await;
    watchers[0].sees(Some(0)).await;
    eventually("the tracker is examined", || async { proxy.count("HELLO") > 0 }).await;
    // A watcher that finds the state waiting has it read once more.
    assert!(proxy.count("HGETALL") <= 2);
    watchers[1].sees(Some(0)).await;

    drop(watchers);
    eventually("the tracker is closed", || async { trackers(&server).await == 0 }).await;
}

#[tokio::test]
async fn a_flush_and_a_key_of_another_type_are_noticed() {
    let Rig { server, store, .. } = &Rig::start(Mode::Script).await;
    let mut watcher = Watcher::of(store, 1, Some(0)).await;
    for flush in ["FLUSHALL", "FLUSHDB"] {
        server.run(&["SET", "account:1", "text"]).await;
        fails(watcher.next().await, ErrorKind::Unreadable, &["WRONGTYPE"]);
        server.run(&[flush]).await;
        watcher.sees(None).await;
    }
}

#[tokio::test]
async fn an_expiry_that_the_server_has_not_noticed_is_given() {
    let server = Server::start().await;
    // So many keys to sample that the server would take minutes to come upon the one that is due.
    let fill = "for n = 1, 200000 do redis.call('SET', n, '', 'EX', 3600) end";
    server.run(&["EVAL", fill, "0"]).await;
    set_balance(&server, 0).await;
    let store = Mode::Script.connect(&server.url()).await;
    let mut watcher = Watcher::of(&store, 1, Some(0)).await;
    server.run(&["PEXPIRE", "account:1", "300"]).await;
    watcher.sees(None).await;
}

#[tokio::test]
async fn a_watcher_catches_up_after_a_cut_a_silence_and_a_restart() {
    let hasty = |builder: cas_redis::Builder| builder.response_timeout(BRIEF);
    let Rig { server, proxy, store, .. } = &Rig::with(Mode::Script, hasty).await;
    let mut watcher = Watcher::of(store, 1, Some(0)).await;

    proxy.refuse_connections().await;
    proxy.kill_connections();
    set_balance(server, 1).await;
    proxy.heal().await;
    watcher.sees(Some(1)).await;

    eventually("the store tracks again", || async { trackers(server).await == 1 }).await;
    proxy.black_hole();
    set_balance(server, 2).await;
    proxy.heal().await;
    watcher.sees(Some(2)).await;

    server.kill();
    server.restart().await;
    watcher.sees(None).await;
    eventually("the store tracks again", || async { trackers(server).await == 1 }).await;
}

#[tokio::test]
async fn a_tracker_that_alone_goes_silent_is_replaced() {
    let hasty = |builder: cas_redis::Builder| builder.response_timeout(Duration::from_secs(1));
    let Rig { server, proxy, store, .. } = &Rig::with(Mode::Script, hasty).await;
    let mut watcher = Watcher::of(store, 1, Some(0)).await;
    let silence =
        proxy.once(|request| request.name() == "HELLO", Fault::DropRequest(Then::Silence));
    silence.fired().await;
    set_balance(server, 1).await;
    watcher.sees(Some(1)).await;
}

#[tokio::test]
async fn a_watcher_follows_the_other_calls_to_a_new_server_behind_one_address() {
    let Rig { server, proxy, store, .. } = &Rig::start(Mode::Script).await;
    let (mut watcher, successor) = (Watcher::of(store, 1, Some(0)).await, Server::start().await);
    proxy.lead_new_connections_to(successor.address());
    let _trap = proxy.once(commits_account_1, Fault::Intercept("-READONLY a replica now\r\n"));
    set_balance(&successor, 10).await;
    assert_eq!(credit(store, 1).await.unwrap(), 11);
    while watcher.next().await.unwrap() != Some(11) {}
    eventually("the old server is let go", || async { trackers(server).await == 0 }).await;
}

#[tokio::test]
async fn a_watcher_follows_a_primary_that_sentinels_replace() {
    let group = Sentinels::start().await;
    let store = Mode::Script.connect(&group.url()).await;
    let mut watcher = Watcher::of(&store, 1, None).await;
    // The old primary runs on, and says nothing.
    set_balance(&group.depose_primary().await, 1).await;
    watcher.sees(Some(1)).await;
}

#[tokio::test]
async fn a_watcher_follows_its_slot_with_or_without_an_entity() {
    let cluster = Cluster::start().await;
    let store = Mode::Script.connect(&cluster.url()).await;
    let (slot, first) = (cluster.slot_of("account:1").await, cluster.primary_of("account:1").await);
    let second = cluster.nodes().into_iter().find(|node| node.port() != first.port()).unwrap();

    // No key moves, so the server gives no notice.
    let mut watcher = Watcher::of(&store, 1, None).await;
    cluster.migrate(slot, &second).await;
    set_balance(&second, 1).await;
    watcher.sees(Some(1)).await;

    let migration = cluster.begin_migration(slot, &first).await;
    migration.move_keys().await;
    let mut edit = redis::pipe();
    edit.cmd("ASKING").hset("account:1", "balance", 2);
    edit.exec_async(&mut first.connection().await).await.unwrap();
    watcher.sees(Some(2)).await;
    migration.finish().await;
    set_balance(&first, 3).await;
    watcher.sees(Some(3)).await;
}

#[tokio::test]
async fn a_watcher_follows_a_shard_that_fails_over() {
    let cluster = Cluster::start_with_replicas().await;
    let network = Network::around(&cluster.nodes()).await;
    let store = Mode::Script.connect(&network.url(&cluster.url())).await;
    let mut watcher = Watcher::of(&store, 1, None).await;
    let successor = cluster.kill_primary(&cluster.primary_of("account:1").await).await;
    set_balance(&successor, 1).await;
    watcher.sees(Some(1)).await;
}

#[tokio::test]
async fn the_documented_rule_allows_tracking_and_without_it_a_watcher_polls() {
    for (rows, tracks) in [(&["Every store", "Tracking"][..], true), (&["Every store"], false)] {
        let server = Server::start().await;
        let url = add_user(&server, "app", &documented(rows)).await;
        let builder = Mode::Script.builder(&url).settings(patient().namespace("shop"));
        let store = builder.connect().await.unwrap();
        let mut watcher = Watcher::of(&store, 1, None).await;
        assert_eq!(trackers(&server).await, usize::from(tracks));
        server.run(&["HSET", "shop:account:1", "balance", "1"]).await;
        watcher.sees(Some(1)).await;
        server.run(&["PEXPIRE", "shop:account:1", "1"]).await;
        watcher.sees(None).await;
        store.close().await;
        logged_out(&server, "app").await;
    }
}

#[tokio::test]
async fn a_proxy_that_knows_no_resp3_is_asked_once_and_polled() {
    let server = Server::start().await;
    let proxy = Proxy::start(&server).await;
    let unknown = Fault::Intercept("-ERR unknown command 'HELLO'\r\n");
    let _trap = proxy.always(move |request| (request.name() == "HELLO").then_some(unknown));
    let store = Mode::Script.connect(&proxy.url()).await;
    proxy.reset_counts();
    let mut watchers = join_all((1..100).map(|id| Watcher::of(&store, id, None))).await;
    set_balance(&server, 1).await;
    watchers[0].sees(Some(1)).await;
    assert_eq!((proxy.count("HELLO"), trackers(&server).await), (1, 0));
}

#[tokio::test]
async fn a_watch_leaves_a_demoted_primary_that_keeps_its_connections() {
    let Rig { server, proxy, store, .. } = Rig::start(Mode::Script).await;
    let (heir, bystander) = (server.start_replica().await, Server::start().await);
    let mut watcher = Watcher::of(&store, 1, Some(0)).await;
    heir.run(&["REPLICAOF", "NO", "ONE"]).await;
    proxy.lead_new_connections_to(heir.address());
    // It follows a server that refuses it, so it gets no news.
    bystander.run(&["CONFIG", "SET", "requirepass", "secret"]).await;
    server.run(&["REPLICAOF", "127.0.0.1", &bystander.port().to_string()]).await;
    set_balance(&heir, 7).await;
    watcher.sees(Some(7)).await;
}

#[tokio::test]
async fn short_watches_leave_few_keys_on_the_server_and_a_long_one_still_gets_notice() {
    let server = Server::start().await;
    let url = add_user(&server, "app", &documented(&["Every store", "Tracking"])).await;
    let builder = Mode::Script.builder(&url).settings(patient().namespace("shop"));
    let store = builder.connect().await.unwrap();
    let mut long = Watcher::of(&store, 1, None).await;
    for round in 1..=50 {
        join_all((0..100).map(|place| Watcher::of(&store, 100 * round + place, None))).await;
    }
    assert!(server.info::<usize>("tracking_total_keys").await.unwrap() < 1200);

    // A key of another type is under none of the prefixes so far.
    let mut file = store.repository::<File>().watch(&1);
    assert!(file.next().await.unwrap().unwrap().is_none());
    eventually("one connection tracks both types", || async {
        server.info("tracking_total_prefixes").await == Some(2) && trackers(&server).await == 1
    })
    .await;
    server.run(&["HSET", "shop:account:1", "balance", "1"]).await;
    long.sees(Some(1)).await;
    server.run(&["HSET", "shop:file:1", "text", "new"]).await;
    assert!(timeout(SOON, file.next()).await.unwrap().unwrap().unwrap().is_some());
}
