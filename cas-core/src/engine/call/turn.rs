//! Turns: a call that keeps losing has the other writers hold back.
//!
//! It first holds its heads firmly, which stops this store's other calls and lets them queue without
//! asking the store. Then it claims the keys' turn from the store, which stops everyone else.

use std::future::{Future, pending};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::Call;
use crate::engine::State;
use crate::engine::head::HeadId;
use crate::engine::ledger::Ledger;
use crate::store::{Action, Check, Commit, Outcome, Step, TurnId};
use crate::{ErrorKind, Result};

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
            while let Some(turn) = self.turn {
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
    async fn hold_heads(&self, length: Duration) -> Result<()> {
        let call = self.viewer.call;
        for &head in &self.heads {
            let hold =
                |ledger: &mut _| Ledger::hold_firmly(ledger, head, call, Instant::now() + length);
            self.viewer.obtain(self.engine, &self.key, hold).await?;
        }
        self.extend_holds(length);
        Ok(())
    }

    fn extend_holds(&self, length: Duration) {
        let until = Instant::now() + length;
        self.engine.with(|state| {
            for &head in &self.heads {
                // A hold that ran out and went to another call is lost, which costs a retry at most.
                let _ = state.ledger.hold_firmly(head, self.viewer.call, until);
            }
        });
    }

    /// Joins a turn that another call of this store claimed, if `needed` is left of it.
    fn inherit_turn(&mut self, needed: Duration) -> bool {
        if let ([head], true) = (&self.heads[..], self.merges) {
            let (call, needed) = (self.viewer.call, Instant::now() + needed);
            self.turn = self.engine.with(|state| state.ledger.inherit_turn(*head, call, needed));
        }
        self.turn.is_some()
    }

    /// Claims every key at once or none, so that opposite orders cannot deadlock.
    async fn claim_turn(&mut self, length: Duration) -> Result<()> {
        let turn = *self.turn.insert(TurnId::random());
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
            let (call, until) = (self.viewer.call, asked + length);
            self.engine.with(|state| {
                self.heads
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
        Commit::new(self.heads.iter().map(claim), deadline)
    }

    /// Lets go of the call's holds and of its turn, without waiting for the store.
    pub(super) fn step_aside(&self, state: &mut State) {
        let call = self.viewer.call;
        self.heads.iter().for_each(|&head| state.ledger.end_hold(head, call));
        let Some(turn) = self.turn else { return };
        let mut release = Commit::new([], Instant::now() + RELEASE_WITHIN);
        for &head in &self.heads {
            if state.ledger.leave_turn(head, call, turn) {
                release.steps.push(turn_step(state, head, turn, Action::Release));
            }
        }
        if !release.steps.is_empty() {
            let _unheeded: oneshot::Receiver<_> = self.send(state, release, 0);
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
