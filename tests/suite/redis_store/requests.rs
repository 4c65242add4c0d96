//! Request keys where replies are lost, replicas lag and memory is full.

use cas_core::{ErrorKind, Result, StoreHandle};
use cas_tests::{Cluster, Fault, Server, Then};

use super::rig::*;

in_both_modes!(
    a_repeat_settles_an_unknown_outcome,
    a_repeat_is_answered_only_once_the_replicas_have_the_result,
    a_full_server_answers_repeats,
);

pub async fn credit_once(store: &StoreHandle, request: &str) -> Result<i64> {
    let credit = |account: &mut Account| {
        account.balance += 1;
        account.balance
    };
    store.transaction_once(request, async |tx| tx.modify(&1, credit).await).await
}

/// The time until the record under `key` lapses, by the one list that has it.
async fn seconds_left(server: &Server, key: &str) -> u64 {
    let (now, _): (u64, u64) = server.query(&["TIME"]).await;
    for list in keys(server, "_cas:lapses:*").await {
        if let Some(due) = server.query::<Option<u64>>(&["ZSCORE", &list, key]).await {
            return due / 1000 - now;
        }
    }
    panic!("{key} is in no list");
}

async fn a_repeat_settles_an_unknown_outcome(mode: Mode) {
    let Rig { proxy, store, rival, .. } = &Rig::start(mode).await;
    let _trap = proxy.once(commits_account_1, Fault::DropReply(Then::Silence));
    fails(credit_once(&hasty(store), "pay").await, ErrorKind::OutcomeUnknown, &[]);
    assert_eq!(credit_once(rival, "pay").await.unwrap(), 1);
    assert_eq!(balance(rival, 1).await, Some(1));
}

async fn a_repeat_is_answered_only_once_the_replicas_have_the_result(mode: Mode) {
    let server = Server::start().await;
    let builder = mode.builder(&server.url());
    let store = builder.clone().replication_timeout(BRIEF).connect().await.unwrap();
    open_accounts(&store, [1]).await;
    for _ in 0..2 {
        fails(credit_once(&store.with_replicas(1), "pay").await, ErrorKind::NotReplicated, &[]);
    }
    let _replica = server.start_replica().await;
    let store = builder.replication_timeout(PATIENT).connect().await.unwrap();
    assert_eq!(credit_once(&store.with_replicas(1), "pay").await.unwrap(), 1);
    assert!(seconds_left(&server, "_cas:request:pay").await > 86_000);
}

async fn a_full_server_answers_repeats(mode: Mode) {
    let Rig { server, store, rival, .. } = &Rig::start(mode).await;
    credit_once(store, "pay").await.unwrap();
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert_eq!(credit_once(rival, "pay").await.unwrap(), 1);
    fails(credit_once(rival, "another").await, ErrorKind::Rejected, &["full"]);
}

#[tokio::test]
async fn on_a_cluster_the_result_is_beside_the_entity_and_its_pointer_outlives_it() {
    let cluster = Cluster::start().await;
    let store = Mode::Script.connect(&cluster.url()).await;
    open_accounts(&store, [1]).await;
    credit_once(&store, "pay:{1}").await.unwrap();

    let home = "_cas:request:pay%3A%7B1%7D";
    let (first, second) = (cluster.primary_of(home).await, cluster.primary_of("account:1").await);
    let target = &hash(&first, home).await["at"];
    assert_eq!(cluster.slot_of(target).await, cluster.slot_of("account:1").await);
    assert_eq!(hash(&second, target).await["result"], "1");
    let result_left = seconds_left(&second, target).await;
    assert!((86_000..=86_401).contains(&result_left));
    assert!(seconds_left(&first, home).await > result_left);
}

#[tokio::test]
async fn a_repeat_that_would_refuse_finds_a_result_whose_pointer_was_lost() {
    let cluster = Cluster::start().await;
    let store = Mode::Script.connect(&cluster.url()).await;
    let open = async |store: &StoreHandle| {
        store.transaction_once("open", async |tx| tx.create(Account::empty(1)).await).await
    };
    open(&store).await.unwrap();
    let home = "_cas:request:open";
    assert_eq!(cluster.primary_of(home).await.query::<u8>(&["DEL", home]).await, 1);
    open(&Mode::Script.connect(&cluster.url()).await.into()).await.unwrap();
}
