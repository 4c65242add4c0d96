//! When a store trims streams for itself, and when it must not.
//!
//! Consumers trim what they read. Publishers do too, for streams that only other programs read.

use std::mem;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::retention::Retention;
use crate::kernel::Kernel;
use crate::model::{ErrorKind, Key};
use crate::store::Context;

/// A stream is trimmed this long after a message.
const PAUSE: Duration = Duration::from_secs(5);
const PAUSE_IF_DENIED: Duration = Duration::from_secs(600);

#[derive(Default)]
struct Trimming {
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
    trimming: Arc<Trimming>,
    outbox: Key,
}

impl Context {
    /// Has `stream` trimmed in a while, since it is about to get a message of so many `bytes`.
    pub(super) fn trim_later(&self, stream: &Key, bytes: usize) {
        let (trimming, now) = (self.state(Trimming::default), Instant::now());
        let mut published = trimming.published.lock();
        if published.denied_until.is_some_and(|until| now < until) {
            return;
        }
        let outlet = published.streams.entry(stream.clone()).or_insert_with(|| Outlet {
            retention: Arc::new(Retention::new(stream.clone(), self.joins_of(stream))),
            has_grown: true,
        });
        outlet.retention.note(1, bytes);
        outlet.has_grown = true;
        if published.since.is_none_or(|since| since + 2 * PAUSE <= now) {
            published.since = Some(now);
            tokio::spawn(trim_published(
                Arc::downgrade(&self.kernel),
                Arc::downgrade(&trimming),
                now,
            ));
        }
    }

    pub(super) fn begin_join(&self, outbox: &Key) -> Joining {
        let trimming = self.state(Trimming::default);
        *trimming.joins.lock().entry(outbox.clone()).or_default() += 1;
        Joining { trimming, outbox: outbox.clone() }
    }

    pub(super) fn is_joining(&self, outbox: &Key) -> bool {
        self.state(Trimming::default).joins.lock().contains_key(outbox)
    }
}

/// Runs until no stream needs it, or until another task has taken its place.
async fn trim_published(
    kernel: Weak<Kernel>,
    trimming: Weak<Trimming>,
    mut since: Instant,
) -> Option<()> {
    loop {
        sleep(PAUSE).await;
        let due = trimming.upgrade()?.published.lock().take_due();
        for retention in due {
            while !trimming.upgrade()?.joins.lock().is_empty() {
                sleep(PAUSE).await;
            }
            let kernel = kernel.upgrade()?;
            kernel.with(|state| state.ensure_open()).ok()?;
            if let Err(error) = retention.trim(kernel.backend.streams()?).await
                && error.kind() == ErrorKind::Rejected
            {
                tracing::warn!(%error, "this store cannot trim the outboxes that it publishes to");
                let denied_until = Some(Instant::now() + PAUSE_IF_DENIED);
                *trimming.upgrade()?.published.lock() =
                    Published { denied_until, ..Published::default() };
                return None;
            }
        }
        since = trimming.upgrade()?.published.lock().next_round(since)?;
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
        let mut joins = self.trimming.joins.lock();
        match joins.get_mut(&self.outbox) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = joins.remove(&self.outbox),
        }
    }
}
