//! TLS with an authority of one's own and client certificates, on every topology.

use cas_core::ErrorKind;
use cas_redis::{Builder, RedisStore};
use cas_tests::{Certificates, Cluster, Sentinels, Server, Setup};

use super::rig::*;
use super::sentinel::connect_through_sentinels;

fn trusted(builder: Builder, server: &Server) -> Builder {
    let Certificates { ca, client_cert, client_key, .. } = server.certificates().unwrap().clone();
    builder.tls_roots(ca).tls_identity(client_cert, client_key)
}

/// A store from a client that carries the certificates itself.
fn from_own_client(server: &Server) -> Builder {
    let Certificates { ca, client_cert, client_key, .. } = server.certificates().unwrap().clone();
    let client_tls = Some(redis::ClientTlsConfig { client_cert, client_key });
    let certificates = redis::TlsCertificates { client_tls, root_cert: Some(ca) };
    let client = redis::Client::build_with_tls(server.url(), certificates).unwrap();
    RedisStore::builder_from_client(client).response_timeout(PATIENT)
}

/// Uses enough accounts, from `first` on, to reach every shard.
async fn assert_works(store: RedisStore, first: u64) {
    open_accounts(&store, first..first + 12).await;
    assert_eq!(credit(&store, first).await.unwrap(), 1);
}

#[tokio::test]
async fn a_server_is_reached_with_the_builders_certificates_or_the_clients() {
    let server = Server::launch(&Setup::new().tls()).await;
    let builder = trusted(Mode::Watch.builder(&server.url()), &server);
    assert_works(builder.connect().await.unwrap(), 0).await;
    assert_works(from_own_client(&server).connect().await.unwrap(), 100).await;
}

#[tokio::test]
async fn every_node_of_a_cluster_is_reached_with_the_builders_certificates() {
    let cluster = Cluster::launch(&Setup::new().tls().password("secret"), 0).await;
    let node = &cluster.nodes()[0];
    assert_works(trusted(from_own_client(node), node).connect().await.unwrap(), 0).await;
}

#[tokio::test]
async fn sentinels_and_their_primary_are_reached_with_the_same_certificates() {
    let group = Sentinels::launch(&Setup::new().tls(), 1, None).await;
    let builder = trusted(Mode::Script.builder(&group.url()), &group.servers()[0]);
    assert_works(connect_through_sentinels(builder).await.unwrap(), 0).await;
}

#[tokio::test]
async fn a_server_of_another_authority_is_refused() {
    let server = Server::launch(&Setup::new().tls()).await;
    let other = Server::launch(&Setup::new().tls()).await;
    let refused = trusted(Mode::Script.builder(&server.url()), &other).connect().await;
    fails(refused, ErrorKind::Unavailable, &["certificate"]);
}

#[tokio::test]
async fn a_client_without_a_certificate_connects_only_where_none_is_demanded() {
    for (demanded, connects) in [("no", true), ("yes", false)] {
        let server =
            Server::launch(&Setup::new().tls().args(&["--tls-auth-clients", demanded])).await;
        let roots = server.certificates().unwrap().ca.clone();
        let store = Mode::Script.builder(&server.url()).tls_roots(roots).connect().await;
        assert_eq!(store.is_ok(), connects, "{store:?}");
    }
}

#[tokio::test]
async fn certificates_are_never_silently_left_unused() {
    let (plain, secure) = (Server::start().await, Server::launch(&Setup::new().tls()).await);
    for url in [plain.url(), format!("redis+sentinel://{}/service", plain.address())] {
        let refused = trusted(Mode::Script.builder(&url), &secure).connect().await;
        fails(refused, ErrorKind::Configuration, &["rediss"]);
    }
}
