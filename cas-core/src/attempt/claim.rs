//! Asking the backend for a turn, and keeping it while a closure runs.

use std::collections::BTreeSet;
use std::mem;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::Call;
use super::caller::Caller;
use super::query::Outage;
use super::retry::Standing;
use crate::backend::{Sending, TurnAction, TurnId, TurnOutcome, TurnRequest};
use crate::engine::{KeyId, Keys, Run, TurnJob};
use crate::model::{ErrorKind, Key, Result};

/// For this long, the calls that queue behind the claimant share its turn. Where round trips are slow it
/// is longer, or each turn would serve one call.
const SHARED_FOR: Duration = Duration::from_millis(30);
/// A run is given twice its expected length under a turn, and this much.
const SLACK: Duration = Duration::from_millis(25);
/// Bounds on the pause between two claims. The next in line always takes the shortest.
const POLL_AT_LEAST: Duration = Duration::from_millis(1);
const POLL_AT_MOST: Duration = Duration::from_millis(8);
/// A claim for several keys keeps its store's calls off them until one holder has been in its way for
/// this long. That is a lease on one of them.
const EXCLUSIVE_FOR: Duration = Duration::from_millis(250);
/// A call inside a lease claims to have waited this long, since those in line may wait for that lease.
pub(super) const AHEAD_OF_ALL: Duration = Duration::from_secs(3600);

/// A claim that has not been granted. Dropping it gives up its place in line.
struct Claim<'a> {
    caller: Caller<'a>,
    /// Pinned.
    keys: BTreeSet<KeyId>,
    is_granted: bool,
}

impl Caller<'_> {
    /// Gets the turn on `keys`, whose locks the call has, for a closure that is expected to take
    /// `run`. Says whether the turn must be renewed to last that long.
    pub async fn take_turn(self, keys: &[KeyId], standing: Standing, run: Run) -> Result<bool> {
        let (engine, lease) = (&self.context.engine, self.context.policy.lease);
        let (is_lease, needed) = (standing == Standing::Lease, 2 * run.length + SLACK);
        // A process that dies must not keep others waiting for longer than a lease.
        let renews = is_lease || self.ticket.awaits && needed > lease;
        let lock = || self.lock(Instant::now(), run.length, standing);
        let needs_all = standing == Standing::WholeTurn;
        let is_open = |all: &Keys| {
            let is_leased = |&key| all.queues.is_leased_against(key, self.ticket.id);
            !is_lease && all.has_open_turn(keys, needed, needs_all) && !keys.iter().any(is_leased)
        };
        let share = || {
            engine
                .with(|state| is_open(&state.keys).then(|| state.keys.use_turn(keys, lock())))
                .is_some()
        };
        if share() {
            return Ok(false);
        }
        self.let_commits_finish(keys).await?;
        let (mut claim, began) = (Claim::new(self, keys), Instant::now());
        let (mut outage, mut round_trip) = (Outage::default(), Duration::ZERO);
        let (mut holder, mut held_since) = (None, began);
        let head_start = if self.is_inside_a_lease() { AHEAD_OF_ALL } else { Duration::ZERO };
        for asks in 1.. {
            let (names, asked) = (claim.widen(keys), Instant::now());
            let shared_for = time_for_one_commit(round_trip).min(lease / 2).max(SHARED_FOR);
            let (shared_for, length) =
                if renews { (Duration::ZERO, lease) } else { (shared_for, shared_for + needed) };
            let action = TurnAction::Claim { length, waited: asked - began + head_start };
            let answer = self.ask(names, self.turn_id(), action, true).await;
            round_trip = asked.elapsed();
            if let Some(Ok(TurnOutcome::Refused { holder: latest, .. })) = answer
                && mem::replace(&mut holder, latest) != latest
            {
                held_since = asked;
            }
            let longest_pause = match answer {
                Some(Ok(TurnOutcome::Done)) => {
                    let open_until = Instant::now() + shared_for.min(enough_for(run, round_trip));
                    claim.grant(open_until, asked + length, asks == 1);
                    engine.with(|state| state.keys.use_turn(keys, lock()));
                    break;
                }
                Some(Ok(TurnOutcome::Refused { is_next: true, .. })) => POLL_AT_LEAST,
                Some(Ok(TurnOutcome::Refused { is_next: false, .. })) => POLL_AT_MOST,
                // A claim changes no entity, so the call still knows that it wrote nothing.
                Some(Err(error)) if error.kind() == ErrorKind::OutcomeUnknown => POLL_AT_MOST,
                Some(Err(error)) => outage.ride_out(error, self).await.map(|()| POLL_AT_LEAST)?,
                None => return Err(outage.timed_out(self)),
            };
            let pause = (began.elapsed() / 16).clamp(POLL_AT_LEAST, longest_pause);
            let win = engine.while_open(|state| {
                if keys.len() == 1 || held_since.elapsed() < EXCLUSIVE_FOR {
                    // If the locks ran out during the next request, every waiter would begin to ask.
                    let until = lock().until + pause + 2 * round_trip;
                    state.keys.queues.extend(keys, self.ticket.id, |_| until);
                }
                (!is_open(&state.keys)).then(|| state.keys.next_win(keys[0]))
            })?;
            if let Some(win) = win {
                drop(timeout_at(self.deadline.min(Instant::now() + pause), win.wait()).await);
            }
            if share() {
                return Ok(false);
            } else if Instant::now() >= self.deadline {
                return Err(outage.timed_out(self));
            }
        }
        Ok(renews)
    }

    fn turn_id(self) -> TurnId {
        self.context.turn_id(self.ticket.id)
    }

    /// The backend's answer, unless the deadline comes first.
    pub async fn ask(
        self,
        keys: Vec<Key>,
        id: TurnId,
        action: TurnAction,
        undo_if_abandoned: bool,
    ) -> Option<Result<TurnOutcome>> {
        let (engine, (reply, outcome)) = (&self.context.engine, oneshot::channel());
        let request = TurnRequest { keys, id, action, sending: Sending::until(self.deadline) };
        let job = TurnJob { request, reply: Some(reply), undo_if_abandoned };
        match engine.while_open(|state| engine.claim(state, job)) {
            Ok(()) => timeout_at(self.deadline, outcome).await.ok()?.ok(),
            Err(closed) => Some(Err(closed)),
        }
    }
}

/// How long a queue of closures like `run` has any use for a turn. Quick ones all fit in the commit
/// that follows the first read.
fn enough_for(run: Run, round_trip: Duration) -> Duration {
    let is_quick = run.is_quick() && run.reading.is_zero();
    if is_quick { time_for_one_commit(round_trip) } else { Duration::MAX }
}

/// What a queue needs of a turn to learn of it, read its keys, and commit together.
fn time_for_one_commit(round_trip: Duration) -> Duration {
    3 * round_trip + POLL_AT_LEAST
}

impl<'a> Claim<'a> {
    /// Gives back the turns that the store has had on `keys`, so that other stores get theirs.
    fn new(caller: Caller<'a>, keys: &[KeyId]) -> Self {
        caller.context.engine.with(|state| {
            for &key in keys {
                state.keys.merger.pin_again(key);
                if !state.keys.queues.is_leased_against(key, caller.ticket.id) {
                    state.keys.release_turn_unless(key, Some(caller.turn_id()));
                }
            }
        });
        Self { caller, keys: keys.iter().copied().collect(), is_granted: false }
    }

    /// The keys to claim: the call's `own`, and for a transaction those that lose beside them.
    fn widen(&mut self, own: &[KeyId]) -> Vec<Key> {
        let engine = &self.caller.context.engine;
        engine.with(|state| {
            state.keys.release_unused_turns();
            if self.caller.ticket.is_transaction {
                state.keys.note_losing(own);
                for key in state.keys.losing_neighbours(own[0], &*engine.backend) {
                    if self.keys.insert(key) {
                        state.keys.merger.pin_again(key);
                    }
                }
            }
            self.names(&state.keys)
        })
    }

    fn names(&self, all: &Keys) -> Vec<Key> {
        self.keys.iter().map(|&key| all.merger.name(key).0.clone()).collect()
    }

    fn grant(&mut self, open_until: Instant, expires: Instant, was_free: bool) {
        self.is_granted = true;
        let engine = &self.caller.context.engine;
        engine.with(|state| {
            for &key in &self.keys {
                state.keys.begin_turn(key, self.caller.turn_id(), open_until, expires);
                if was_free {
                    state.keys.note_uncontested(key);
                }
            }
            if let Some(&key) = self.keys.first().filter(|_| self.caller.ticket.is_transaction) {
                state.keys.refresh_neighbours(key, &*engine.backend);
            }
        });
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.caller.context.engine.with(|state| {
            if !self.is_granted {
                state.keys.release(self.names(&state.keys), self.caller.turn_id());
            }
            self.keys.iter().for_each(|&key| state.keys.unpin(key));
        });
    }
}

impl Call<'_> {
    /// Runs a closure, and renews the call's turn meanwhile if it must.
    pub(super) async fn keeping_turn<T>(&self, closure: impl Future<Output = T>) -> T {
        let mut closure = pin!(closure);
        let mut renews = self.progress.renews;
        // Any other closure that is this late will not be committed.
        let last = Instant::now() + self.context.policy.deadline;
        while renews && (self.progress.standing == Standing::Lease || Instant::now() < last) {
            if let Ok(output) = timeout(self.context.policy.lease / 4, &mut closure).await {
                return output;
            }
            match select(&mut closure, Box::pin(self.renew())).await {
                // It must not arrive after the commit that ends the turn.
                Either::Left((output, renewal)) => return (renewal.await, output).1,
                Either::Right((is_held, _)) => renews = is_held,
            }
        }
        closure.await
    }

    /// Says whether the turn may still be the call's. If not, the commit's check decides.
    async fn renew(&self) -> bool {
        let (lease, now) = (self.context.policy.lease, Instant::now());
        let keys = self.contended_keys();
        let names = self.context.engine.with(|state| {
            state.keys.queues.extend(&keys, self.ticket.id, |_| now + lease);
            keys.iter().map(|&key| state.keys.merger.name(key).0.clone()).collect()
        });
        let caller = Caller { deadline: now + lease / 2, ..self.caller() };
        let action = TurnAction::Claim { length: lease, waited: Duration::ZERO };
        match caller.ask(names, caller.turn_id(), action, false).await {
            Some(Ok(TurnOutcome::Refused { .. })) => false,
            Some(Err(error)) => error.kind() != ErrorKind::Closed,
            Some(Ok(TurnOutcome::Done)) | None => true,
        }
    }

    /// Ends a lease that no commit will end. The process may exit as soon as the call returns.
    pub(super) async fn end_lease(&self) {
        let caller =
            Caller { deadline: Instant::now() + self.context.policy.grace(), ..self.caller() };
        let keys = vec![self.key.clone()];
        if let Some(Ok(_)) = caller.ask(keys, caller.turn_id(), TurnAction::Release, false).await {
            let key = self.pinned[0].id;
            self.context.engine.with(|state| state.keys.forget_turn(key, caller.turn_id()));
        }
    }
}
