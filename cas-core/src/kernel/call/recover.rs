//! Getting ready for the next attempt after a setback.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

use super::Call;
use super::retry::{self, History, Next, Pause, Standing};
use crate::kernel::{FailedCheck, Setback};
use crate::model::{ErrorKind, Result};

/// A call that has been losing for this long is worth a warning.
const BADLY_CONTENDED: Duration = Duration::from_millis(20);

impl Call<'_> {
    /// Does what [`retry`] says after a setback, or gives the error that ends the call.
    pub async fn recover(&mut self, setback: Setback) -> Result<()> {
        let named = match &setback {
            Setback::Failed(error) | Setback::FailedTogether(error) => Some(error),
            Setback::Overtaken | Setback::Lost { .. } => None,
            Setback::ChecksFailed { checks, was_shared } => {
                self.remedy(checks, *was_shared).await?;
                None
            }
        };
        let is_ours = self.client.kernel.with(|state| {
            self.progress.history.note_round_trip(state.quickest_round_trip);
            let merger = &state.keys.merger;
            self.pinned.iter_mut().for_each(|it| it.is_contended |= !merger.is_at(it.id, it.seen));
            state.keys.note_losing(&self.contended_keys());
            let merger = &state.keys.merger;
            let is_pinned = |key| self.pinned.iter().any(|it| merger.name(it.id).0 == key);
            match named {
                Some(error) => error.key().is_none_or(is_pinned),
                None => {
                    self.pinned.iter().any(|it| state.keys.was_lost_beside_turn(it.id, it.seen))
                }
            }
        });
        self.progress.cause = named.cloned().or(self.progress.cause.take());
        self.stats.conflicts += u64::from(matches!(setback, Setback::Lost { .. }));
        let history = &mut self.progress.history;
        history.note_setback(
            &setback,
            is_ours,
            self.progress.standing,
            self.info.started.elapsed(),
        );
        let next = retry::next(&self.client.policy, history, &setback, fastrand::f32());
        let Next { pause, standing, needs } = next.map_err(|stop| stop.into_error(&self.key))?;
        self.pause(pause).await;
        if Instant::now() >= self.info.deadline {
            return Err(self.timed_out());
        }
        self.progress.needs = needs;
        self.warn_if_starving(standing);
        self.prepare(standing.max(self.progress.standing)).await?;
        self.stats.retries += 1;
        Ok(())
    }

    /// Hands `checks` back to the layers that made them. Only a commit that was not shared shows that
    /// they are this call's, so after any other a call that may be at fault tries again alone.
    async fn remedy(&mut self, checks: &[FailedCheck], was_shared: bool) -> Result<()> {
        if was_shared && self.progress.has_own_checks {
            self.progress.history.suspect();
            return Ok(());
        }
        let deadline = self.info.deadline;
        let remedied = timeout_at(deadline, FailedCheck::remedy_all(checks, deadline)).await;
        match remedied.map_err(|_| self.timed_out())? {
            Err(error) if was_shared => {
                self.progress.history.suspect();
                self.progress.cause = Some(error).filter(|it| it.kind() == ErrorKind::Timeout);
                Ok(())
            }
            remedied => remedied,
        }
    }

    async fn pause(&self, pause: Pause) {
        let (kernel, deadline) = (&self.client.kernel, self.info.deadline);
        match (pause, self.pinned.iter().max_by_key(|it| it.is_contended)) {
            (Pause::None, _) => {}
            (Pause::Outage(length), _) => sleep_until(deadline.min(Instant::now() + length)).await,
            (Pause::Backoff(until), None) => sleep_until(deadline.min(until)).await,
            (Pause::Backoff(until), Some(key)) => {
                let win = kernel.with(|state| state.keys.next_win(key.id));
                if timeout_at(deadline.min(until), win.wait()).await.is_ok() {
                    return;
                }
                // What was known before the pause is likely to lose again.
                kernel.with(|state| {
                    let merger = &mut state.keys.merger;
                    for key in self.pinned.iter().filter(|it| it.is_contended) {
                        if merger.is_quiet(key.id) {
                            merger.doubt(key.id);
                        }
                    }
                });
            }
        }
    }

    /// Takes what `standing` says on the contended keys, before an attempt.
    pub async fn prepare(&mut self, standing: Standing) -> Result<()> {
        // A call that only reads keys which have not changed is losing with its neighbours.
        if standing >= Standing::Turn && !self.pinned.iter().any(|it| it.is_contended) {
            self.pinned.iter_mut().for_each(|it| it.is_contended = true);
        }
        let keys = self.contended_keys();
        (self.progress.standing, self.progress.renews) = (standing, false);
        if !keys.is_empty() {
            let queued = self.caller().queue(&keys, standing, self.progress.history.last_run).await;
            self.progress.renews = queued.map_err(|error| match error.kind() {
                ErrorKind::Timeout => self.timed_out(),
                _ => error,
            })?;
        }
        Ok(())
    }

    fn warn_if_starving(&self, standing: Standing) {
        let History { setbacks: losses, age: waited, .. } = self.progress.history;
        if standing >= Standing::Turn && waited >= BADLY_CONTENDED && self.client.kernel.may_warn()
        {
            let key = self.key.abridged().to_string();
            tracing::warn!(
                parent: &self.span, key, losses, ?waited,
                "a call keeps losing on a contended key"
            );
        }
    }
}
