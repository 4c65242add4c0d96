use std::time::Duration;

use cas_tests::{Server, Setup};
use redis::{AsyncTypedCommands, Client};
use tokio::time::timeout;

use super::open;

#[tokio::test]
async fn a_restart_keeps_the_port_and_what_was_persisted() {
    let server = Server::start_with(&["--appendonly", "yes", "--appendfsync", "always"]).await;
    assert!(server.version().await >= (6, 2, 0));
    server.run(&["SET", "key", "kept"]).await;
    let client = Client::open(server.url()).unwrap();

    server.kill();
    assert!(open(&client).await.is_err());

    server.restart().await;
    let mut connection = open(&client).await.unwrap();
    assert_eq!(connection.get("key").await.unwrap().unwrap(), "kept");
}

#[tokio::test]
async fn a_paused_server_answers_once_resumed() {
    let server = Server::start().await;
    server.pause();
    let mut ping = std::pin::pin!(server.query::<String>(&["PING"]));
    assert!(timeout(Duration::from_millis(50), &mut ping).await.is_err());
    server.resume();
    assert_eq!(ping.await, "PONG");
}

#[tokio::test]
async fn a_dropped_server_leaves_nothing_behind() {
    let server = Server::start().await;
    let socket = server.socket_path();
    let mut connection = server.connection().await;
    drop(server);
    assert!(connection.ping().await.is_err());
    assert!(!socket.parent().unwrap().exists());
}

#[tokio::test]
async fn a_replica_follows_through_password_and_tls() {
    let primary = Server::launch(&Setup::new().password("secret").tls()).await;
    primary.run(&["SET", "key", "copied"]).await;
    let replica = primary.start_replica().await;
    assert!(!replica.is_primary().await);
    assert_eq!(replica.query::<String>(&["GET", "key"]).await, "copied");
}

#[cfg(feature = "tls")]
#[tokio::test]
async fn a_tls_server_accepts_the_generated_certificates() {
    use redis::{ClientTlsConfig, TlsCertificates};

    let server = Server::launch(&Setup::new().tls()).await;
    let pem = server.certificates().unwrap().clone();
    let identity = ClientTlsConfig { client_cert: pem.client_cert, client_key: pem.client_key };
    let tls = TlsCertificates { client_tls: Some(identity), root_cert: Some(pem.ca) };
    let client = Client::build_with_tls(server.url(), tls).unwrap();
    let mut connection = open(&client).await.unwrap();
    assert_eq!(connection.ping().await.unwrap(), "PONG");
}
