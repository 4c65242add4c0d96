//! Errors whose text the store does not know, and replies that no script gives.

use cas_core::ErrorKind;
use cas_tests::{Cluster, Fault, Setup, eventually};

use crate::redis_store::rig::*;

in_both_modes!(a_strange_reply_sends_the_store_to_the_receipt);

const STRANGE: [&str; 6] = [
    "-no upstream host\r\n",
    "-ERR max requests limit exceeded\r\n",
    ":7\r\n",
    "+OK\r\n",
    "$20\r\nsixteen bytes and on\r\n",
    "*1\r\n$3\r\n\x7f\x7f\x7f\r\n",
];

async fn a_strange_reply_sends_the_store_to_the_receipt(mode: Mode) {
    let Rig { proxy, store, rival, .. } = &Rig::start(mode).await;
    // The last has the shape of what `EXEC` gives.
    let replies = &STRANGE[..if mode == Mode::Script { 6 } else { 5 }];
    let faults = replies.iter().flat_map(|&it| [Fault::Intercept(it), Fault::ReplaceReply(it)]);
    let mut sum = 0;
    for fault in faults {
        for by_closure in [true, false] {
            let trap = proxy.once(commits_account_1, fault);
            let added = if by_closure { credit(store, 1).await } else { increment(store, 1).await };
            sum += 1;
            assert_eq!((added.unwrap(), trap.times_fired()), (sum, 1), "{fault:?}");
        }
    }
    assert_eq!(balance(rival, 1).await, Some(sum));
}

#[tokio::test]
async fn an_error_that_a_script_raised_is_settled_by_the_keys_and_never_by_another_run() {
    let Rig { server, proxy, store, .. } = &Rig::start(Mode::Script).await;
    let raised = "-ERR user_script:1: not enough memory\r\n";
    let _before = proxy.once(commits_account_1, Fault::Intercept(raised));
    fails(
        credit(store, 1).await,
        ErrorKind::Rejected,
        &["not enough memory", "nothing was written"],
    );
    let _after = proxy.once(commits_account_1, Fault::ReplaceReply(raised));
    assert_eq!(credit(store, 1).await.unwrap(), 1);
    assert_eq!(store.stats().resends, 0);
    assert_eq!(hash(server, "account:1").await["balance"], "1");
}

#[tokio::test]
async fn a_cluster_that_is_down_but_allows_reads_leaves_nothing_in_doubt() {
    let setup = Setup::new().args(&["--cluster-allow-reads-when-down", "yes"]);
    let cluster = Cluster::launch(&setup, 0).await;
    let stores =
        [Mode::Script.connect(&cluster.url()).await, Mode::Watch.connect(&cluster.url()).await];
    open_accounts(&stores[0], [1]).await;
    let node = cluster.primary_of("account:1").await;
    let slot = if cluster.owner_of(0).await == node { "0" } else { "16383" };
    node.run(&["CONFIG", "SET", "cluster-require-full-coverage", "yes"]).await;
    node.run(&["CLUSTER", "DELSLOTS", slot]).await;
    eventually("the Cluster is down", || async {
        node.query::<String>(&["CLUSTER", "INFO"]).await.contains("cluster_state:fail")
    })
    .await;
    for store in &stores {
        assert_eq!(balance(store, 1).await, Some(0));
        let accounts = hasty(store).repository::<Account>();
        let error = accounts.put(Account::empty(1).credited()).await.unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout), "{error}");
    }
}
