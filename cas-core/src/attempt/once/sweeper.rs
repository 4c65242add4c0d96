//! Removes the records of requests once they have lapsed.
//!
//! A server that is short of memory evicts keys that expire, so these records have no expiry. The commit
//! that writes one adds it to the *list* of its slot instead. Every store that has made a request goes
//! round all the lists of its namespace, so what a dead process left is removed like anything else.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::select;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::attempt::Context;
use crate::backend::{Backend, Lapses};
use crate::engine::Engine;
use crate::model::{ErrorKind, HELPER_PREFIX, Key, Namespace, Result, slot};

/// A round of all lists takes this share of a request key's lifetime, which bounds the memory of
/// records that have lapsed, and at most [`LONGEST_ROUND`].
const ROUNDS_IN_A_LIFETIME: u32 = 20;
const LONGEST_ROUND: Duration = Duration::from_secs(300);
/// A round is made in batches of so many lists, with at least [`LEAST_PAUSE`] after each.
const BATCH: usize = 1024;
const LEAST_PAUSE: Duration = Duration::from_millis(250);
/// So many records of a list are removed at once. A store writes fewer in as many round trips.
const PORTION: usize = 4096;
const LISTS_AT_ONCE: usize = 8;
/// A store that closes sweeps on for this long, so that short-lived processes do their share.
const CLOSING_TIME: Duration = Duration::from_millis(100);

/// The task that sweeps for a store.
#[derive(Default)]
pub(crate) struct Sweeper(Mutex<Option<JoinHandle<Option<()>>>>);

impl Sweeper {
    /// Starts the task, unless it is running. It may have ended with its runtime.
    pub(super) fn start(&self, context: &Context) {
        if context.engine.backend.lapses().is_none() {
            return;
        }
        let mut task = self.0.lock();
        if task.as_ref().is_none_or(JoinHandle::is_finished) {
            let round = context.settings.request_key_lifetime / ROUNDS_IN_A_LIFETIME;
            let (engine, namespace) = (Arc::downgrade(&context.engine), context.namespace());
            *task =
                Some(tokio::spawn(run(engine, namespace.outermost(), round.min(LONGEST_ROUND))));
        }
    }
}

/// The list of the record under `key`. All scopes share it.
pub(super) fn list_of(context: &Context, key: &Key) -> Key {
    list_in(context.namespace().root_of(key), context.engine.backend.slot_of(key))
}

/// `root` is a namespace, with the tag of a partition if it has any.
fn list_in(root: &str, slot: u16) -> Key {
    let tag = match slot::tagged_slot(root) {
        Some(_) => String::new(),
        None => format!(":{{{}}}", slot::tag_for(slot)),
    };
    Key::from(&*[root, HELPER_PREFIX, ":lapses", &tag].concat())
}

fn all_lists(namespace: &Namespace, backend: &dyn Backend) -> Vec<Key> {
    let root = namespace.root();
    if namespace.partitions().is_some() || slot::tagged_slot(root).is_some() {
        let roots = namespace.keys_everywhere("");
        return roots.iter().map(|root| list_in(root.as_str(), 0)).collect();
    }
    let has_slots = backend.slot_of(&list_in(root, 1)) == 1;
    (0..if has_slots { slot::SLOTS as u16 } else { 1 }).map(|slot| list_in(root, slot)).collect()
}

/// Ends when the store is closed or dropped.
async fn run(engine: Weak<Engine>, namespace: Namespace, round: Duration) -> Option<()> {
    let mut has_warned = false;
    loop {
        let mut lists = all_lists(&namespace, &*engine.upgrade()?.backend);
        // A process may not live for a whole round, so each begins elsewhere.
        let first = fastrand::usize(..lists.len());
        lists.rotate_left(first);
        let pause = LEAST_PAUSE.max(round / lists.len().div_ceil(BATCH) as u32);
        for batch in lists.chunks(BATCH) {
            if let Err(error) = sweep_while_open(engine.upgrade()?, batch).await?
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

async fn sweep_while_open(engine: Arc<Engine>, lists: &[Key]) -> Option<Result<()>> {
    let mut background = engine.background().ok()?;
    let closed = async {
        background.closing().await;
        sleep(CLOSING_TIME).await;
        None
    };
    let swept = async { Some(sweep(engine.backend.lapses()?, lists).await) };
    select(pin!(swept), pin!(closed)).await.factor_first().0
}

/// Goes on while any list has more than a portion to remove. A list that fails holds up no other.
async fn sweep(backend: &dyn Lapses, lists: &[Key]) -> Result<()> {
    let (mut lists, mut outcome) = (lists.to_vec(), Ok(()));
    while !lists.is_empty() {
        let counts = backend.count_lapsed(&lists).await;
        let removals = stream::iter(lists.drain(..).zip(counts).collect::<Vec<_>>())
            .map(|(list, count)| remove_portion(backend, list, count));
        for removal in removals.buffer_unordered(LISTS_AT_ONCE).collect::<Vec<_>>().await {
            match removal {
                Ok(unfinished) => lists.extend(unfinished),
                Err(error) => outcome = Err(error),
            }
        }
    }
    outcome
}

/// Gives the list back if more of it has lapsed.
async fn remove_portion(
    backend: &dyn Lapses,
    list: Key,
    lapsed: Result<usize>,
) -> Result<Option<Key>> {
    let lapsed = lapsed?;
    if lapsed > 0 {
        // If every store took the oldest, many would remove no more than one does.
        let first = PORTION * fastrand::usize(..(lapsed / PORTION).max(1));
        backend.remove_lapsed(&list, first..lapsed.min(first + PORTION)).await?;
    }
    Ok((lapsed > PORTION).then_some(list))
}
