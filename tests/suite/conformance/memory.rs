//! The conformance suite on `MemoryStore`.

use async_trait::async_trait;
use cas_core::backend::{EntryId, Mark};
use cas_core::{Key, MemoryStore, Record, Settings, StoreHandle};

use super::list::with_cases;
use super::{Fixture, run};

struct Memory {
    store: MemoryStore,
    settings: Settings,
}

fn memory(settings: Settings) -> Memory {
    Memory { store: MemoryStore::with_settings(settings.clone()).unwrap(), settings }
}

fn memory_with_slots(settings: Settings) -> Memory {
    Memory { store: MemoryStore::with_slots(settings.clone()).unwrap(), settings }
}

#[async_trait]
impl Fixture for Memory {
    async fn open(&self, settings: Settings) -> StoreHandle {
        self.store.independent_with(settings).unwrap().into()
    }

    async fn set_fields(&self, key: &Key, fields: &[(&str, &str)]) {
        self.store.set_fields(key, fields);
    }

    async fn set_string(&self, key: &Key, bytes: &[u8]) {
        self.store.set_record(key, Record::string(bytes));
    }

    async fn messages(&self, key: &Key) -> Vec<Vec<u8>> {
        let mark = Mark { stream: key.clone(), after: EntryId::default() };
        let entries = self.store.backend().streams().unwrap().entries(&mark, usize::MAX).await;
        entries.unwrap().iter().map(|entry| entry.get("value").unwrap().to_vec()).collect()
    }

    fn settings(&self) -> Settings {
        self.settings.clone()
    }
}

/// With one thread and a paused clock, each case goes exactly the way that it was written to force.
macro_rules! a_test_for_each {
    ($($group:ident { $($case:ident)* })*) => {$(
        mod $group {$(
            #[tokio::test(start_paused = true)]
            async fn $case() {
                let name = concat!(stringify!($group), "::", stringify!($case));
                super::run(super::memory(Default::default()), name).await;
            }
        )*}
    )*};
}

with_cases!([a_test_for_each]);

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_case_passes_on_several_threads() {
    run(memory(Settings::default()), "").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_case_passes_without_recent_records() {
    run(memory(Settings::default().recent_records(0)), "").await;
}

#[tokio::test(start_paused = true)]
async fn every_case_passes_with_partitions() {
    run(memory(Settings::default().partitions(8)), "").await;
}

#[tokio::test(start_paused = true)]
async fn request_keys_work_with_partitions_and_slots() {
    run(memory_with_slots(Settings::default().partitions(8)), "requests").await;
}

#[tokio::test(start_paused = true)]
async fn every_case_passes_with_slots() {
    run(memory_with_slots(Settings::default()), "").await;
}
