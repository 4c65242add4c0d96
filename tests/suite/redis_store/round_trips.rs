//! Which calls go without a read.

use cas_core::{Error, ErrorKind, Versioned};

use super::rig::*;

#[tokio::test]
async fn creates_increments_and_conditional_deletes_read_nothing() {
    let Rig { proxy, store, .. } = &Rig::start(Mode::Script).await;
    let on_connecting = proxy.count("HGETALL");
    open_accounts(store, [100]).await;
    assert_eq!(increment(store, 100).await.unwrap(), 1);
    let accounts = store.repository::<Account>();
    let created = accounts.create(Account::empty(101)).await.unwrap();
    accounts.delete_if(&101, &created.version).await.unwrap();
    assert_eq!(proxy.count("HGETALL"), on_connecting);
}

#[tokio::test]
async fn a_recent_record_spares_an_update_its_read_but_answers_nothing_by_itself() {
    let Rig { proxy, store, rival, .. } = &Rig::start(Mode::Script).await;
    let on_connecting = proxy.count("HGETALL");
    open_accounts(store, [100]).await;
    assert_eq!(credit(store, 100).await.unwrap(), 1);
    assert_eq!(credit(rival, 100).await.unwrap(), 2);
    assert_eq!(credit(store, 100).await.unwrap(), 3);
    assert_eq!(proxy.count("HGETALL"), on_connecting);

    assert_eq!(credit(rival, 100).await.unwrap(), 4);
    assert_eq!(balance(store, 100).await, Some(4));
    let refuse =
        |old: Account| Err(Error::new(ErrorKind::OutOfBounds, format!("saw {}", old.balance)));
    fails(
        store.repository().try_update_with(&100, refuse).await,
        ErrorKind::OutOfBounds,
        &["saw 4"],
    );
}

#[tokio::test]
async fn once_a_type_is_swapped_a_get_spares_the_swap_its_read() {
    let Rig { proxy, rival, store, .. } = &Rig::start(Mode::Script).await;
    open_accounts(rival, [100, 101]).await;
    let accounts = store.repository::<Account>();
    for (id, reads) in [(100, 2), (101, 1)] {
        proxy.reset_counts();
        let read = accounts.get(&id).await.unwrap().unwrap();
        accounts.compare_and_swap(&read.version, read.value.credited()).await.unwrap();
        assert_eq!(proxy.count("HGETALL"), reads);
    }
}

#[tokio::test]
async fn increments_that_may_create_share_a_request() {
    let Rig { store, .. } = &Rig::start(Mode::Script).await;
    let accounts = store.repository::<Account>();
    let add =
        |_| accounts.increment(&9, Account::FIELDS.balance.plus(1).or_create(Account::empty(9)));
    let sums = futures_util::future::try_join_all((0..20).map(add)).await.unwrap();
    assert_eq!(sums.iter().map(|sum| sum.value).sum::<i64>(), 210);
    assert!(accounts.stats().merged_calls > 0, "{:?}", accounts.stats());
}
