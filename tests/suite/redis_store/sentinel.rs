//! A primary that sentinels name.

use cas_core::{ErrorKind, Result};
use cas_redis::{Builder, RedisStore};
use cas_tests::{Sentinels, Setup};

use super::acl::{assert_nothing_denied, documented};
use super::load::Load;
use super::rig::*;

/// The Sentinel client's own timeouts are short and fixed, and a busy machine can miss them.
pub async fn connect_through_sentinels(builder: Builder) -> Result<RedisStore> {
    for _ in 0..10 {
        match builder.clone().connect().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {}
            settled => return settled,
        }
    }
    builder.connect().await
}

async fn load(group: &Sentinels, replicas: u32) -> Load {
    let mut stores = Vec::new();
    for mode in [Mode::Script, Mode::Watch] {
        let builder = mode.builder(&group.url()).settings(patient().replicas(replicas));
        stores.push(connect_through_sentinels(builder).await.unwrap());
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
        connect_through_sentinels(Mode::Script.builder(url).sentinel_credentials(None, password))
    };
    for refused in [
        connect_through_sentinels(Mode::Script.builder(&url)).await,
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
    let store = connect_through_sentinels(builder).await.unwrap();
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
    fails(connect_through_sentinels(misspelt).await, ErrorKind::Unavailable, &["name not found"]);
}
