//! What redelivering costs, and reads that turn out too large or are never answered.

use std::collections::BTreeSet;

use cas_core::Outbox;
use cas_tests::{Fault, Server, Then};
use tokio::time::timeout;

use super::consumers::{HOUR, JOBS, next};
use super::rig::*;
use super::trimming::append;

const MIB: usize = 1 << 20;

/// Makes every pending message overdue.
async fn age(server: &Server) {
    let pending: Vec<(String, String, u64, u64)> =
        server.query(&["XPENDING", "jobs", "a", "-", "+", "100000"]).await;
    let mut claims = redis::pipe();
    for (id, owner, ..) in pending {
        claims.cmd("XCLAIM").arg(("jobs", "a", owner, 0, id, "IDLE", 7_200_000, "JUSTID")).ignore();
    }
    claims.exec_async(&mut server.connection().await).await.unwrap();
}

#[tokio::test]
async fn messages_come_again_in_batches_however_they_failed() {
    const COUNT: u64 = 5000;
    let Rig { server, proxy, store, .. } = &Rig::start(Mode::Script).await;
    append(server, COUNT).await;
    // First a process reads them all and dies. Then each job fails in one that lives.
    server.run(&["XGROUP", "CREATE", "jobs", "a", "0"]).await;
    server.run(&["XREADGROUP", "GROUP", "a", "dead", "STREAMS", "jobs", ">"]).await;
    for deliveries in [2, 3] {
        age(server).await;
        proxy.reset_counts();
        let mut consumer = store.consumer(&JOBS, "a").redeliver_after(HOUR);
        let mut missing = BTreeSet::from_iter(0..COUNT);
        while !missing.is_empty() {
            let delivery = next(&mut consumer).await;
            assert!(missing.remove(&delivery.message) && delivery.deliveries == deliveries);
        }
        consumer.close().await.unwrap();
        assert!(proxy.count("XCLAIM") < COUNT / 10, "{} claims", proxy.count("XCLAIM"));
    }
}

#[tokio::test]
async fn a_read_whose_reply_is_lost_costs_no_delivery_and_keeps_the_order() {
    let Rig { server, proxy, store, .. } = &Rig::start(Mode::Script).await;
    append(server, 1000).await;
    let mut consumer = store.consumer(&JOBS, "a").redeliver_after(HOUR);
    let mut losses = Vec::new();
    for job in 0..1000 {
        if job == 500 {
            // The second loss strikes as the messages of the first are taken again.
            let cut = Fault::DropReply(Then::Cut);
            losses.push(proxy.once(|it| it.name() == "XREADGROUP", cut));
            losses.push(proxy.once(|it| it.name() == "XCLAIM" && it.contains("reader"), cut));
        }
        let delivery = next(&mut consumer).await;
        assert_eq!((delivery.message, delivery.deliveries), (job, 1));
        delivery.ack().await.unwrap();
    }
    assert!(losses.iter().all(|loss| loss.times_fired() == 1));
}

#[tokio::test]
async fn reading_ahead_is_bounded_in_bytes() {
    const SMALL: usize = 2000;
    const LARGE: usize = 40;
    let Rig { server, store, .. } = &Rig::start(Mode::Script).await;
    let (files, mut appends) = (Outbox::<String>::new("jobs"), redis::pipe());
    let sizes = || [1].repeat(SMALL).into_iter().chain([2 * MIB].repeat(LARGE));
    for size in sizes() {
        appends.cmd("XADD").arg(("jobs", "*", "value", format!("\"{}\"", "x".repeat(size))));
    }
    appends.exec_async(&mut server.connection().await).await.unwrap();
    for deliveries in [1, 2] {
        let mut consumer = store.consumer(&files, "a").redeliver_after(HOUR);
        let mut large = 0;
        for (place, size) in sizes().enumerate() {
            let delivery = timeout(PATIENT, consumer.next()).await.unwrap().unwrap();
            assert_eq!(delivery.deliveries, deliveries);
            assert!(deliveries > 1 || delivery.message.len() == size, "{place} is out of order");
            large += usize::from(delivery.message.len() > 1);
            if large == 1 && delivery.message.len() > 1 {
                let in_hand = in_hand(server, &delivery.id()).await;
                assert!(in_hand <= 8, "{in_hand} large messages were read at once");
            }
        }
        assert_eq!(large, LARGE);
        consumer.close().await.unwrap();
        age(server).await;
    }
}

/// How many messages, from that of the delivery `id` on, a member has lately read and not given back.
async fn in_hand(server: &Server, id: &str) -> usize {
    let first = id.rsplit(':').next().unwrap();
    let pending: Vec<(String, String, u64, u64)> =
        server.query(&["XPENDING", "jobs", "a", first, "+", "1000"]).await;
    pending.iter().filter(|(_, _, idle, _)| *idle < HOUR.as_millis() as u64).count()
}
