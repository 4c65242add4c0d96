//! The turns that this store has been granted.
//!
//! A turn belongs to the key, not to the call that claimed it. The calls behind that one use it for
//! a while, and the last commit under it releases it, which takes no request of its own.

use std::cmp::Reverse;
use std::time::Duration;

use tokio::time::Instant;

use super::{Grant, Keys, Lock, Release};
use crate::backend::{
    Backend, Commit, CommitOutcome, Sending, Step, TurnAction, TurnId, TurnRequest,
};
use crate::kernel::merge::{GroupId, KeyId, Members, Tick};
use crate::kernel::signal::{Setback, Signal};
use crate::model::{Key, Record, Result};

/// A claim takes on no more keys than this for the sake of other calls.
const MAX_NEIGHBOURS: usize = 128;
/// One for its call, and one for a claim of that call.
const PINS_OF_A_COLD_KEY: u32 = 2;
/// A release that cannot be delivered in this time is left to expiry.
const RELEASE_WITHIN: Duration = Duration::from_secs(1);

impl Keys {
    /// Notes a turn on `key`. `read` has the record if that came with it, and when it was asked for.
    pub fn begin_turn(&mut self, key: KeyId, grant: Grant, read: Option<(&Record, Tick)>) {
        let earlier = self.traffic[key.0].grant.replace(grant);
        if earlier.is_none() {
            self.merger.pin_again(key);
            self.granted.insert(key);
        }
        // Another store may have written the key until just now.
        if earlier.is_none_or(|earlier| earlier.id != grant.id || earlier.expires <= Instant::now())
            && !read.is_some_and(|(record, sent)| self.merger.learn(key, record, sent))
        {
            self.merger.doubt(key);
        }
        self.merger.wakeups.give(&mut self.traffic[key.0].on_win);
    }

    /// Whether the store's latest turn was on `key`, and ended after `since`.
    pub fn had_turn_since(&self, key: KeyId, since: Instant) -> bool {
        let name = self.merger.name(key).0;
        self.last_turn.as_ref().is_some_and(|(last, ended)| last == name && *ended >= since)
    }

    /// Whether the store has turns that a run of `length` on `keys` can still use. Unless it `needs_all`,
    /// it may go without on a key that no other store is known to write.
    pub fn has_open_turn(&self, keys: &[KeyId], length: Duration, needs_all: bool) -> bool {
        let now = Instant::now();
        let is_open =
            |it: Grant| !it.is_ending && now < it.open_until && now + length <= it.expires;
        let has_turn = |key: &KeyId| self.traffic[key.0].grant.is_some_and(is_open);
        let is_covered = |key: &KeyId| has_turn(key) || !needs_all && !self.is_contested(*key);
        keys.iter().any(has_turn) && keys.iter().all(is_covered)
    }

    /// Keeps the turns on `keys` until the call of `lock` has proposed. It gets their locks back too,
    /// if it lost them while it waited.
    pub fn use_turn(&mut self, keys: &[KeyId], lock: Lock) {
        for &key in keys {
            self.traffic[key.0].grant.iter_mut().for_each(|grant| grant.user = Some(lock.call));
            self.queues.take(key, lock);
        }
    }

    #[inline]
    pub fn stop_using_turn(&mut self, key: KeyId, call: Tick) {
        if let Some(grant) = &mut self.traffic[key.0].grant {
            grant.user.take_if(|user| *user == call);
        }
    }

    pub fn is_contested(&self, key: KeyId) -> bool {
        self.traffic[key.0].is_contested
    }

    /// Whether a commit that rested on the state `seen` has lost `key`, while it had turns only on others.
    pub fn was_lost_beside_turn(&self, key: KeyId, seen: Tick) -> bool {
        self.traffic[key.0].lost_beside_turn > seen
    }

    /// Notes that nobody else wanted the turn on `key`.
    pub fn note_uncontested(&mut self, key: KeyId) {
        self.traffic[key.0].is_contested = false;
    }

    /// Signals a good moment to try again: when this store commits to `key`, or gets its turn.
    pub fn next_win(&mut self, key: KeyId) -> Signal {
        self.traffic[key.0].on_win.get_or_insert_default().clone()
    }

    /// Notes the keys of a call that has had a setback, if it is a transaction.
    pub fn note_losing(&mut self, keys: &[KeyId]) {
        if keys.len() > 1 {
            self.losing.extend(keys);
        }
    }

    /// The keys beside `key` on which this store's transactions are losing. Claimed together, they
    /// let those win in one commit instead of queuing for a turn each. If they are too many, most
    /// are cold keys that one call writes along with hot ones, and those are left out.
    pub fn losing_neighbours(&mut self, key: KeyId, backend: &dyn Backend) -> Vec<KeyId> {
        let mut keys = self.losing_without_turn(key, backend);
        if self.losing.len() > MAX_NEIGHBOURS {
            keys.retain(|&id| self.is_contested(id) || self.merger.pins(id) > PINS_OF_A_COLD_KEY);
            keys.sort_by_key(|&id| Reverse(self.merger.pins(id)));
            keys.truncate(MAX_NEIGHBOURS);
        }
        keys
    }

    /// Has the cold keys that a new turn on `key` left out read again, all in one round trip. Their
    /// calls have waited since they read them, and one stale record would fail a whole group.
    pub fn refresh_neighbours(&mut self, key: KeyId, backend: &dyn Backend) {
        for id in self.losing_without_turn(key, backend) {
            if self.merger.is_quiet(id) && self.merger.is_present(id) {
                self.merger.doubt(id);
            }
        }
    }

    fn losing_without_turn(&mut self, key: KeyId, backend: &dyn Backend) -> Vec<KeyId> {
        let Self { merger, traffic, losing, .. } = self;
        losing.retain(|&id| merger.pins(id) > 0);
        let place = |id: KeyId| (backend.slot_of(merger.name(id).0), merger.name(id).1);
        let ours = place(key);
        let is_beside = |&id: &KeyId| traffic[id.0].grant.is_none() && place(id) == ours;
        losing.iter().copied().filter(is_beside).collect()
    }

    /// Closes a group so that it can be sent, and puts its steps under the store's turns.
    #[inline]
    pub(in crate::kernel) fn take_group(&mut self, id: GroupId) -> Option<(Commit, Members)> {
        let (mut commit, members) = self.merger.take_group(id)?;
        for (step, member) in commit.steps.iter_mut().zip(&members.keys) {
            if let Some(grant) = &mut self.traffic[member.id.0].grant {
                let is_wanted = grant.is_steady || self.queues.is_wanted(member.id);
                let has_takers = is_wanted && Instant::now() < grant.open_until;
                grant.is_ending = grant.user.is_none() && !has_takers;
                (step.turn, step.ends_turn) = (Some(grant.id), grant.is_ending);
            }
        }
        Some((commit, members))
    }

    /// Hands the answer to a commit to the merge rules, and notes what it says about other stores.
    #[inline]
    pub(in crate::kernel) fn settle_commit(
        &mut self,
        commit: &Commit,
        members: &Members,
        outcome: &Result<CommitOutcome>,
        sent: Tick,
    ) {
        let result = self.merger.settle_commit(commit, members, outcome, sent);
        let has_turn = commit.steps.iter().any(|step| step.turn.is_some());
        for (place, (step, member)) in commit.steps.iter().zip(&members.keys).enumerate() {
            let (key, traffic) = (member.id, &mut self.traffic[member.id.0]);
            match result {
                Ok(()) => {
                    traffic.is_contested &= step.turn.is_some();
                    traffic.lost_beside_turn = 0;
                    if !traffic.is_contested {
                        self.losing.remove(&key);
                    }
                    self.merger.wakeups.give(&mut traffic.on_win);
                }
                Err(Setback::Lost { .. }) if was_lost(place, step, outcome) => {
                    let is_beside_turn = has_turn && step.turn.is_none();
                    // One such loss is likely to be chance, and is not worth giving up the turn for.
                    traffic.is_contested |= !is_beside_turn || traffic.lost_beside_turn > 0;
                    traffic.lost_beside_turn = if is_beside_turn { sent } else { 0 };
                }
                Err(_) => {}
            }
            match traffic.grant.as_mut().filter(|grant| step.turn == Some(grant.id)) {
                Some(&mut Grant { id, is_ending: true, .. }) if result.is_ok() => {
                    self.forget_turn(key, id)
                }
                Some(grant) => grant.is_ending = false,
                None => {}
            }
            self.release_unused_turn(key);
        }
    }

    /// Gives back the turn on `key` if no call is going to use it, and no commit to end it.
    #[inline]
    pub(super) fn release_unused_turn(&mut self, key: KeyId) {
        let Some(grant) = self.traffic[key.0].grant.filter(|it| self.is_unused(key, it)) else {
            return;
        };
        if grant.is_steady && Instant::now() < grant.open_until {
            // The last caller may be about to make its next call.
            let request = release_of(vec![self.merger.name(key).0.clone()], grant.id);
            self.releases.push(Release { request, unless_wanted: Some(key) });
        } else {
            self.release_turn_unless(key, None);
        }
    }

    fn is_unused(&self, key: KeyId, grant: &Grant) -> bool {
        let has_takers = self.merger.pins(key) > 1 && Instant::now() < grant.open_until;
        let is_in_use =
            self.queues.lock_on(key).is_some_and(|it| it.is_lease || grant.user.is_some());
        !has_takers && !is_in_use && !self.merger.is_committing(key)
    }

    /// Stops counting on the turn `id` on `key` if that is still unused, and says whether it was.
    pub(in crate::kernel) fn forget_unused_turn(&mut self, key: KeyId, id: TurnId) -> bool {
        let grant = self.traffic.get(key.0).and_then(|traffic| traffic.grant);
        let is_unused = grant.is_some_and(|grant| grant.id == id && self.is_unused(key, &grant));
        if is_unused {
            self.forget_turn(key, id);
        }
        is_unused
    }

    /// Gives back the turns that were claimed for neighbours which did not get to use them.
    pub fn release_unused_turns(&mut self) {
        self.granted.clone().into_iter().for_each(|key| self.release_unused_turn(key));
    }

    /// Gives back the turn on `key`, unless it is `kept`.
    pub fn release_turn_unless(&mut self, key: KeyId, kept: Option<TurnId>) {
        if let Some(grant) = self.traffic[key.0].grant.filter(|grant| Some(grant.id) != kept) {
            self.release(vec![self.merger.name(key).0.clone()], grant.id);
            self.forget_turn(key, grant.id);
        }
    }

    pub(in crate::kernel) fn release_every_turn(&mut self) {
        self.granted.clone().into_iter().for_each(|key| self.release_turn_unless(key, None));
    }

    /// Has the backend end the turn `id` on `keys`, or its wait for it.
    pub fn release(&mut self, keys: Vec<Key>, id: TurnId) {
        self.releases.push(Release { request: release_of(keys, id), unless_wanted: None });
    }

    /// Stops counting on the turn on `key`, which something else releases.
    pub fn forget_turn(&mut self, key: KeyId, id: TurnId) {
        if self.traffic[key.0].grant.take_if(|grant| grant.id == id).is_some() {
            self.last_turn = Some((self.merger.name(key).0.clone(), Instant::now()));
            self.merger.unpin(key);
            self.granted.remove(&key);
        }
    }
}

fn release_of(keys: Vec<Key>, id: TurnId) -> TurnRequest {
    let sending = Sending::until(Instant::now() + RELEASE_WITHIN);
    TurnRequest { keys, id, action: TurnAction::Release, sending }
}

/// Whether another store's write or turn is what failed the step at `place`.
fn was_lost(place: usize, step: &Step, outcome: &Result<CommitOutcome>) -> bool {
    match outcome {
        Ok(CommitOutcome::Conflict(found)) => {
            found.get(place).is_some_and(|it| !step.expected.holds(it))
        }
        Ok(CommitOutcome::Held { step: held }) => *held == place,
        Ok(CommitOutcome::Committed | CommitOutcome::Drifted(_)) => false,
        Ok(CommitOutcome::Failed(_)) | Err(_) => false,
    }
}
