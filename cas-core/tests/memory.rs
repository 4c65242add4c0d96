//! What only `MemoryStore` does: staged faults, and time that follows Tokio's clock.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use cas_core::{
    Change, Error, ErrorKind, Fault, MemoryStore, Outbox, Record, Repo, Repository, Result,
    RetryPolicy, Versioned,
};
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, advance, sleep};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Versioned, Clone, Debug)]
#[versioned(ttl = "30m")]
struct Page {
    id: u64,
    views: u32,
}

async fn store_with_a_page() -> Result<(MemoryStore, Repo<Page>)> {
    let store = MemoryStore::new();
    let pages = store.repository();
    pages.create(Page { id: 1, views: 0 }).await?;
    Ok((store, pages))
}

/// Adds a view, and says how often its closure ran.
async fn view(pages: &Repo<Page>) -> Result<u32> {
    let mut runs = 0;
    pages.modify(&1, |page| (page.views, runs) = (page.views + 1, runs + 1)).await?;
    Ok(runs)
}

async fn views(pages: &Repo<Page>) -> Result<Option<u32>> {
    Ok(pages.get(&1).await?.map(|page| page.value.views))
}

#[tokio::test(start_paused = true)]
async fn each_injected_conflict_costs_the_next_write_one_run() -> Result<()> {
    let (store, pages) = store_with_a_page().await?;
    store.inject(Fault::Conflict);
    store.inject(Fault::Conflict);
    pages.update_with(&1, |unchanged| unchanged).await?;
    assert_eq!((view(&pages).await?, view(&pages).await?), (3, 1));
    assert_eq!(views(&pages).await?, Some(2));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_injected_conflict_reruns_a_transaction_but_no_locked_closure() -> Result<()> {
    let (store, pages) = store_with_a_page().await?;
    store.inject(Fault::Conflict);
    let runs = AtomicU32::new(0);
    let transaction = store.transaction(async |tx| {
        runs.fetch_add(1, SeqCst);
        tx.modify(&1, |page: &mut Page| page.views += 1).await
    });
    transaction.await?;
    store.inject(Fault::Conflict);
    pages
        .update_locked(&1, async |old| Ok::<_, Error>(Page { views: old.views + 1, ..old }))
        .await?;
    assert_eq!((runs.into_inner(), views(&pages).await?), (2, Some(2)));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_policy_of_five_tries_backs_off_four_times() -> Result<()> {
    let (store, pages) = store_with_a_page().await?;
    let policy = RetryPolicy::default().backoff(SECOND / 100, SECOND / 5).max_attempts(5);
    (0..5).for_each(|_| store.inject(Fault::Conflict));
    let began = Instant::now();
    let error = view(&pages.with_retry_policy(policy)).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_written()), (ErrorKind::Conflict, false));
    // 10 + 20 + 40 + 80 ms, less up to half for jitter.
    assert!((75..=154).contains(&began.elapsed().as_millis()), "{:?}", began.elapsed());
    assert_eq!((pages.stats().conflicts, view(&pages).await?), (5, 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_is_applied_as_staged_and_never_repeated() -> Result<()> {
    let (store, pages) = store_with_a_page().await?;
    for applied in [false, true] {
        store.inject(Fault::UnknownOutcome { applied });
        let error = view(&pages).await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_written()), (ErrorKind::OutcomeUnknown, true));
        assert_eq!(views(&pages).await?, Some(applied.into()));
    }
    store.inject(Fault::UnknownOutcome { applied: true });
    let error = pages.increment(&1, Page::FIELDS.views.plus(1)).await.unwrap_err();
    assert_eq!((error.kind(), views(&pages).await?), (ErrorKind::OutcomeUnknown, Some(2)));
    assert_eq!(pages.stats().unknown_outcomes, 3);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_call_that_writes_nothing_is_not_left_in_doubt_by_its_neighbour() -> Result<()> {
    let (store, pages) = store_with_a_page().await?;
    store.inject(Fault::UnknownOutcome { applied: false });
    let no_op = pages.update_with(&1, |unchanged| unchanged);
    let (write, no_op) = futures_util::future::join(view(&pages), no_op).await;
    assert_eq!((write.unwrap_err().kind(), no_op?.value.views), (ErrorKind::OutcomeUnknown, 0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_is_ridden_out() -> Result<()> {
    let (store, pages) = store_with_a_page().await?;
    let began = Instant::now();
    store.inject(Fault::Outage(3 * SECOND));
    assert_eq!(store.health_check().await.unwrap_err().kind(), ErrorKind::Unavailable);
    let increment = pages.increment(&1, Page::FIELDS.views.plus(1));
    tokio::try_join!(view(&pages), increment, views(&pages))?;
    assert_eq!((began.elapsed().as_secs(), views(&pages).await?), (3, Some(2)));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_fails_every_kind_of_call_at_its_deadline() -> Result<()> {
    let (store, pages) = store_with_a_page().await?;
    let began = Instant::now();
    store.inject(Fault::Outage(60 * SECOND));
    let (get, update, increment, locked, transaction, scan) = tokio::join!(
        pages.get(&1),
        view(&pages),
        pages.increment(&1, Page::FIELDS.views.plus(1)),
        pages.update_locked(&2, async |old| Ok::<_, Error>(old)),
        store.transaction(async |tx| tx.delete::<Page>(&1).await),
        pages.scan().collect::<Vec<_>>(),
    );
    let errors = [get.err(), update.err(), increment.err(), locked.err(), transaction.err()];
    let errors = errors.into_iter().chain(scan.into_iter().map(Result::err));
    let kinds = Vec::from_iter(errors.map(|error| error.map(|error| error.kind())));
    assert_eq!((kinds, began.elapsed().as_secs()), (vec![Some(ErrorKind::Unavailable); 6], 10));

    advance(60 * SECOND).await;
    assert_eq!((view(&pages).await?, views(&pages).await?), (1, Some(1)));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_ignores_a_failed_read_commits_nothing() -> Result<()> {
    let (store, pages) = store_with_a_page().await?;
    let careless = store.transaction(async |tx| {
        tx.delete::<Page>(&1).await?;
        store.inject(Fault::Outage(60 * SECOND));
        let _ = tx.get::<Page>(&2).await;
        store.inject(Fault::Outage(Duration::ZERO));
        Ok::<_, Error>(())
    });
    assert_eq!(careless.await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(views(&pages).await?, Some(0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn faults_stay_with_the_store_that_they_were_injected_into() -> Result<()> {
    let (store, _) = store_with_a_page().await?;
    store.inject(Fault::Conflict);
    store.inject(Fault::Outage(60 * SECOND));
    assert_eq!(view(&store.independent().repository()).await?, 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_entity_expires_exactly_on_the_paused_clock() -> Result<()> {
    let (_, pages) = store_with_a_page().await?;
    advance(1799 * SECOND).await;
    view(&pages).await?;
    assert_eq!(pages.inspect(&1).await?.and_then(|found| found.time_to_live), Some(SECOND));
    advance(SECOND).await;
    assert_eq!((views(&pages).await?, pages.scan().count().await), (None, 0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_renewed_entity_outlives_its_first_expiry() -> Result<()> {
    let pages = store_with_a_page().await?.1.with_expiry(cas_core::Expiry::Renew);
    for _ in 0..3 {
        advance(1799 * SECOND).await;
        view(&pages).await?;
    }
    advance(1800 * SECOND).await;
    assert_eq!(views(&pages).await?, None);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn only_a_locked_closure_may_outlast_the_deadline() -> Result<()> {
    let (_, pages) = store_with_a_page().await?;
    let slow = async |old: Page| {
        sleep(60 * SECOND).await;
        Ok::<_, Error>(Page { views: old.views + 1, ..old })
    };
    assert_eq!(pages.update_async(&1, slow).await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(pages.update_locked(&1, slow).await?.value.views, 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_outlasts_its_deadline_writes_nothing() -> Result<()> {
    let (store, pages) = store_with_a_page().await?;
    let slow = store.transaction(async |tx| {
        tx.delete::<Page>(&1).await?;
        sleep(60 * SECOND).await;
        Ok::<_, Error>(())
    });
    assert_eq!(slow.await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(views(&pages).await?, Some(0));
    Ok(())
}

#[tokio::test]
async fn set_record_replaces_or_removes_a_record() -> Result<()> {
    let (store, pages) = store_with_a_page().await?;
    store.set_record(&"page:1".into(), Record::from_iter([("views", "9")]));
    let found = pages.get(&1).await?.unwrap();
    assert_eq!((found.value.views, found.version.number()), (9, 0));
    store.set_record(&"page:1".into(), Record::default());
    assert_eq!(views(&pages).await?, None);
    Ok(())
}

#[tokio::test]
async fn messages_are_taken_once_and_only_if_they_decode() -> Result<()> {
    let (store, pages) = store_with_a_page().await?;
    let log = Outbox::<String>::new("log");
    pages.apply(&1, &mut |_| Change::delete().publish(&log, &"deleted".into())).await?;
    let mistyped = store.take_messages(&Outbox::<u32>::new("log"));
    assert_eq!(mistyped.unwrap_err().kind(), ErrorKind::Unreadable);
    assert_eq!(store.take_messages(&log)?, ["deleted"]);
    assert!(store.take_messages(&log)?.is_empty());
    Ok(())
}

/// On the real clock, a closure that seems slow would split the calls into two commits.
#[tokio::test(start_paused = true)]
async fn a_closure_never_sees_what_a_neighbour_left_unstored() -> Result<()> {
    #[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
    #[serde(transparent)]
    struct Inner {
        shown: u32,
        #[serde(skip)]
        note: u32,
    }

    #[derive(Versioned, Clone, Default)]
    struct Nested {
        id: u32,
        text: String,
        inner: Inner,
    }

    #[derive(Versioned, Clone, Default)]
    struct Flat {
        id: u32,
        text: String,
        #[versioned(skip)]
        note: u32,
    }

    let store = MemoryStore::new();
    let (nested, flat) = (store.repository::<Nested>(), store.repository::<Flat>());
    nested.create(Nested::default()).await?;
    flat.create(Flat::default()).await?;
    let nested = nested.update_many([&0; 20], |old| {
        assert_eq!(old.inner.note, 0);
        Nested { text: old.text + "x", inner: Inner { shown: 0, note: 1 }, id: 0 }
    });
    let flat = flat.update_many([&0; 20], |old| {
        assert_eq!(old.note, 0);
        Flat { text: old.text + "x", note: 1, id: 0 }
    });
    assert!(nested.await.iter().all(Result::is_ok) && flat.await.iter().all(Result::is_ok));
    assert_eq!(store.stats().merged_calls, 2 * 19);
    Ok(())
}

#[tokio::test]
async fn merged_changes_that_undo_each_other_are_each_stored() -> Result<()> {
    #[derive(Versioned, Clone)]
    struct Lamp {
        id: u32,
        on: bool,
        label: Option<String>,
    }

    let lamps = MemoryStore::new().repository::<Lamp>();
    lamps.create(Lamp { id: 0, on: false, label: None }).await?;
    let switch = |old: Lamp| Lamp { on: !old.on, ..old };
    lamps.update_many([&0; 7], switch).await;
    let relabel = |old: Lamp| Lamp { label: old.label.xor(Some("hall".into())), ..old };
    lamps.update_many([&0; 4], relabel).await;
    let lamp = lamps.get(&0).await?.expect("it was created");
    assert_eq!((lamp.value.on, lamp.value.label, lamp.version.number()), (true, None, 12));
    Ok(())
}

#[tokio::test]
async fn a_blind_change_that_cannot_give_its_entity_writes_nothing() -> Result<()> {
    static NOTES: cas_core::Outbox<u8> = cas_core::Outbox::new("notes");

    #[derive(Versioned, Clone, Debug)]
    struct Gauge {
        id: u32,
        level: u8,
    }

    let store = MemoryStore::new();
    store.set_record(&"gauge:1".into(), [("level", "high")].into_iter().collect());
    let change = cas_core::Change::keep().publish(&NOTES, &1);
    let error = store.repository::<Gauge>().apply_blind(&1, change).await.unwrap_err();
    assert_eq!((error.kind(), store.take_messages(&NOTES)?), (ErrorKind::Unreadable, vec![]));
    Ok(())
}

#[tokio::test]
async fn messages_beyond_the_limits_of_a_commit_are_refused_in_an_update_too() -> Result<()> {
    let (store, pages) = store_with_a_page().await?;
    // A busy machine takes longer than the default deadline to encode so much.
    let pages = pages.with_retry_policy(RetryPolicy::default().deadline(Duration::from_secs(600)));
    let log = Outbox::<String>::new("log");
    for (count, length, limit) in [(4096, 1, "4096"), (18, 15 << 20, "256 MiB")] {
        let one = Change::delete().publish(&log, &"x".repeat(length));
        let mut publish =
            |_| (1..count).fold(one.clone(), |all, _| all.publish(&log, &"x".repeat(length)));
        let error = pages.apply(&1, &mut publish).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.message().contains(limit),
            "{error}"
        );
    }
    assert_eq!((views(&pages).await?, store.take_messages(&log)?.len()), (Some(0), 0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn no_closure_starts_while_changes_of_256_mib_wait_for_their_commit() -> Result<()> {
    let (_, pages) = store_with_a_page().await?;
    pages.put_many((0..24).map(|id| Page { id, views: 0 })).await;
    let change = Change::delete().publish(&Outbox::new("log"), &"x".repeat(15 << 20));
    let runs = AtomicU32::new(0);
    let mut calls = join_all((0..24).map(async |id| {
        pages.apply(&id, &mut |_| (runs.fetch_add(1, SeqCst), change.clone()).1).await
    }));
    assert!((&mut calls).now_or_never().is_none());
    assert_eq!(runs.load(SeqCst), 18);
    calls.await.into_iter().try_for_each(|deleted| deleted.map(drop))
}
