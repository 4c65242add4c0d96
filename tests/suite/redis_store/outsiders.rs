//! Real clients that know nothing of `_version`, racing the library.

use cas_core::{ErrorKind, Versioned};
use cas_tests::{Server, eventually};
use futures_util::future::try_join_all;

use super::interop::{finish, python, spawn};
use super::rig::*;

in_both_modes!(
    no_increment_by_redis_py_is_lost,
    steady_writes_to_a_field_of_its_own_starve_nobody,
    a_field_that_is_removed_or_expires_is_a_change,
);

/// Credits account 1 from 32 tasks, while Python raises `field`. Gives how often each did so.
async fn race(server: &Server, mode: Mode, field: &str) -> (i64, i64) {
    let store = mode.connect(&server.url()).await;
    open_accounts(&store, [1]).await;
    // A commit by `WATCH` needs a round trip in which nobody writes the key.
    let pause = if mode == Mode::Watch { "0.002" } else { "0" };
    let mut python = python(include_str!("outsider.py"), server);
    let mut rival = spawn(python.args(["account:1", field, pause]));
    let rival_writes = async || {
        let calls = server.info::<String>("cmdstat_hincrby").await.unwrap_or_default();
        calls.split(['=', ',']).nth(1).map_or(0, |count| count.parse().unwrap())
    };
    let mut credits = 0;
    while credits < 1000 || rival_writes().await < 300 {
        assert!(rival.try_wait().unwrap().is_none(), "`tests/run` installs redis-py");
        credits += try_join_all((0..32).map(|_| credit(&store, 1))).await.unwrap().len() as i64;
    }
    (credits, finish(rival).trim().parse().unwrap())
}

async fn no_increment_by_redis_py_is_lost(mode: Mode) {
    let server = Server::start().await;
    let (ours, theirs) = race(&server, mode, "balance").await;
    assert_eq!(hash(&server, "account:1").await["balance"], (ours + theirs).to_string());
}

async fn steady_writes_to_a_field_of_its_own_starve_nobody(mode: Mode) {
    let server = Server::start().await;
    let (ours, theirs) = race(&server, mode, "hits").await;
    let stored = hash(&server, "account:1").await;
    assert_eq!([&stored["balance"], &stored["hits"]], [&ours.to_string(), &theirs.to_string()]);
}

async fn a_field_that_is_removed_or_expires_is_a_change(mode: Mode) {
    #[derive(Versioned, Clone, Debug)]
    struct Offer {
        id: u64,
        coupon: Option<String>,
        had_coupon: bool,
    }

    let server = Server::start().await;
    let offers = mode.connect(&server.url()).await.repository::<Offer>();
    let offer = || Offer { id: 1, coupon: Some("half".into()), had_coupon: true };
    for removal in ["HDEL offer:1 coupon", "HPEXPIRE offer:1 1 FIELDS 1 coupon"] {
        let version = offers.put(offer()).await.unwrap().version;
        let removal: Vec<&str> = removal.split(' ').collect();
        // Only servers from Redis 7.4 on let a field expire.
        if server.try_query::<redis::Value>(&removal).await.is_err() {
            server.run(&["HDEL", "offer:1", "coupon"]).await;
        }
        eventually("the field is gone", || async {
            !hash(&server, "offer:1").await.contains_key("coupon")
        })
        .await;
        let (saved, ()) =
            offers.modify(&1, |it| it.had_coupon = it.coupon.is_some()).await.unwrap();
        assert!(!saved.value.had_coupon);
        fails(offers.compare_and_swap(&version, offer()).await, ErrorKind::Conflict, &[]);
    }
}
