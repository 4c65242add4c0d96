//! How stale a cached read can be when notices fail, and what the cache asks of the server.

use std::time::Duration;

use cas_core::{Repo, StoreHandle};
use cas_tests::{Cluster, Fault, Sentinels, Server, Then, eventually};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::acl::documented;
use super::rig::*;
use super::tracking::set_balance;

/// What the docs promise.
const MAX_STALENESS: Duration = Duration::from_secs(3);

struct Reader(Repo<Account>);

impl Reader {
    /// Has account 1 in its cache.
    async fn of(store: &StoreHandle) -> Self {
        let reader = Self(store.repository().cached());
        eventually("a read is a hit", || async {
            let hits = reader.0.stats().cache_hits;
            reader.balance().await;
            reader.0.stats().cache_hits > hits
        })
        .await;
        reader
    }

    async fn balance(&self) -> Option<i64> {
        self.0.get(&1).await.unwrap().map(|account| account.value.balance)
    }

    /// Reads until it gets `balance`, which has just been written. No read that begins too late may be a
    /// hit on anything else, however busy the machine is.
    async fn comes_to(&self, balance: i64) {
        let written = Instant::now();
        loop {
            let (began, hits) = (Instant::now(), self.0.stats().cache_hits);
            if self.balance().await == Some(balance) {
                return;
            }
            let was_hit = self.0.stats().cache_hits > hits;
            assert!(began < written + if was_hit { MAX_STALENESS } else { PATIENT });
            sleep(Duration::from_millis(10)).await;
        }
    }
}

#[tokio::test]
async fn a_crowd_of_misses_makes_one_read_and_hits_make_none() {
    let Rig { proxy, store, rival, .. } = &Rig::start(Mode::Script).await;
    let reader = Reader::of(store).await;
    credit(rival, 1).await.unwrap();
    reader.comes_to(1).await;
    proxy.reset_counts();
    for _ in 0..2 {
        let reads = join_all((0..1000).map(|place| {
            let accounts = &reader.0;
            async move { accounts.get(&(1 + place % 2)).await }
        }));
        assert!(reads.await.iter().all(|read| matches!(read, Ok(Some(_)))));
    }
    assert_eq!((proxy.count("PTTL"), proxy.count("HGETALL")), (1, 1));
}

#[tokio::test]
async fn a_silent_tracker_hides_no_own_write_and_misleads_no_other_call() {
    let Rig { server, proxy, store, .. } = &Rig::start(Mode::Script).await;
    let reader = Reader::of(store).await;
    let silence =
        proxy.once(|request| request.name() == "HELLO", Fault::DropRequest(Then::Silence));
    silence.fired().await;
    assert_eq!(credit(store, 1).await.unwrap(), 1);
    assert_eq!(reader.balance().await, Some(1));
    set_balance(server, 10).await;
    assert_eq!(balance(store, 1).await, Some(10));
    reader.comes_to(10).await;
}

#[tokio::test]
async fn an_entry_from_before_a_silence_is_given_up_in_time() {
    let Rig { server, proxy, store, .. } = &Rig::start(Mode::Script).await;
    let reader = Reader::of(store).await;
    let silence =
        proxy.once(|request| request.name() == "HELLO", Fault::DropRequest(Then::Silence));
    silence.fired().await;
    set_balance(server, 1).await;
    reader.comes_to(1).await;
}

#[tokio::test]
async fn a_flush_and_a_restart_empty_the_cache() {
    let Rig { server, store, .. } = &Rig::start(Mode::Script).await;
    let reader = Reader::of(store).await;
    server.run(&["FLUSHALL"]).await;
    set_balance(server, 1).await;
    reader.comes_to(1).await;
    server.kill();
    server.restart().await;
    set_balance(server, 2).await;
    reader.comes_to(2).await;
}

#[tokio::test]
async fn a_reader_follows_a_primary_that_sentinels_replace() {
    let group = Sentinels::start().await;
    let store = Mode::Script.connect(&group.url()).await;
    let reader = Reader::of(&store).await;
    // The old primary runs on, and says nothing.
    set_balance(&group.depose_primary().await, 1).await;
    reader.comes_to(1).await;
}

#[tokio::test]
async fn an_entity_that_is_created_in_a_migrating_slot_is_seen() {
    let cluster = Cluster::start().await;
    let store = Mode::Script.connect(&cluster.url()).await;
    let reader = Reader::of(&store).await;
    let (slot, first) = (cluster.slot_of("account:1").await, cluster.primary_of("account:1").await);
    let second = cluster.nodes().into_iter().find(|node| node.port() != first.port()).unwrap();

    // The slot's owner has no such key, so it gives no notice.
    let migration = cluster.begin_migration(slot, &second).await;
    let mut edit = redis::pipe();
    edit.cmd("ASKING").hset("account:1", "balance", 1);
    edit.exec_async(&mut second.connection().await).await.unwrap();
    reader.comes_to(1).await;
    migration.finish().await;
    set_balance(&second, 2).await;
    reader.comes_to(2).await;
}

#[tokio::test]
async fn without_the_documented_rule_every_read_asks_the_server() {
    for (rows, tracks) in [(&["Every store", "Tracking"][..], true), (&["Every store"], false)] {
        let server = Server::start().await;
        let url = add_user(&server, "app", &documented(rows)).await;
        let builder = Mode::Script.builder(&url).settings(patient().namespace("shop"));
        let store = builder.connect().await.unwrap();
        if tracks {
            Reader::of(&store).await;
            continue;
        }
        let reader = Reader(store.repository().cached());
        for balance in 0..20 {
            server.run(&["HSET", "shop:account:1", "balance", &balance.to_string()]).await;
            assert_eq!(reader.balance().await, Some(balance));
        }
        assert_eq!(store.stats().cache_hits, 0);
    }
}

#[tokio::test]
async fn many_cached_keys_leave_few_on_the_server() {
    let Rig { server, store, .. } = &Rig::start(Mode::Script).await;
    let reader = Reader::of(store).await;
    assert!(reader.0.get_many(10..30_000).await.iter().all(|read| matches!(read, Ok(None))));
    assert!(server.info::<usize>("tracking_total_keys").await.unwrap() <= 10_000);
    let reader = Reader::of(store).await;
    set_balance(server, 1).await;
    reader.comes_to(1).await;
}
