//! Limits and reading ahead, in a process that aborts if it takes more than its share of memory.

use std::collections::BTreeMap;
use std::env;
use std::process::Command;

use cas_core::{Change, Error, ErrorKind, Outbox, StoreHandle, Versioned};
use cas_tests::Server;
use futures_util::{StreamExt, TryStreamExt};
use rustix::process::{Resource, Rlimit, setrlimit};

use super::rig::*;

const MIB: usize = 1 << 20;
/// Tells a process that it is the capped one, and where its server is.
const URL_VARIABLE: &str = "CAS_TEST_CAPPED_URL";

static NOTES: Outbox<String> = Outbox::new("notes");

#[derive(Versioned, Clone)]
struct Photo {
    id: u64,
    #[versioned(index)]
    rank: u64,
    data: String,
}

/// Makes a test that prepares a server with `$fill`, and then runs itself again as a process that has
/// `$cap` MiB for `$body`.
macro_rules! capped {
    ($promise:ident, $cap:expr, $fill:expr, $body:expr) => {
        #[tokio::test]
        async fn $promise() {
            run_capped(stringify!($promise), $cap * MIB, $fill, $body).await;
        }
    };
}

async fn run_capped(
    test: &str,
    cap: usize,
    fill: impl AsyncFnOnce(&Server),
    body: impl AsyncFnOnce(&StoreHandle),
) {
    if let Ok(url) = env::var(URL_VARIABLE) {
        let limit = |bytes| Rlimit { current: Some(bytes), maximum: Some(bytes) };
        setrlimit(Resource::Core, limit(0)).unwrap();
        setrlimit(Resource::Data, limit(cap as u64)).unwrap();
        return body(&*Mode::Script.connect(&url).await).await;
    }
    let server = Server::start().await;
    fill(&server).await;
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", &format!("redis_store::capped::{test}")]);
    let output = child.env(URL_VARIABLE, server.url()).env("RUST_BACKTRACE", "0").output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(stdout.contains("1 passed"), "{}\n{stdout}\n{stderr}", output.status);
}

async fn nothing(_: &Server) {}

async fn add_photos(server: &Server, count: u64) {
    let photos = Mode::Script.connect(&server.url()).await.repository();
    let small = (0..count).map(|id| Photo { id, rank: id, data: String::new() });
    assert!(photos.create_many(small).await.iter().all(Result::is_ok));
}

/// Sets `field` to `bytes` under each key, on the server, which is far quicker than sending them.
async fn enlarge(server: &Server, keys: impl Iterator<Item = String>, field: &str, bytes: usize) {
    let script = "local text = string.rep(string.rep('x', 1024), ARGV[2] / 1024) \
                  for _, key in ipairs(KEYS) do redis.call('HSET', key, ARGV[1], text) end";
    for keys in Vec::from_iter(keys).chunks(32) {
        let (count, bytes) = (keys.len().to_string(), bytes.to_string());
        let keys = keys.iter().map(String::as_str);
        let command = ["EVAL", script, &count].into_iter().chain(keys).chain([field, &bytes]);
        server.run(&Vec::from_iter(command)).await;
    }
}

#[track_caller]
fn is_over<T>(result: Result<T, Error>, limit: &str) {
    fails(result.map(drop), ErrorKind::InvalidInput, &[limit]);
}

capped!(a_huge_entity_is_refused_without_a_copy, 300, nothing, async |store| {
    let (files, huge) = (store.repository::<File>(), || File::of_size(1, 200 * MIB));
    is_over(files.create(huge()).await, "max_entity_size");
    is_over(files.put(huge()).await, "max_entity_size");
    is_over(files.upsert_with(&1, |_| huge()).await, "max_entity_size");
    is_over(store.transaction(async |tx| tx.put(huge()).await).await, "max_entity_size");
    let version = files.create(File::of_size(1, 1)).await.unwrap().version;
    is_over(files.compare_and_swap(&version, huge()).await, "max_entity_size");
});

capped!(a_huge_entity_of_small_parts_is_refused_in_every_layout, 200, nothing, async |store| {
    #[derive(Versioned, Clone)]
    struct Listed {
        id: u64,
        parts: Vec<String>,
    }
    #[derive(Versioned, Clone)]
    #[versioned(bincode)]
    struct Packed {
        id: u64,
        parts: Vec<String>,
    }
    #[derive(Versioned, Clone, serde::Serialize)]
    #[versioned(serde = "follow")]
    struct Flat {
        id: u64,
        #[serde(flatten)]
        parts: BTreeMap<String, String>,
    }
    let parts = || vec!["x".repeat(MIB); 64];
    is_over(store.repository().put(Listed { id: 1, parts: parts() }).await, "max_entity_size");
    is_over(store.repository().put(Packed { id: 1, parts: parts() }).await, "max_entity_size");
    let parts = (0..).map(|n: u32| format!("part{n}")).zip(parts()).collect();
    is_over(store.repository().put(Flat { id: 1, parts }).await, "max_entity_size");
});

capped!(a_huge_message_or_result_is_refused_without_a_copy, 300, nothing, async |store| {
    let huge = || "x".repeat(200 * MIB);
    is_over(store.transaction(async |tx| tx.publish(&NOTES, &huge())).await, "max_entity_size");
    let mut publish = |_| Change::<File>::keep().publish(&NOTES, &huge());
    is_over(store.repository().apply(&1, &mut publish).await, "max_entity_size");
    is_over(store.transaction_once("once", async |_| Ok(huge())).await, "max_entity_size");
});

capped!(a_transaction_takes_no_more_ids_than_it_can_hold, 100, nothing, async |store| {
    let read = store.transaction(async |tx| tx.get_many::<Account>(0..5_000_000).await);
    is_over(read.await, "4096");
    let repeated = store.transaction(async |tx| tx.get_many::<Account>(vec![7; 5000]).await);
    assert_eq!(repeated.await.unwrap().len(), 5000);
});

capped!(
    a_transaction_stops_reading_at_the_size_of_a_commit,
    500,
    async |server| {
        let keys = || (0..700).map(|id| format!("account:{id}"));
        enlarge(server, keys(), "attachment", MIB).await;
        for key in keys() {
            server.run(&["HSET", &key, "balance", "0"]).await;
        }
    },
    async |store| {
        let read = store.transaction(async |tx| tx.get_many::<Account>(0..4000).await);
        is_over(read.await, "256 MiB");
    }
);

capped!(
    a_query_stream_is_bounded_when_large_entities_follow_small_ones,
    128,
    async |server| {
        add_photos(server, 1560).await;
        enlarge(server, (1360..1560).map(|id| format!("photo:{id}")), "data", MIB).await;
    },
    async |store| {
        let photos = store.repository::<Photo>().find(Photo::INDEXES.rank.range(0..)).stream();
        let ids: Vec<u64> = photos.take(1400).map_ok(|it| it.value.id).try_collect().await.unwrap();
        assert_eq!(ids, Vec::from_iter(0..1400));
    }
);

capped!(
    a_migration_is_bounded_when_large_entities_follow_small_ones,
    128,
    async |server| {
        open_many(&*Mode::Script.connect(&server.url()).await, 1500).await;
        let scan = ["SCAN", "0", "MATCH", "account:*", "COUNT", "9999"];
        let (_, in_order): (u64, Vec<String>) = server.query(&scan).await;
        enlarge(server, in_order.into_iter().skip(1200), "attachment", MIB).await;
    },
    async |store| {
        let report = store.repository::<Account>().migrate().await.unwrap();
        assert_eq!((report.scanned, report.failed), (1500, 0));
    }
);

capped!(a_transaction_takes_no_more_messages_than_it_can_hold, 400, nothing, async |store| {
    let note = "x".repeat(MIB);
    let published =
        store.transaction(async |tx| (0..2000).try_for_each(|_| tx.publish(&NOTES, &note)));
    is_over(published.await, "256 MiB");
});
