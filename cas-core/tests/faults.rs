//! Faults that a test aims at one write of a `MemoryStore`.

use std::time::Duration;

use cas_core::{ErrorKind, Fault, MemoryStore, Outbox, Versioned};
use futures_util::future::join_all;
use tokio::time::Instant;

#[derive(Versioned, Clone, Debug)]
struct Account {
    id: u64,
}

#[derive(Versioned, Clone, Debug)]
struct Order {
    id: u64,
}

#[tokio::test(start_paused = true)]
async fn any_kind_of_error_ends_its_call_at_once() {
    use ErrorKind::*;
    let (store, began) = (MemoryStore::new(), Instant::now());
    let kinds = [
        NotFound,
        AlreadyExists,
        AlreadyAcknowledged,
        Duplicate,
        Conflict,
        OutOfBounds,
        InvalidInput,
        Unreadable,
        Configuration,
        Rejected,
        Unavailable,
        Timeout,
        Overloaded,
        Closed,
        OutcomeUnknown,
        NotReplicated,
    ];
    for (id, kind) in (0..).zip(kinds) {
        store.inject(Fault::Error(kind));
        let accounts = store.repository::<Account>();
        assert_eq!(accounts.put(Account { id }).await.unwrap_err().kind(), kind);
        assert_eq!(accounts.get(&id).await.unwrap().is_some(), kind == NotReplicated);
    }
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test]
async fn a_fault_waits_for_its_type_in_any_scope_and_in_a_transaction() {
    let store = MemoryStore::new();
    let tenant = store.scoped("acme").unwrap();
    store.inject(Fault::Error(ErrorKind::Rejected).at::<Order>().nth(2));
    store.inject(Fault::Error(ErrorKind::Timeout).nth(5));
    let mut kinds = Vec::new();
    for id in 0..3 {
        let account = tenant.repository().create(Account { id }).await.map(drop);
        let order = tenant.transaction(async |tx| tx.create(Order { id }).await).await;
        kinds.extend([account, order].map(|result| result.err().map(|error| error.kind())));
    }
    assert_eq!(
        kinds,
        [None, None, None, Some(ErrorKind::Rejected), Some(ErrorKind::Timeout), None]
    );
}

#[tokio::test]
async fn calls_that_share_a_commit_share_its_fault() {
    static NOTES: Outbox<u64> = Outbox::new("notes");
    let store = MemoryStore::new();
    store.repository().create(Account { id: 1 }).await.unwrap();
    store.inject(Fault::Error(ErrorKind::Rejected));
    let note = || {
        store.transaction(async |tx| {
            tx.get::<Account>(&1).await?;
            tx.publish(&NOTES, &1)
        })
    };
    let failed = join_all([note(), note(), note()]).await.iter().filter(|it| it.is_err()).count();
    assert!(failed > 0);
    assert_eq!(store.take_messages(&NOTES).unwrap().len(), 3 - failed);
}

#[tokio::test(start_paused = true)]
async fn an_aimed_outage_begins_at_its_write() {
    let (store, began, length) = (MemoryStore::new(), Instant::now(), Duration::from_secs(2));
    store.inject(Fault::Outage(length).nth(2));
    store.repository().create(Account { id: 1 }).await.unwrap();
    assert_eq!(began.elapsed(), Duration::ZERO);
    store.repository().create(Account { id: 2 }).await.unwrap();
    assert!(began.elapsed() >= length);
}
