//! Consumers beside other clients, and through the faults that only a real server has.

use std::time::Duration;

use cas_core::{Change, Consumer, Delivery, ErrorKind, Outbox, Result, StoreHandle};
use cas_tests::{Cluster, Fault, Request, Sentinels, Server, Then, eventually};
use futures_util::TryStreamExt;
use futures_util::future::{join, join_all};
use tokio::time::{sleep, timeout};

use super::acl::{assert_nothing_denied, documented};
use super::rig::*;

in_both_modes!(
    waiting_consumers_share_a_connection_and_do_not_poll,
    what_other_programs_do_to_entries_stops_no_consumer,
    a_lost_reply_neither_loses_a_message_nor_repeats_its_effect,
    a_delayed_message_and_its_consumer_outlive_a_restart,
    a_consumer_follows_its_partitions_to_other_nodes,
    a_full_server_can_be_emptied_by_consuming,
    the_documented_rule_is_enough_and_none_of_it_is_spare,
    a_user_who_lacks_one_command_never_gets_half_an_acknowledgement,
    the_keys_are_as_documented,
);

pub(super) static JOBS: Outbox<u64> = Outbox::new("jobs");
pub(super) const SOON: Duration = Duration::from_millis(1);
pub(super) const HOUR: Duration = Duration::from_secs(3600);

pub(super) async fn publish(store: &StoreHandle, delay: Duration, job: u64) {
    store.transaction(async |tx| tx.publish_after(delay, &JOBS, &job)).await.unwrap();
}

pub(super) async fn next(consumer: &mut Consumer<u64>) -> Delivery<u64> {
    timeout(PATIENT, consumer.next()).await.expect("a message comes").unwrap()
}

pub(super) async fn work(consumer: &mut Consumer<u64>) -> u64 {
    let delivery = next(consumer).await;
    delivery.ack().await.unwrap();
    delivery.message
}

async fn credit_for(store: &StoreHandle, id: u64, delivery: &Delivery<u64>) -> Result<()> {
    let credit = store.transaction(async |tx| {
        tx.modify(&id, |account: &mut Account| account.balance += 1).await?;
        tx.ack(delivery)
    });
    credit.await
}

pub(super) async fn blocked(server: &Server, clients: u32) {
    let is_so = || async { server.info("blocked_clients").await == Some(clients) };
    eventually("consumers wait", is_so).await;
}

pub(super) async fn length(server: &Server) -> u64 {
    server.query(&["XLEN", "jobs"]).await
}

async fn waiting_consumers_share_a_connection_and_do_not_poll(mode: Mode) {
    let Rig { server, proxy, store, rival } = &Rig::start(mode).await;
    let scope = |store: &StoreHandle, number: u64| store.scoped(&number.to_string()).unwrap();
    let wait = async |number| work(&mut scope(store, number).consumer(&JOBS, "a")).await;
    let wake = async {
        blocked(server, 1).await;
        eventually("the consumers are quiet", || async {
            proxy.reset_counts();
            sleep(Duration::from_millis(400)).await;
            ["XREAD", "XREADGROUP", "XINFO"].map(|name| proxy.count(name)) == [0; 3]
        })
        .await;
        assert_eq!(credit(store, 1).await.unwrap(), 1);
        for number in 0..40 {
            publish(&scope(rival, number), Duration::ZERO, number).await;
        }
    };
    let (jobs, ()) = join(join_all((0..40).map(wait)), wake).await;
    assert_eq!(jobs, Vec::from_iter(0..40));
    store.close().await;
    blocked(server, 0).await;
}

async fn what_other_programs_do_to_entries_stops_no_consumer(mode: Mode) {
    let Rig { server, store, .. } = &Rig::start(mode).await;
    server.run(&["XADD", "jobs", "1-0", "value", "1"]).await;
    next(&mut store.consumer(&JOBS, "a")).await;
    server.run(&["XDEL", "jobs", "1-0"]).await;
    server.run(&["XADD", "jobs", "2-0", "other", "field"]).await;
    server.run(&["XADD", "jobs", "3-0", "trace", "ab12", "value", "3"]).await;

    let mut consumer = store.consumer(&JOBS, "a").redeliver_after(SOON);
    assert_eq!(work(&mut consumer).await, 3);
    while consumer.backlog().await.unwrap().messages > 0 {
        assert!(timeout(BRIEF, consumer.next()).await.is_err());
    }
    let letters: Vec<_> = consumer.dead_letters().try_collect().await.unwrap();
    assert_eq!(letters.len(), 1);
    fails(letters[0].message.clone(), ErrorKind::Unreadable, &["no field `value`"]);

    server.run(&["FLUSHALL"]).await;
    publish(store, Duration::ZERO, 4).await;
    assert_eq!(work(&mut consumer).await, 4);
}

async fn a_lost_reply_neither_loses_a_message_nor_repeats_its_effect(mode: Mode) {
    let Rig { proxy, store, rival, .. } = &Rig::start(mode).await;
    let lose = |aim: fn(&Request) -> bool| proxy.once(aim, Fault::DropReply(Then::Cut));
    let release = lose(|it| it.is_commit() && it.contains("delayed:jobs"));
    let (read, commit) = (lose(|it| it.name() == "XREADGROUP"), lose(commits_account_1));
    publish(rival, SOON, 1).await;
    let mut consumer = store.consumer(&JOBS, "a").redeliver_after(HOUR);
    let delivery = next(&mut consumer).await;
    assert_eq!((delivery.message, delivery.deliveries), (1, 1));
    credit_for(store, 1, &delivery).await.unwrap();
    assert_eq!(balance(rival, 1).await, Some(1));

    let ack = proxy.once(|it| it.name() == "XACK", Fault::DropRequest(Then::Cut));
    publish(rival, Duration::ZERO, 2).await;
    assert_eq!(work(&mut consumer).await, 2);
    assert_eq!(consumer.backlog().await.unwrap().messages, 0);
    assert_eq!([release, read, commit, ack].map(|trap| trap.times_fired()), [1; 4]);
}

/// The two transactions share no entity, so only the guard can abort the first.
#[tokio::test]
async fn an_acknowledgement_just_before_the_exec_aborts_it() {
    for other in [Mode::Script, Mode::Watch] {
        let Rig { server, proxy, store, .. } = &Rig::start(Mode::Watch).await;
        let rival = &other.connect(&server.url()).await;
        publish(rival, Duration::ZERO, 1).await;
        let delivery = next(&mut rival.consumer(&JOBS, "a")).await;
        let exec = proxy.once(commits_account_1, Fault::StallRequest);
        let overtake = async {
            exec.fired().await;
            credit_for(rival, 2, &delivery).await.unwrap();
            exec.release();
        };
        let (late, ()) = join(credit_for(store, 1, &delivery), overtake).await;
        fails(late, ErrorKind::AlreadyAcknowledged, &["jobs"]);
        assert_eq!([balance(rival, 1).await, balance(rival, 2).await], [Some(0), Some(1)]);
    }
}

async fn a_delayed_message_and_its_consumer_outlive_a_restart(mode: Mode) {
    let server = Server::start_with(&["--appendonly", "yes", "--appendfsync", "always"]).await;
    let store = mode.connect(&server.url()).await;
    publish(&store, BRIEF, 1).await;
    server.kill();
    let mut consumer = store.consumer(&JOBS, "a");
    let restart = async {
        sleep(BRIEF).await;
        server.restart().await;
    };
    assert_eq!(join(work(&mut consumer), restart).await.0, 1);
}

#[tokio::test]
async fn a_waiting_consumer_follows_a_failover() {
    let sentinels = Sentinels::start().await;
    let store = Mode::Script.connect(&sentinels.url()).await;
    let mut consumer = store.consumer(&JOBS, "a");
    let fail_over = async {
        blocked(&sentinels.primary().await, 1).await;
        sentinels.kill_primary().await;
        publish(&store, SOON, 1).await;
    };
    assert_eq!(join(work(&mut consumer), fail_over).await.0, 1);
}

async fn a_consumer_follows_its_partitions_to_other_nodes(mode: Mode) {
    let cluster = Cluster::start().await;
    let builder = mode.builder(&cluster.url()).settings(patient().partitions(3));
    let store = builder.connect().await.unwrap();
    let mut consumer = store.consumer(&JOBS, "a");
    let open = async {
        let nodes = cluster.nodes();
        join_all(nodes.iter().map(|node| blocked(node, 1))).await;
        let slot = cluster.slot_of(store.outbox_keys(&JOBS)[0].as_str()).await;
        cluster.migrate(slot, &nodes[2]).await;
        for id in 0..30 {
            let mut open = |_| Change::write(Account::empty(id)).publish_after(SOON, &JOBS, &id);
            store.repository().apply(&id, &mut open).await.unwrap();
        }
    };
    let credit = async {
        for _ in 0..30 {
            let delivery = next(&mut consumer).await;
            credit_for(&store, delivery.message, &delivery).await.unwrap();
        }
    };
    join(credit, open).await;
    assert_eq!(join_all((0..30).map(|id| balance(&store, id))).await, [Some(1); 30]);
}

#[tokio::test]
async fn a_silent_shard_delays_no_other_partition() {
    let cluster = Cluster::start().await;
    let builder = Mode::Script.builder(&cluster.url()).settings(patient().partitions(3));
    let store = builder.connect().await.unwrap();
    let streams = store.outbox_keys(&JOBS);
    let mut nodes = Vec::new();
    for stream in &streams {
        nodes.push(cluster.primary_of(stream.as_str()).await);
        for _ in 0..10 {
            nodes.last().unwrap().run(&["XADD", stream.as_str(), "*", "value", "1"]).await;
        }
    }
    let (mut consumer, mut seen) = (store.consumer(&JOBS, "a"), Vec::new());
    let is_from_first = |id: &String| id.starts_with(streams[0].as_str());
    while !seen.iter().any(is_from_first) {
        seen.push(next(&mut consumer).await.id());
    }
    nodes[0].pause();
    let others = async {
        while seen.iter().filter(|id| !is_from_first(id)).count() < 20 {
            seen.push(next(&mut consumer).await.id());
        }
    };
    timeout(PATIENT / 2, others).await.expect("no request has to time out first");
}

async fn a_full_server_can_be_emptied_by_consuming(mode: Mode) {
    let Rig { server, store, .. } = &Rig::start(mode).await;
    let mut consumer = store.consumer(&JOBS, "a");
    consumer.join().await.unwrap();
    publish(store, Duration::ZERO, 1).await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    let delay = store.transaction(async |tx| tx.publish_after(HOUR, &JOBS, &2));
    fails(delay.await, ErrorKind::Rejected, &["memory is full"]);
    assert_eq!(work(&mut consumer).await, 1);
    consumer.close().await.unwrap();
    assert_eq!(length(server).await, 0);
}

#[tokio::test]
async fn a_full_server_still_moves_delayed_messages_and_dead_letters() {
    let Rig { server, store, .. } = &Rig::start(Mode::Script).await;
    publish(store, Duration::ZERO, 0).await;
    next(&mut store.consumer(&JOBS, "a")).await;
    publish(store, SOON, 1).await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    let mut consumer = store.consumer(&JOBS, "a").redeliver_after(BRIEF).max_deliveries(1);
    assert_eq!(work(&mut consumer).await, 1);
    while length(server).await > 0 {
        assert!(timeout(BRIEF, consumer.next()).await.is_err());
    }
    assert_eq!(consumer.backlog().await.unwrap().dead_letters, 1);
}

/// Restoring the schedule stands for a failover to a replica that had not seen the release.
#[tokio::test]
async fn a_delayed_message_keeps_its_id_if_it_is_released_again() {
    let Rig { server, store, .. } = &Rig::start(Mode::Script).await;
    publish(store, SOON, 1).await;
    let schedule = keys(server, "*delayed:jobs").await.remove(0);
    server.run(&["COPY", &schedule, "replica"]).await;
    let first = next(&mut store.consumer(&JOBS, "a")).await;
    server.run(&["RENAME", "replica", &schedule]).await;
    let again = next(&mut store.consumer(&JOBS, "a")).await;
    assert_eq!((again.id(), again.deliveries), (first.id(), 1));
}

async fn the_documented_rule_is_enough_and_none_of_it_is_spare(mode: Mode) {
    let commits = if mode == Mode::Script { "Script commits" } else { "`WATCH` commits" };
    let (basis, own) = (["Every store", commits, "Outbox"], ["Delayed messages", "Consumers"]);
    for less in ["", "-time"] {
        let server = Server::start().await;
        let rule = format!("{} {} {less}", documented(&basis), documented(&own));
        let builder = mode.builder(&add_user(&server, "app", &rule).await);
        let store = builder.settings(patient().namespace("shop")).connect().await.unwrap();
        let mut consumer = store.consumer(&JOBS, "a").redeliver_after(SOON).max_deliveries(1);
        assert!(timeout(BRIEF, consumer.next()).await.is_err());
        publish(&store, SOON, 1).await;
        next(&mut consumer).await;
        let letter = loop {
            assert!(timeout(BRIEF, consumer.next()).await.is_err());
            if let Some(letter) = consumer.dead_letters().try_next().await.unwrap() {
                break letter;
            }
        };
        assert!(letter.replay().await.unwrap());
        assert_eq!(work(&mut consumer).await, 1);
        consumer.delete_group().await.unwrap();
        if !less.is_empty() {
            continue;
        }
        assert_nothing_denied(&server).await;
        let stats: String = server.query(&["INFO", "commandstats"]).await;
        for command in documented(&own).split(' ').map(|word| &word[1..]) {
            // Redis 6.2 does not count subcommands.
            let names = [command, command.split('|').next().unwrap()];
            let is_used = names.iter().any(|name| stats.contains(&format!("cmdstat_{name}:")));
            let is_for_scripts = mode == Mode::Watch && command == "zcount";
            assert!(is_used || is_for_scripts, "{command} is allowed, but never used");
        }
    }
}

async fn a_user_who_lacks_one_command_never_gets_half_an_acknowledgement(mode: Mode) {
    let Rig { server, rival, .. } = &Rig::start(mode).await;
    publish(rival, Duration::ZERO, 1).await;
    let delivery = next(&mut rival.consumer(&JOBS, "a")).await;
    for command in ["xadd", "xack", "xpending", "zadd"] {
        let store =
            mode.connect(&add_user(server, "app", &format!("~* +@all -{command}")).await).await;
        let finish = store.transaction(async |tx| {
            tx.publish(&JOBS, &2)?;
            tx.ack(&delivery)?;
            tx.publish_after(HOUR, &JOBS, &3)?;
            tx.modify(&1, |account: &mut Account| account.balance += 1).await
        });
        fails(finish.await, ErrorKind::Rejected, &["denies"]);
        let backlog = rival.consumer(&JOBS, "a").backlog().await.unwrap();
        assert_eq!((backlog.messages, backlog.delayed), (1, 0), "without {command}");
    }
    credit_for(rival, 1, &delivery).await.unwrap();
    assert_eq!(balance(rival, 1).await, Some(1));

    for command in ["xread", "xinfo"] {
        let store =
            mode.connect(&add_user(server, "app", &format!("~* +@all -{command}")).await).await;
        fails(store.consumer(&JOBS, "a").next().await, ErrorKind::Rejected, &[command]);
    }
}

async fn the_keys_are_as_documented(mode: Mode) {
    let Rig { server, store, .. } = &Rig::start(mode).await;
    let (scope, mails) = (store.scoped("acme").unwrap(), Outbox::<u64>::new("mails:{x}"));
    server.run(&["XADD", "_scope:acme:mails:{x}", "5-0", "value", "6"]).await;
    scope.transaction(async |tx| tx.publish_after(HOUR, &mails, &77)).await.unwrap();
    let mut consumer = scope.consumer(&mails, "a:b").redeliver_after(BRIEF).max_deliveries(1);
    next(&mut consumer).await;
    while consumer.backlog().await.unwrap().dead_letters == 0 {
        assert!(timeout(BRIEF, consumer.next()).await.is_err());
    }

    let [bell, dead, delayed, joins] = ["bell", "dead:a%3Ab", "delayed", "joins"]
        .map(|kind| format!("_scope:acme:_cas:{kind}:mails:{{x}}"));
    assert_eq!(keys(server, "_scope:acme:_cas:*").await, [&*bell, &dead, &delayed, &joins]);
    assert!(expires(server, &bell).await && expires(server, &joins).await);
    let members: Vec<String> = server.query(&["ZRANGE", &delayed, "0", "-1"]).await;
    assert_eq!(&members[0][16..], "77");
    let letters: Vec<redis::Value> = server.query(&["XRANGE", &dead, "-", "+"]).await;
    let (_, fields): (String, Vec<String>) = redis::from_redis_value_ref(&letters[0]).unwrap();
    assert_eq!(fields[..7], ["value", "6", "_cas_id", "5-0", "_deliveries", "1", "_reason"]);
}
