//! For each key, a lock that says whose closure may run, and a queue for it, oldest call first.
//!
//! A call takes all the keys that it wants at once, and holds none while it waits. Every queue is in
//! the same order, so the oldest call is first in all of its queues, and no two wait for each other.
//! A call inside the closure of another does hold keys: see [`Manner::Intruding`] and [`Waiter`].

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::kernel::merge::{KeyId, Tick};

/// After so many moves from one key's lease to another's, a waiter keeps all its places.
const MAX_MOVES: u32 = 4;

/// One call's hold on a key.
#[derive(Clone, Copy)]
pub(crate) struct Lock {
    pub call: Tick,
    /// From then on the call is presumed stuck, and the next may go.
    pub until: Instant,
    /// Whether the call is an `update_locked`, whose closure cannot run again.
    pub is_lease: bool,
}

/// Whom a call lets go first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Manner {
    /// The holder, and every older call.
    InOrder,
    /// The holder. Its closure is over sooner than a waiter can wake, so it slips in meanwhile,
    /// unless that waiter has once found the lock taken again.
    Overtaking,
    /// Only a lease. It runs inside a closure that holds a lock other than a lease, and whose
    /// holder would otherwise have to be presumed stuck first.
    Intruding,
}

impl Manner {
    /// The manner for a closure that is not quick.
    pub fn without_overtaking(self) -> Self {
        if self == Self::Overtaking { Self::InOrder } else { self }
    }
}

/// One call's wait for its keys.
///
/// A lease may last long, and its closure may write other keys. So a call that waits for one stands
/// in that queue alone, and holds up nobody on its other keys.
#[derive(Default)]
pub(crate) struct Waiter {
    /// Tells it when to ask again.
    pub bell: Arc<Notify>,
    leased: Option<KeyId>,
    moves: u32,
}

#[derive(Default)]
pub(crate) struct Queues {
    /// By key id.
    queues: Vec<Queue>,
    /// The keys that have waiters.
    crowded: BTreeSet<KeyId>,
    has_sweeper: bool,
    /// Waiters to wake once the kernel is unlocked.
    pub(super) woken: SmallVec<[Arc<Notify>; 1]>,
}

#[derive(Default)]
struct Queue {
    lock: Option<Lock>,
    waiters: BTreeMap<Tick, Arc<Notify>>,
    /// The waiter that has been woken, and has yet to come.
    called: Option<Tick>,
    /// How many sweeps in a row have found that a waiter had yet to come.
    no_shows: u32,
    forbids_overtaking: bool,
}

impl Queues {
    /// Makes an empty queue for a key that has come into use.
    #[inline]
    pub(super) fn open(&mut self, key: KeyId) {
        match self.queues.get_mut(key.0) {
            Some(queue) => *queue = Queue::default(),
            None => self.queues.resize_with(key.0 + 1, Queue::default),
        }
    }

    pub(super) fn shrink(&mut self) {
        self.queues = Vec::new();
    }

    #[inline]
    pub(super) fn lock_on(&self, key: KeyId) -> Option<Lock> {
        self.queues[key.0].lock
    }

    #[inline]
    pub(super) fn is_held_by(&self, key: KeyId, call: Tick) -> bool {
        self.lock_on(key).is_some_and(|lock| lock.call == call)
    }

    /// Whether a call other than `call` has a lease on `key`.
    pub fn is_leased_against(&self, key: KeyId, call: Tick) -> bool {
        self.lock_on(key).is_some_and(|lock| lock.is_lease && lock.call != call)
    }

    /// Whether some call holds `key` or waits for it.
    #[inline]
    pub(super) fn is_wanted(&self, key: KeyId) -> bool {
        let queue = &self.queues[key.0];
        queue.lock.is_some() || !queue.waiters.is_empty()
    }

    /// Whether `call` could take `key` now.
    #[inline]
    pub(super) fn admits(&self, key: KeyId, call: Tick, manner: Manner) -> bool {
        let queue = &self.queues[key.0];
        let is_first = || queue.waiters.first_key_value().is_none_or(|(&first, _)| first >= call);
        match (queue.lock, manner) {
            (Some(lock), _) if lock.call == call => true,
            (lock, Manner::Intruding) => lock.is_none_or(|lock| !lock.is_lease),
            (Some(_), _) => false,
            (None, Manner::InOrder) => is_first(),
            (None, Manner::Overtaking) => !queue.forbids_overtaking || is_first(),
        }
    }

    /// Gives `key` to a call, whoever had it.
    #[inline]
    pub(super) fn take(&mut self, key: KeyId, lock: Lock) {
        self.queues[key.0].lock = Some(lock);
        if self.leave_queue(key, lock.call) {
            let queue = &mut self.queues[key.0];
            (queue.no_shows, queue.forbids_overtaking) = (0, false);
        }
    }

    /// Takes all of `keys`, or else puts `waiter` in their queues.
    pub fn take_or_wait(
        &mut self,
        keys: &[KeyId],
        lock: Lock,
        manner: Manner,
        waiter: &mut Waiter,
    ) -> bool {
        let call = lock.call;
        if keys.iter().all(|&key| self.admits(key, call, manner)) {
            keys.iter().for_each(|&key| self.take(key, lock));
            return true;
        }
        let leased = keys.iter().copied().find(|&key| self.is_leased_against(key, call));
        if let Some(key) = leased {
            waiter.moves += u32::from(waiter.leased.replace(key) != leased);
        }
        let only = leased.filter(|_| waiter.moves <= MAX_MOVES);
        for &key in keys {
            if only.is_some_and(|only| only != key) {
                self.release(key, call);
                continue;
            }
            let queue = &mut self.queues[key.0];
            queue.lock.take_if(|held| held.call == call);
            queue.waiters.insert(call, Arc::clone(&waiter.bell));
            if queue.called.take_if(|called| *called == call).is_some() {
                (queue.no_shows, queue.forbids_overtaking) = (0, true);
            }
            self.crowded.insert(key);
            if self.first_waiter(key) != Some(call) {
                self.call_first(key);
            }
        }
        false
    }

    /// Moves the end of the locks that `call` still has on `keys`. Says whether it has any.
    pub fn extend(
        &mut self,
        keys: &[KeyId],
        call: Tick,
        until: impl Fn(Instant) -> Instant,
    ) -> bool {
        let mut has_any = false;
        for key in keys {
            if let Some(lock) = self.queues[key.0].lock.as_mut().filter(|lock| lock.call == call) {
                (lock.until, has_any) = (until(lock.until), true);
            }
        }
        has_any
    }

    /// Gives up the lock of `call` on `key`, or its place in the queue.
    #[inline]
    pub(super) fn release(&mut self, key: KeyId, call: Tick) {
        let had_lock = self.queues[key.0].lock.take_if(|lock| lock.call == call).is_some();
        if self.leave_queue(key, call) || had_lock {
            self.call_first(key);
        }
    }

    #[inline]
    fn leave_queue(&mut self, key: KeyId, call: Tick) -> bool {
        let queue = &mut self.queues[key.0];
        if queue.waiters.is_empty() || queue.waiters.remove(&call).is_none() {
            return false;
        }
        queue.called.take_if(|called| *called == call);
        if queue.waiters.is_empty() {
            self.crowded.remove(&key);
        }
        true
    }

    #[inline]
    fn first_waiter(&self, key: KeyId) -> Option<Tick> {
        self.queues[key.0].waiters.first_key_value().map(|(&call, _)| call)
    }

    /// Wakes the oldest waiter, if the lock is free.
    #[inline]
    fn call_first(&mut self, key: KeyId) {
        let queue = &mut self.queues[key.0];
        if let (None, Some((&call, waiter))) = (queue.lock, queue.waiters.first_key_value())
            && queue.called.replace(call) != Some(call)
        {
            self.woken.push(Arc::clone(waiter));
        }
    }

    /// Wakes every waiter, oldest first. Quick closures then all run before the next commit is sent.
    pub fn wake_all(&mut self, key: KeyId) {
        self.woken.extend(self.queues[key.0].waiters.values().cloned());
    }

    /// Moves each queue past a holder that is stuck, and past waiters whose futures nobody polls.
    /// Says whether any queue still has waiters.
    pub(super) fn sweep(&mut self, now: Instant) -> bool {
        for key in self.crowded.clone() {
            let queue = &mut self.queues[key.0];
            queue.lock.take_if(|lock| lock.until <= now);
            let is_stalled = queue.lock.is_none() && queue.called.is_some();
            queue.no_shows = if is_stalled { queue.no_shows + 1 } else { 0 };
            // Twice as many each time, since unpolled futures come in runs. One that is polled after
            // all gets its old place back.
            let skipped = queue.no_shows.checked_sub(2).map_or(0, |sweeps| 1 << sweeps.min(20));
            let waiters = queue.waiters.iter().take(skipped);
            for (call, waiter) in waiters.map(|(&c, w)| (c, Arc::clone(w))).collect::<Vec<_>>() {
                self.leave_queue(key, call);
                self.woken.push(waiter);
            }
            self.call_first(key);
        }
        !self.crowded.is_empty()
    }

    #[inline]
    pub(super) fn lacks_sweeper(&self) -> bool {
        !self.has_sweeper && !self.crowded.is_empty()
    }

    /// Says whether the caller is to start a sweeper.
    pub(in crate::kernel) fn hire_sweeper(&mut self) -> bool {
        self.lacks_sweeper() && !mem::replace(&mut self.has_sweeper, true)
    }

    /// Notes that the sweeper has ended. If calls still wait, they come and start another.
    pub(in crate::kernel) fn dismiss_sweeper(&mut self) {
        self.has_sweeper = false;
        let waiters = self.crowded.iter().flat_map(|key| self.queues[key.0].waiters.values());
        self.woken.extend(waiters.cloned());
    }
}
