//! A rolling deploy: two processes of release 0.2.0 and today's code, all busy on the same keys.

use std::collections::BTreeSet;

use cas_core::{StoreHandle, Versioned};
use cas_tests::Server;
use futures_util::TryStreamExt;
use tokio::time::timeout;

use super::load::{self, CHURNED, RACED, REQUESTED, ROUNDS, UPDATED};
use super::program::{Released, index_entries, tallies};
use super::shop::{GROUP, JOBS, Site, Tally, Ticket};
use crate::redis_store::rig::{Mode, PATIENT};

in_both_modes!(every_update_message_and_request_of_both_builds_has_one_effect);

const PROCESSES: u64 = 3;

async fn every_update_message_and_request_of_both_builds_has_one_effect(mode: Mode) {
    let server = Server::start().await;
    let connect = async || Site::Root.connect(mode.builder(&server.url())).await.unwrap();
    let mut old =
        [Mode::Script, Mode::Watch].map(|it| Released::start(&server.url(), it, Site::Root));
    let store = connect().await;
    store.repository().create(Tally { id: UPDATED, count: 0 }).await.unwrap();

    old[0].send("load 0");
    old[1].send("load 1");
    let results = timeout(PATIENT, load::run(&store, 2)).await.expect("the load ends").unwrap();
    // Waiting for an answer blocks this runtime, so the store must hold no turn by then.
    store.close().await;
    for process in &mut old {
        assert_eq!(process.answer(), format!("{results:?}"), "a request had two results");
    }

    let store = connect().await;
    let mut counts = tallies(&store).await;
    assert_eq!(counts.remove(&UPDATED), Some((3 * PROCESSES * ROUNDS) as i64));
    assert_eq!(counts.remove(&REQUESTED), Some(ROUNDS as i64));
    assert_eq!(counts, (0..PROCESSES * ROUNDS).map(|job| (job, 1)).collect());
    let backlog = store.backlog(&JOBS, GROUP).await.unwrap();
    assert_eq!([backlog.messages, backlog.delayed, backlog.dead_letters], [0; 3]);
    let entries = index_entries(&server).await;
    check_indexes(&store).await;
    assert!(index_entries(&server).await == entries, "an entry had to be mended");
}

async fn check_indexes(store: &StoreHandle) {
    let tickets = store.repository::<Ticket>();
    let mut records: Vec<_> = tickets.scan().map_ok(|it| it.value).try_collect().await.unwrap();
    records.sort_by_key(|it| (it.show, it.seat));
    let seats =
        |show| Vec::from_iter(records.iter().filter(|it| it.show == show).map(|it| it.seat));
    assert_eq!(seats(RACED), Vec::from_iter(0..ROUNDS));
    assert_eq!(seats(CHURNED), Vec::from_iter(BTreeSet::from_iter(seats(CHURNED))));

    let by_seat = tickets.find(Ticket::INDEXES.by_seat);
    let by_price = tickets.find(Ticket::INDEXES.price);
    for query in [&by_seat, &by_price] {
        assert_eq!(query.clone().count().await.unwrap(), records.len() as u64);
    }
    let found: Vec<_> = by_seat.stream().map_ok(|it| it.value).try_collect().await.unwrap();
    assert_eq!(found, records);
    records.sort_by_key(|it| (it.price, it.show));
    let found: Vec<_> = by_price.stream().map_ok(|it| it.value).try_collect().await.unwrap();
    assert_eq!(found, records);
    let migration = tickets.migrate().await.unwrap();
    assert_eq!((migration.reindexed, migration.duplicates), (0, 0));
}
