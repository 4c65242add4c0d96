//! Large entities, slow links, and replies without end.

use std::ops::Range;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use cas_core::{ErrorKind, RetryPolicy};
use cas_tests::{Fault, Gateway, Request, Routing, Server};
use futures_util::TryStreamExt;
use memory_stats::memory_stats;

use super::rig::*;

in_both_modes!(a_transfer_may_take_longer_than_the_timeout_and_holds_up_no_small_call);

const MIB: usize = 1 << 20;

fn reads(key: &'static str) -> impl Fn(&Request) -> bool {
    move |request| request.name() == "HGETALL" && request.contains(key)
}

async fn a_transfer_may_take_longer_than_the_timeout_and_holds_up_no_small_call(mode: Mode) {
    let timeout = Duration::from_secs(1);
    let Rig { proxy, store, .. } = &Rig::with(mode, |it| it.response_timeout(timeout)).await;
    let (files, file) = (store.repository(), File::of_size(1, 6 * MIB));
    proxy.set_bandwidth(Some(4 * MIB as u32));
    files.create(file.clone()).await.unwrap();
    assert_eq!(store.stats().resends, 0);

    let (began, sent) = (
        Instant::now(),
        proxy.always(|it| reads("file:1")(it).then_some(Fault::DelayReply(Duration::ZERO))),
    );
    let download = async { (files.get(&1).await, began.elapsed()) };
    let ((read, took), small_calls_took) = tokio::join!(download, async {
        sent.fired().await;
        // By then the reply has begun, and shows how long it is.
        tokio::time::sleep(BRIEF).await;
        for sum in 1..=5 {
            assert_eq!(credit(store, 1).await.unwrap(), sum);
        }
        began.elapsed()
    });
    assert!(read.unwrap().unwrap().value == file);
    assert!(timeout < took && small_calls_took < took, "{small_calls_took:?} beside {took:?}");
    assert_eq!(sent.times_fired(), 1);
}

#[tokio::test]
async fn a_reply_beyond_the_limit_fails_only_the_call_that_it_is_for() {
    let Rig { proxy, store, .. } = &Rig::start(Mode::Script).await;
    let accounts = store.repository::<Account>();
    for endless in ["*2\r\n$1\r\na\r\n$4000000000\r\n", "*4000000000\r\n"] {
        let _trap =
            proxy.always(move |it| reads("account:1")(it).then_some(Fault::Intercept(endless)));
        let (first, second) = tokio::join!(accounts.get(&1), accounts.get(&2));
        fails(first, ErrorKind::Rejected, &["account:1", "320 MiB"]);
        assert_eq!(second.unwrap().unwrap().value, Account::empty(2));
    }
}

/// Has the server make the files `ids`, of `bytes` each.
async fn make_files(server: &Server, ids: Range<u64>, bytes: usize) {
    let script = "local text = string.rep('x', 1024):rep(ARGV[3] / 1024)
        for id = ARGV[1], ARGV[2] - 1 do redis.call('HSET', 'file:' .. id, 'id', id, 'text', text) end";
    let numbers = [ids.start, ids.end, bytes as u64].map(|number| number.to_string());
    server.run(&["EVAL", script, "0", &numbers[0], &numbers[1], &numbers[2]]).await;
}

#[tokio::test]
async fn reads_of_large_entities_go_a_few_at_a_time_and_others_pass_them() {
    let Rig { server, proxy, store, .. } = &Rig::start(Mode::Script).await;
    make_files(server, 0..40, MIB).await;
    let (files, ids) = (store.repository::<File>(), Vec::from_iter(0..40));
    proxy.set_bandwidth(Some(20 * MIB as u32));
    let asked = proxy.always(|it| reads("file:")(it).then_some(Fault::DelayReply(Duration::ZERO)));
    let (all, asked_by_then) = tokio::join!(files.get_many(&ids), async {
        asked.fired().await;
        assert_eq!(balance(store, 1).await, Some(0));
        asked.times_fired()
    });
    assert!(asked_by_then < 40, "a small read waited for all the large ones");
    assert!(all.into_iter().all(|file| file.unwrap().unwrap().value.text.len() == MIB));
}

#[tokio::test]
async fn conflicts_with_more_than_a_reply_can_hold_are_told_apart() {
    let Rig { server, store, .. } = &Rig::start(Mode::Script).await;
    make_files(server, 0..42, 8 * MIB).await;
    let small = (0..42).map(|id| File::of_size(id, 1));
    for created in store.repository().create_many(small).await {
        assert_eq!(created.err().map(|error| error.kind()), Some(ErrorKind::AlreadyExists));
    }
}

/// What `work` gives, and the most memory that the process was seen to have meanwhile.
async fn with_peak_memory<T>(work: impl Future<Output = T>) -> (T, usize) {
    let (working, done) = mpsc::channel::<()>();
    let sampler = thread::spawn(move || {
        let mut peak = 0;
        while done.recv_timeout(Duration::from_millis(1)) == Err(RecvTimeoutError::Timeout) {
            peak = peak.max(memory_stats().unwrap().physical_mem);
        }
        peak
    });
    let output = work.await;
    drop(working);
    (output, sampler.join().unwrap())
}

/// Memory can be measured only in a process that does nothing else, so this test runs itself again.
#[tokio::test]
async fn a_scan_holds_little_memory_even_if_large_entities_come_all_at_once() {
    const URL: &str = "CAS_TEST_SCAN_URL";
    const SMALL: usize = 3000;
    let large = env::var("CAS_TEST_SCAN_LARGE").map_or(48, |count| count.parse().unwrap());
    if let Ok(url) = env::var(URL) {
        let store = Mode::Script.connect(&url).await;
        let lengths = store.repository::<File>().scan().map_ok(|file| file.value.text.len());
        let (bytes, peak) = with_peak_memory(lengths.try_collect::<Vec<_>>()).await;
        let bytes: usize = bytes.unwrap().iter().sum();
        println!("scanned {} MiB with at most {} MiB in memory", bytes / MIB, peak / MIB);
        assert_eq!(bytes, SMALL * 1024 + large * 8 * MIB);
        return assert!(peak < 256 * MIB);
    }
    // The scan of the first shard has it expect small entities, and the second has none.
    let shards = [Server::start().await, Server::start().await];
    let gateway = Gateway::start(&shards, Routing::EnforcingSlots);
    let ids = |shard| (0..).filter(move |id| Gateway::shard_of(&format!("file:{id}"), 2) == shard);
    let store = Mode::Script.connect(&shards[0].url()).await;
    let small = ids(0).take(SMALL).map(|id| File::of_size(id, 1024));
    assert!(store.repository().create_many(small).await.iter().all(Result::is_ok));
    for id in ids(1).take(large) {
        make_files(&shards[1], id..id + 1, 8 * MIB).await;
    }
    let name = thread::current().name().unwrap().to_owned();
    let mut again = Command::new(env::current_exe().unwrap());
    let output =
        again.args(["--exact", &name, "--nocapture"]).env(URL, gateway.url()).output().unwrap();
    let said = [output.stdout, output.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    println!("{said}");
    assert!(output.status.success() && said.contains("scanned"));
}

#[tokio::test]
async fn a_scan_waits_for_its_consumer_beyond_any_deadline() {
    let Rig { proxy, store, .. } = &Rig::start(Mode::Script).await;
    open_accounts(store, 3..200).await;
    let deadline = Duration::from_secs(1);
    let store = store.with_retry_policy(RetryPolicy::default().deadline(deadline));
    let ids = scanned(&store, async |so_far| {
        if so_far == 1 {
            proxy.kill_connections();
            tokio::time::sleep(deadline).await;
        }
    });
    assert_eq!(ids.await.unwrap().len(), 199);
}

#[tokio::test]
async fn a_read_of_a_type_that_is_known_to_be_large_has_nothing_waiting_behind_it() {
    let Rig { server, proxy, store, .. } = &Rig::start(Mode::Script).await;
    make_files(server, 0..2, 2 * MIB).await;
    let files = store.repository::<File>();
    files.get(&0).await.unwrap();
    let stalled = proxy.once(reads("file:1"), Fault::StallReply);
    let (file, ()) = tokio::join!(files.get(&1), async {
        stalled.fired().await;
        assert_eq!((credit(store, 1).await.unwrap(), balance(store, 2).await), (1, Some(0)));
        stalled.release();
    });
    assert!(file.unwrap().is_some());
}
