//! A lease lasts until its commit, whatever happens to the connection or the slot meanwhile.

use std::time::Duration;

use cas_core::{Error, ErrorKind, RetryPolicy, StoreHandle};
use cas_tests::{Cluster, Fault, Then};

use super::rig::*;

in_both_modes!(
    a_lock_outlasts_the_slow_commits_that_its_holder_waits_for,
    a_lease_moves_with_its_slot,
    a_lease_outlives_a_commit_that_did_not_get_through
);

/// A copy of `store` whose calls fail rather than wait for a turn.
fn impatient(store: &StoreHandle) -> StoreHandle {
    store.with_retry_policy(RetryPolicy::default().max_attempts(1).deadline(PATIENT))
}

async fn a_lease_moves_with_its_slot(mode: Mode) {
    let cluster = Cluster::start().await;
    let (store, rival) = (mode.connect(&cluster.url()).await, mode.connect(&cluster.url()).await);
    open_accounts(&store, [1]).await;
    let home = cluster.primary_of("account:1").await;
    let target = cluster.nodes().into_iter().find(|node| node.port() != home.port()).unwrap();
    let accounts = store.repository::<Account>();
    let locked = accounts.update_locked(&1, async |old| {
        cluster.migrate(cluster.slot_of("account:1").await, &target).await;
        fails(credit(&impatient(&rival), 1).await, ErrorKind::Conflict, &[]);
        Ok::<_, Error>(old.credited())
    });
    // A third store keeps trying while the holder finds out where its slot has gone.
    let third = mode.connect(&cluster.url()).await;
    let (locked, waited) = tokio::join!(locked, async {
        cas_tests::eventually("the slot has moved", || async {
            !keys(&target, "account:1").await.is_empty()
        })
        .await;
        credit(&third, 1).await
    });
    assert_eq!((locked.unwrap().value.balance, waited.unwrap()), (1, 2));
}

async fn a_lease_outlives_a_commit_that_did_not_get_through(mode: Mode) {
    let Rig { proxy, store, rival, .. } = &Rig::start(mode).await;
    let writes =
        |request: &cas_tests::Request| commits_account_1(request) && request.contains("balance");
    let trap = proxy.once_then_freeze(writes, Fault::Hold(Then::Cut));
    let accounts = store.repository::<Account>();
    let locked = accounts.update_locked(&1, async |old| Ok::<_, Error>(old.credited()));
    let (locked, ()) = tokio::join!(locked, async {
        trap.fired().await;
        fails(credit(&impatient(rival), 1).await, ErrorKind::Conflict, &[]);
        trap.release();
    });
    assert_eq!(locked.unwrap().value.balance, 1);
    // The commit has ended the lease, so the store need not be heard from again.
    proxy.black_hole();
    assert_eq!(credit(&impatient(rival), 1).await.unwrap(), 2);
}

async fn a_lock_outlasts_the_slow_commits_that_its_holder_waits_for(mode: Mode) {
    let Rig { proxy, store, .. } = &Rig::start(mode).await;
    proxy.set_latency(Duration::from_millis(150));
    let busy = async {
        loop {
            let store = store.clone();
            tokio::spawn(async move { credit(&store, 1).await });
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let accounts = store.repository::<Account>();
    let awaiting = async {
        credit(store, 1).await?;
        accounts.update_async(&1, async |old| Ok::<_, Error>(old.credited())).await
    };
    tokio::select! {
        () = busy => {}
        updated = awaiting => drop(updated.unwrap()),
    }
}
