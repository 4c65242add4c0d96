//! The followers of a store, by key and runtime.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::runtime;
use tokio::sync::{mpsc, oneshot, watch};

use super::reading::{ReadResult, timed_out};
use super::task::{Follow, Refresh};
use crate::model::Key;
use crate::store::Context;

/// A key and a runtime. Runtimes share no follower, since a task stalls or ends with its own.
type FollowerKey = (Key, runtime::Id);

/// A hold on a follower. Its task ends once there is none.
pub(super) struct Follower {
    pub runtime: runtime::Id,
    refreshes: mpsc::UnboundedSender<Refresh>,
    pub latest: watch::Receiver<ReadResult>,
}

/// The followers of one store. The lock is taken only as watchers and tasks come and go.
#[derive(Default)]
struct Followers(Mutex<HashMap<FollowerKey, FollowerEntry>>);

struct FollowerEntry {
    refreshes: mpsc::WeakUnboundedSender<Refresh>,
    latest: watch::Receiver<ReadResult>,
}

impl Follower {
    /// The follower of `key` on the current runtime, which is started if need be.
    pub fn join(context: &Context, key: &Key, topic: usize) -> Self {
        let (runtime, all) = (runtime::Handle::current().id(), context.state(Followers::default));
        let (place, mut followers) = ((key.clone(), runtime), all.0.lock());
        if let Some(entry) = followers.get(&place)
            && let Some(refreshes) = entry.running()
        {
            return Self { runtime, refreshes, latest: entry.latest.clone() };
        }
        let (refreshes, requests) = mpsc::unbounded_channel();
        let (readings, latest) = watch::channel(Err(timed_out(key)));
        let entry = FollowerEntry { refreshes: refreshes.downgrade(), latest: latest.clone() };
        followers.insert(place.clone(), entry);
        drop(followers);
        let (kernel, key) = (Arc::clone(&context.kernel), key.clone());
        let on_end = Box::new(move || all.forget(&place));
        tokio::spawn(Follow { kernel, key, topic, requests, readings, on_end }.run());
        Self { runtime, refreshes, latest }
    }

    /// The answer is an error if the task has ended.
    pub fn refresh(&self) -> oneshot::Receiver<()> {
        let (refresh, published) = oneshot::channel();
        let _ = self.refreshes.send(refresh);
        published
    }
}

impl FollowerEntry {
    fn running(&self) -> Option<mpsc::UnboundedSender<Refresh>> {
        self.refreshes.upgrade().filter(|refreshes| !refreshes.is_closed())
    }
}

impl Followers {
    /// Forgets a follower that has ended, unless another has taken its place.
    fn forget(&self, place: &FollowerKey) {
        let mut followers = self.0.lock();
        if followers.get(place).is_some_and(|entry| entry.running().is_none()) {
            followers.remove(place);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::backend::memory::MemoryBackend;
    use crate::model::Settings;
    use crate::watch::subscription::Subscription;

    #[tokio::test(start_paused = true)]
    async fn watchers_share_a_follower_that_ends_with_the_last_of_them() {
        let backend =
            MemoryBackend { data: Arc::default(), faults: Arc::default(), has_slots: false };
        let context = Context::new(Box::new(backend), Settings::default()).unwrap();
        let subscribe = || Subscription::new(context.clone(), "key".into(), 0);
        let mut subscriptions = vec![subscribe(), subscribe()];
        for subscription in &mut subscriptions {
            subscription.next().await.unwrap();
        }
        for followers_left in [1, 0] {
            subscriptions.pop();
            tokio::time::sleep(Duration::from_millis(1)).await;
            assert_eq!(context.state(Followers::default).0.lock().len(), followers_left);
        }
        assert_eq!(Arc::strong_count(&context.kernel), 1);
    }
}
