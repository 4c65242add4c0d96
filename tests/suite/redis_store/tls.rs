//! TLS with an authority of one's own and client certificates, on every topology.

use cas_core::{ErrorKind, Outbox};
use cas_redis::{Builder, RedisStore};
use cas_tests::{Certificates, Cluster, Sentinels, Server, Setup};

use super::rig::*;
use super::tracking::{Watcher, trackers};

fn trusted(builder: Builder, server: &Server) -> Builder {
    let Certificates { ca, client_cert, client_key, .. } = server.certificates().unwrap().clone();
    builder.tls_roots(ca).tls_identity(client_cert, client_key)
}

/// A store from a client that carries the certificates itself.
fn from_own_client(server: &Server) -> Builder {
    RedisStore::builder_from_client(client_with(&server.url(), server)).response_timeout(PATIENT)
}

/// A client of `url` that has the certificates for `server`.
fn client_with(url: &str, server: &Server) -> redis::Client {
    let Certificates { ca, client_cert, client_key, .. } = server.certificates().unwrap().clone();
    let client_tls = Some(redis::ClientTlsConfig { client_cert, client_key });
    let certificates = redis::TlsCertificates { client_tls, root_cert: Some(ca) };
    redis::Client::build_with_tls(url, certificates).unwrap()
}

/// Restarts `server` with a certificate for the same names from another authority.
async fn replace_certificate(server: &Server) {
    let other = Server::launch(&Setup::new().tls()).await;
    for setting in ["tls-cert-file", "tls-key-file"] {
        let path = |server: &Server| server.socket_path().with_file_name(format!("{setting}.pem"));
        std::fs::copy(path(&other), path(server)).unwrap();
    }
    server.restart().await;
}

/// Uses enough accounts, from `first` on, to reach every shard.
async fn assert_works(store: RedisStore, first: u64) {
    open_accounts(&store, first..first + 12).await;
    let mut watcher = Watcher::of(&store, first, Some(0)).await;
    assert_eq!(credit(&store, first).await.unwrap(), 1);
    watcher.sees(Some(1)).await;
}

#[tokio::test]
async fn a_server_is_reached_with_the_builders_certificates_or_the_clients() {
    let server = Server::launch(&Setup::new().tls()).await;
    let builder = trusted(Mode::Watch.builder(&server.url()), &server);
    let store = builder.connect().await.unwrap();
    let _watcher = Watcher::of(&store, 0, None).await;
    assert_eq!(trackers(&server).await, 1);
    assert_works(store, 0).await;
    assert_works(from_own_client(&server).connect().await.unwrap(), 100).await;
}

#[tokio::test]
async fn every_node_of_a_cluster_is_reached_with_the_builders_certificates_or_the_clients() {
    let cluster = Cluster::launch(&Setup::new().tls().password("secret"), 0).await;
    let node = &cluster.nodes()[0];
    assert_works(trusted(from_own_client(node), node).connect().await.unwrap(), 0).await;
    assert_works(from_own_client(node).connect().await.unwrap(), 100).await;
}

#[tokio::test]
async fn servers_that_are_announced_by_address_may_have_a_certificate_for_the_urls_name() {
    let setup = Setup::new().tls_for(&["localhost"]);
    let (cluster, group) =
        tokio::join!(Cluster::launch(&setup, 0), Sentinels::launch(&setup, 1, None));
    for url in [cluster.url(), group.url()] {
        let builder = |url: &str| trusted(Mode::Script.builder(url), &cluster.nodes()[0]);
        let named = url.replace("127.0.0.1", "localhost");
        assert_works(builder(&named).connect().await.unwrap(), 0).await;
        let mentions = ["certificate not valid for name", "127.0.0.1"];
        fails(builder(&url).connect().await, ErrorKind::Configuration, &mentions);
    }
}

#[tokio::test]
async fn a_restart_while_the_store_is_idle_leaves_nothing_in_doubt() {
    let server = Server::launch(&Setup::new().tls()).await;
    for builder in [trusted(Mode::Script.builder(&server.url()), &server), from_own_client(&server)]
    {
        let store = builder.connect().await.unwrap();
        open_accounts(&store, [1]).await;
        server.restart().await;
        // A connection of redis-rs is taken on trust for a moment.
        tokio::time::sleep(BRIEF).await;
        open_accounts(&store, [2]).await;
        assert_eq!(store.stats().resends, 0);
    }
}

#[tokio::test]
async fn entities_of_many_tls_records_go_there_and_back() {
    let server = Server::launch(&Setup::new().tls()).await;
    let store = trusted(Mode::Script.builder(&server.url()), &server).connect().await.unwrap();
    let (files, file) = (store.repository(), File::of_size(1, 12 << 20));
    files.create(file.clone()).await.unwrap();
    assert!(files.get(&1).await.unwrap().unwrap().value == file);
}

#[tokio::test]
async fn certificates_that_are_not_pem_are_named_and_not_quoted() {
    let server = Server::launch(&Setup::new().tls()).await;
    let builder = trusted(Mode::Script.builder(&server.url()), &server);
    fails(builder.clone().tls_roots("none").connect().await, ErrorKind::Configuration, &["roots"]);
    let certificate = server.certificates().unwrap().client_cert.clone();
    let keyless = builder.tls_identity(certificate, "-----BEGIN hunter2").connect().await;
    let error = fails(keyless, ErrorKind::Configuration, &["private key"]);
    assert!(!error.to_string().contains("hunter2"));
}

#[tokio::test]
async fn sentinels_and_their_primary_are_reached_with_the_same_certificates() {
    let group = Sentinels::launch(&Setup::new().tls(), 1, None).await;
    let builder = trusted(Mode::Script.builder(&group.url()), &group.servers()[0]);
    assert_works(builder.connect().await.unwrap(), 0).await;
}

#[tokio::test]
async fn a_server_of_another_authority_is_refused() {
    let server = Server::launch(&Setup::new().tls()).await;
    let other = Server::launch(&Setup::new().tls()).await;
    let refused = trusted(Mode::Script.builder(&server.url()), &other).connect().await;
    fails(refused, ErrorKind::Configuration, &["certificate"]);
    let client = client_with(&server.url(), &other);
    let refused = RedisStore::builder_from_client(client).response_timeout(PATIENT).connect();
    fails(refused.await, ErrorKind::Configuration, &["certificate"]);
}

/// The server's alert races the client's first write, so this takes many tries on two threads.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_client_without_a_certificate_connects_only_where_none_is_demanded() {
    let server = Server::launch(&Setup::new().tls()).await;
    let roots = server.certificates().unwrap().ca.clone();
    let builder = Mode::Script.builder(&server.url()).tls_roots(roots);
    for _ in 0..50 {
        fails(builder.clone().connect().await, ErrorKind::Configuration, &["tls_identity"]);
    }
    server.run(&["CONFIG", "SET", "tls-auth-clients", "no"]).await;
    builder.connect().await.unwrap();
}

#[tokio::test]
async fn certificates_are_never_silently_left_unused() {
    let (plain, secure) = (Server::start().await, Server::launch(&Setup::new().tls()).await);
    for url in [plain.url(), format!("redis+sentinel://{}/service", plain.address())] {
        let refused = trusted(Mode::Script.builder(&url), &secure).connect().await;
        fails(refused, ErrorKind::Configuration, &["rediss"]);
    }
}

#[tokio::test]
async fn a_certificate_that_goes_bad_later_ends_calls_and_consumers() {
    const EVENTS: Outbox<u64> = Outbox::new("events");
    let server = Server::launch(&Setup::new().tls()).await;
    let store = trusted(Mode::Script.builder(&server.url()), &server).connect().await.unwrap();
    replace_certificate(&server).await;
    fails(credit(&store, 1).await, ErrorKind::Configuration, &["certificate"]);
    let delivery = store.consumer(&EVENTS, "group").next().await;
    fails(delivery.map(drop), ErrorKind::Configuration, &["certificate"]);
}

#[tokio::test]
async fn a_bad_node_of_a_cluster_is_an_outage_until_all_are_bad() {
    let setup = Setup::new().tls().args(&["--cluster-require-full-coverage", "no"]);
    let cluster = Cluster::launch(&setup, 0).await;
    let bad = cluster.primary_of("account:1").await;
    let others: Vec<_> = cluster.nodes().into_iter().filter(|node| *node != bad).collect();
    replace_certificate(&bad).await;
    let builder = trusted(Mode::Script.builder(&bad.url()), &bad).seed(&others[0].url());
    let store = builder.connect().await.unwrap();
    fails(store.health_check().await, ErrorKind::Unavailable, &["certificate"]);

    for node in &others {
        replace_certificate(node).await;
    }
    fails(credit(&store, 1).await, ErrorKind::Configuration, &["certificate"]);
}

#[tokio::test]
async fn a_bad_sentinel_beside_others_that_are_down_is_an_outage() {
    let group = Sentinels::launch(&Setup::new().tls(), 1, None).await;
    let builder = trusted(Mode::Script.builder(&group.url()), &group.servers()[0]);
    replace_certificate(&group.sentinels()[0]).await;
    builder.clone().connect().await.unwrap();
    group.sentinels()[1..].iter().for_each(Server::kill);
    fails(builder.connect().await, ErrorKind::Unavailable, &["certificate"]);
}

#[tokio::test]
async fn a_self_signed_certificate_among_the_roots_is_trusted_for_its_names_or_if_it_has_none() {
    let launch = async |names| Server::launch(&Setup::new().self_signed_tls_for(names)).await;
    let (named, nameless) = (launch(&["localhost"]).await, launch(&[]).await);
    let connect = |url: &str, server| trusted(Mode::Script.builder(url), server).connect();
    let by_name = named.url().replace("127.0.0.1", "localhost");
    assert_works(connect(&by_name, &named).await.unwrap(), 0).await;
    assert_works(connect(&nameless.url(), &nameless).await.unwrap(), 0).await;
    fails(connect(&named.url(), &named).await, ErrorKind::Configuration, &["not valid for name"]);
    fails(connect(&nameless.url(), &named).await, ErrorKind::Configuration, &["certificate"]);
}

#[tokio::test]
async fn an_insecure_url_accepts_any_certificate() {
    let group = Sentinels::launch(&Setup::new().tls_for(&["elsewhere"]), 1, None).await;
    let server = &group.servers()[0];
    let Certificates { ca, client_cert, client_key, .. } = server.certificates().unwrap();
    for (url, first) in [(server.url(), 0), (group.url(), 100)] {
        let builder = Mode::Script.builder(&format!("{url}#insecure"));
        let builder = builder.tls_identity(&**client_cert, &**client_key);
        let store = builder.clone().connect().await.unwrap();
        let client = store.client_for_async(&"account:1".into()).await.unwrap();
        redis::cmd("PING").exec(&mut client.get_connection().unwrap()).unwrap();
        assert_works(store, first).await;
        let contradictory = builder.tls_roots(&**ca).connect().await;
        fails(contradictory, ErrorKind::Configuration, &["#insecure", "tls_roots"]);
    }
}
