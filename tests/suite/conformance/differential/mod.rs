//! Gives Redis and a `MemoryStore` the same random requests, and expects the same of both.
//!
//! So the Lua and `WATCH` mode are held to the rules in Rust, for every kind of check and write.

mod generator;
mod session;

use std::collections::HashSet;
use std::mem::discriminant;
use std::time::{Duration, Instant};

use cas_core::backend::Backend;
use cas_core::{MemoryStore, StoreHandle};
use cas_redis::RedisStore;
use cas_tests::Server;

use session::{Observation, Session};

const COMMIT_SEEDS: u64 = 40;
const TURN_SEEDS: u64 = 60;
/// A place in line can lapse in a sequence that takes longer than this, so such a one is run again.
const STILL: Duration = Duration::from_millis(45);
const MOST_RUNS: u32 = 200;

async fn commits_agree(redis: &dyn Backend) {
    let (mut outcomes, mut checks, mut writes) = (HashSet::new(), HashSet::new(), HashSet::new());
    for seed in 0..COMMIT_SEEDS {
        let (memory, name) = (MemoryStore::new(), format!("commits-{seed}"));
        let expected = Session::new(memory.backend(), &name, seed).make_commits().await;
        let found = Session::new(redis, &name, seed).make_commits().await;
        for (place, (found, expected)) in found.seen.iter().zip(&expected.seen).enumerate() {
            assert_eq!(found, expected, "seed {seed}, observation {place}");
            if let Observation::Commit(outcome) = found {
                outcomes.insert(outcome.as_ref().map(discriminant));
            }
        }
        assert_eq!(found.seen.len(), expected.seen.len(), "seed {seed}");
        checks.extend(found.checks_made);
        writes.extend(found.writes_made);
    }
    assert_eq!(outcomes.len(), 5 + 1, "every outcome comes up, and an error");
    assert_eq!(checks.len(), 8 * 2, "every kind of check both holds and fails: {checks:?}");
    assert_eq!(writes.len(), 8, "every kind of write is applied: {writes:?}");
}

async fn turns_agree(redis: &dyn Backend) {
    for seed in 0..TURN_SEEDS {
        for run in 1.. {
            let (memory, name) = (MemoryStore::new(), format!("turns-{seed}-{run}"));
            let began = Instant::now();
            let expected = Session::new(memory.backend(), &name, seed).take_turns().await;
            let found = Session::new(redis, &name, seed).take_turns().await;
            if found.seen == expected.seen {
                break;
            }
            if began.elapsed() < STILL || run == MOST_RUNS {
                assert_eq!(found.seen, expected.seen, "seed {seed}");
            }
        }
    }
}

async fn agrees(store: StoreHandle) {
    commits_agree(store.backend()).await;
    turns_agree(store.backend()).await;
}

#[tokio::test]
async fn scripts_follow_the_rules_in_rust() {
    let server = Server::start().await;
    agrees(RedisStore::connect(&server.url()).await.unwrap().into()).await;
}

#[tokio::test]
async fn watch_mode_follows_the_rules_in_rust() {
    let server = Server::start().await;
    agrees(RedisStore::builder(&server.url()).commit_with_watch().connect().await.unwrap().into())
        .await;
}
