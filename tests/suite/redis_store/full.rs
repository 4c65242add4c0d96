//! A full server says that it is full, under every eviction policy, and still deletes.

use cas_core::ErrorKind;
use cas_tests::{Fault, Server, Then};
use futures_util::future::{join, join_all};

use super::rig::*;

in_both_modes!(a_server_that_evicts_receipts_at_once_says_that_it_is_full);

/// Those under which entities without a time to live stay.
const POLICIES: [&str; 5] =
    ["noeviction", "volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"];

async fn fill(server: &Server, policy: &str) {
    server.run(&["CONFIG", "SET", "maxmemory-policy", policy]).await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
}

async fn a_server_that_evicts_receipts_at_once_says_that_it_is_full(mode: Mode) {
    for policy in POLICIES.into_iter().chain(["allkeys-lru"]) {
        let Rig { server, store, rival, .. } = &Rig::start(mode).await;
        fill(server, policy).await;
        let mentions = ["memory is full", "nothing was written"];
        for store in [store, rival] {
            fails(store.repository().put(Account::empty(3)).await, ErrorKind::Rejected, &mentions);
            fails(store.health_check().await, ErrorKind::Rejected, &mentions);
        }
        if policy != "allkeys-lru" {
            fails(credit(store, 1).await, ErrorKind::Rejected, &mentions);
            fails(increment(store, 1).await, ErrorKind::Rejected, &mentions);
        }
    }
}

#[tokio::test]
async fn deletes_pass_and_take_no_writes_of_their_batch_with_them() {
    for policy in POLICIES {
        let Rig { server, store, .. } = &Rig::start(Mode::Script).await;
        open_accounts(store, 3..=20).await;
        let (accounts, files) = (store.repository::<Account>(), store.repository());
        files.create(File::of_size(1, 1 << 20)).await.unwrap();
        fill(server, policy).await;

        let mixed = store.transaction(async |tx| {
            tx.delete::<Account>(&1).await?;
            tx.modify(&2, |account: &mut Account| account.balance += 1).await
        });
        fails(mixed.await, ErrorKind::Rejected, &["memory is full"]);
        let delete_and_put = |id| {
            let accounts = &accounts;
            join(
                async move { accounts.delete(&id).await },
                accounts.create(Account::empty(100 + id)),
            )
        };
        for (deleted, created) in join_all((1..=20).map(delete_and_put)).await {
            assert!(deleted.unwrap(), "{policy}");
            fails(created, ErrorKind::Rejected, &["memory is full"]);
        }
        assert!(files.delete(&1).await.unwrap(), "{policy}");
        assert_eq!(keys(server, "[^_]*").await, [""; 0], "{policy}");
    }
}

#[tokio::test]
async fn a_delete_that_goes_without_a_receipt_is_never_sent_twice() {
    let Rig { server, proxy, store, .. } = &Rig::start(Mode::Script).await;
    fill(server, "volatile-lru").await;
    let _trap = proxy.once(|it| it.contains("without receipt!"), Fault::DropReply(Then::Cut));
    // A second sending would find nothing, and say that there was nothing to delete.
    fails(store.repository::<Account>().delete(&1).await, ErrorKind::OutcomeUnknown, &[]);
    assert_eq!(keys(server, "account:*").await, ["account:2"]);
}
