//! The ACL rules in `docs/production.md` are enough, and none of them is spare.

use std::collections::HashMap;
use std::time::Duration;

use cas_core::{Change, Error, ErrorKind, Expiry, Outbox, Result, StoreHandle, Versioned};
use cas_tests::{Fault, Proxy, Server, Then};
use futures_util::TryStreamExt;

use super::rig::*;

in_both_modes!(
    the_documented_rule_allows_everything_and_nothing_more,
    a_user_who_lacks_one_command_never_gets_half_a_commit,
    denied_helper_keys_are_named,
);

const EVENTS: Outbox<u64> = Outbox::new("events");
const HOUR: Expiry = Expiry::After(Duration::from_secs(3600));

#[derive(Versioned, Clone, Debug)]
#[versioned(prefix = "note")]
struct Note {
    id: u64,
    text: Option<String>,
}

#[derive(Versioned, Clone)]
#[versioned(prefix = "note")]
struct Flagged {
    id: u64,
    #[versioned(default)]
    flagged: bool,
}

/// The rules in the rows of the page's table that have these headings.
pub fn documented(rows: &[&str]) -> String {
    let page = include_str!("../../../docs/production.md");
    let (_, page) = page.split_once("## ACL").unwrap();
    let rule = |row: &&str| {
        let (_, rest) = page.split_once(&format!("\n| {row} | `")).expect(row);
        rest.split('`').next().unwrap().replace("\\|", "|")
    };
    rows.iter().map(rule).collect::<Vec<_>>().join(" ")
}

/// Checks that the server has denied nothing but the client's optional introduction of itself.
pub async fn assert_nothing_denied(server: &Server) {
    let log: Vec<HashMap<String, redis::Value>> = server.query(&["ACL", "LOG"]).await;
    for entry in log {
        let object: String = redis::from_redis_value_ref(&entry["object"]).unwrap();
        assert!(object.starts_with("client"), "{object} was denied");
    }
}

async fn write_notes(store: &StoreHandle) {
    let notes = store.repository().with_expiry(HOUR);
    for id in 1..=4 {
        notes.put(Note { id, text: Some("text".into()) }).await.unwrap();
    }
}

/// One commit that needs every write command.
async fn rewrite_notes(store: &StoreHandle) -> Result<()> {
    let rewrite = store.transaction(async |tx| {
        tx.apply(&1, |_| Change::write(Note { id: 1, text: None }).expire(HOUR)).await?;
        tx.apply(&2, |_| Change::<Note>::keep().expire(Expiry::Never)).await?;
        tx.delete::<Note>(&3).await?;
        tx.delete::<Note>(&4).await?;
        tx.create(Note { id: 4, text: None }).await?;
        tx.publish(&EVENTS, &1)
    });
    rewrite.await
}

async fn the_documented_rule_allows_everything_and_nothing_more(mode: Mode) {
    let server = Server::start().await;
    let _replica = server.start_replica().await;
    let proxy = Proxy::start(&server).await;
    let commits = if mode == Mode::Script { "Script commits" } else { "`WATCH` commits" };
    let rule = documented(&[
        "Every store",
        commits,
        "Outbox",
        "`scan`, `migrate`",
        "Replicas",
        "Database",
    ]);
    add_user(&server, "app", &rule).await;
    server.run(&["CONFIG", "RESETSTAT"]).await;
    let builder = mode.builder(&format!("redis://app:secret@{}/1", proxy.address()));
    let builder = builder.settings(patient().namespace("shop")).replication_timeout(PATIENT);
    let store = builder.connect().await.unwrap();

    store.health_check().await.unwrap();
    write_notes(&store).await;
    rewrite_notes(&store).await.unwrap();
    open_accounts(&store, [1]).await;
    let accounts = store.repository::<Account>();
    accounts.update_locked(&1, async |old| Ok::<_, Error>(old.credited())).await.unwrap();
    increment(&store, 1).await.unwrap();
    let _trap = proxy.once(|r| r.is_commit() && r.contains("balance"), Fault::DropReply(Then::Cut));
    assert_eq!(credit(&store.with_replicas(1), 1).await.unwrap(), 3);
    accounts.inspect(&1).await.unwrap().unwrap();
    assert_eq!(accounts.scan().try_collect::<Vec<_>>().await.unwrap().len(), 1);
    let tenant = store.scoped("acme").unwrap();
    write_notes(&tenant).await;
    assert_eq!(tenant.repository::<Flagged>().migrate().await.unwrap().rewritten, 4);

    assert_nothing_denied(&server).await;
    for command in rule.split(' ').filter_map(|word| word.strip_prefix('+')) {
        let calls = server.info::<String>(&format!("cmdstat_{command}")).await;
        assert!(calls.is_some(), "{command} is allowed, but never used");
    }
}

async fn a_user_who_lacks_one_command_never_gets_half_a_commit(mode: Mode) {
    let server = Server::start().await;
    let admin = mode.connect(&server.url()).await;
    write_notes(&admin).await;
    let snapshot = async || {
        let mut notes = Vec::new();
        for key in keys(&server, "[^_]*").await {
            notes.push((hash(&server, &key).await, expires(&server, &key).await));
        }
        notes
    };
    let before = snapshot().await;
    let own = if mode == Mode::Script { "get" } else { "watch multi exec" };
    for command in "hset hdel del pexpire persist set xadd".split(' ').chain(own.split(' ')) {
        let url = add_user(&server, "app", &format!("~* +@all -{command}")).await;
        let store = mode.connect(&url).await;
        // The first refusal must leave nothing that confuses the second.
        for _ in 0..2 {
            let error = rewrite_notes(&store).await.expect_err(command);
            assert_eq!(error.kind(), ErrorKind::Rejected, "without {command}: {error}");
        }
        assert_eq!(snapshot().await, before, "without {command}");
        for helper in keys(&server, "_cas:*").await {
            assert!(expires(&server, &helper).await, "without {command}, {helper} stays for ever");
        }
    }
}

async fn denied_helper_keys_are_named(mode: Mode) {
    let server = Server::start().await;
    let store = mode.connect(&add_user(&server, "app", "+@all ~account:*").await).await;
    fails(store.repository().create(Account::empty(1)).await, ErrorKind::Rejected, &["_cas:*"]);
}
