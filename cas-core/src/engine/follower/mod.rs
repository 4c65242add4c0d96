//! Following keys as they change, for `Repository::watch`.
//!
//! The watchers of one key share a *follower*: a [`task`] that reads the key whenever it may have
//! changed, and keeps only the latest reading. Each watcher has a [`Subscription`] to it. A follower has
//! one read under way at a time, so its readings never go back.

mod subscription;
mod task;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::runtime;
use tokio::sync::{mpsc, oneshot, watch};

use super::Engine;
use crate::model::{Error, ErrorKind, Key, Record, Result};
pub(crate) use subscription::Subscription;
use task::Task;

/// What one read of the key gave.
type Reading = Result<Record>;

/// Asks a follower for a read that begins later than this, and is told when that has been published.
type Refresh = oneshot::Sender<()>;

/// A key and a runtime. Runtimes share no follower, since a task stalls or ends with its own.
type Place = (Key, runtime::Id);

/// A hold on a follower. Its task ends once there is none.
struct Follower {
    runtime: runtime::Id,
    refreshes: mpsc::UnboundedSender<Refresh>,
    latest: watch::Receiver<Reading>,
}

/// The followers of one store. The lock is taken only as watchers and tasks come and go.
#[derive(Default)]
pub(super) struct Followers(Mutex<HashMap<Place, Entry>>);

struct Entry {
    refreshes: mpsc::WeakUnboundedSender<Refresh>,
    latest: watch::Receiver<Reading>,
}

impl Follower {
    /// The follower of `key` on the current runtime, which is started if need be.
    fn join(engine: &Arc<Engine>, key: &Key, topic: usize) -> Self {
        let runtime = runtime::Handle::current().id();
        let (place, mut followers) = ((key.clone(), runtime), engine.followers.0.lock());
        if let Some(entry) = followers.get(&place)
            && let Some(refreshes) = entry.running()
        {
            return Self { runtime, refreshes, latest: entry.latest.clone() };
        }
        let (refreshes, requests) = mpsc::unbounded_channel();
        let (readings, latest) = watch::channel(Err(timed_out(key)));
        let entry = Entry { refreshes: refreshes.downgrade(), latest: latest.clone() };
        followers.insert(place.clone(), entry);
        drop(followers);
        tokio::spawn(Task { engine: Arc::clone(engine), place, topic, requests, readings }.run());
        Self { runtime, refreshes, latest }
    }

    /// The answer is an error if the task has ended.
    fn refresh(&self) -> oneshot::Receiver<()> {
        let (refresh, published) = oneshot::channel();
        let _ = self.refreshes.send(refresh);
        published
    }
}

impl Entry {
    fn running(&self) -> Option<mpsc::UnboundedSender<Refresh>> {
        self.refreshes.upgrade().filter(|refreshes| !refreshes.is_closed())
    }
}

impl Followers {
    /// Has every follower read again, and so find that the store is closed.
    pub fn refresh_all(&self) {
        let running: Vec<_> = self.0.lock().values().filter_map(Entry::running).collect();
        running.iter().for_each(|refreshes| drop(refreshes.send(oneshot::channel().0)));
    }

    /// Forgets a follower that has ended, unless another has taken its place.
    fn forget(&self, place: &Place) {
        let mut followers = self.0.lock();
        if followers.get(place).is_some_and(|entry| entry.running().is_none()) {
            followers.remove(place);
        }
    }
}

/// How long to wait before the next read of a key that nothing gives notice of.
pub(crate) fn polling_pause(unchanged_for: Duration) -> Duration {
    (unchanged_for / 4).clamp(Duration::from_millis(20), Duration::from_secs(1))
}

/// Whether a watcher that has been told `told` needs no word of `result`.
pub(crate) fn is_no_news<T: PartialEq>(told: &Result<T>, result: &Result<T>) -> bool {
    match (told, result) {
        (Ok(told), Ok(state)) => told == state,
        // The messages of one outage vary, and so do its kinds.
        (Err(told), Err(error)) if is_outage(told) => is_outage(error),
        (Err(told), Err(error)) => (told.kind(), told.message()) == (error.kind(), error.message()),
        _ => false,
    }
}

fn is_outage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout | ErrorKind::Overloaded)
}

fn timed_out(key: &Key) -> Error {
    Error::at(key, ErrorKind::Timeout, "the deadline passed")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::memory::MemoryBackend;
    use crate::model::Settings;

    #[tokio::test(start_paused = true)]
    async fn watchers_share_a_follower_that_ends_with_the_last_of_them() {
        let backend =
            MemoryBackend { data: Arc::default(), faults: Arc::default(), has_slots: false };
        let engine = Arc::new(Engine::new(Box::new(backend), &Settings::default()));
        let subscribe = || Subscription::new(Arc::clone(&engine), "key".into(), 0, Duration::MAX);
        let mut subscriptions = vec![subscribe(), subscribe()];
        for subscription in &mut subscriptions {
            subscription.next().await.unwrap();
        }
        for followers_left in [1, 0] {
            subscriptions.pop();
            tokio::time::sleep(Duration::from_millis(1)).await;
            assert_eq!(engine.followers.0.lock().len(), followers_left);
        }
        assert_eq!(Arc::strong_count(&engine), 1);
    }
}
