//! The conformance suite on `MemoryStore`.

use cas_core::conformance::run;
use cas_core::{MemoryStore, Settings};

// With one thread and a paused clock, each case goes exactly the way that it was written to force.
cas_core::conformance_tests!(
    #[tokio::test(start_paused = true)]
    MemoryStore::new()
);

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_case_passes_on_several_threads() {
    run(MemoryStore::new(), "").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_case_passes_without_recent_records() {
    let store = MemoryStore::with_settings(Settings::default().recent_records(0));
    run(store.unwrap(), "").await;
}

#[tokio::test(start_paused = true)]
async fn every_case_passes_with_partitions() {
    run(MemoryStore::with_settings(Settings::default().partitions(8)).unwrap(), "").await;
}

#[tokio::test(start_paused = true)]
async fn request_keys_work_with_partitions_and_slots() {
    run(MemoryStore::with_slots(Settings::default().partitions(8)).unwrap(), "requests").await;
}

#[tokio::test(start_paused = true)]
async fn every_case_passes_with_slots() {
    run(MemoryStore::with_slots(Settings::default()).unwrap(), "").await;
}
