//! What a call is known by while it waits, and the closures that it was made inside of.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::time::Instant;

use crate::kernel::{Kernel, Tick};
use crate::model::Key;

/// What a call is known by while it waits. A transaction's attempt has a copy.
#[derive(Clone)]
pub(crate) struct CallInfo {
    /// When the call began, which also tells it from every other.
    pub id: Tick,
    pub started: Instant,
    pub deadline: Instant,
    /// Whether its closure may await.
    pub awaits: bool,
    pub is_transaction: bool,
    /// The closure inside which the call was made, if any.
    pub enclosure: Option<Arc<Enclosure>>,
    /// Present if a span wants to know.
    pub queued: Option<Arc<Queued>>,
}

tokio::task_local! {
    /// Set while a closure is being polled. A task that it spawns does not inherit this.
    pub(super) static CURRENT: Arc<Enclosure>;
}

/// An attempt whose closure is running, as the calls inside it see it.
pub(crate) struct Enclosure {
    pub(super) kernel: Arc<Kernel>,
    pub(super) holding: Holding,
    pub(super) outer: Option<Arc<Enclosure>>,
}

/// The keys that an attempt holds.
pub(crate) enum Holding {
    Record { key: Key, has_lock: bool },
    Lease(Key),
    Transaction(Arc<dyn Holder>),
}

/// A transaction's attempt, whose keys are known only as it goes.
pub(crate) trait Holder: Send + Sync {
    fn has_lock(&self) -> bool;

    fn touches(&self, key: &Key) -> bool;
}

impl Enclosure {
    #[inline]
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    /// Whether this or an outer attempt keeps other calls queuing, other than by a lease.
    pub fn holds_a_lock(&self) -> bool {
        self.outwards().any(|enclosure| match &enclosure.holding {
            Holding::Record { has_lock, .. } => *has_lock,
            Holding::Lease(_) => false,
            Holding::Transaction(read_set) => read_set.has_lock(),
        })
    }

    pub(super) fn outwards(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |enclosure| enclosure.outer.as_deref())
    }
}

/// How long a call has waited for locks and turns. A transaction's attempts share it with their call.
#[derive(Default)]
pub(crate) struct Queued(AtomicU64);

/// A wait, which is counted when it is dropped.
pub(crate) struct Wait<'a>(&'a Queued, Instant);

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_add(self.1.elapsed().as_micros() as u64, Ordering::Relaxed);
    }
}

impl Queued {
    pub fn time(&self) -> Wait<'_> {
        Wait(self, Instant::now())
    }

    pub fn millis(&self) -> f64 {
        self.0.load(Ordering::Relaxed) as f64 / 1e3
    }
}
