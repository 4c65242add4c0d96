//! The ways to reach one server, and what is said when it cannot be reached.

use std::io;
use std::time::Duration;

use cas_core::ErrorKind;
use cas_redis::{Builder, RedisStore};
use cas_tests::{Fault, Proxy, Server, Setup, Then, eventually};

use super::rig::*;

in_both_modes!(every_kind_of_url_leads_to_its_database);

const PASSWORD: &str = "hunter2";

async fn guarded_server() -> Server {
    Server::launch(&Setup::new().password(PASSWORD)).await
}

/// Checks the error, and that neither it nor the builder shows a password.
async fn cannot_connect(builder: Builder, kind: ErrorKind, mentions: &[&str]) {
    let shown = format!("{builder:?}");
    let error = fails(builder.connect().await, kind, mentions);
    assert!(!format!("{shown} {error} {error:?}").contains("hunter"), "{shown} {error:?}");
}

async fn every_kind_of_url_leads_to_its_database(mode: Mode) {
    let server = guarded_server().await;
    server.run(&["ACL", "SETUSER", "app", "on", ">p@ss/word", "~*", "+@all"]).await;
    let (address, socket) = (server.address(), server.socket_path().display().to_string());
    let urls = [
        format!("redis://:{PASSWORD}@{address}"),
        format!("redis://app:p%40ss%2Fword@{address}/1"),
        format!("redis://:{PASSWORD}@{address}/2?protocol=resp3"),
        format!("unix://{socket}?db=3&pass={PASSWORD}"),
        format!("redis+unix://{socket}?db=4&user=app&pass=p%40ss%2Fword&protocol=resp3"),
    ];
    for (database, url) in urls.iter().enumerate() {
        let stores = [mode.connect(url).await, mode.connect(url).await];
        assert!(!format!("{:?}", stores[0]).contains(PASSWORD));
        open_accounts(&stores[0], [1, 2]).await;
        // The first attempt loses, so that a conflict's reply is read too.
        let accounts = stores[0].repository::<Account>();
        let contested = accounts.update_async(&1, async |old| {
            if old.balance == 0 {
                credit_all(&stores[1], &[1, 2]).await?;
            }
            Ok::<_, cas_core::Error>(old.credited())
        });
        assert_eq!(contested.await.unwrap().value.balance, 2, "{url}");
        assert!(server.info::<String>(&format!("db{database}")).await.is_some(), "{url}");
    }
}

#[tokio::test]
async fn a_store_connects_as_the_applications_own_client_does() {
    let server = guarded_server().await;
    let client = redis::Client::open(format!("{}/5", server.url())).unwrap();
    let builder = RedisStore::builder_from_client(client.clone()).response_timeout(PATIENT);
    open_accounts(&builder.connect().await.unwrap(), [1]).await;
    let exists = redis::cmd("EXISTS").arg("account:1").query(&mut client.get_connection().unwrap());
    assert_eq!(exists, Ok(true));
}

#[tokio::test]
async fn a_bad_url_is_named_without_being_quoted() {
    let server = Server::start().await;
    let address = server.address();
    for url in [
        String::new(),
        format!(":{PASSWORD}@{address}"),
        format!("http://:{PASSWORD}@{address}"),
        format!("redis://:{PASSWORD}@{address}0000"),
        format!("redis://:{PASSWORD}@{address}/first"),
        format!("redis://:{PASSWORD}/x@{address}"),
        format!("redis://:{PASSWORD}@{address}?protocol=9"),
        format!("redis+sentinel://:{PASSWORD}@{address}"),
        format!("redis+sentinel://:{PASSWORD}@{address},/service"),
        format!("redis+sentinel://:{PASSWORD}@{address}/service/first"),
    ] {
        cannot_connect(RedisStore::builder(&url), ErrorKind::Configuration, &["bad Redis URL"])
            .await;
    }
}

#[tokio::test]
async fn wrong_or_missing_credentials_are_named() {
    let server = guarded_server().await;
    let address = server.address().to_string();
    for credentials in ["", ":hunter3@", "nobody:hunter2@"] {
        for options in ["", "/1", "?protocol=resp3"] {
            let builder = Mode::Script.builder(&format!("redis://{credentials}{address}{options}"));
            cannot_connect(builder, ErrorKind::Configuration, &[&address, "password"]).await;
        }
    }
}

#[tokio::test]
async fn a_database_that_does_not_exist_is_a_configuration_error() {
    let server = guarded_server().await;
    let builder = Mode::Script.builder(&format!("{}/99", server.url()));
    cannot_connect(builder, ErrorKind::Configuration, &["database"]).await;
}

#[tokio::test]
async fn an_unreachable_server_is_named() {
    let server = guarded_server().await;
    let address = server.address().to_string();
    server.pause();
    let builder = RedisStore::builder(&server.url()).response_timeout(BRIEF);
    cannot_connect(builder, ErrorKind::Unavailable, &[&address, "in time"]).await;
    server.kill();
    let builder = Mode::Script.builder(&server.url());
    cannot_connect(builder, ErrorKind::Unavailable, &[&address, "refused"]).await;
    let error = Mode::Script.builder(&server.url()).connect().await.unwrap_err();
    let source = std::error::Error::source(&error).and_then(|it| it.downcast_ref::<io::Error>());
    assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::ConnectionRefused));
}

#[tokio::test]
async fn a_server_with_too_many_clients_is_not_connected_to() {
    let server = Server::start().await;
    let mut last = server.connection().await;
    redis::cmd("CONFIG").arg(("SET", "maxclients", 1)).exec_async(&mut last).await.unwrap();
    let builder = Mode::Script.builder(&server.url());
    cannot_connect(builder, ErrorKind::Unavailable, &[&server.address().to_string()]).await;
}

#[tokio::test]
async fn a_connection_that_never_worked_leaves_no_commit_in_doubt() {
    let Rig { proxy, store, .. } = &Rig::start(Mode::Script).await;
    let _trap = proxy.always(|_| Some(Fault::DropRequest(Then::Cut)));
    store.health_check().await.unwrap_err();
    let created = hasty(store).repository().create(Account::empty(3)).await;
    assert!(!created.unwrap_err().may_have_written());
}

#[tokio::test]
async fn a_timeout_of_zero_is_refused() {
    let server = Server::start().await;
    let builder = RedisStore::builder(&server.url()).response_timeout(Duration::ZERO);
    cannot_connect(builder, ErrorKind::Configuration, &["timeout"]).await;
}

#[tokio::test]
async fn denied_scripting_points_to_watch_mode() {
    let open = Server::start().await;
    let renamed = ["--rename-command", "EVAL", "x", "--rename-command", "EVALSHA", "y"];
    let without_eval = Server::start_with(&renamed).await;
    for url in [add_user(&open, "app", "~* +@all -@scripting").await, without_eval.url()] {
        let accounts = Mode::Script.connect(&url).await.repository();
        let denied = accounts.create(Account::empty(1)).await;
        fails(denied, ErrorKind::Configuration, &["commit_with_watch", "nothing was written"]);
        let watching = Mode::Watch.connect(&url).await;
        open_accounts(&watching, [1]).await;
    }
}

#[tokio::test]
async fn consumers_do_not_block_a_server_that_answers_as_kvrocks_does() {
    const EVENTS: cas_core::Outbox<u64> = cas_core::Outbox::new("events");
    let server = Server::start().await;
    let proxy = Proxy::start(&server).await;
    let hello = Fault::Intercept("*2\r\n$7\r\nversion\r\n$5\r\n4.0.0\r\n");
    let _hello = proxy.always(move |it| (it.name() == "HELLO").then_some(hello));
    let store = Mode::Script.connect(&proxy.url()).await;
    let publishing = async {
        eventually("the consumer has polled", || async { proxy.count("XREAD") >= 3 }).await;
        assert_eq!(server.info("blocked_clients").await, Some(0));
        store.transaction(async |tx| tx.publish(&EVENTS, &7)).await.unwrap();
    };
    let mut consumer = store.consumer(&EVENTS, "group");
    let (delivery, ()) = tokio::join!(consumer.next(), publishing);
    assert_eq!(delivery.unwrap().message, 7);
}
