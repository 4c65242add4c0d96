//! Turns as the server keeps them.

use std::collections::BTreeMap;
use std::time::Duration;

use cas_core::{Error, ErrorKind, Result, RetryPolicy, StoreHandle};
use cas_tests::{Fault, Server, eventually};
use futures_util::future::{join_all, try_join_all};

use super::rig::*;

in_both_modes!(
    a_dead_holder_delays_others_only_until_its_turn_expires,
    dead_turns_are_cleared_away_while_the_slot_stays_busy,
    a_turn_is_timed_by_the_servers_clock,
    a_lease_holds_back_a_store_of_the_other_mode,
    many_stores_on_few_keys_all_finish,
);

const TURNS: &str = "_cas:turns:{3560}";

/// The server's time in milliseconds.
async fn clock(server: &Server) -> u64 {
    let (seconds, micros): (u64, u64) = server.query(&["TIME"]).await;
    seconds * 1000 + micros / 1000
}

/// Credits an account under its lease, once `meanwhile` has run.
async fn credit_locked(
    store: &StoreHandle,
    id: u64,
    meanwhile: impl Future<Output = ()> + Send,
) -> Result<i64> {
    let accounts = store.repository::<Account>();
    let locked = accounts.update_locked(&id, async |old| {
        meanwhile.await;
        Ok::<_, Error>(old.credited())
    });
    Ok(locked.await?.value.balance)
}

async fn a_dead_holder_delays_others_only_until_its_turn_expires(mode: Mode) {
    let Rig { server, proxy, store, rival } = &Rig::start(mode).await;
    let lease = Duration::from_millis(500);
    let holder = store.with_retry_policy(RetryPolicy::default().lease(lease).deadline(PATIENT));
    let began = clock(server).await;
    // Neither a renewal nor the release gets through after this.
    let died = tokio::sync::Notify::new();
    let die = async {
        proxy.black_hole();
        died.notify_one();
        std::future::pending().await
    };
    tokio::select! {
        ended = credit_locked(&holder, 1, die) => panic!("the holder ended with {ended:?}"),
        () = died.notified() => {}
    }
    assert_eq!(credit(rival, 1).await.unwrap(), 1);
    assert!(clock(server).await >= began + lease.as_millis() as u64, "the turn was not respected");
    eventually("the turns have expired", || async { keys(server, TURNS).await.is_empty() }).await;
}

async fn dead_turns_are_cleared_away_while_the_slot_stays_busy(mode: Mode) {
    let Rig { server, store, rival, .. } = &Rig::start(mode).await;
    let busy = credit_locked(rival, 1, async {
        for id in 10..15 {
            server.run(&["HSET", TURNS, &format!("account:{id}"), "7 1 0 0 0"]).await;
        }
        server.run(&["HSET", TURNS, "account:2", "garbled"]).await;
        eventually("only the live turn is left", || async {
            credit_locked(store, 2, async {}).await.unwrap();
            let mut turns = hash(server, TURNS).await;
            // Its release may still be on its way.
            turns.remove("account:2");
            turns.into_keys().eq(["account:1"])
        })
        .await;
        assert!(expires(server, TURNS).await);
    });
    assert_eq!(busy.await.unwrap(), 1);
}

/// The proxy puts time between the call and the server's receipt of the claim, which a turn that
/// was timed by the client would not include.
async fn a_turn_is_timed_by_the_servers_clock(mode: Mode) {
    let Rig { server, proxy, store, .. } = &Rig::start(mode).await;
    let trap = proxy.once(|request| request.contains(TURNS), Fault::StallRequest);
    let delay = async {
        trap.fired().await;
        let later = clock(server).await + 20;
        eventually("time has passed", || async { clock(server).await >= later }).await;
        trap.release();
        later
    };
    let mut turns = BTreeMap::new();
    let inspect = async { turns = hash(server, TURNS).await };
    let (credited, arrival) = tokio::join!(credit_locked(store, 1, inspect), delay);
    credited.unwrap();
    let held_until: u64 = turns["account:1"].split(' ').nth(1).unwrap().parse().unwrap();
    let taken = held_until - PATIENT.as_millis() as u64;
    assert!((arrival..=clock(server).await).contains(&taken), "{turns:?}");
}

async fn a_lease_holds_back_a_store_of_the_other_mode(mode: Mode) {
    let Rig { server, store, .. } = &Rig::start(mode).await;
    let other = if mode == Mode::Script { Mode::Watch } else { Mode::Script };
    let other = other.connect(&server.url()).await;
    let once = other.with_retry_policy(RetryPolicy::default().max_attempts(1).deadline(PATIENT));
    let intrude = async {
        fails(credit(&once, 1).await, ErrorKind::Conflict, &["account:1"]);
        assert_eq!(credit(&once, 2).await.unwrap(), 1);
    };
    assert_eq!(credit_locked(store, 1, intrude).await.unwrap(), 1);
    assert_eq!(credit(&other, 1).await.unwrap(), 2);
}

async fn many_stores_on_few_keys_all_finish(mode: Mode) {
    let server = Server::start().await;
    let url = server.url();
    let stores = join_all((0..8).map(|_| mode.connect(&url))).await;
    open_accounts(&stores[0], 0..10).await;
    let tasks = stores.iter().flat_map(|store| (0..32).map(move |task| (store, task)));
    let writers = tasks.map(async |(store, task)| {
        for step in 0..10 {
            credit(store, (task + step) % 10).await?;
        }
        Result::<()>::Ok(())
    });
    try_join_all(writers).await.unwrap();
    assert_eq!(join_all((0..10).map(|id| balance(&stores[0], id))).await, [Some(256); 10]);
}
