//! In `WATCH` mode the commits of a batch share a transaction, and still succeed or fail one by one.

use cas_core::ErrorKind;
use cas_tests::{Fault, Then};
use futures_util::future::join_all;

use super::rig::*;

const IDS: std::ops::Range<u64> = 100..140;

async fn rig() -> Rig {
    let rig = Rig::start(Mode::Watch).await;
    open_accounts(&rig.store, IDS).await;
    rig.proxy.reset_counts();
    rig
}

#[tokio::test]
async fn commits_share_a_transaction_that_a_lost_reply_does_not_repeat() {
    let Rig { proxy, store, .. } = &rig().await;
    let _trap = proxy.once(|it| it.is_commit(), Fault::DropReply(Then::Cut));
    for credited in join_all(IDS.map(|id| credit(store, id))).await {
        assert_eq!(credited.unwrap(), 1);
    }
    assert_eq!((proxy.count("EXEC"), store.stats().resends), (1, 40));
    assert_eq!(balance(store, 139).await, Some(1));
}

#[tokio::test]
async fn the_trouble_of_one_commit_is_not_that_of_the_others() {
    let Rig { server, store, rival, .. } = &rig().await;
    credit(rival, 110).await.unwrap();
    server.run(&["HSET", "account:120", "unmapped", "x"]).await;
    server.run(&["ACL", "SETUSER", "default", "resetkeys", "~_cas:*", "~account:1[^3]?"]).await;

    let accounts = store.repository::<Account>();
    for (id, credited) in IDS.zip(accounts.update_many(IDS, Account::credited).await) {
        if id >= 130 {
            fails(credited, ErrorKind::Rejected, &[&format!("account:{id}")]);
            continue;
        }
        let credited = credited.unwrap();
        assert_eq!(credited.value.balance, 1 + i64::from(id == 110));
        assert_eq!(Some(credited), accounts.get(&id).await.unwrap());
    }
}
