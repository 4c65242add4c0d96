//! What indexes ask of a server: their keys, their ACL rules, and their cost.

use std::time::Duration;

use cas_core::{ErrorKind, Expiry, StoreHandle, Versioned};
use cas_tests::{Fault, Proxy, Request, Server, Then, eventually};
use futures_util::future::{Either, join, select};

use super::acl::{assert_nothing_denied, documented};
use super::rig::*;

in_both_modes!(
    the_keys_are_as_documented,
    an_update_of_other_fields_runs_no_command_on_the_entries,
    the_documented_rule_is_enough_with_or_without_time,
    a_denied_command_or_a_key_of_another_type_leaves_no_half_commit,
    a_user_who_may_only_read_gets_right_pages,
    a_build_begins_again_after_a_failover_that_loses_its_entries,
    a_full_server_stops_a_build_and_still_deletes,
    a_claim_by_watch_yields_to_a_rival_and_to_no_other_write,
    a_query_of_a_later_schema_leaves_the_entry_of_a_write_that_overtakes_it,
);

const HOUR: Expiry = Expiry::After(Duration::from_secs(3600));

#[derive(Versioned, Clone, Debug)]
struct User {
    id: u64,
    #[versioned(unique)]
    name: String,
    visits: u64,
}

fn user(id: u64, name: &str) -> User {
    User { id, name: name.into(), visits: 0 }
}

async fn count(store: &StoreHandle) -> cas_core::Result<u64> {
    store.repository().find(User::INDEXES.name).count().await
}

async fn the_keys_are_as_documented(mode: Mode) {
    let server = Server::start().await;
    let store = mode.connect(&server.url()).await;
    store.scoped("a").unwrap().repository().with_expiry(HOUR).create(user(7, "Ada")).await.unwrap();

    let status = hash(&server, "_cas:indexes:user:<id>").await;
    assert_eq!((&*status["index:b85f76e7"], &*status["open"]), ("built", "1"), "{status:?}");
    let entry = b"_scope:a:\0\xB8\x5F\x76\xE7Ada\0user:7\0\x06";
    let entries: Vec<Vec<u8>> =
        server.query(&["ZRANGE", "_cas:entries:user:<id>", "0", "-1"]).await;
    assert_eq!(entries, [&entry[..], b"\xFF"]);
    let noted: Vec<u8> = server.query(&["HGET", "_cas:owners:user:<id>", "_scope:a:user:7"]).await;
    assert_eq!(noted, [&[0, entry.len() as u8], &entry[..]].concat());
    let expires: u64 =
        server.query(&["ZSCORE", "_cas:expiries:user:<id>", "_scope:a:user:7"]).await;
    let (now, _): (u64, u64) = server.query(&["TIME"]).await;
    assert!((3500..=3600).contains(&(expires / 1000 - now)));
}

async fn an_update_of_other_fields_runs_no_command_on_the_entries(mode: Mode) {
    let server = Server::start().await;
    let users = mode.connect(&server.url()).await.repository::<User>();
    // Another store, which sweeps no more once it is closed.
    let creator = mode.connect(&server.url()).await;
    creator.repository().create(user(7, "Ada")).await.unwrap();
    creator.close().await;
    server.run(&["CONFIG", "RESETSTAT"]).await;
    users.modify(&7, |user| user.visits += 1).await.unwrap();
    users.increment(&7, User::FIELDS.visits.plus(1)).await.unwrap();
    let commands: String = server.query(&["INFO", "commandstats"]).await;
    assert!(commands.contains("cmdstat_hset"), "{commands}");
    assert!(!commands.contains("cmdstat_z") && !commands.contains("cmdstat_hget:"), "{commands}");
}

async fn the_documented_rule_is_enough_with_or_without_time(mode: Mode) {
    let server = Server::start().await;
    let commits = if mode == Mode::Script { "Script commits" } else { "`WATCH` commits" };
    let rule = documented(&["Every store", commits, "`scan`, `migrate`", "Indexes"]);
    for (scope, rule) in [("a", rule.clone()), ("b", format!("{rule} -time +multi +exec"))] {
        let url = add_user(&server, scope, &rule).await;
        let store =
            mode.builder(&url).settings(patient().namespace("shop")).connect().await.unwrap();
        let store = store.scoped(scope).unwrap();
        let users = store.repository();
        users.with_expiry(HOUR).create(user(1, "Ada")).await.unwrap();
        fails(users.create(user(2, "Ada")).await, ErrorKind::Duplicate, &["`name`"]);
        users
            .with_expiry(Expiry::After(Duration::from_millis(1)))
            .create(user(2, "Bo"))
            .await
            .unwrap();
        while users.get(&2).await.unwrap().is_some() {}
        assert_eq!(count(&store).await.unwrap(), 1);
        assert_eq!(users.migrate().await.unwrap().failed, 0);
        if scope == "a" {
            assert_nothing_denied(&server).await;
        }
    }
    for command in documented(&["Indexes"]).split(' ').filter_map(|word| word.strip_prefix('+')) {
        let calls = server.info::<String>(&format!("cmdstat_{command}")).await;
        assert!(calls.is_some(), "{command} is allowed, but never used");
    }
}

async fn a_denied_command_or_a_key_of_another_type_leaves_no_half_commit(mode: Mode) {
    let server = Server::start().await;
    let admin = mode.connect(&server.url()).await;
    admin.repository().create(user(1, "Ada")).await.unwrap();
    let before = hash(&server, "user:1").await;
    for command in ["zadd", "zrem", "zrange", "hget -hmget"] {
        let store =
            mode.connect(&add_user(&server, "app", &format!("~* +@all -{command}")).await).await;
        fails(store.repository().put(user(1, "Bo")).await, ErrorKind::Rejected, &[]);
        assert_eq!(hash(&server, "user:1").await, before, "without {command}");
    }
    for kind in ["expiries", "owners", "entries"] {
        let key = format!("_cas:{kind}:user:<id>");
        server.run(&["COPY", &key, "saved", "REPLACE"]).await;
        server.run(&["SET", &key, "text"]).await;
        assert!(
            !admin.repository::<User>().delete(&1).await.unwrap_err().may_have_written(),
            "{kind}"
        );
        assert_eq!(hash(&server, "user:1").await, before, "{kind}");
        server.run(&["DEL", &key]).await;
        server.run(&["COPY", "saved", &key]).await;
    }
}

async fn a_user_who_may_only_read_gets_right_pages(mode: Mode) {
    let server = Server::start().await;
    let users = mode.connect(&server.url()).await.repository();
    users.put_many([user(1, "Ada"), user(2, "Bo")]).await;
    server.run(&["DEL", "user:1"]).await;
    let reader = mode.connect(&add_user(&server, "reader", "~* +@read +ping").await).await;
    let first = reader.repository().find(User::INDEXES.name).first().await.unwrap();
    assert_eq!(first.unwrap().value.id, 2);
}

/// A store whose index is not built yet, over two users that another client wrote.
async fn with_unindexed_users(mode: Mode, server: &Server, url: &str) -> StoreHandle {
    for id in ["1", "2"] {
        server.run(&["HSET", &format!("user:{id}"), "name", id, "visits", "0"]).await;
    }
    mode.connect(url).await.into()
}

async fn a_build_begins_again_after_a_failover_that_loses_its_entries(mode: Mode) {
    let server = Server::start().await;
    let proxy = Proxy::start(&server).await;
    let store = with_unindexed_users(mode, &server, &proxy.url()).await;
    let heir = server.start_replica().await;

    // The heir has the token of the build, and none of its entries.
    let indexes = proxy.once(|r| r.is_commit() && r.contains("user:2"), Fault::StallRequest);
    let mut has_indexed = false;
    let is_finishing = move |r: &Request| {
        has_indexed |= r.name() == "HGET" && r.contains("user:2");
        has_indexed && r.name() == "ZRANGE"
    };
    let finishes = proxy.once(is_finishing, Fault::DropRequest(Then::Silence));
    let fail_over = async {
        indexes.fired().await;
        eventually("the token has arrived", async || {
            !keys(&heir, "_cas:indexes:*").await.is_empty()
        })
        .await;
        heir.run(&["REPLICAOF", "NO", "ONE"]).await;
        indexes.release();
        finishes.fired().await;
        proxy.point_at(heir.address());
    };
    assert_eq!(join(count(&store), fail_over).await.0.unwrap(), 2);
}

async fn a_full_server_stops_a_build_and_still_deletes(mode: Mode) {
    let server = Server::start().await;
    let store = with_unindexed_users(mode, &server, &server.url()).await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    fails(store.repository::<User>().migrate().await, ErrorKind::Rejected, &["memory is full"]);
    assert_eq!(server.query::<u64>(&["ZCARD", "_cas:entries:user:<id>"]).await, 0);
    if mode == Mode::Script {
        assert!(store.repository::<User>().delete(&1).await.unwrap());
    }
}

async fn a_claim_by_watch_yields_to_a_rival_and_to_no_other_write(rivals_mode: Mode) {
    let server = Server::start().await;
    let proxy = Proxy::start(&server).await;
    let ours = Mode::Watch.connect(&proxy.url()).await.repository();
    let theirs = rivals_mode.connect(&server.url()).await.repository();
    theirs.create(user(1, "Ada")).await.unwrap();
    let is_exec = |r: &Request| r.is_commit() && r.contains("_cas:owners");

    let trap = proxy.once(is_exec, Fault::StallRequest);
    let delete = async {
        trap.fired().await;
        theirs.delete(&1).await.unwrap();
        let again =
            proxy.once(|r| r.name() == "WATCH" && r.contains("user:2"), Fault::StallRequest);
        trap.release();
        again.fired().await;
    };
    match select(Box::pin(ours.create(user(2, "Bo"))), Box::pin(delete)).await {
        Either::Left((created, _)) => _ = created.unwrap(),
        Either::Right(_) => panic!("it began again"),
    }

    let trap = proxy.once(is_exec, Fault::StallRequest);
    let claim = async {
        trap.fired().await;
        theirs.create(user(3, "Cy")).await.unwrap();
        trap.release();
    };
    fails(join(ours.create(user(4, "Cy")), claim).await.0, ErrorKind::Duplicate, &[]);
}

async fn a_query_of_a_later_schema_leaves_the_entry_of_a_write_that_overtakes_it(mode: Mode) {
    #[derive(Versioned, Clone, Debug)]
    #[versioned(prefix = "user", schema = 2, upgrade = shout)]
    struct Shouted {
        id: u64,
        #[versioned(unique)]
        name: String,
    }

    fn shout(upgrade: &mut cas_core::Upgrade<'_>) -> cas_core::Result<()> {
        upgrade.set("name", &upgrade.get::<String>("name")?.to_uppercase())
    }

    let Rig { server, proxy, store, .. } = Rig::start(mode).await;
    let users = mode.connect(&server.url()).await.repository::<User>();
    users.create(user(1, "ADA")).await.unwrap();
    let shouted = store.repository::<Shouted>();
    shouted.prepare().await.unwrap();

    let reads_user = |it: &Request| it.name() == "HGETALL" && it.contains("user:1");
    let stalled = proxy.once(reads_user, Fault::StallRequest);
    let overtake = async {
        stalled.fired().await;
        users.modify(&1, |it| it.name = "bo".into()).await.unwrap();
        stalled.release();
    };
    join(shouted.find(Shouted::INDEXES.name.eq("ADA")).first(), overtake).await.0.unwrap();
    assert!(shouted.find(Shouted::INDEXES.name.eq("BO")).first().await.unwrap().is_some());
    assert!(users.find(User::INDEXES.name.eq("bo")).first().await.unwrap().is_some());
}
