//! When a store trims streams for itself, and when it must not.
//!
//! Consumers trim what they read. Publishers do too, for streams that only other programs read.

use std::mem;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::context::Store;
use super::{Context, Retention};
use crate::backend::Effect;
use crate::model::{ErrorKind, Key, Message};

/// A stream is trimmed this long after a message.
const PAUSE: Duration = Duration::from_secs(5);
const PAUSE_IF_DENIED: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Trimming {
    /// How many groups the store is still creating, by the first stream of their outbox.
    joins: Mutex<HashMap<Key, usize>>,
    published: Mutex<Published>,
}

#[derive(Default)]
struct Published {
    /// The streams that have had a message since they were last trimmed, or that keep entries for now.
    streams: HashMap<Key, Outlet>,
    /// When the task for them last began to wait. It may have ended with its runtime.
    since: Option<Instant>,
    /// Set when the server refuses, since the user may lack the commands.
    denied_until: Option<Instant>,
}

/// A stream that the store publishes to.
struct Outlet {
    retention: Arc<Retention>,
    has_grown: bool,
}

/// Counts as a group that is being created until it is dropped.
pub(crate) struct Joining {
    context: Context,
    outbox: Key,
}

impl Context {
    /// Has the streams that `effects` append to trimmed in a while.
    pub(super) fn trim_later(&self, effects: &[Effect], now: Instant) {
        let mut published = self.trimming.published.lock();
        if published.denied_until.is_some_and(|until| now < until) {
            return;
        }
        for effect in effects {
            let Effect::Append(Message { stream, body }) = effect else { continue };
            if !published.streams.contains_key(stream) {
                let retention = Arc::new(Retention::new(stream.clone(), self.joins_of(stream)));
                published.streams.insert(stream.clone(), Outlet { retention, has_grown: true });
            }
            if let Some(outlet) = published.streams.get_mut(stream) {
                outlet.retention.note(1, body.len());
                outlet.has_grown = true;
            }
        }
        let has_task = published.since.is_some_and(|since| now < since + 2 * PAUSE);
        if !has_task && !published.streams.is_empty() {
            published.since = Some(now);
            tokio::spawn(trim_published(self.downgrade(), now));
        }
    }

    /// The key that notes when a group of `stream` was last created.
    pub fn joins_of(&self, stream: &Key) -> Key {
        self.companion_of(stream, "joins")
    }

    pub fn begin_join(&self, outbox: &Key) -> Joining {
        *self.trimming.joins.lock().entry(outbox.clone()).or_default() += 1;
        Joining { context: self.clone(), outbox: outbox.clone() }
    }

    pub fn is_joining(&self, outbox: &Key) -> bool {
        self.trimming.joins.lock().contains_key(outbox)
    }
}

/// Runs until no stream needs it, or until another task has taken its place.
async fn trim_published(store: Weak<Store>, mut since: Instant) -> Option<()> {
    loop {
        sleep(PAUSE).await;
        let due = store.upgrade()?.trimming.published.lock().take_due();
        for retention in due {
            while !store.upgrade()?.trimming.joins.lock().is_empty() {
                sleep(PAUSE).await;
            }
            let Store { engine, trimming, .. } = &*store.upgrade()?;
            engine.with(|state| state.ensure_open()).ok()?;
            if let Err(error) = retention.trim(engine.backend.streams()?).await
                && error.kind() == ErrorKind::Rejected
            {
                tracing::warn!(%error, "this store cannot trim the outboxes that it publishes to");
                let denied_until = Some(Instant::now() + PAUSE_IF_DENIED);
                *trimming.published.lock() = Published { denied_until, ..Published::default() };
                return None;
            }
        }
        since = store.upgrade()?.trimming.published.lock().next_round(since)?;
    }
}

impl Published {
    /// The streams to trim now.
    fn take_due(&mut self) -> Vec<Arc<Retention>> {
        let now = Instant::now();
        let due = self.streams.values_mut().filter_map(|Outlet { retention, has_grown }| {
            let has_old = retention.next_expiry().is_some_and(|at| at <= now);
            (mem::take(has_grown) || has_old).then(|| Arc::clone(retention))
        });
        due.collect()
    }

    /// When the task that last waited from `since` begins to wait again, unless it is to end.
    fn next_round(&mut self, since: Instant) -> Option<Instant> {
        if self.since != Some(since) {
            return None;
        }
        self.streams.retain(|_, it| it.has_grown || it.retention.next_expiry().is_some());
        self.since = (!self.streams.is_empty()).then(Instant::now);
        self.since
    }
}

impl Drop for Joining {
    fn drop(&mut self) {
        let mut joins = self.context.trimming.joins.lock();
        match joins.get_mut(&self.outbox) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = joins.remove(&self.outbox),
        }
    }
}
