//! How a backend says that a key may have changed.

use std::pin::pin;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::select;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::model::Key;

/// A backend's promise to give notice of the next change to one key.
///
/// A notice only says when to read again, so one too many is harmless.
#[derive(Debug)]
pub struct Tracking {
    notice: watch::Receiver<()>,
    lasts: Option<Duration>,
}

impl Tracking {
    /// Gives notice after `duration` at the latest: when the key is due to expire, say.
    #[must_use]
    pub fn for_at_most(self, duration: Duration) -> Self {
        Self { lasts: Some(self.lasts.map_or(duration, |lasts| lasts.min(duration))), ..self }
    }

    pub(crate) async fn notice(mut self) {
        let notice = pin!(self.notice.changed());
        match self.lasts {
            Some(lasts) => _ = select(notice, pin!(sleep(lasts))).await,
            None => _ = notice.await,
        }
    }
}

/// The keys that a backend is tracking. Dropping it gives notice for all of them.
#[derive(Debug, Default)]
pub struct TrackedKeys(HashMap<Key, watch::Sender<()>>);

impl TrackedKeys {
    /// Tracks `key` until its next notice.
    pub fn track(&mut self, key: &Key) -> Tracking {
        // Forgetting the keys that nobody waits for, whenever the table is full, keeps it bounded.
        if self.0.len() == self.0.capacity() {
            self.notify_where(|_| false);
            self.0.reserve(self.0.len());
        }
        Tracking { notice: self.0.entry(key.clone()).or_default().subscribe(), lasts: None }
    }

    /// Gives notice for `key`.
    #[inline]
    pub fn notify(&mut self, key: &Key) {
        if !self.0.is_empty() {
            self.0.remove(key);
        }
    }

    /// Gives notice for each key that `is_due`, and forgets those that nobody waits for.
    pub fn notify_where(&mut self, mut is_due: impl FnMut(&Key) -> bool) {
        self.0.retain(|key, notice| !notice.is_closed() && !is_due(key));
    }

    /// How many keys somebody waits for.
    pub fn awaited(&self) -> usize {
        self.0.values().filter(|notice| !notice.is_closed()).count()
    }

    /// Whether no key is tracked.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_nobody_waits_for_do_not_pile_up() {
        let mut keys = TrackedKeys::default();
        let kept = keys.track(&"kept".into());
        (0..10_000).for_each(|id| drop(keys.track(&Key::from(&*id.to_string()))));
        assert!(keys.0.capacity() < 100 && kept.notice.has_changed().is_ok());
    }
}
