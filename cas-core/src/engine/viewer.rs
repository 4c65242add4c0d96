//! Waiting for a view, within a call's deadline.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::head::{Freshness, HeadId, Setback, Tick};
use super::ledger::{Ledger, View, Wait};
use super::{Engine, Options};
use crate::{Error, ErrorKind, Key, Result};

/// Another thread's closure is usually over in well under a microsecond, which is cheaper to sit out
/// than to sleep through. Each round spins twice as long as the one before.
const SPIN_ROUNDS: u32 = 5;
const FIRST_SPIN: u32 = 16;

/// The part of a call that reading needs. A transaction has a copy for each attempt.
#[derive(Clone, Copy)]
pub(crate) struct Viewer {
    /// When the call began, which also tells it from every other.
    pub(super) call: Tick,
    pub(super) deadline: Instant,
    pub(super) freshness: Freshness,
    pub(super) options: Options,
}

impl Viewer {
    /// The head of `key`, which the caller must [`unpin`](Self::unpin).
    pub fn pin(&self, engine: &Arc<Engine>, key: &Key) -> HeadId {
        let now = Instant::now();
        engine.with(|state| state.ledger.pin(key, self.options.replicas, now))
    }

    pub fn unpin(engine: &Arc<Engine>, heads: impl Iterator<Item = HeadId>) {
        engine.with(|state| heads.for_each(|head| state.ledger.unpin(head)));
    }

    /// The tip of a pinned head, which is read first if need be.
    pub async fn view(&self, engine: &Arc<Engine>, key: &Key, head: HeadId) -> Result<View> {
        self.obtain(engine, key, None, |ledger| ledger.view(head, self.call, self.freshness)).await
    }

    /// Asks the ledger until it no longer says to wait, riding out a store that is unavailable.
    /// `told` is its answer so far, if it has been asked already.
    pub(super) async fn obtain<T>(
        &self,
        engine: &Arc<Engine>,
        key: &Key,
        mut told: Option<Wait>,
        mut ask: impl FnMut(&mut Ledger) -> Result<T, Wait>,
    ) -> Result<T> {
        let (mut spins, mut outage) = (0, Outage::default());
        loop {
            let mut ask =
                || engine.with(|state| state.ensure_open().map(|()| ask(&mut state.ledger)));
            let wait = match told.take().map_or_else(&mut ask, |wait| Ok(Err(wait)))? {
                Ok(obtained) => return Ok(obtained),
                Err(wait) => wait,
            };
            if wait.brief && spins < SPIN_ROUNDS {
                (0..FIRST_SPIN << spins).for_each(|_| std::hint::spin_loop());
                spins += 1;
            } else {
                spins = 0;
                if let Some(Setback::Failed(error)) = self.wait(key, wait, &outage).await? {
                    Box::pin(outage.ride_out(error, self.deadline)).await?;
                }
            }
        }
    }

    /// Waits as the ledger said, and gives the setback that the signal told of, if any.
    pub(super) async fn wait(
        &self,
        key: &Key,
        wait: Wait,
        outage: &Outage,
    ) -> Result<Option<Setback>> {
        let until = wait.until.map_or(self.deadline, |until| until.min(self.deadline));
        match wait.signal.wait(until).await {
            Some(event) => Ok(event.result.clone().err()),
            None if until < self.deadline => Ok(None),
            None => Err(outage.timed_out(key)),
        }
    }
}

/// A run of failures to reach the store.
#[derive(Default)]
pub(super) struct Outage {
    failures: u32,
    cause: Option<Error>,
}

impl Outage {
    /// Pauses before another try, or returns `error` if there will be none.
    pub async fn ride_out(&mut self, error: Error, deadline: Instant) -> Result<()> {
        if error.kind() != ErrorKind::Unavailable {
            return Err(error);
        }
        self.pause(error, deadline).await
    }

    /// Pauses for 1 ms at first, and in the end for up to 128 ms.
    pub async fn pause(&mut self, cause: Error, deadline: Instant) -> Result<()> {
        let pause = Duration::from_millis(1 << self.failures.min(7));
        let resume = Instant::now() + pause.mul_f32(1.0 - fastrand::f32() / 2.0);
        self.failures += 1;
        sleep_until(resume.min(deadline)).await;
        if resume >= deadline {
            return Err(cause);
        }
        self.note(cause);
        Ok(())
    }

    /// Makes `cause` the error to give if the deadline passes.
    pub fn note(&mut self, cause: Error) {
        self.cause = Some(cause);
    }

    /// The error of a call whose deadline passed while it had written nothing.
    pub fn timed_out(&self, key: &Key) -> Error {
        self.cause
            .clone()
            .unwrap_or_else(|| Error::at(key, ErrorKind::Timeout, "the deadline passed"))
    }
}
