//! What follows a setback: give up, back off, or take a turn.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{Call, Verdict};
use crate::engine::head::Setback;
use crate::engine::ledger::Wait;
use crate::{Error, ErrorKind, Key, Result};

/// A call that has lost twice and has been trying for this long takes a turn.
const PATIENCE: Duration = Duration::from_millis(20);
/// So does one that has lost this often, however quickly.
const MANY_LOSSES: u32 = 32;
/// A turn is never over sooner, so there is no use in asking again sooner.
const LEAST_WAIT_WHEN_HELD: Duration = Duration::from_millis(1);

/// How a call has fared so far.
#[derive(Default)]
pub(super) struct Losses {
    /// Attempts that another store beat. Only these count against the attempt limit.
    pub to_others: u32,
    pub all: u32,
    pub longest_attempt: Duration,
    /// Whether the call now stays out of other calls' groups.
    pub isolated: bool,
    /// The keys that were lost together with the call's own, the last time.
    pub keys: Option<Arc<[Key]>>,
}

impl Call<'_> {
    /// Prepares the next attempt, or gives the error that ends the call.
    pub(super) async fn retry(&mut self, setback: Setback) -> Result<Verdict> {
        self.end_attempt();
        match setback {
            Setback::Failed(error) => self.outage.ride_out(error, self.viewer.deadline).await?,
            Setback::FailedTogether(error) => {
                self.losses.isolated = true;
                self.outage.note(error);
            }
            Setback::Overtaken => self.losses.all += 1,
            Setback::Lost { held, at, jitter, keys } => {
                self.losses.keys = keys;
                self.losses.all += 1;
                self.losses.to_others += 1;
                self.stats.conflicts += 1;
                let policy = self.viewer.options.policy;
                if self.losses.to_others >= policy.max_attempts {
                    let message = format!("lost to other writers {} times", self.losses.to_others);
                    return Err(Error::at(&self.key, ErrorKind::Conflict, message));
                }
                let least = if held { LEAST_WAIT_WHEN_HELD } else { Duration::ZERO };
                self.back_off(at, policy.delay(self.losses.to_others, jitter).max(least)).await;
            }
        }
        self.begin_attempt().await
    }

    /// Prepares the next attempt, once what kept the ledger from accepting this one is over.
    pub(super) async fn retry_after(&mut self, wait: Wait) -> Result<Verdict> {
        self.end_attempt();
        self.losses.all += 1;
        self.viewer.wait(&self.key, wait, &self.outage).await?;
        self.begin_attempt().await
    }

    fn end_attempt(&mut self) {
        let longest = &mut self.losses.longest_attempt;
        *longest = self.attempt_started.elapsed().max(*longest);
        self.engine.with(|state| self.step_aside(state));
    }

    async fn begin_attempt(&mut self) -> Result<Verdict> {
        if Instant::now() >= self.viewer.deadline {
            return Err(self.outage.timed_out(&self.key));
        }
        if self.is_starving() {
            self.take_turn_for_attempt().await?;
        }
        self.stats.retries += 1;
        self.attempt_started = Instant::now();
        Ok(Verdict::Again)
    }

    fn is_starving(&self) -> bool {
        let Losses { to_others, all, .. } = self.losses;
        let last_chance = to_others + 1 == self.viewer.options.policy.max_attempts;
        all >= MANY_LOSSES || all >= 2 && (last_chance || self.started.elapsed() >= PATIENCE)
    }

    /// Sleeps for `delay`, or until this store wins the key and so knows its latest state.
    async fn back_off(&mut self, lost_at: Instant, delay: Duration) {
        if delay.is_zero() {
            return;
        }
        let resume = (lost_at + delay).min(self.viewer.deadline);
        let won = match self.heads[..] {
            [head, ..] if self.merges => self.engine.with(|state| state.ledger.on_commit(head)),
            _ => Default::default(),
        };
        if timeout_at(resume, won.wait()).await.is_err() {
            self.viewer.freshness.heard_since = resume;
        }
    }
}
