//! How the kernel tells waiting calls what has happened.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::sync::{Notify, SetOnce};
use tokio::task::yield_now;
use tokio::time::Instant;

use super::{FailedCheck, KeyId};
use crate::model::Error;

/// Waking this many calls delays the next commit noticeably.
const CROWD: usize = 12;
/// This many calls take longer to run than a round trip does.
const LARGE_CROWD: usize = 64;

/// Tells any number of waiting calls one thing, once.
pub(crate) type Signal = Arc<SetOnce<Event>>;

/// What a signal tells.
#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub result: Result<(), Setback>,
    /// How often the commit was sent again.
    pub resends: u32,
    /// For each key whose unchecked fields were not as expected, what that does to its version.
    pub drift: Vec<(KeyId, u64)>,
}

impl From<Result<(), Setback>> for Event {
    fn from(result: Result<(), Setback>) -> Self {
        Self { result, resends: 0, drift: Vec::new() }
    }
}

/// Why an attempt did not go through.
#[derive(Clone, Debug)]
pub(crate) enum Setback {
    /// It rested on a state that this store had itself moved past, or had only guessed.
    Overtaken,
    /// It lost to another writer. Calls that lose together back off together, from the same time and
    /// by the same jitter, so that they share their next commit too.
    Lost {
        /// Whether the other writer holds the turn.
        held: bool,
        at: Instant,
        jitter: f32,
    },
    /// Checks that layers added did not hold.
    ChecksFailed {
        checks: Arc<[FailedCheck]>,
        /// Whether other calls shared the commit, so that the checks may be theirs.
        was_shared: bool,
    },
    Failed(Error),
    /// Its group failed, perhaps over a key or a stream that only another call in it used.
    FailedTogether(Error),
}

/// Calls to wake once the kernel is unlocked. They are woken when this is dropped, so that happens
/// even if the task that has it is cancelled.
#[derive(Default)]
pub(super) struct Wakeups {
    /// Each with the number of calls that are known to wait for it.
    signals: SmallVec<[(Signal, Event, usize); 1]>,
    pub waiters: SmallVec<[Arc<Notify>; 1]>,
}

impl Wakeups {
    pub fn push(&mut self, signal: Signal, event: Event, calls: usize) {
        self.signals.push((signal, event, calls));
    }

    /// Tells those who listen to `slot`, if anybody does, that what they wait for has happened.
    #[inline]
    pub fn give(&mut self, slot: &mut Option<Signal>) {
        if let Some(signal) = slot.take() {
            self.push(signal, Ok(()).into(), 0);
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.signals.is_empty() && self.waiters.is_empty()
    }

    /// Woken all at once, a crowd would fill one commit and then sit out its round trip together. In
    /// two parts, with time before each for a commit to leave, one runs while the other is in flight.
    /// A small crowd is not parted if enough of the store's `all_calls` are under way without it.
    pub async fn wake_in_stages(mut self, all_calls: usize) {
        let is_most = |calls: usize| 4 * calls > 3 * all_calls;
        let is_crowd = |(_, _, calls): &(Signal, Event, usize)| *calls >= CROWD;
        if !self.signals.iter().any(is_crowd) {
            // Calls on different keys would move as one wave too, with client and server waiting for
            // each other. Dropping `self` wakes the rest.
            if self.calls() >= CROWD && is_most(self.calls()) {
                self.wake_signals(self.signals.len() / 2);
                yield_now().await;
            }
            return;
        }
        let (crowds, others) = self.signals.drain(..).partition(is_crowd);
        let mut later = Self { signals: crowds, waiters: SmallVec::new() };
        self.signals = others;
        drop(self);
        let is_parted = later.calls() > LARGE_CROWD || is_most(later.calls());
        let second = if is_parted { later.signals.len() / 2 } else { 0 };
        for count in [later.signals.len() - second, second] {
            if count > 0 {
                yield_now().await;
                later.wake_signals(count);
            }
        }
    }

    fn calls(&self) -> usize {
        self.signals.iter().map(|(_, _, calls)| calls).sum()
    }

    fn wake_signals(&mut self, count: usize) {
        for (signal, event, _) in self.signals.drain(..count) {
            signal.set(event).expect("a signal leaves the kernel as it is given");
        }
    }
}

impl Drop for Wakeups {
    fn drop(&mut self) {
        self.wake_signals(self.signals.len());
        self.waiters.iter().for_each(|waiter| waiter.notify_one());
    }
}
