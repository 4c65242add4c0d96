//! What is removed from a stream, and what must never be.

use std::time::Duration;

use cas_core::{Consumer, ErrorKind, StoreHandle};
use cas_tests::{Fault, Request, Server, eventually};
use futures_util::future::join;
use redis::Value;
use tokio::time::timeout;

use super::acl::{assert_nothing_denied, documented};
use super::consumers::{JOBS, SOON, blocked, length, next, publish, work};
use super::rig::*;

in_both_modes!(
    the_groups_of_other_programs_keep_their_entries,
    a_publisher_trims_what_only_other_programs_read,
    a_running_group_misses_nothing_after_a_restart_without_data,
    a_group_that_is_created_during_a_trim_loses_nothing_to_it,
    a_failed_trim_ends_no_consumer,
    the_stream_of_another_program_is_refused_and_left_alone,
);

/// More than a stream keeps once they are acknowledged.
const MANY: u64 = 12_000;

/// Appends the messages from 0 up, as another program might.
pub(super) async fn append(server: &Server, count: u64) {
    let mut appends = redis::pipe();
    (0..count).for_each(|job| _ = appends.cmd("XADD").arg(("jobs", "*", "value", job)).ignore());
    appends.exec_async(&mut server.connection().await).await.unwrap();
}

async fn work_through(consumer: &mut Consumer<u64>, count: u64) {
    for job in 0..count {
        assert_eq!(work(consumer).await, job);
    }
}

/// Has another program's group read `count` entries, and acknowledge all but the last.
async fn read_as_another_program(server: &Server, count: &str) -> String {
    server.run(&["XGROUP", "CREATE", "jobs", "theirs", "0"]).await;
    let read = ["XREADGROUP", "GROUP", "theirs", "x", "COUNT", count, "STREAMS", "jobs", ">"];
    server.query::<Value>(&read).await;
    let mut pending: Vec<(String, String, u64, u64)> =
        server.query(&["XPENDING", "jobs", "theirs", "-", "+", count]).await;
    let (last, ..) = pending.pop().unwrap();
    let ids = pending.iter().map(|(id, ..)| id.as_str());
    server.run(&Vec::from_iter(["XACK", "jobs", "theirs"].into_iter().chain(ids))).await;
    last
}

async fn the_groups_of_other_programs_keep_their_entries(mode: Mode) {
    let Rig { server, store, .. } = &Rig::start(mode).await;
    append(server, 3).await;
    let pending = read_as_another_program(server, "2").await;
    let mut consumer = store.consumer(&JOBS, "ours");
    work_through(&mut consumer, 3).await;
    // A full server keeps nothing that has been acknowledged.
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    consumer.close().await.unwrap();
    assert_eq!(length(server).await, 2);

    let mut consumer = store.consumer(&JOBS, "ours");
    assert!(timeout(BRIEF, consumer.next()).await.is_err());
    server.run(&["XACK", "jobs", "theirs", &pending]).await;
    eventually("the entry is trimmed", || async { length(server).await == 1 }).await;
}

async fn a_publisher_trims_what_only_other_programs_read(mode: Mode) {
    let server = Server::start().await;
    let commits = if mode == Mode::Script { "Script commits" } else { "`WATCH` commits" };
    let rule = documented(&["Every store", commits, "Outbox", "Trimming by publishers"]);
    let store =
        mode.connect(&add_user(&server, "app", &format!("{rule} ~jobs ~_cas:*")).await).await;
    append(&server, MANY).await;
    read_as_another_program(&server, &MANY.to_string()).await;
    publish(&store, Duration::ZERO, 3).await;
    eventually("the oldest entries are gone", || async { length(&server).await < 10_200 }).await;
    assert_nothing_denied(&server).await;
}

async fn a_running_group_misses_nothing_after_a_restart_without_data(mode: Mode) {
    let Rig { server, proxy, store, rival } = &Rig::start(mode).await;
    let (mut first_back, mut last_back) = (rival.consumer(&JOBS, "a"), store.consumer(&JOBS, "b"));
    let idle = join(timeout(BRIEF, first_back.next()), timeout(BRIEF, last_back.next())).await;
    assert!(idle.0.is_err() && idle.1.is_err());
    blocked(server, 2).await;

    proxy.refuse_connections().await;
    proxy.kill_connections();
    server.kill();
    server.restart().await;
    assert_eq!(keys(server, "account:*").await, [""; 0]);
    append(server, MANY).await;
    work_through(&mut first_back, MANY).await;
    first_back.close().await.unwrap();
    proxy.heal().await;
    work_through(&mut last_back, MANY).await;
}

async fn a_group_that_is_created_during_a_trim_loses_nothing_to_it(mode: Mode) {
    let Rig { server, proxy, store, rival } = &Rig::start(mode).await;
    append(server, MANY).await;
    read_as_another_program(server, &MANY.to_string()).await;
    let is_removal =
        |it: &Request| it.contains("XTRIM") || it.commands().iter().any(|it| it.name() == "XTRIM");
    let removal = proxy.once(is_removal, Fault::StallRequest);
    publish(store, Duration::ZERO, MANY).await;
    removal.fired().await;

    let mut consumer = rival.consumer(&JOBS, "late");
    assert_eq!(work(&mut consumer).await, 0);
    consumer.close().await.unwrap();
    let ran = async || calls(server, if mode == Mode::Script { "eval" } else { "exec" }).await;
    let before = ran().await;
    removal.release();
    eventually("the trim has run", || async { ran().await != before }).await;
    assert_eq!(length(server).await, MANY + 1);
}

/// What the server's statistics say of `command`.
async fn calls(server: &Server, command: &str) -> Option<String> {
    let stats: String = server.query(&["INFO", "commandstats"]).await;
    stats.lines().find(|line| line.starts_with(&format!("cmdstat_{command}:"))).map(str::to_owned)
}

async fn a_failed_trim_ends_no_consumer(mode: Mode) {
    let server = Server::start().await;
    let store = mode.connect(&add_user(&server, "app", "~* +@all -xtrim").await).await;
    append(&server, MANY).await;
    let mut consumer = store.consumer(&JOBS, "a");
    work_through(&mut consumer, MANY).await;
    while server.query::<Vec<Value>>(&["ACL", "LOG"]).await.is_empty() {
        assert!(timeout(BRIEF, consumer.next()).await.is_err());
    }
    assert!(timeout(BRIEF, consumer.next()).await.is_err());
}

/// `XINFO` in a script hangs Dragonfly, and ElastiCache Serverless takes 3,999 arguments.
#[tokio::test]
async fn a_consumer_sends_nothing_that_a_hosted_server_cannot_take() {
    let Rig { server, proxy, store, .. } = &Rig::start(Mode::Script).await;
    let is_unfit = |request: &Request| {
        let is_long = request.commands().iter().any(|it| it.args().count() > 3999);
        is_long || request.name() == "EVAL" && request.contains("XINFO")
    };
    let unfit = proxy.once(is_unfit, Fault::DelayRequest(SOON));
    append(server, MANY).await;
    let (mut consumer, mut deliveries) = (store.consumer(&JOBS, "a"), Vec::new());
    for _ in 0..MANY {
        deliveries.push(next(&mut consumer).await);
    }
    futures_util::future::try_join_all(deliveries.iter().map(|it| it.ack())).await.unwrap();
    consumer.close().await.unwrap();
    assert!(length(server).await < MANY);
    assert_eq!(unfit.times_fired(), 0);
}

async fn the_stream_of_another_program_is_refused_and_left_alone(mode: Mode) {
    let Rig { server, store, .. } = &Rig::start(mode).await;
    let refusal = async |store: &StoreHandle| {
        let mut consumer = store.consumer(&JOBS, "a").redeliver_after(SOON);
        let next = timeout(PATIENT / 5, consumer.next()).await.expect("it gives an error");
        fails(next, ErrorKind::Unreadable, &["jobs", "another program's", "no field `value`"]);
        consumer.close().await.unwrap();
    };
    server.run(&["XADD", "jobs", "*", "subject", "b"]).await;
    let before: Vec<u8> = server.query(&["DUMP", "jobs"]).await;
    refusal(store).await;
    assert_eq!(server.query::<Vec<u8>>(&["DUMP", "jobs"]).await, before);

    // This time the group is there before the other program's first entry.
    server.run(&["DEL", "jobs"]).await;
    store.consumer(&JOBS, "a").join().await.unwrap();
    server.run(&["XADD", "jobs", "*", "subject", "b"]).await;
    refusal(store).await;
    assert_eq!((length(server).await, keys(server, "*:dead:*").await.len()), (1, 0));
}
