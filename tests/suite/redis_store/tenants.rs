//! What is left on the server of a tenant that has been erased.

use std::time::Duration;

use cas_core::{Error, ErrorKind, Expiry, Outbox, Versioned};
use cas_tests::Server;
use futures_util::TryStreamExt;

use super::acl::{assert_nothing_denied, documented};
use super::rig::*;

in_both_modes!(no_byte_of_a_purged_scope_is_left, the_documented_rules_allow_workers_and_purges);

static MAILS: Outbox<String> = Outbox::new("mails");
const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Versioned, Clone, Debug)]
struct User {
    id: u64,
    #[versioned(unique)]
    email: String,
}

/// The keys whose name or content has `text` in it.
async fn keys_with(server: &Server, text: &str) -> Vec<String> {
    let mut found = Vec::new();
    for key in keys(server, "*").await {
        let dump: Option<Vec<u8>> = server.query(&["DUMP", &key]).await;
        if key.contains(text) || String::from_utf8_lossy(&dump.unwrap_or_default()).contains(text) {
            found.push(key);
        }
    }
    found
}

async fn no_byte_of_a_purged_scope_is_left(mode: Mode) {
    let server = Server::start().await;
    server.run(&["CONFIG", "SET", "rdbcompression", "no"]).await;
    let (store, email) = (mode.connect(&server.url()).await, || String::from("ada@secret.example"));
    let tenant = store.scoped("secret").unwrap();
    let users = tenant.repository::<User>().with_expiry(Expiry::After(DAY));
    users.create(User { id: 1, email: email() }).await.unwrap();
    server.run(&["HSET", "_scope:secret:user:1", "unknown", &email()]).await;
    let mail = tenant.transaction_once(email(), async |tx| {
        tx.publish(&MAILS, &email())?;
        tx.publish_after(DAY, &MAILS, &email()).map(|()| email())
    });
    mail.await.unwrap();
    // A store that has died leaves its turn, and a receipt that quotes the entry of a rival.
    server.run(&["HSET", "_cas:turns:{3560}", "_scope:secret:user:9", "1 1 0 0 0"]).await;
    let rival = mode.connect(&server.url()).await.scoped("secret").unwrap();
    fails(
        rival.repository().create(User { id: 2, email: email() }).await,
        ErrorKind::Duplicate,
        &[],
    );
    assert!(keys_with(&server, "secret").await.len() >= 8);

    mode.connect(&server.url()).await.scoped("secret").unwrap().purge().await.unwrap();
    assert_eq!(keys_with(&server, "secret").await, [""; 0]);
    rival.repository().create(User { id: 2, email: email() }).await.unwrap();
}

async fn the_documented_rules_allow_workers_and_purges(mode: Mode) {
    let server = Server::start().await;
    let commits = if mode == Mode::Script { "Script commits" } else { "`WATCH` commits" };
    let rows =
        ["Outbox", "Delayed messages", "Consumers", "Indexes", "`scan`, `migrate`", "`purge`"];
    let rule = documented(&[&["Every store", commits], &rows[..]].concat());
    let builder = mode.builder(&add_user(&server, "app", &rule).await);
    let store = builder.settings(patient().namespace("shop")).connect().await.unwrap();
    let (tenant, now) = (store.scoped("acme").unwrap(), std::time::SystemTime::now());
    let users = tenant.repository().with_expiry(Expiry::At(now + DAY));
    users.create(User { id: 1, email: "ada@example.org".into() }).await.unwrap();
    tenant.transaction(async |tx| tx.publish_at(now, &MAILS, &"Hello".into())).await.unwrap();

    let (stop, worker) = (tokio::sync::Notify::new(), tenant.consumer(&MAILS, "mailer"));
    let worker = worker.in_order().backoff(Duration::ZERO).max_deliveries(2);
    let failing = worker.run_until(stop.notified(), 1, async |delivery| {
        (delivery.deliveries == 2).then(|| stop.notify_one());
        Err::<(), _>(Error::new(ErrorKind::Rejected, "no"))
    });
    failing.await.unwrap();
    assert_eq!(tenant.backlog(&MAILS, "mailer").await.unwrap().dead_letters, 1);
    tenant.purge().await.unwrap();
    assert_eq!(store.scopes().try_next().await.unwrap(), None);
    assert_nothing_denied(&server).await;
}
