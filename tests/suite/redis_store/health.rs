//! `health_check` proves that this user can commit, and otherwise names what is lacking.

use cas_core::{Error, ErrorKind};
use cas_tests::{Cluster, Fault, Proxy, Server};

use super::rig::*;

in_both_modes!(
    a_health_check_leaves_nothing_but_a_receipt,
    each_command_that_is_lacking_is_named,
    a_replica_is_named_and_can_be_read_but_refuses_writes_at_once,
    replicas_that_cannot_confirm_are_named,
    nothing_depends_on_time,
);

async fn a_health_check_leaves_nothing_but_a_receipt(mode: Mode) {
    let server = Server::start().await;
    let store = mode.connect(&server.url()).await;
    for _ in 0..3 {
        store.health_check().await.unwrap();
    }
    let left = keys(&server, "*").await;
    assert!(matches!(&left[..], [only] if only.starts_with("_cas:receipt:")), "{left:?}");
}

async fn each_command_that_is_lacking_is_named(mode: Mode) {
    let server = Server::start().await;
    let own = if mode == Mode::Script {
        "get exists hrandfield hmget pttl persist"
    } else {
        "watch multi"
    };
    for command in "hgetall hset hdel del pexpire set".split(' ').chain(own.split(' ')) {
        let store =
            mode.connect(&add_user(&server, "app", &format!("~* +@all -{command}")).await).await;
        let error = fails(store.health_check().await, ErrorKind::Rejected, &["ACL"]);
        assert!(error.message().to_lowercase().contains(command), "{command}: {error}");
    }
    let store = mode.connect(&add_user(&server, "app", "~account:* +@all").await).await;
    fails(store.health_check().await, ErrorKind::Rejected, &["_cas:*"]);
}

#[tokio::test]
async fn a_server_that_is_too_old_or_has_no_scripts_is_named_with_the_way_round() {
    let old = Server::start_with(&["--rename-command", "HRANDFIELD", "other"]).await;
    let store = Mode::Script.connect(&old.url()).await;
    let mentions = ["HRANDFIELD", "Redis 6.2"];
    fails(store.health_check().await, ErrorKind::Rejected, &mentions);
    fails(store.repository().create(Account::empty(1)).await, ErrorKind::Rejected, &mentions);

    let store = Mode::Script.connect(&add_user(&old, "app", "~* +@all -@scripting").await).await;
    fails(store.health_check().await, ErrorKind::Configuration, &["commit_with_watch"]);
}

#[tokio::test]
async fn every_primary_of_a_cluster_is_checked_and_a_moving_slot_is_no_illness() {
    let cluster = Cluster::start().await;
    let (nodes, store) = (cluster.nodes(), Mode::Script.connect(&cluster.url()).await);
    for node in &nodes {
        node.run(&["ACL", "SETUSER", "default", "-hset"]).await;
        fails(store.health_check().await, ErrorKind::Rejected, &[&node.address().to_string()]);
        node.run(&["ACL", "SETUSER", "default", "+hset"]).await;
    }
    let migration = cluster.begin_migration(16_383, &nodes[0]).await;
    store.health_check().await.unwrap();
    migration.finish().await;
    store.health_check().await.unwrap();
}

async fn a_replica_is_named_and_can_be_read_but_refuses_writes_at_once(mode: Mode) {
    let primary = Server::start().await;
    let writer = mode.connect(&primary.url()).await;
    open_accounts(&writer, [1]).await;
    let replica = primary.start_replica().await;
    let store = mode.connect(&replica.url()).await;
    assert_eq!(balance(&store, 1).await, Some(0));
    let mentions = [&*replica.address().to_string(), "is a replica", "primary"];
    fails(store.health_check().await, ErrorKind::Configuration, &mentions);
    fails(credit(&store, 1).await, ErrorKind::Configuration, &mentions);
    fails(increment(&store, 1).await, ErrorKind::Configuration, &mentions);

    replica.run(&["REPLICAOF", "NO", "ONE"]).await;
    assert_eq!(credit(&store, 1).await.unwrap(), 1);
}

async fn replicas_that_cannot_confirm_are_named(mode: Mode) {
    let server = Server::start().await;
    let url = add_user(&server, "app", "~* +@all -wait").await;
    for (url, cause) in [(server.url(), "0 of 1 replicas"), (url, "WAIT")] {
        let store = mode.builder(&url).replication_timeout(BRIEF / 4).connect().await.unwrap();
        store.health_check().await.unwrap();
        let checked = store.with_replicas(1).health_check().await;
        fails(checked, ErrorKind::Unavailable, &[cause, "lower `replicas`"]);
    }
}

/// The lease of a store without `TIME` must hold against one with it, and the other way round.
async fn nothing_depends_on_time(mode: Mode) {
    let server = Server::start().await;
    let timeless = mode.connect(&add_user(&server, "app", "~* +@all -time").await).await;
    let ordinary = Mode::Script.connect(&server.url()).await;
    timeless.health_check().await.unwrap();
    open_accounts(&timeless, [1]).await;
    assert_eq!(increment(&timeless, 1).await.unwrap(), 1);
    for (holder, rival, sum) in [(&timeless, &ordinary, 2), (&ordinary, &timeless, 3)] {
        let accounts = holder.repository::<Account>();
        let locked = accounts.update_locked(&1, async |old| {
            let turn = hash(&server, "_cas:turns:{3560}").await.remove("account:1").unwrap();
            let until: u64 = turn.split(' ').nth(1).unwrap().parse().unwrap();
            let (now, _): (u64, u64) = server.query(&["TIME"]).await;
            assert!((now..now + 2 * PATIENT.as_secs()).contains(&(until / 1000)), "{turn}");
            assert!(credit(&hasty(rival), 1).await.is_err());
            Ok::<_, Error>(old.credited())
        });
        assert_eq!(locked.await.unwrap().value.balance, sum);
    }
    for helper in keys(&server, "_cas:*").await {
        assert!(matches!(server.query(&["TTL", &helper]).await, -2 | 0..200), "{helper}");
    }
}

#[tokio::test]
async fn time_may_come_as_integers_or_be_nonsense() {
    let server = Server::start().await;
    let proxy = Proxy::start(&server).await;
    let store = Mode::Watch.connect(&proxy.url()).await;
    for (time, transactions) in
        [("*2\r\n:1800000000\r\n:5\r\n", 0), ("*2\r\n:9223372036854775807\r\n:5\r\n", 2)]
    {
        let _time = proxy.always(move |it| (it.name() == "TIME").then_some(Fault::Intercept(time)));
        let by_expiry =
            proxy.always(|it| it.contains("PXAT").then_some(Fault::DelayReply(BRIEF / 200)));
        store.health_check().await.unwrap();
        assert_eq!(by_expiry.times_fired(), transactions);
    }
}
