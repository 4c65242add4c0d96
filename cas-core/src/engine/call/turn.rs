//! Turns: a call that keeps losing has the other writers hold back.
//!
//! It first holds its heads firmly, which stops this store's other calls and lets them queue without
//! asking the store. Then it claims the keys' turn from the store, which stops everyone else.

use std::future::{Future, pending};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};

use tokio::time::{Instant, sleep, sleep_until};

use super::Call;
use crate::engine::head::HeadId;
use crate::engine::ledger::Ledger;
use crate::engine::{State, Viewer};
use crate::store::{Action, Check, Commit, Outcome, Step, TurnId};
use crate::{ErrorKind, Key, Result};

/// A turn lasts for twice the longest attempt so far, and this much.
const SLACK: Duration = Duration::from_millis(25);
/// Bounds on the wait between two claims. The next in line asks more often.
const POLL_AT_LEAST: Duration = Duration::from_millis(1);
const POLL_NEXT_AT_MOST: Duration = Duration::from_millis(2);
const POLL_AT_MOST: Duration = Duration::from_millis(8);
/// A release that cannot be delivered in this time is left to expiry.
const RELEASE_WITHIN: Duration = Duration::from_secs(1);
/// A wait this long is worth a warning, of which a store gives one a second at most.
const BADLY_CONTENDED: Duration = Duration::from_millis(20);

impl Call<'_> {
    pub(super) async fn take_turn_for_attempt(&mut self) -> Result<()> {
        self.warn_of_contention();
        let length = 2 * self.losses.longest_attempt + SLACK;
        self.hold_heads(length).await?;
        if self.losses.to_others > 0 && !self.inherit_turn(length / 2) {
            self.claim_turn(length).await?;
        }
        Ok(())
    }

    /// Takes the turn on the call's key as a lease, before any attempt.
    pub async fn take_lease(&mut self) -> Result<()> {
        self.go_alone();
        let lease = self.viewer.options.policy.lease;
        self.hold_heads(lease).await?;
        self.claim_turn(lease).await
    }

    /// Runs `work` while renewing the lease. Its time does not count against the deadline.
    pub async fn under_lease<T>(&mut self, work: impl Future<Output = T>) -> T {
        let lease = self.viewer.options.policy.lease;
        let began = Instant::now();
        let renewals = async {
            // Once another caller has the turn, the version check decides between the two.
            while let Some(turn) = self.claim {
                sleep(lease / 4).await;
                self.extend_holds(lease);
                let renewal = self.turn_commit(turn, lease, Instant::now() + lease);
                if let Ok(answer) = self.engine.with(|state| self.send(state, renewal, 0)).await
                    && let Ok(Outcome::Held { .. }) = answer.outcome
                {
                    break;
                }
            }
            pending().await
        };
        let (Either::Left((output, _)) | Either::Right((output, _))) =
            select(pin!(work), pin!(renewals)).await;
        self.viewer.deadline += began.elapsed();
        output
    }

    /// Every call holds heads in the same order, so no two wait for each other.
    async fn hold_heads(&mut self, length: Duration) -> Result<()> {
        let Viewer { call, options, .. } = self.viewer;
        self.engine.with(|state| {
            let mut keys: Vec<Key> =
                self.heads.iter().map(|&h| state.ledger.key(h).clone()).collect();
            // The last loss may have been on other keys altogether, even in another slot.
            let lost = self
                .losses
                .keys
                .as_deref()
                .filter(|lost| keys.iter().any(|key| lost.contains(key)));
            keys.extend_from_slice(lost.unwrap_or_default());
            keys.sort_unstable();
            keys.dedup();
            let now = Instant::now();
            self.turn_heads
                .extend(keys.iter().map(|key| state.ledger.pin(key, options.replicas, now)));
        });
        self.turn_heads.sort_unstable();
        for &head in &self.turn_heads {
            let hold =
                |ledger: &mut Ledger| ledger.hold_firmly(head, call, Instant::now() + length);
            self.viewer.obtain(self.engine, &self.key, hold).await?;
        }
        self.extend_holds(length);
        Ok(())
    }

    fn extend_holds(&self, length: Duration) {
        let until = Instant::now() + length;
        self.engine.with(|state| {
            for &head in &self.turn_heads {
                // A hold that ran out and went to another call is lost, which costs a retry at most.
                let _ = state.ledger.hold_firmly(head, self.viewer.call, until);
            }
        });
    }

    /// Joins a turn that another call of this store claimed, if `needed` is left of it.
    fn inherit_turn(&self, needed: Duration) -> bool {
        let (call, needed) = (self.viewer.call, Instant::now() + needed);
        self.merges
            && self.engine.with(|state| state.ledger.inherit_turns(&self.heads, call, needed))
    }

    /// Claims every key at once or none, so that opposite orders cannot deadlock.
    async fn claim_turn(&mut self, length: Duration) -> Result<()> {
        let turn = *self.claim.insert(TurnId::random());
        let deadline = self.viewer.deadline;
        let asked = loop {
            let asked = Instant::now();
            let claim = self.turn_commit(turn, length, deadline);
            match self.ask(claim, 0).await?.outcome {
                Ok(Outcome::Committed) => break asked,
                Ok(outcome) => {
                    let next = matches!(outcome, Outcome::Held { next: true });
                    let most = if next { POLL_NEXT_AT_MOST } else { POLL_AT_MOST };
                    let pause = (self.started.elapsed() / 16).clamp(POLL_AT_LEAST, most);
                    sleep_until((Instant::now() + pause).min(deadline)).await;
                }
                // A claim changes no entity, so the call still knows that it wrote nothing.
                Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {}
                Err(error) => self.outage.ride_out(error, deadline).await?,
            }
            if Instant::now() >= deadline {
                return Err(self.outage.timed_out(&self.key));
            }
            self.extend_holds(length);
        };
        self.extend_holds(length);
        self.viewer.freshness.heard_since = Instant::now();
        if self.merges {
            self.claim = None;
            let (call, until) = (self.viewer.call, asked + length);
            self.engine.with(|state| {
                self.turn_heads
                    .iter()
                    .for_each(|&head| state.ledger.share_turn(head, call, turn, until));
            });
        }
        Ok(())
    }

    fn turn_commit(&self, turn: TurnId, length: Duration, deadline: Instant) -> Commit {
        let waited = self.started.elapsed();
        let state = self.engine.state.lock();
        let claim = |&head| turn_step(&state, head, turn, Action::Claim { length, waited });
        Commit::new(self.turn_heads.iter().map(claim), deadline)
    }

    pub(super) fn end_holds(&self, state: &mut State) {
        for &head in self.heads.iter().chain(&self.turn_heads) {
            state.ledger.end_hold(head, self.viewer.call);
        }
    }

    /// Lets go of the call's holds and of its turn, without waiting for the store.
    pub(super) fn step_aside(&mut self, state: &mut State) {
        self.end_holds(state);
        if self.turn_heads.is_empty() {
            return;
        }
        let mut release = Commit::new([], Instant::now() + RELEASE_WITHIN);
        let claim = self.claim.take();
        for head in self.turn_heads.drain(..) {
            if let Some(turn) = claim.or_else(|| state.ledger.leave_turn(head, self.viewer.call)) {
                release.steps.push(turn_step(state, head, turn, Action::Release));
            }
            state.ledger.unpin(head);
        }
        if !release.steps.is_empty() {
            drop(self.send(state, release, 0));
        }
    }

    fn warn_of_contention(&self) {
        let (now, waited) = (Instant::now(), self.started.elapsed());
        let due = waited >= BADLY_CONTENDED
            && self.engine.with(|state| {
                let due = now >= state.quiet_until;
                if due {
                    state.quiet_until = now + Duration::from_secs(1);
                }
                due
            });
        if due {
            let (key, losses) = (self.key.as_str(), self.losses.all);
            tracing::warn!(key, losses, ?waited, "a call keeps losing on a contended key");
        }
    }
}

fn turn_step(state: &State, head: HeadId, turn: TurnId, action: Action) -> Step {
    Step { key: state.ledger.key(head).clone(), check: Check::Any, action, turn: Some(turn) }
}
