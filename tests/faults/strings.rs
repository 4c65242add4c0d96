//! Entities in both forms of string, to which every store adds numbers that no other call has.
//!
//! At the end, the number of an acknowledged call must be there once, that of a call in doubt at most once,
//! and that of any other not at all. Some calls add theirs to two entities in a transaction.

use std::time::Duration;

use cas_core::{Result, RetryPolicy, StoreHandle, Versioned};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// A new set of entities is begun after so many calls, so that none grows long.
const CALLS_PER_SET: u64 = 256;
const ENTITIES_PER_SET: u64 = 4;
const CALLS_PER_STORE: usize = 4;
const DEADLINE: Duration = Duration::from_secs(1);
/// Leaves the processor to the workload.
const PAUSE: Duration = Duration::from_millis(60);

/// The hash tag is one of the workload's, whose slots move.
#[derive(Versioned, Clone)]
#[versioned(prefix = "{0}text", string)]
struct Text {
    id: u64,
    numbers: Vec<u64>,
}

#[derive(Versioned, Clone)]
#[versioned(prefix = "{0}binary", string, bincode)]
struct Binary {
    id: u64,
    numbers: Vec<u64>,
}

pub struct Strings {
    stop: CancellationToken,
    task: JoinHandle<Vec<Addition>>,
}

/// One call. Its number is its place among them all.
#[derive(Debug)]
pub struct Addition {
    id: u64,
    /// Whether it adds to the [`Text`], and to the [`Binary`].
    targets: [bool; 2],
    outcome: Result<()>,
}

impl Strings {
    pub fn start(stores: &[StoreHandle], rng: &mut Rng) -> Self {
        let policy = RetryPolicy::default().deadline(DEADLINE);
        let stores = stores.iter().map(|store| store.with_retry_policy(policy)).collect();
        let stop = CancellationToken::new();
        Self { task: tokio::spawn(add_until(stop.clone(), stores, rng.fork())), stop }
    }

    pub async fn stop(self) -> Vec<Addition> {
        self.stop.cancel();
        self.task.await.expect("no call panics")
    }
}

async fn add_until(
    stop: CancellationToken,
    stores: Vec<StoreHandle>,
    mut rng: Rng,
) -> Vec<Addition> {
    let mut additions = Vec::new();
    while !stop.is_cancelled() {
        let callers = stores.iter().cycle().take(CALLS_PER_STORE * stores.len());
        let calls = (additions.len() as u64..).zip(callers).map(|(number, store)| {
            let id = number / CALLS_PER_SET * ENTITIES_PER_SET + rng.u64(..ENTITIES_PER_SET);
            let targets = [[true, false], [false, true], [true, true]][rng.usize(..3)];
            async move { Addition { id, targets, outcome: add(store, id, targets, number).await } }
        });
        additions.extend(join_all(Vec::from_iter(calls)).await);
        sleep(PAUSE).await;
    }
    additions
}

async fn add(store: &StoreHandle, id: u64, targets: [bool; 2], number: u64) -> Result<()> {
    let with_number =
        move |numbers: Option<Vec<u64>>| [numbers.unwrap_or_default(), vec![number]].concat();
    let text = move |old: Option<Text>| Text { id, numbers: with_number(old.map(|it| it.numbers)) };
    let binary =
        move |old: Option<Binary>| Binary { id, numbers: with_number(old.map(|it| it.numbers)) };
    match targets {
        [true, false] => store.repository().upsert_with(&id, text).await.map(drop),
        [false, true] => store.repository().upsert_with(&id, binary).await.map(drop),
        _ => {
            let both = store.transaction(async |tx| {
                tx.put(text(tx.get(&id).await?.map(|it| it.value))).await?;
                tx.put(binary(tx.get(&id).await?.map(|it| it.value))).await
            });
            both.await
        }
    }
}

pub async fn audit(store: &StoreHandle, additions: &[Addition]) {
    let ids = 0..additions.iter().map(|it| it.id + 1).max().expect("calls were made");
    let texts = store.repository::<Text>().get_many(ids.clone()).await;
    let binaries = store.repository::<Binary>().get_many(ids).await;
    let texts = Vec::from_iter(texts.into_iter().map(|it| it.unwrap().map(|it| it.value.numbers)));
    let binaries =
        Vec::from_iter(binaries.into_iter().map(|it| it.unwrap().map(|it| it.value.numbers)));
    for (number, addition @ Addition { id, targets, outcome }) in (0..).zip(additions) {
        let times = [&texts, &binaries]
            .map(|all| all[*id as usize].iter().flatten().filter(|it| **it == number).count());
        let is_right = match outcome {
            Ok(()) => times == targets.map(usize::from),
            Err(error) => {
                times == [0; 2] || error.may_have_written() && times == targets.map(usize::from)
            }
        };
        assert!(is_right, "{addition:?} was applied {times:?} times");
    }
    let acknowledged = additions.iter().filter(|it| it.outcome.is_ok()).count();
    println!("strings: {acknowledged} of {} calls were acknowledged", additions.len());
    assert!(2 * acknowledged > additions.len());
}
