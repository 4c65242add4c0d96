//! Asking the backend for a turn, and keeping it while a closure runs.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::Call;
use super::caller::Caller;
use super::caller::Outage;
use super::line::{SHORTEST_SLEEP, Waiting};
use super::retry::Standing;
use crate::backend::{Claim, Sending, TurnAction, TurnId, TurnOutcome, TurnRequest};
use crate::kernel::{Grant, KeyId, Keys, Run, Tick, TurnJob};
use crate::model::{ErrorKind, Key, Record, Result};

/// For this long, the calls that queue behind the claimant share its turn. Where round trips are slow it
/// is longer, or each turn would serve one call.
const SHARED_FOR: Duration = Duration::from_millis(30);
/// Stores with quick closures share out this much time among them, so that a line goes round soon.
const ROUND: Duration = Duration::from_millis(64);
const LARGEST_SHARE: Duration = Duration::from_millis(10);
/// A run is given twice its expected length under a turn, and this much.
const SLACK: Duration = Duration::from_millis(25);
/// A claim for several keys keeps its store's calls off them until one holder has been in its way for
/// this long. That is a lease on one of them.
const EXCLUSIVE_FOR: Duration = Duration::from_millis(250);
/// A call inside a lease claims to have waited this long, since those in line may wait for that lease.
pub(super) const AHEAD_OF_ALL: Duration = Duration::from_secs(3600);

/// A claim that has not been granted. Dropping it gives up its place in line.
struct Claimant<'a> {
    caller: Caller<'a>,
    /// Pinned.
    keys: BTreeSet<KeyId>,
    is_granted: bool,
}

impl Caller<'_> {
    /// Gets the turn on `keys`, whose locks the call has, for a closure that is expected to take
    /// `run`. Says whether the turn must be renewed to last that long.
    pub async fn take_turn(self, keys: &[KeyId], standing: Standing, run: Run) -> Result<bool> {
        let (kernel, lease) = (&self.client.kernel, self.client.policy.lease);
        let (is_lease, needed) = (standing == Standing::Lease, 2 * run.length + SLACK);
        // A process that dies must not keep others waiting for longer than a lease.
        let renews = is_lease || self.info.awaits && needed > lease;
        let lock = || self.lock(Instant::now(), run.length, standing);
        let needs_all = standing == Standing::WholeTurn;
        let is_open = |all: &Keys| {
            let is_leased = |&key| all.queues.is_leased_against(key, self.info.id);
            !is_lease && all.has_open_turn(keys, needed, needs_all) && !keys.iter().any(is_leased)
        };
        let share = || {
            kernel
                .with(|state| is_open(&state.keys).then(|| state.keys.use_turn(keys, lock())))
                .is_some()
        };
        if share() {
            return Ok(false);
        }
        self.let_commits_finish(keys).await?;
        let (mut claimant, began) = (Claimant::new(self, keys), Instant::now());
        let (mut outage, mut round_trip) = (Outage::default(), Duration::ZERO);
        let mut waiting: Option<Waiting> = None;
        let head_start = if self.is_inside_a_lease() { AHEAD_OF_ALL } else { Duration::ZERO };
        loop {
            let ((names, wants_records, sent), asked) = (claimant.widen(keys), Instant::now());
            let longest = time_for_one_commit(round_trip).min(lease / 2).max(SHARED_FOR);
            let (longest, length) =
                if renews { (Duration::ZERO, lease) } else { (longest, longest + needed) };
            let ticket = waiting.as_ref().map_or(0, |it| it.latest.ticket);
            let claim = Claim { length, waited: asked - began + head_start, ticket, wants_records };
            let answer = self.ask(names, self.turn_id(), TurnAction::Claim(claim), true).await;
            round_trip = asked.elapsed();
            let pause = match answer {
                Some(Ok(TurnOutcome::Granted { behind, records })) => {
                    let lately = began - 2 * round_trip;
                    let is_steady = kernel.with(|state| state.keys.had_turn_since(keys[0], lately));
                    let shared_for = longest.min(share_of_round(run, behind, round_trip));
                    let grant = Grant::new(
                        self.turn_id(),
                        Instant::now() + shared_for,
                        asked + length,
                        is_steady,
                    );
                    claimant.take(grant, &records, sent, waiting.is_none());
                    kernel.with(|state| state.keys.use_turn(keys, lock()));
                    if run.is_quick() {
                        kernel.with(|state| {
                            keys.iter().for_each(|&key| state.keys.queues.wake_all(key))
                        });
                    }
                    return Ok(renews);
                }
                Some(Ok(TurnOutcome::Refused(mut refusal))) => {
                    // A claim for several keys is in the line of the first, which says little of its wait.
                    if claimant.keys.len() > 1 {
                        refusal.ahead = 0;
                    }
                    let waiting = waiting.get_or_insert_with(|| Waiting::new(refusal, asked));
                    waiting.note(refusal, asked);
                    waiting.pause(round_trip)
                }
                // A claim changes no record, so the call still knows that it wrote nothing.
                Some(Err(error)) if error.kind() != ErrorKind::OutcomeUnknown => {
                    outage.ride_out(error, self).await.map(|()| Duration::ZERO)?
                }
                Some(Ok(TurnOutcome::Released) | Err(_)) => SHORTEST_SLEEP,
                None => return Err(outage.timed_out(self)),
            };
            let is_leased =
                waiting.as_ref().is_some_and(|it| it.held_since.elapsed() >= EXCLUSIVE_FOR);
            let win = kernel.while_open(|state| {
                if keys.len() == 1 || !is_leased {
                    // If the locks ran out during the next request, every waiter would begin to ask.
                    let until = lock().until + pause + 2 * round_trip;
                    state.keys.queues.extend(keys, self.info.id, |_| until);
                }
                (!pause.is_zero() && !is_open(&state.keys)).then(|| state.keys.next_win(keys[0]))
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
    }

    fn turn_id(self) -> TurnId {
        self.client.kernel.turn_id(self.info.id)
    }

    /// The backend's answer, unless the deadline comes first.
    pub async fn ask(
        self,
        keys: Vec<Key>,
        id: TurnId,
        action: TurnAction,
        undo_if_abandoned: bool,
    ) -> Option<Result<TurnOutcome>> {
        let (kernel, (reply, outcome)) = (&self.client.kernel, oneshot::channel());
        let request = TurnRequest { keys, id, action, sending: Sending::until(self.deadline) };
        let job = TurnJob { request, reply: Some(reply), undo_if_abandoned, unless_wanted: None };
        match kernel.while_open(|state| kernel.claim(state, job)) {
            Ok(()) => timeout_at(self.deadline, outcome).await.ok()?.ok(),
            Err(closed) => Some(Err(closed)),
        }
    }
}

/// How long a store may keep a turn for closures like `run`, while `behind` other stores wait for it.
fn share_of_round(run: Run, behind: u64, round_trip: Duration) -> Duration {
    if !run.is_quick() || !run.reading.is_zero() {
        return Duration::MAX;
    }
    let share = ROUND / (behind.min(1000) as u32 + 1);
    share.min(LARGEST_SHARE).max(time_for_one_commit(round_trip))
}

/// What a queue needs of a turn to learn of it, read its keys, and commit together.
fn time_for_one_commit(round_trip: Duration) -> Duration {
    3 * round_trip + SHORTEST_SLEEP
}

impl<'a> Claimant<'a> {
    /// Gives back the turns that the store has had on `keys`, so that other stores get theirs.
    fn new(caller: Caller<'a>, keys: &[KeyId]) -> Self {
        caller.client.kernel.with(|state| {
            for &key in keys {
                state.keys.merger.pin_again(key);
                if !state.keys.queues.is_leased_against(key, caller.info.id) {
                    state.keys.release_turn_unless(key, Some(caller.turn_id()));
                }
            }
        });
        Self { caller, keys: keys.iter().copied().collect(), is_granted: false }
    }

    /// The keys to claim: the call's `own`, and for a transaction those that lose beside them.
    fn widen(&mut self, own: &[KeyId]) -> (Vec<Key>, bool, Tick) {
        let kernel = &self.caller.client.kernel;
        kernel.with(|state| {
            state.keys.release_unused_turns();
            if self.caller.info.is_transaction {
                state.keys.note_losing(own);
                for key in state.keys.losing_neighbours(own[0], &*kernel.backend) {
                    if self.keys.insert(key) {
                        state.keys.merger.pin_again(key);
                    }
                }
            }
            let is_small = self.keys.iter().all(|&key| !state.keys.is_large(key));
            (self.names(&state.keys), is_small, state.keys.merger.tick())
        })
    }

    fn names(&self, all: &Keys) -> Vec<Key> {
        self.keys.iter().map(|&key| all.merger.name(key).0.clone()).collect()
    }

    /// `records` came with the grant, in answer to a request from the moment `sent`.
    fn take(&mut self, grant: Grant, records: &[Record], sent: Tick, was_free: bool) {
        self.is_granted = true;
        let kernel = &self.caller.client.kernel;
        kernel.with(|state| {
            for (place, &key) in self.keys.iter().enumerate() {
                state.keys.begin_turn(key, grant, records.get(place).map(|it| (it, sent)));
                if was_free {
                    state.keys.note_uncontested(key);
                }
            }
            if let Some(&key) = self.keys.first().filter(|_| self.caller.info.is_transaction) {
                state.keys.refresh_neighbours(key, &*kernel.backend);
            }
        });
    }
}

impl Drop for Claimant<'_> {
    fn drop(&mut self) {
        self.caller.client.kernel.with(|state| {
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
        let last = Instant::now() + self.client.policy.deadline;
        while renews && (self.progress.standing == Standing::Lease || Instant::now() < last) {
            if let Ok(output) = timeout(self.client.policy.lease / 4, &mut closure).await {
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
        let (lease, now) = (self.client.policy.lease, Instant::now());
        let keys = self.contended_keys();
        let names = self.client.kernel.with(|state| {
            state.keys.queues.extend(&keys, self.info.id, |_| now + lease);
            keys.iter().map(|&key| state.keys.merger.name(key).0.clone()).collect()
        });
        let caller = Caller { deadline: now + lease / 2, ..self.caller() };
        let action = TurnAction::Claim(Claim { length: lease, ..Claim::default() });
        match caller.ask(names, caller.turn_id(), action, false).await {
            Some(Ok(TurnOutcome::Refused(_))) => false,
            Some(Err(error)) => error.kind() != ErrorKind::Closed,
            Some(Ok(_)) | None => true,
        }
    }

    /// Ends a lease that no commit will end. The process may exit as soon as the call returns.
    pub async fn end_lease(&self) {
        let caller =
            Caller { deadline: Instant::now() + self.client.policy.grace(), ..self.caller() };
        let keys = vec![self.key.clone()];
        if let Some(Ok(_)) = caller.ask(keys, caller.turn_id(), TurnAction::Release, false).await {
            let key = self.pinned[0].id;
            self.client.kernel.with(|state| state.keys.forget_turn(key, caller.turn_id()));
        }
    }
}
