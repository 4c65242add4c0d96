//! Writes that wait for replicas.

use cas_core::{ErrorKind, Versioned};
use cas_tests::{Fault, Then, eventually};

use super::rig::*;

in_both_modes!(
    a_confirmed_write_is_on_the_replica,
    a_short_count_is_reported_and_the_write_stands,
    a_lost_reply_does_not_pass_for_replication,
    a_refusal_is_never_reported_as_committed,
    waiting_for_a_replica_stalls_no_other_call,
);

async fn a_confirmed_write_is_on_the_replica(mode: Mode) {
    let rig = Rig::with(mode, |builder| builder.replication_timeout(PATIENT)).await;
    let replica = rig.server.start_replica().await;
    let durable = rig.store.with_replicas(1);
    credit(&durable, 1).await.unwrap();
    increment(&durable, 1).await.unwrap();
    credit_all(&durable, &[1, 2]).await.unwrap();
    rig.server.kill();
    assert_eq!(hash(&replica, "account:1").await["balance"], "3");
}

async fn a_short_count_is_reported_and_the_write_stands(mode: Mode) {
    let Rig { store, .. } = &Rig::with(mode, |builder| builder.replication_timeout(BRIEF)).await;
    let durable = store.with_replicas(1);
    let writes = [
        credit(&durable, 1).await.map(drop),
        increment(&durable, 1).await.map(drop),
        credit_all(&durable, &[1, 2]).await,
    ];
    for write in writes {
        fails(write, ErrorKind::NotReplicated, &["0 of 1", "committed, but not replicated"]);
    }
    assert_eq!((balance(store, 1).await, balance(store, 2).await), (Some(3), Some(1)));
}

/// On a new connection, a `WAIT` that follows no write counts even a replica that is far behind.
async fn a_lost_reply_does_not_pass_for_replication(mode: Mode) {
    let rig = Rig::with(mode, |builder| builder.replication_timeout(BRIEF)).await;
    let replica = rig.server.start_replica().await;
    replica.pause();
    let trap = rig.proxy.once(commits_account_1, Fault::DropReply(Then::Cut));
    fails(credit(&rig.store.with_replicas(1), 1).await, ErrorKind::NotReplicated, &["0 of 1"]);
    assert_eq!((trap.times_fired(), balance(&rig.store, 1).await), (1, Some(1)));
}

async fn a_refusal_is_never_reported_as_committed(mode: Mode) {
    let Rig { store, .. } = &Rig::with(mode, |builder| builder.replication_timeout(BRIEF)).await;
    let accounts = store.with_replicas(1).repository::<Account>();
    let add = || accounts.increment(&1, Account::FIELDS.balance.plus(1).at_most(1));
    let (first, second) = tokio::join!(add(), add());
    let kinds = [first, second].map(|result| result.unwrap_err().kind());
    assert!(kinds.contains(&ErrorKind::NotReplicated), "{kinds:?}");
    assert!(kinds.contains(&ErrorKind::OutOfBounds), "{kinds:?}");
    assert_eq!(balance(store, 1).await, Some(1));
}

async fn waiting_for_a_replica_stalls_no_other_call(mode: Mode) {
    let rig = Rig::with(mode, |builder| builder.replication_timeout(PATIENT)).await;
    let replica = rig.server.start_replica().await;
    replica.pause();
    let durable = rig.store.with_replicas(1);
    let (waited, ()) = tokio::join!(credit(&durable, 1), async {
        let is_waiting = || async { rig.server.info("blocked_clients").await == Some(1) };
        eventually("the write waits", is_waiting).await;
        assert_eq!(credit(&rig.store, 2).await.unwrap(), 1);
        assert!(is_waiting().await);
        replica.resume();
    });
    assert_eq!(waited.unwrap(), 1);
}
