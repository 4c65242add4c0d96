//! Request keys beside the workload: each request is sent by two stores at once, until both are answered.
//!
//! An earlier request is repeated beside each, and all of them are at the end, after whatever evictions.
//! Every run picks its own wallet, and so on a Cluster its own slot.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cas_core::{
    Change, ErrorKind, Key, Outbox, Result, RetryPolicy, StoreHandle, Transaction, Versioned,
};
use futures_util::future::join3;
use futures_util::{StreamExt, stream};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::workload::TRACKS;

/// Short, so that faults often leave a call in doubt.
const FIRST_DEADLINE: Duration = Duration::from_millis(250);
/// Each error gives the next call longer, up to this, since a slow machine cannot meet the first deadline.
const LAST_DEADLINE: Duration = Duration::from_secs(4);
/// Only a request that is stuck goes unanswered for this long.
const PATIENCE: Duration = Duration::from_secs(120);
/// Leaves the processor to the workload.
const PAUSE: Duration = Duration::from_millis(10);

const REPEATS_AT_ONCE: usize = 16;

/// The requests that were applied to it.
#[derive(Versioned, Clone)]
#[versioned(trust_version)]
struct Wallet {
    #[versioned(id, hash_tag)]
    track: usize,
    #[versioned(id)]
    page: u64,
    requests: Vec<u64>,
}

/// A wallet has this many requests at most.
const PAGE: u64 = 16;

/// The track that a request went to, and a number that tells its runs apart.
type Receipt = (usize, u64);

pub struct Requests {
    stop: Arc<AtomicBool>,
    is_partitioned: bool,
    /// Gives the receipt of each request, and the number of calls that were left in doubt.
    task: JoinHandle<(Vec<Receipt>, usize)>,
}

impl Requests {
    pub fn start(stores: &[StoreHandle], is_partitioned: bool) -> Self {
        let (stores, stop) = (stores.to_vec(), Arc::new(AtomicBool::new(false)));
        let is_stopped = Arc::clone(&stop);
        let task = tokio::spawn(async move {
            let (mut receipts, mut doubts) = (Vec::new(), 0);
            while receipts.is_empty() || !is_stopped.load(Ordering::Relaxed) {
                let send = |request: usize| send(&stores, request as u64, is_partitioned);
                let (new, old) = (receipts.len(), fastrand::usize(..=receipts.len()));
                let (first, second, late) = join3(send(new), send(new), send(old)).await;
                receipts.push(first.0);
                assert_eq!(first.0, second.0, "request {new} had two results");
                assert_eq!(receipts[old], late.0, "request {old} was forgotten");
                doubts += first.1 + second.1 + late.1;
                sleep(PAUSE).await;
            }
            (receipts, doubts)
        });
        Self { stop, is_partitioned, task }
    }

    pub async fn stop(self) -> Answered {
        self.stop.store(true, Ordering::Relaxed);
        let (receipts, doubts) = self.task.await.expect("every repeat gets the first result");
        println!("{} requests were each sent twice; {doubts} calls left doubt", receipts.len());
        Answered { receipts, is_partitioned: self.is_partitioned }
    }
}

/// With partitions, one outbox serves every track.
fn outbox(track: usize, is_partitioned: bool) -> Outbox<(u64, Receipt)> {
    Outbox::named(if is_partitioned { "paid".into() } else { format!("paid:{{{track}}}") })
}

async fn pay(tx: Transaction, request: u64, is_partitioned: bool) -> Result<Receipt> {
    let (track, page) = (fastrand::usize(..TRACKS), request / PAGE);
    let receipt = (track, fastrand::u64(..));
    tx.publish(&outbox(track, is_partitioned), &(request, receipt))?;
    let note = |old: Option<Wallet>| {
        let mut wallet = old.unwrap_or(Wallet { track, page, requests: Vec::new() });
        wallet.requests.push(request);
        Change::write(wallet)
    };
    tx.apply(&(track, page), note).await.map(|_| receipt)
}

/// Repeats the request through any store until it is answered. One call in eight is dropped midway.
async fn send(stores: &[StoreHandle], request: u64, is_partitioned: bool) -> (Receipt, usize) {
    let (mut doubts, mut deadline, began) = (0, FIRST_DEADLINE, Instant::now());
    let mut last_error = None;
    loop {
        assert!(began.elapsed() < PATIENCE, "request {request} is never answered: {last_error:?}");
        let store = fastrand::choice(stores).expect("there are stores");
        let store = store.with_retry_policy(RetryPolicy::default().deadline(deadline));
        let call =
            store.transaction_once(request.to_string(), |tx| pay(tx, request, is_partitioned));
        let patience = if fastrand::u8(..8) == 0 { Duration::from_millis(1) } else { PATIENCE };
        match timeout(patience, call).await {
            Ok(Ok(receipt)) => return (receipt, doubts),
            Ok(Err(error)) => {
                use ErrorKind::{Configuration, InvalidInput, Unreadable};
                assert!(
                    !matches!(error.kind(), Configuration | InvalidInput | Unreadable),
                    "{error}"
                );
                doubts += usize::from(error.may_have_written());
                deadline = LAST_DEADLINE.min(deadline.mul_f32(1.25));
                last_error = Some(error);
                sleep(PAUSE).await;
            }
            Err(_) => doubts += 1,
        }
    }
}

pub struct Answered {
    receipts: Vec<Receipt>,
    is_partitioned: bool,
}

impl Answered {
    /// Each request is in one wallet and one message, as its receipt says.
    pub async fn audit(self, store: &StoreHandle, read: impl AsyncFn(&Key) -> Vec<Vec<u8>>) {
        let repeat = async |(request, receipt): (u64, &Receipt)| {
            let (repeated, _) = send(slice::from_ref(store), request, self.is_partitioned).await;
            assert_eq!(repeated, *receipt, "request {request} was forgotten");
        };
        stream::iter((0..).zip(&self.receipts)).for_each_concurrent(REPEATS_AT_ONCE, repeat).await;
        let (mut applied, mut published) = (Vec::new(), Vec::new());
        for track in 0..TRACKS {
            let pages = (0..=self.receipts.len() as u64 / PAGE).map(|page| (track, page));
            for wallet in store.repository::<Wallet>().get_many(pages).await {
                let requests = wallet.unwrap().into_iter().flat_map(|it| it.value.requests);
                applied.extend(requests.map(|request| (request, track)));
            }
        }
        for track in 0..if self.is_partitioned { 1 } else { TRACKS } {
            let outbox = outbox(track, self.is_partitioned);
            for key in store.outbox_keys(&outbox) {
                published.extend(read(&key).await.iter().map(|body| outbox.decode(body).unwrap()));
            }
        }
        applied.sort_unstable();
        published.sort_unstable();
        assert_eq!(applied, Vec::from_iter((0..).zip(self.receipts.iter().map(|it| it.0))));
        assert_eq!(published, Vec::from_iter((0..).zip(self.receipts)));
    }
}
