//! The keys that are in use, and how a call gets to see and change one.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use tokio::time::Instant;

use super::locks::Queues;
use super::{Grant, Lock, Manner, Release};
use crate::kernel::merge::{Guess, Joined, KeyId, Merger, Need, NotJoined, Proposal, Tick, View};
use crate::kernel::signal::{Signal, Wakeups};
use crate::model::Key;

/// A closure that is over in this time is cheaper to run twice than to keep waiting.
const QUICK: Duration = Duration::from_micros(250);
/// Decoding and encoding a record of this size is not quick.
const LARGE_RECORD: usize = 256 << 10;

/// The keys that are in use: their merge state, and who goes next on each.
pub(crate) struct Keys {
    pub merger: Merger,
    pub queues: Queues,
    /// By key id.
    pub(super) traffic: Vec<KeyActivity>,
    /// Keys on which transactions have lost, and still may. Some are out of use by now.
    pub(super) losing: BTreeSet<KeyId>,
    /// The keys that have a grant.
    pub(super) granted: BTreeSet<KeyId>,
    /// Turns to give back. The kernel takes them after each operation.
    pub(in crate::kernel) releases: Vec<Release>,
    /// The key on which a turn of this store last ended, and when.
    pub(super) last_turn: Option<(Key, Instant)>,
}

/// What has lately happened on a key.
#[derive(Default)]
pub(super) struct KeyActivity {
    /// The last run that ended. It counts as taking no time if it did not write this key.
    pub last_run: Option<Run>,
    /// Whether this store has lost the key to another, and has not had it for the asking since.
    pub is_contested: bool,
    /// When the commit was sent that last lost it while having turns only on other keys, or 0.
    pub lost_beside_turn: Tick,
    pub grant: Option<Grant>,
    pub on_win: Option<Signal>,
}

/// How long one run of a closure took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Run {
    /// All of it, but for any wait in a queue.
    pub length: Duration,
    /// The part of that spent waiting for reads.
    pub reading: Duration,
}

impl Run {
    /// What it would have taken with every record at hand.
    #[inline]
    pub fn work(self) -> Duration {
        self.length.saturating_sub(self.reading)
    }

    #[inline]
    pub fn is_quick(self) -> bool {
        self.work() <= QUICK
    }
}

/// Why a call has no view yet.
pub(crate) enum Obstacle {
    /// It must take its place in the key's queue.
    Queue,
    /// The same, unless it finds in a moment that the quick closure ahead of it has returned.
    QuickHolder,
    Wait(Signal),
}

impl Keys {
    pub(in crate::kernel) fn new(recent_bytes: usize) -> Self {
        Self {
            merger: Merger::new(recent_bytes),
            queues: Queues::default(),
            traffic: Vec::new(),
            losing: BTreeSet::new(),
            granted: BTreeSet::new(),
            releases: Vec::new(),
            last_turn: None,
        }
    }

    /// The id of `key`, which is good until it is [unpinned](Self::unpin).
    #[inline]
    pub fn pin(&mut self, key: &Key, replicas: u32, guess: Guess) -> KeyId {
        let (id, is_new) = self.merger.pin(key, replicas, guess);
        if is_new {
            self.queues.open(id);
            match self.traffic.get_mut(id.0) {
                Some(traffic) => *traffic = KeyActivity::default(),
                None => self.traffic.resize_with(id.0 + 1, KeyActivity::default),
            }
        }
        id
    }

    #[inline]
    pub fn unpin(&mut self, id: KeyId) {
        self.merger.unpin(id);
        self.release_unused_turn(id);
        if self.merger.has_shrunk() {
            self.queues.shrink();
            (self.traffic, self.losing) = Default::default();
        }
    }

    /// Gives up the lock of `call` on a key, or its place in the queue.
    #[inline]
    pub fn unlock(&mut self, id: KeyId, call: Tick) {
        self.queues.release(id, call);
        self.stop_using_turn(id, call);
    }

    pub fn is_large(&self, id: KeyId) -> bool {
        self.merger.size(id) >= LARGE_RECORD
    }

    pub fn last_run(&self, id: KeyId) -> Run {
        self.traffic[id.0].last_run.unwrap_or_default()
    }

    /// A view for a closure that runs without yielding. Of two such closures that overlap only one
    /// could be accepted, so this always takes the lock.
    #[inline]
    pub fn view_locked(&mut self, id: KeyId, lock: Lock, manner: Manner) -> Result<View, Obstacle> {
        if !self.queues.is_held_by(id, lock.call) {
            if !self.last_run(id).is_quick() {
                return Err(Obstacle::Queue);
            } else if !self.queues.admits(id, lock.call, manner) {
                let is_held = self.queues.lock_on(id).is_some();
                return Err(if is_held { Obstacle::QuickHolder } else { Obstacle::Queue });
            }
        }
        let view = self.merger.view(id, lock.call, Need::Latest).map_err(Obstacle::Wait)?;
        self.queues.take(id, lock);
        Ok(view)
    }

    /// A view for a closure that may await. It goes without the lock unless its run is likely to be
    /// both wasted and costly. A quick run that is wasted has still read the keys for the next one.
    pub fn view_optimistic(&mut self, id: KeyId, call: Tick, need: Need) -> Result<View, Obstacle> {
        let is_shared = self.merger.pins(id) > 1 && !self.queues.is_held_by(id, call);
        // A state that is confirmed and the latest is seldom to be had while others keep writing.
        let would_starve = need != Need::Latest
            && !self.queues.is_held_by(id, call)
            && (self.queues.is_wanted(id) || self.merger.is_changing(id));
        if would_starve || is_shared && !self.last_run(id).is_quick() {
            return Err(Obstacle::Queue);
        }
        let view = self.merger.view(id, call, need).map_err(Obstacle::Wait)?;
        let is_untried = self.traffic[id.0].last_run.is_none();
        match is_shared && is_untried && view.record.size() >= LARGE_RECORD {
            true => Err(Obstacle::Queue),
            false => Ok(view),
        }
    }

    /// Notes how long the run that made `proposal` took.
    #[inline]
    pub fn note_run(&mut self, proposal: &Proposal, run: Run) {
        for edit in &proposal.edits {
            let run = if edit.action.writes() { run } else { Run::default() };
            self.traffic[edit.key.0].last_run = Some(run);
        }
    }

    /// Hands `proposal` to the merge rules, unless it would overtake the holder of a key's lock.
    #[inline]
    pub fn propose(
        &mut self,
        call: Tick,
        proposal: &mut Proposal,
        replicas: u32,
        deadline: Instant,
    ) -> Result<Joined, NotJoined> {
        let mut is_under_turn = true;
        for edit in &proposal.edits {
            let is_theirs = |lock: Lock| lock.call != call && lock.until > Instant::now();
            if edit.action.writes() && self.queues.lock_on(edit.key).is_some_and(is_theirs) {
                return Err(NotJoined::Overtaken);
            }
            is_under_turn &= self.traffic[edit.key.0].grant.is_some();
        }
        self.merger.propose(proposal, is_under_turn, replicas, deadline)
    }

    /// Whether there is anything for the kernel to send, start or wake.
    #[inline]
    pub(in crate::kernel) fn has_news(&self) -> bool {
        !self.merger.ready.is_empty()
            || !self.merger.wakeups.is_empty()
            || self.merger.recent.evicted.is_some()
            || !self.queues.woken.is_empty()
            || self.queues.lacks_sweeper()
            || !self.releases.is_empty()
    }

    pub(in crate::kernel) fn take_wakeups(&mut self) -> Wakeups {
        let mut wakeups = mem::take(&mut self.merger.wakeups);
        wakeups.waiters = mem::take(&mut self.queues.woken);
        wakeups
    }
}
