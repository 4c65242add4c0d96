//! Strings on a server: beside redis-py, through lost replies, and under the documented ACL.

use cas_core::{ErrorKind, StoreHandle, Versioned};
use cas_tests::{Fault, Request, Server, Then};
use futures_util::future::{join, try_join_all};

use super::acl::{assert_nothing_denied, documented};
use super::interop::{finish, python, spawn};
use super::rig::*;

in_both_modes!(
    no_write_of_redis_py_is_lost_whether_or_not_it_watches,
    a_lost_reply_applies_a_write_once,
    equal_bytes_are_no_evidence_that_a_commit_was_not_applied,
    the_documented_rule_is_enough,
    a_full_server_refuses_a_batch_and_still_deletes,
);

#[derive(Versioned, Clone, Debug)]
#[versioned(string)]
struct Tally {
    #[versioned(skip)]
    id: u64,
    rust: u64,
    python: u64,
}

#[derive(Versioned, Clone, Debug)]
#[versioned(string, bincode)]
struct Blob {
    id: u64,
    text: String,
}

const FIRST: &str = r#"{"rust": 0, "python": 0, "note": "é"}"#;

async fn add_one(store: &StoreHandle) -> cas_core::Result<u64> {
    Ok(store.repository().modify(&1, |it: &mut Tally| it.rust += 1).await?.0.value.python)
}

async fn tally(store: &StoreHandle) -> Tally {
    store.repository().get(&1).await.unwrap().unwrap().value
}

async fn no_write_of_redis_py_is_lost_whether_or_not_it_watches(mode: Mode) {
    let server = Server::start().await;
    let store = mode.connect(&server.url()).await;
    for style in ["watch", "blind"] {
        server.run(&["SET", "tally:1", FIRST, "EX", "3600"]).await;
        let mut rival =
            spawn(python(include_str!("json_writer.py"), &server).args(["tally:1", style]));
        let (mut ours, mut seen) = (0, 0);
        while seen < 100 {
            assert!(rival.try_wait().unwrap().is_none(), "redis-py has failed");
            seen = try_join_all((0..8).map(|_| add_one(&store))).await.unwrap()[7];
            ours += 8;
            // A loop that watches has no turns, and needs a quiet moment.
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        let (theirs, stored) = (finish(rival), tally(&store).await);
        assert_eq!(stored.python.to_string(), theirs.trim());
        // A blind SET overwrites whatever was written since its GET.
        assert!(stored.rust == ours || style == "blind" && stored.rust < ours);
        assert!(expires(&server, "tally:1").await);
    }
}

fn commits_tally(request: &Request) -> bool {
    request.is_commit() && request.contains(r#""rust":2"#)
}

async fn a_lost_reply_applies_a_write_once(mode: Mode) {
    let Rig { server, proxy, store, .. } = Rig::start(mode).await;
    server.run(&["SET", "tally:1", FIRST]).await;
    add_one(&store).await.unwrap();
    let trap = proxy.once(commits_tally, Fault::DropReply(Then::Cut));
    join(add_one(&store), trap.fired()).await.0.unwrap();
    assert_eq!(tally(&store).await.rust, 2);
}

async fn equal_bytes_are_no_evidence_that_a_commit_was_not_applied(mode: Mode) {
    let Rig { server, proxy, store, .. } = Rig::start(mode).await;
    server.run(&["SET", "tally:1", FIRST]).await;
    add_one(&store).await.unwrap();
    let before: String = server.query(&["GET", "tally:1"]).await;
    let trap = proxy.once(commits_tally, Fault::StallReply);
    let undo = async {
        trap.fired().await;
        server.run(&["FLUSHALL"]).await;
        server.run(&["SET", "tally:1", &before]).await;
        proxy.kill_connections();
    };
    fails(join(add_one(&store), undo).await.0, ErrorKind::OutcomeUnknown, &["receipt"]);
    assert_eq!(tally(&store).await.rust, 1);
}

async fn the_documented_rule_is_enough(mode: Mode) {
    let server = Server::start().await;
    let commits = if mode == Mode::Script { "Script commits" } else { "`WATCH` commits" };
    let rule = documented(&["Every store", commits, "Large entities", "Strings"]);
    let has_msetex = server.try_query::<()>(&["MSETEX", "1", "a", "b"]).await.is_ok();
    let rule = if has_msetex { rule } else { rule.replace(" +msetex", "") };
    let url = add_user(&server, "app", &rule).await;
    let store = mode.builder(&url).settings(patient().namespace("shop").recent_records(0));
    let blobs = store.connect().await.unwrap().repository::<Blob>();
    for size in [10, 200_000] {
        blobs.put_many((0..20).map(|id| Blob { id, text: "x".repeat(size) })).await;
        for updated in blobs.update_many(0..20, |it| Blob { text: it.text + "y", ..it }).await {
            assert_eq!(updated.unwrap().value.text.len(), size + 1);
        }
    }
    assert_nothing_denied(&server).await;
    assert!(server.info::<String>("cmdstat_mget").await.is_some());
    assert_eq!(server.info::<String>("cmdstat_rename").await.is_some(), mode == Mode::Script);
    assert_eq!(keys(&server, "shop:_cas:receipt:*:*:*").await, [""; 0]);
}

async fn a_full_server_refuses_a_batch_and_still_deletes(mode: Mode) {
    let server = Server::start().await;
    let blobs = mode.connect(&server.url()).await.repository::<Blob>();
    let sizes = |id| if id < 20 { 1 } else { 200_000 };
    blobs.put_many((0..21).map(|id| Blob { id, text: "x".repeat(sizes(id)) })).await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    for ids in [0..20, 20..21] {
        for refused in blobs.update_many(ids, |it| Blob { text: it.text + "y", ..it }).await {
            fails(refused, ErrorKind::Rejected, &["memory is full"]);
        }
    }
    assert_eq!(blobs.get(&0).await.unwrap().unwrap().value.text, "x");
    if mode == Mode::Script {
        assert!(blobs.delete(&0).await.unwrap() && blobs.delete(&20).await.unwrap());
    }
}
