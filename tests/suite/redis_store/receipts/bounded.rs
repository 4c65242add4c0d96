//! Receipts follow the commits in flight, not their number.

use cas_core::ErrorKind;
use cas_tests::Server;

use super::*;

in_both_modes!(
    receipts_are_few_small_expiring_and_under_the_namespace,
    failing_commits_leave_no_receipts_behind,
);

async fn receipts_are_few_small_expiring_and_under_the_namespace(mode: Mode) {
    let server = Server::start().await;
    let builder = mode.builder(&server.url()).settings(patient().namespace("shop"));
    let accounts = builder.connect().await.unwrap().repository();
    for created in accounts.create_many((0..1000).map(Account::empty)).await {
        created.unwrap();
    }
    let receipts = keys(&server, "shop:_cas:receipt:*").await;
    assert!((1..=16).contains(&receipts.len()), "{receipts:?}");
    assert_eq!(server.query::<usize>(&["DBSIZE"]).await, 1000 + receipts.len());
    for receipt in receipts {
        assert!(expires(&server, &receipt).await);
        assert!(server.query::<usize>(&["MEMORY", "USAGE", &receipt]).await < 200);
    }
}

async fn failing_commits_leave_no_receipts_behind(mode: Mode) {
    let Rig { server, store, .. } = &Rig::start(mode).await;
    server.run(&["SET", EVENTS.name(), "not a stream"]).await;
    for _ in 0..20 {
        fails(Write::Publish.run(store).await, ErrorKind::Unreadable, &["events", "WRONGTYPE"]);
    }
    assert_eq!(keys(server, "_cas:*").await.len(), 1);
    assert_eq!(balance(store, 1).await, Some(0));
}
