//! A server that forgets, restarts, falls silent or is gone, and a store that closes.

use std::pin::pin;
use std::time::Duration;

use cas_core::ErrorKind;
use cas_tests::{Fault, Server, Then};
use futures_util::FutureExt;

use super::load::Load;
use super::rig::*;

in_both_modes!(
    restarts_under_load_lose_and_repeat_nothing,
    a_silent_connection_is_replaced,
    calls_return_by_their_deadline_from_a_black_hole,
    calls_write_nothing_while_the_server_is_gone_and_recover_unaided,
    abandoned_calls_cannot_pile_up_without_bound,
    what_was_never_sent_is_not_in_doubt,
    a_connection_that_died_unnoticed_while_idle_is_not_trusted_with_a_commit,
    close_lets_a_commit_in_flight_finish,
    a_lease_that_ends_after_close_opens_no_connection,
);

/// So long that only a call's own deadline can end it.
const NEVER: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn script_flush_under_load_goes_unnoticed() {
    let Rig { server, store, rival, .. } = &Rig::start(Mode::Script).await;
    let load = Load::start(&[store.clone(), rival.clone()], &[3, 4]).await;
    for _ in 0..10 {
        server.run(&["SCRIPT", "FLUSH"]).await;
        load.progress().await;
    }
    load.assert_exact().await;
}

async fn restarts_under_load_lose_and_repeat_nothing(mode: Mode) {
    let server = Server::start_with(&["--appendonly", "yes", "--appendfsync", "always"]).await;
    let stores = [mode.connect(&server.url()).await, mode.connect(&server.url()).await];
    let load = Load::start(&stores, &[1, 2]).await;
    for _ in 0..3 {
        server.restart().await;
        load.progress().await;
    }
    load.assert_exact().await;
}

async fn a_silent_connection_is_replaced(mode: Mode) {
    let rig = Rig::with(mode, |builder| builder.response_timeout(Duration::from_secs(1))).await;
    let trap = rig.proxy.once(commits_account_1, Fault::DropReply(Then::Silence));
    assert_eq!(credit(&rig.store, 1).await.unwrap(), 1);
    assert_eq!((trap.times_fired(), balance(&rig.rival, 1).await), (1, Some(1)));
}

async fn calls_return_by_their_deadline_from_a_black_hole(mode: Mode) {
    let Rig { proxy, store, rival, .. } =
        &Rig::with(mode, |builder| builder.response_timeout(NEVER)).await;
    open_accounts(rival, [3, 4]).await;
    let (hasty, accounts) = (hasty(store), hasty(store).repository::<Account>());
    proxy.black_hole();
    fails(accounts.get(&3).await, ErrorKind::Timeout, &["nothing was written"]);
    fails(credit(&hasty, 3).await, ErrorKind::Timeout, &["nothing was written"]);
    fails(credit_all(&hasty, &[3, 4]).await, ErrorKind::Timeout, &["nothing was written"]);
    // An increment, and an update of a remembered entity, are sent without a read before them.
    for blind in [increment(&hasty, 4).await, credit(&hasty, 2).await] {
        let error = blind.unwrap_err();
        assert!(error.may_have_written() || mode == Mode::Watch, "{error}");
    }

    proxy.heal().await;
    proxy.kill_connections();
    assert_eq!(credit(store, 1).await.unwrap(), 1);
}

async fn calls_write_nothing_while_the_server_is_gone_and_recover_unaided(mode: Mode) {
    let server = Server::start().await;
    let store = mode.connect(&server.url()).await;
    open_accounts(&store, [1]).await;
    server.kill();
    let address = server.address().to_string();
    fails(store.health_check().await, ErrorKind::Unavailable, &[&address]);
    let hasty = hasty(&store);
    let (updated, created) =
        (credit(&hasty, 1).await, hasty.repository().create(Account::empty(2)).await);
    for error in [updated.unwrap_err(), created.unwrap_err()] {
        assert!(matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout), "{error}");
    }

    let accounts = store.repository();
    let (created, ()) = tokio::join!(accounts.create(Account::empty(2)), server.restart());
    assert_eq!(created.unwrap().version.number(), 1);
    store.health_check().await.unwrap();
}

async fn what_was_never_sent_is_not_in_doubt(mode: Mode) {
    let server = Server::start().await;
    let store = mode.connect(&server.url()).await;
    open_accounts(&store, [1]).await;
    server.restart().await;
    fails(credit(&store, 1).await, ErrorKind::NotFound, &[]);
    server.restart().await;
    open_accounts(&store, [1]).await;
    assert_eq!(store.stats().resends, 0);

    server.kill();
    let created = hasty(&store).repository().create(Account::empty(2)).await;
    assert!(!created.unwrap_err().may_have_written());
}

async fn a_connection_that_died_unnoticed_while_idle_is_not_trusted_with_a_commit(mode: Mode) {
    let timeout = Duration::from_millis(500);
    let Rig { proxy, store, .. } = &Rig::with(mode, |it| it.response_timeout(timeout)).await;
    proxy.black_hole();
    proxy.heal().await;
    tokio::time::sleep(5 * timeout).await;
    let resends = store.stats().resends;
    open_accounts(store, [3]).await;
    assert_eq!(store.stats().resends, resends);
}

async fn abandoned_calls_cannot_pile_up_without_bound(mode: Mode) {
    let Rig { server, proxy, store, .. } = &Rig::start(mode).await;
    let accounts = store.repository();
    let stall = proxy.always(|_| Some(Fault::StallRequest));
    for id in 1000..2000 {
        let mut abandoned = pin!(accounts.create(Account::empty(id)));
        assert!(abandoned.as_mut().now_or_never().is_none());
        tokio::task::yield_now().await;
    }
    stall.release();
    assert_eq!(credit(store, 1).await.unwrap(), 1);
    store.close().await;
    let applied = keys(server, "account:1???").await.len();
    assert!(applied < 20, "{applied} were applied, not only the few that were in flight");
}

#[tokio::test]
async fn a_connection_that_closed_while_idle_fails_no_health_check() {
    let Rig { proxy, store, .. } = &Rig::start(Mode::Script).await;
    proxy.kill_connections();
    store.health_check().await.unwrap();
}

async fn close_lets_a_commit_in_flight_finish(mode: Mode) {
    let Rig { server, proxy, .. } = &Rig::start(mode).await;
    add_user(server, "app", "~* +@all").await;
    let store = mode.connect(&format!("redis://app:secret@{}", proxy.address())).await;
    let trap = proxy.once(commits_account_1, Fault::StallRequest);
    let (credited, ()) = tokio::join!(credit(&store, 1), async {
        trap.fired().await;
        let mut closing = pin!(store.close());
        assert!(closing.as_mut().now_or_never().is_none());
        fails(credit(&store, 2).await, ErrorKind::Closed, &["nothing was written"]);
        trap.release();
        closing.await;
        assert_eq!(hash(server, "account:1").await["balance"], "1");
    });
    assert_eq!(credited.unwrap(), 1);
    fails(store.health_check().await, ErrorKind::Closed, &[]);
    logged_out(server, "app").await;
}

async fn a_lease_that_ends_after_close_opens_no_connection(mode: Mode) {
    let Rig { proxy, store, .. } = &Rig::start(mode).await;
    let accounts = store.repository::<Account>();
    let outlived = accounts.update_locked(&1, async |old| {
        store.close().await;
        proxy.reset_counts();
        Ok::<_, cas_core::Error>(old.credited())
    });
    fails(outlived.await, ErrorKind::Closed, &[]);
    // This waits for whatever the end of the lease has set off.
    store.close().await;
    assert_eq!(proxy.count("PING"), 0, "a new connection begins with PING");
}
