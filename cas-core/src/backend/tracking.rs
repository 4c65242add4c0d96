//! How a backend says that a key may have changed.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::select;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::model::Key;

/// How long after a change `Tracking::is_quiet` may still hold.
const MAX_STALENESS: Duration = Duration::from_secs(3);

/// A backend's promise to give notice of the next change to one key.
///
/// A notice only says when to read again, so one too many is harmless.
#[derive(Debug)]
pub struct Tracking {
    notice: watch::Receiver<()>,
    /// When notice is given even if nothing is heard.
    ends: Option<Instant>,
    /// When silence stops being evidence, though no notice is given.
    doubted_from: Option<Instant>,
    trust: Arc<Trust>,
}

/// Until when the silence of one server means that its keys are unchanged.
#[derive(Debug)]
struct Trust {
    origin: Instant,
    /// From `origin`. It is zero for a backend whose notices are never late.
    millis: AtomicU64,
}

impl Tracking {
    /// Gives notice at `end` at the latest: when the key is due to expire, say.
    #[must_use]
    pub fn until(self, end: Instant) -> Self {
        Self { ends: Some(self.ends.map_or(end, |ends| ends.min(end))), ..self }
    }

    /// For a key that could change unnoticed at any time after `moment`.
    #[must_use]
    pub fn sure_only_at(self, moment: Instant) -> Self {
        Self { doubted_from: Some(moment + MAX_STALENESS), ..self }
    }

    /// Whether the key is known not to have changed, except within the last [`MAX_STALENESS`].
    #[inline]
    pub(crate) fn is_quiet(&self) -> bool {
        let now = Instant::now();
        let is_ahead = |limit: Option<Instant>| limit.is_none_or(|limit| now < limit);
        // Trust is read first, since it is extended only after the notices that it vouches for.
        is_ahead(self.trust.end())
            && is_ahead(self.ends)
            && is_ahead(self.doubted_from)
            && self.notice.has_changed().is_ok()
    }

    pub(crate) async fn notice(mut self) {
        let notice = pin!(self.notice.changed());
        match self.ends {
            Some(end) => _ = select(notice, pin!(sleep_until(end))).await,
            None => _ = notice.await,
        }
    }
}

impl Trust {
    #[inline]
    fn end(&self) -> Option<Instant> {
        let millis = self.millis.load(Ordering::Acquire);
        (millis > 0).then(|| self.origin + Duration::from_millis(millis))
    }
}

impl Default for Trust {
    fn default() -> Self {
        Self { origin: Instant::now(), millis: AtomicU64::new(0) }
    }
}

/// The keys that a backend is tracking. Dropping it gives notice for all of them.
#[derive(Debug, Default)]
pub struct TrackedKeys {
    notices: HashMap<Key, watch::Sender<()>>,
    trust: Arc<Trust>,
}

impl TrackedKeys {
    /// Tracks `key` until its next notice.
    pub fn track(&mut self, key: &Key) -> Tracking {
        // Forgetting the keys that nobody waits for, whenever the table is full, keeps it bounded.
        if self.notices.len() == self.notices.capacity() {
            self.notify_where(|_| false);
            self.notices.reserve(self.notices.len());
        }
        let notice = self.notices.entry(key.clone()).or_default().subscribe();
        Tracking { notice, ends: None, doubted_from: None, trust: Arc::clone(&self.trust) }
    }

    /// Says that notice has been given of every change before `moment`. A backend whose notices can be
    /// late calls this before it tracks any key, and from then on as often as it can make sure.
    pub fn caught_up_to(&self, moment: Instant) {
        let trusted = (moment + MAX_STALENESS).duration_since(self.trust.origin);
        self.trust.millis.fetch_max((trusted.as_millis() as u64).max(1), Ordering::Release);
    }

    /// Whether it is too long since the backend last [caught up](Self::caught_up_to).
    pub fn is_behind(&self) -> bool {
        self.trust.end().is_some_and(|end| end <= Instant::now())
    }

    /// Gives notice for `key`.
    #[inline]
    pub fn notify(&mut self, key: &Key) {
        if !self.notices.is_empty() {
            self.notices.remove(key);
        }
    }

    /// Gives notice for each key that `is_due`, and forgets those that nobody waits for.
    pub fn notify_where(&mut self, mut is_due: impl FnMut(&Key) -> bool) {
        self.notices.retain(|key, notice| !notice.is_closed() && !is_due(key));
    }

    /// How many keys somebody waits for.
    pub fn awaited(&self) -> usize {
        self.notices.values().filter(|notice| !notice.is_closed()).count()
    }

    /// Whether no key is tracked.
    pub fn is_empty(&self) -> bool {
        self.notices.is_empty()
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
        assert!(keys.notices.capacity() < 100 && kept.notice.has_changed().is_ok());
    }
}
