use cas_tests::{Cluster, Sentinels, Server, Setup, eventually};

async fn value(server: &Server) -> String {
    server.query(&["GET", "key"]).await
}

#[tokio::test]
async fn a_slot_migrates_in_steps_to_a_new_node_and_back() {
    let cluster = Cluster::launch(&Setup::new().password("secret").tls(), 0).await;
    let (slot, source) = (cluster.slot_of("key").await, cluster.primary_of("key").await);
    source.run(&["MSET", "key", "moved", "{key}2", "too"]).await;
    let target = cluster.add_node().await;

    let migration = cluster.begin_migration(slot, &target).await;
    migration.move_key("key").await;
    let redirect = source.try_query::<String>(&["GET", "key"]).await.unwrap_err();
    assert_eq!(redirect.code(), Some("ASK"));
    migration.finish().await;
    assert_eq!(cluster.primary_of("key").await, target);
    assert_eq!(target.query::<u32>(&["DBSIZE"]).await, 2);

    cluster.migrate(slot, &source).await;
    assert_eq!(value(&source).await, "moved");
}

#[tokio::test]
async fn a_cluster_fails_over_gracefully_and_by_force() {
    let cluster = Cluster::start_with_replicas().await;
    let first = cluster.primary_of("key").await;
    first.run(&["SET", "key", "kept"]).await;

    let second = cluster.fail_over(&first).await;
    assert_ne!(second, first);
    assert_eq!(cluster.primary_of("key").await, second);

    assert_eq!(cluster.kill_primary(&second).await, first);
    cluster.rejoin(&second).await;
    assert_eq!(cluster.replicas_of(&first).await, [second]);
    assert_eq!(value(&first).await, "kept");
}

#[tokio::test]
async fn sentinels_fail_over_gracefully_and_by_force() {
    let group = Sentinels::launch(&Setup::new().password("data"), 1, Some("watch")).await;
    assert!(group.url().starts_with("redis+sentinel://:data@127.0.0.1:"));
    let first = group.primary().await;
    first.run(&["SET", "key", "kept"]).await;

    let second = group.fail_over().await;
    assert_ne!(second, first);

    assert_eq!(group.kill_primary().await, first);
    group.rejoin(&second).await;
    eventually("the old primary follows the new one", || second.follows(&first)).await;
    assert_eq!(value(&second).await, "kept");
}
