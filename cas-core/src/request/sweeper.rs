//! Removes the records of requests once they have lapsed.
//!
//! Every store that has made a request goes round all the lists of its namespace, so what a dead process
//! left is removed like anything else.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{select, try_join_all};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::lapse::{self, all_lists};
use crate::backend::{Lookup, Sought};
use crate::kernel::{Client, Kernel};
use crate::model::{ErrorKind, Key, Namespace, Result};
use crate::store::Context;

/// A round of all lists takes this share of a request key's lifetime, which bounds the memory of
/// records that have lapsed, and at most [`LONGEST_ROUND`].
const ROUNDS_IN_A_LIFETIME: u32 = 20;
const LONGEST_ROUND: Duration = Duration::from_secs(300);
/// A round is made in batches of so many lists, with at least [`LEAST_PAUSE`] after each.
const BATCH: usize = 1024;
const LEAST_PAUSE: Duration = Duration::from_millis(250);
/// So many records of a list are removed at once. A store writes fewer in as many round trips.
const PORTION: usize = 4096;
/// One commit removes so many, which takes the server a few milliseconds.
const CHUNK: usize = 512;
/// Stores that sweep one long list side by side spread over its first so many portions.
const PORTIONS_SHARED: usize = 8;
const LISTS_AT_ONCE: usize = 8;
/// A store that closes sweeps on for this long, so that short-lived processes do their share.
const CLOSING_TIME: Duration = Duration::from_millis(100);

/// The task that sweeps for a store.
#[derive(Default)]
pub(super) struct RequestSweeper(Mutex<Option<JoinHandle<Option<()>>>>);

impl RequestSweeper {
    /// Starts the task, unless it is running. It may have ended with its runtime.
    pub fn start(context: &Context) {
        if !context.kernel.backend.may_evict() {
            return;
        }
        let sweeper = context.state(Self::default);
        let mut task = sweeper.0.lock();
        if task.as_ref().is_none_or(JoinHandle::is_finished) {
            let round = context.settings().request_key_lifetime / ROUNDS_IN_A_LIFETIME;
            let (kernel, namespace) = (Arc::downgrade(&context.kernel), context.namespace());
            *task =
                Some(tokio::spawn(run(kernel, namespace.outermost(), round.min(LONGEST_ROUND))));
        }
    }
}

/// Ends when the store is closed or dropped.
async fn run(kernel: Weak<Kernel>, namespace: Namespace, round: Duration) -> Option<()> {
    let mut has_warned = false;
    loop {
        let mut lists = all_lists(&namespace, &*kernel.upgrade()?.backend);
        // A process may not live for a whole round, so each begins elsewhere.
        let first = fastrand::usize(..lists.len());
        lists.rotate_left(first);
        let pause = LEAST_PAUSE.max(round / lists.len().div_ceil(BATCH) as u32);
        for batch in lists.chunks(BATCH) {
            if let Err(error) = sweep_while_open(kernel.upgrade()?, batch).await?
                && error.kind() != ErrorKind::Unavailable
                && !has_warned
            {
                has_warned = true;
                tracing::warn!(%error, "this store cannot remove the request keys that have lapsed");
            }
            sleep(pause).await;
        }
    }
}

async fn sweep_while_open(kernel: Arc<Kernel>, lists: &[Key]) -> Option<Result<()>> {
    let mut background = kernel.background().ok()?;
    let closed = async {
        background.closing().await;
        sleep(CLOSING_TIME).await;
        None
    };
    // A removal that a failover takes back is made again, so none waits for replicas.
    let client = Client { policy: kernel.settings.policy, replicas: 0, kernel };
    let swept = async { Some(sweep(&client, lists).await) };
    select(pin!(swept), pin!(closed)).await.factor_first().0
}

/// A list that fails holds up no other.
async fn sweep(client: &Client, lists: &[Key]) -> Result<()> {
    let lookups = Vec::from_iter(lists.iter().map(|key| Lookup { key, sought: Sought::Due(0..1) }));
    let firsts = client.kernel.backend.look_up(&lookups).await;
    let sweeps = Vec::from_iter(lists.iter().zip(firsts).map(|(list, first)| async move {
        if first?.due.is_empty() { Ok(()) } else { Box::pin(sweep_list(client, list)).await }
    }));
    stream::iter(sweeps)
        .buffer_unordered(LISTS_AT_ONCE)
        .collect::<Vec<_>>()
        .await
        .into_iter()
        .collect()
}

/// Goes on until less than a portion was due.
async fn sweep_list(client: &Client, list: &Key) -> Result<()> {
    let mut first = 0;
    loop {
        let lookup = Lookup { key: list, sought: Sought::Due(first..first + PORTION) };
        let due = client.kernel.backend.look_up(&[lookup]).await.remove(0)?.due;
        let records =
            Vec::from_iter(due.iter().map(|(key, _)| Key::from(&*String::from_utf8_lossy(key))));
        let deadline = Instant::now() + client.policy.deadline;
        let remove = |chunk: &[Key]| lapse::remove(client, list, chunk.to_vec(), deadline);
        try_join_all(Vec::from_iter(records.chunks(CHUNK).map(remove))).await?;
        first = match (first, due.len()) {
            // If every store took the oldest, many would remove no more than one does.
            (_, PORTION) => PORTION * fastrand::usize(..PORTIONS_SHARED),
            (0, _) => return Ok(()),
            _ => 0,
        };
    }
}
