//! A primary that sentinels name.

use std::time::Duration;

use cas_core::ErrorKind;
use cas_tests::{Fault, Network, Sentinels, Setup};

use super::acl::{assert_nothing_denied, documented};
use super::load::Load;
use super::rig::*;

async fn load(group: &Sentinels, replicas: u32) -> Load {
    let mut stores = Vec::new();
    for mode in [Mode::Script, Mode::Watch] {
        let builder = mode.builder(&group.url()).settings(patient().replicas(replicas));
        stores.push(builder.connect().await.unwrap());
    }
    Load::start(&stores, &[1, 2]).await
}

#[tokio::test]
async fn a_planned_failover_under_load_fails_no_call() {
    let group = Sentinels::start().await;
    let load = load(&group, 0).await;
    group.fail_over().await;
    load.assert_exact().await;
}

#[tokio::test]
async fn a_crashed_primary_loses_no_write_that_its_replica_confirmed() {
    let group = Sentinels::start().await;
    let (load, primary) = (load(&group, 1).await, group.primary().await);
    group.kill_primary().await;
    group.rejoin(&primary).await;
    load.assert_none_lost_or_repeated().await;
}

#[tokio::test]
async fn sentinels_have_credentials_of_their_own() {
    let group = Sentinels::launch(&Setup::new().password("hunter2"), 1, Some("hunter3")).await;
    let url = format!("{}/2", group.url());
    let connect = |url: &str, password| {
        Mode::Script.builder(url).sentinel_credentials(None, password).connect()
    };
    for refused in [
        Mode::Script.builder(&url).connect().await,
        connect(&url, "hunter2").await,
        connect(&url.replace("hunter2", "hunter3"), "hunter3").await,
    ] {
        let error = fails(refused, ErrorKind::Configuration, &["password"]);
        assert!(!format!("{error:?}").contains("hunter"));
    }
    open_accounts(&connect(&url, "hunter3").await.unwrap(), [1]).await;
    assert!(group.primary().await.info::<String>("db2").await.is_some());
}

#[tokio::test]
async fn the_documented_rules_suffice_and_a_dead_sentinel_is_passed_over() {
    let group = Sentinels::start().await;
    let primary = group.primary().await;
    add_user(&primary, "app", &documented(&["Every store", "Script commits", "Sentinel"])).await;
    for sentinel in group.sentinels() {
        add_user(sentinel, "scout", &documented(&["The sentinels' own user"])).await;
    }
    group.sentinels()[0].kill();
    let builder = Mode::Script.builder(&group.url().replace("://", "://app:secret@"));
    let builder = builder.settings(patient().namespace("shop"));
    let builder = builder.sentinel_credentials(Some("scout"), "secret");
    let store = builder.connect().await.unwrap();
    open_accounts(&store, [1]).await;
    store.close().await;
    for (server, user) in [(&primary, "app"), (&group.sentinels()[1], "scout")] {
        assert_nothing_denied(server).await;
        logged_out(server, user).await;
    }
}

#[tokio::test]
async fn mistakes_in_a_sentinel_url_are_named() {
    let group = Sentinels::start().await;
    let plain = Mode::Script.builder(&group.sentinels()[0].url()).connect().await;
    fails(plain, ErrorKind::Configuration, &["redis+sentinel://"]);
    let misspelt = Mode::Script.builder(&format!("{}x", group.url()));
    fails(misspelt.connect().await, ErrorKind::Unavailable, &["name not found"]);
}

#[tokio::test]
async fn nothing_is_written_to_a_deposed_primary_after_a_pause_or_a_new_connection() {
    let group = Sentinels::start().await;
    let network = Network::around(&[group.sentinels(), group.servers()].concat()).await;
    let (url, old) = (network.url(&group.url()), group.primary().await);
    let mut stores = Vec::new();
    for mode in [Mode::Script, Mode::Watch, Mode::Script, Mode::Watch] {
        stores.push(mode.connect(&url).await);
        open_accounts(&stores[stores.len() - 1], [stores.len() as u64]).await;
    }
    let heir = group.depose_primary().await;
    // The stores trust what they were told for a second.
    tokio::time::sleep(Duration::from_secs(1)).await;
    network.proxy_of(&group.sentinels()[0]).black_hole();

    for (store, id) in stores.iter().zip(11..) {
        if id == 13 {
            network.proxy_of(&old).kill_connections();
        }
        open_accounts(store, [id]).await;
    }
    assert!(old.is_primary().await);
    assert_eq!(keys(&old, "account:1?").await, [""; 0]);
    assert_eq!(keys(&heir, "account:1?").await.len(), 4);
}

#[tokio::test]
async fn a_new_connection_needs_the_sentinels_and_an_open_one_does_not() {
    let group = Sentinels::start().await;
    let store = Mode::Script.connect(&group.url()).await;
    open_accounts(&store, [1]).await;
    group.sentinels().iter().for_each(|sentinel| sentinel.kill());
    store.client_for_async(&"account:1".into()).await.unwrap_err();
    assert_eq!(credit(&store, 1).await.unwrap(), 1);

    group.servers()[0].run(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    assert!(!increment(&hasty(&store), 1).await.unwrap_err().may_have_written());
    assert_eq!(hash(&group.servers()[0], "account:1").await["balance"], "1");
}

#[tokio::test]
async fn a_sentinel_that_has_missed_a_failover_is_outvoted() {
    let group = Sentinels::start().await;
    let network = Network::around(group.sentinels()).await;
    let facts: Vec<String> =
        group.sentinels()[0].query(&["SENTINEL", "MASTER", group.service()]).await;
    let stale = String::from_utf8(redis::Cmd::new().arg(facts).get_packed_command()).unwrap();
    let stale = Fault::Intercept(format!("*1\r\n{stale}").leak());
    let heir = group.depose_primary().await;

    // It also answers first.
    let _stale = network.proxies()[0].always(move |it| (it.name() == "SENTINEL").then_some(stale));
    network.proxies()[1..].iter().for_each(|proxy| proxy.set_latency(Duration::from_millis(20)));
    let store = Mode::Script.connect(&network.url(&group.url())).await;
    open_accounts(&store, [1]).await;
    assert_eq!(keys(&heir, "account:*").await, ["account:1"]);
}

#[tokio::test]
async fn the_promoted_replica_is_used_while_another_has_yet_to_sync() {
    let group = Sentinels::launch(&Setup::new(), 2, None).await;
    let (leader, old) = (&group.sentinels()[0], group.primary().await);
    add_user(leader, "scout", &documented(&["The sentinels' own user"])).await;
    let url = format!("redis+sentinel://{}/{}", leader.address(), group.service());
    let builder = Mode::Script.builder(&url).sentinel_credentials(Some("scout"), "secret");
    let store = builder.connect().await.unwrap();

    // Whichever replica is promoted, the other cannot sync with it, so the failover does not end.
    for replica in group.replicas().await {
        replica.run(&["ACL", "SETUSER", "default", "-psync", "-sync"]).await;
    }
    leader.run(&["SENTINEL", "SET", group.service(), "failover-timeout", "600000"]).await;
    let heir = group.depose_primary().await;
    old.kill();
    open_accounts(&store, [1]).await;
    assert_eq!(keys(&heir, "account:*").await, ["account:1"]);
    let facts: Vec<String> = leader.query(&["SENTINEL", "MASTER", group.service()]).await;
    assert!(facts.iter().any(|fact| fact.contains("failover_in_progress")));
}

#[tokio::test]
async fn a_sentinels_user_who_may_only_list_the_primaries_finds_the_primary() {
    let group = Sentinels::start().await;
    for sentinel in group.sentinels() {
        add_user(sentinel, "scout", "+role +sentinel|masters").await;
    }
    let builder = Mode::Script.builder(&group.url()).sentinel_credentials(Some("scout"), "secret");
    open_accounts(&builder.connect().await.unwrap(), [1]).await;
}
