//! What the server refuses, or holds in a wrong shape, harms only the call that meets it.

use cas_core::{ErrorKind, Result, StoreHandle};
use cas_tests::{Fault, Server};
use futures_util::future::join_all;

use super::rig::*;

in_both_modes!(
    a_bad_record_harms_no_one_else_in_the_batch,
    a_key_that_changes_type_before_the_commit_is_left_alone,
    a_denied_key_harms_no_one_else_in_the_batch,
    a_full_server_refuses_clearly_and_nothing_is_written,
);

/// Credits the accounts 1 to 5 at once, first with closures and then with increments.
async fn credit_five_twice(store: &StoreHandle) -> [Vec<Result<i64>>; 2] {
    [
        join_all((1..=5).map(|id| credit(store, id))).await,
        join_all((1..=5).map(|id| increment(store, id))).await,
    ]
}

async fn a_bad_record_harms_no_one_else_in_the_batch(mode: Mode) {
    let Rig { server, store, .. } = &Rig::start(mode).await;
    open_accounts(store, 3..=5).await;
    server.run(&["SET", "account:2", "text"]).await;
    server.run(&["HSET", "account:3", "balance", "classified"]).await;
    server.run(&["HSET", "account:4", "_version", "classified"]).await;
    let garbled = [hash(server, "account:3").await, hash(server, "account:4").await];

    for (results, sum) in credit_five_twice(store).await.into_iter().zip(1..) {
        for (id, culprit) in [(2, "WRONGTYPE"), (3, "balance"), (4, "_version")] {
            let key = format!("account:{id}");
            let error = fails(results[id - 1].clone(), ErrorKind::Unreadable, &[&key, culprit]);
            assert!(!format!("{error:?}").contains("classified"));
        }
        assert_eq!((results[0].clone().unwrap(), results[4].clone().unwrap()), (sum, sum));
    }
    assert_eq!(server.query::<String>(&["GET", "account:2"]).await, "text");
    assert_eq!([hash(server, "account:3").await, hash(server, "account:4").await], garbled);
}

async fn a_key_that_changes_type_before_the_commit_is_left_alone(mode: Mode) {
    let Rig { server, proxy, store, .. } = &Rig::start(mode).await;
    let trap = proxy.once(commits_account_1, Fault::StallRequest);
    let (result, ()) = tokio::join!(credit_all(store, &[1, 2]), async {
        trap.fired().await;
        server.run(&["SET", "account:2", "text"]).await;
        trap.release();
    });
    fails(result, ErrorKind::Unreadable, &["account:2", "WRONGTYPE"]);
    assert_eq!(balance(store, 1).await, Some(0));
}

async fn a_denied_key_harms_no_one_else_in_the_batch(mode: Mode) {
    let Rig { server, rival, .. } = &Rig::start(mode).await;
    open_accounts(rival, 3..=5).await;
    let store = mode.connect(&add_user(server, "app", "+@all ~_cas:* ~account:[^3]").await).await;
    for (mut results, sum) in credit_five_twice(&store).await.into_iter().zip(1..) {
        fails(results.remove(2), ErrorKind::Rejected, &["account:3", "NOPERM"]);
        assert_eq!(results.into_iter().collect::<Result<Vec<_>>>().unwrap(), [sum; 4]);
    }
    assert_eq!(balance(rival, 3).await, Some(0));
}

async fn limit_memory(server: &Server, bytes: &str) {
    server.run(&["CONFIG", "SET", "maxmemory", bytes]).await;
}

async fn a_full_server_refuses_clearly_and_nothing_is_written(mode: Mode) {
    // The rival has yet to open a receipt.
    let Rig { server, store, rival, .. } = &Rig::start(mode).await;
    limit_memory(server, "1").await;
    for store in [store, rival] {
        let refusals = [
            credit(store, 1).await.map(drop),
            increment(store, 1).await.map(drop),
            credit_all(store, &[1, 2]).await,
            store.repository().create(Account::empty(3)).await.map(drop),
        ];
        for refusal in refusals {
            fails(refusal, ErrorKind::Rejected, &["OOM", "nothing was written"]);
        }
    }
    assert_eq!(join_all([1, 2, 3].map(|id| balance(store, id))).await, [Some(0), Some(0), None]);
    limit_memory(server, "0").await;
    assert_eq!(credit(store, 1).await.unwrap(), 1);
}

#[tokio::test]
async fn a_full_server_still_deletes() {
    let Rig { server, store, rival, .. } = &Rig::start(Mode::Script).await;
    limit_memory(server, "1").await;
    assert!(store.repository::<Account>().delete(&1).await.unwrap());
    assert!(rival.repository::<Account>().delete(&2).await.unwrap());
    assert_eq!(keys(server, "account:*").await, [""; 0]);
}

#[tokio::test]
async fn a_full_server_still_deletes_after_a_conflict() {
    let Rig { server, proxy, store, rival } = &Rig::start(Mode::Script).await;
    let trap = proxy.once(commits_account_1, Fault::StallRequest);
    let accounts = store.repository::<Account>();
    let (deleted, ()) = tokio::join!(accounts.delete(&1), async {
        trap.fired().await;
        credit(rival, 1).await.unwrap();
        limit_memory(server, "1").await;
        trap.release();
    });
    assert!(deleted.unwrap());
}
