//! Where Dragonfly differs from Redis, as its source has it: a memory check at each write of a script,
//! other words for a full server, and a cap on expiries.

use std::time::Duration;

use cas_core::{ErrorKind, Expiry, Outbox, Versioned};
use cas_tests::{Fault, Gateway, Routing, Then};

use super::rig::*;

in_both_modes!(a_full_server_is_known_by_its_words, an_expiry_that_would_be_cut_short_is_refused);

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

async fn imitation() -> (Rig, Gateway) {
    let rig = Rig::start(Mode::Script).await;
    let (shards, prelude) = (std::slice::from_ref(&rig.server), include_str!("dragonfly.lua"));
    let gateway = Gateway::with_script_prelude(shards, Routing::ByFirstKey, prelude);
    rig.proxy.point_at(gateway.address());
    assert_eq!(balance(&rig.store, 1).await, Some(0));
    (rig, gateway)
}

async fn a_full_server_is_known_by_its_words(mode: Mode) {
    let Rig { proxy, store, .. } = &Rig::start(mode).await;
    let full = Fault::Intercept("-ERR Out of memory\r\n");
    let _trap = proxy.always(move |it| (it.is_commit() || it.name() == "SET").then_some(full));
    fails(credit(store, 1).await, ErrorKind::Rejected, &["memory is full"]);
}

#[tokio::test]
async fn a_full_server_applies_no_part_of_a_commit() {
    let (Rig { server, store, .. }, _gateway) = &imitation().await;
    server.run(&["SET", "room", "0"]).await;
    for (deleted, changed) in [(1, 2), (2, 1)] {
        let mixed = store.transaction(async |tx| {
            tx.delete::<Account>(&deleted).await?;
            tx.modify(&changed, |account: &mut Account| account.balance += 1).await
        });
        fails(mixed.await, ErrorKind::Rejected, &["memory is full"]);
    }
    assert_eq!(keys(server, "account:*").await, ["account:1", "account:2"]);
}

#[tokio::test]
async fn a_full_server_applies_no_part_of_an_acknowledgement() {
    const CLOSED: Outbox<u64> = Outbox::new("closed");
    let (Rig { server, store, rival, .. }, _gateway) = &imitation().await;
    rival.transaction(async |tx| tx.publish(&CLOSED, &1)).await.unwrap();
    let delivery = rival.consumer(&CLOSED, "closer").next().await.unwrap();
    server.run(&["SET", "room", "0"]).await;
    let closing = store.transaction(async |tx| {
        tx.delete::<Account>(&delivery.message).await?;
        tx.ack(&delivery)
    });
    fails(closing.await, ErrorKind::Rejected, &["memory is full"]);
    assert_eq!(balance(store, 1).await, Some(0));
}

#[tokio::test]
async fn a_commit_that_leaves_no_room_for_its_receipt_is_not_applied_twice() {
    let (Rig { server, proxy, store, .. }, _gateway) = &imitation().await;
    server.run(&["SET", "room", "1"]).await;
    let lost = proxy.once_then_freeze(|it| it.name() == "EVAL", Fault::DropReply(Then::Cut));
    let (credited, ()) = tokio::join!(credit(store, 1), async {
        lost.fired().await;
        assert_eq!(hash(server, "account:1").await["balance"], "1");
        server.run(&["DEL", "room"]).await;
        lost.release();
    });
    assert_eq!(credited.unwrap(), 1);
}

#[tokio::test]
async fn the_clock_is_not_read_off_an_expiry_that_was_cut_short() {
    let (Rig { server, proxy, .. }, _gateway) = &imitation().await;
    server.run(&["ACL", "SETUSER", "default", "-time"]).await;
    let accounts = Mode::Script.connect(&proxy.url()).await.repository();
    fails(accounts.create(Account::empty(3)).await, ErrorKind::Rejected, &["'time'"]);
}

async fn an_expiry_that_would_be_cut_short_is_refused(mode: Mode) {
    let Rig { server, proxy, store, rival } = &Rig::start(mode).await;
    let capped = Fault::ReplaceReply(":268435455000\r\n");
    let _trap = proxy.always(move |it| (it.name() == "PTTL").then_some(capped));
    let lasting = |years| store.repository::<Account>().with_expiry(Expiry::After(years * YEAR));
    let (too_long, long) = (lasting(10), lasting(8));
    let (refused, put) = tokio::join!(too_long.put(Account::empty(1)), long.put(Account::empty(2)));
    fails(refused, ErrorKind::Rejected, &["expire"]);
    let increment = too_long.increment(&1, Account::FIELDS.balance.plus(1));
    fails(increment.await, ErrorKind::Rejected, &["expire"]);
    put.unwrap();
    assert!(!expires(server, "account:1").await && expires(server, "account:2").await);

    let accounts = rival.repository().with_expiry(Expiry::After(100 * YEAR));
    accounts.put(Account::empty(1)).await.unwrap();
}
