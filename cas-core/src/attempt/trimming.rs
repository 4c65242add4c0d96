//! When a store trims streams for itself, and when it must not.
//!
//! Consumers trim what they read. Publishers do too, for streams that only other programs read.

use std::mem;
use std::sync::Weak;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Context;
use super::context::Store;
use crate::backend::Effect;
use crate::model::{ErrorKind, Key};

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
    /// Since they were last trimmed.
    streams: HashSet<Key>,
    /// When the task for them began to wait. It may have ended with its runtime.
    since: Option<Instant>,
    /// Set when the server refuses, since the user may lack the commands.
    denied_until: Option<Instant>,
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
            if let Effect::Append(message) = effect
                && !published.streams.contains(&message.stream)
            {
                published.streams.insert(message.stream.clone());
            }
        }
        let has_task = published.since.is_some_and(|since| now < since + 2 * PAUSE);
        if !has_task && !published.streams.is_empty() {
            published.since = Some(now);
            tokio::spawn(trim_published(self.downgrade()));
        }
    }

    pub fn begin_join(&self, outbox: &Key) -> Joining {
        *self.trimming.joins.lock().entry(outbox.clone()).or_default() += 1;
        Joining { context: self.clone(), outbox: outbox.clone() }
    }

    pub fn is_joining(&self, outbox: &Key) -> bool {
        self.trimming.joins.lock().contains_key(outbox)
    }
}

async fn trim_published(store: Weak<Store>) -> Option<()> {
    sleep(PAUSE).await;
    let Published { streams, .. } = mem::take(&mut *store.upgrade()?.trimming.published.lock());
    for stream in streams {
        while !store.upgrade()?.trimming.joins.lock().is_empty() {
            sleep(PAUSE).await;
        }
        let Store { engine, trimming, .. } = &*store.upgrade()?;
        engine.with(|state| state.ensure_open()).ok()?;
        if let Err(error) = engine.backend.streams()?.trim(&stream).await
            && error.kind() == ErrorKind::Rejected
        {
            tracing::warn!(%error, "this store cannot trim the outboxes that it publishes to");
            trimming.published.lock().denied_until = Some(Instant::now() + PAUSE_IF_DENIED);
            return None;
        }
    }
    None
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
