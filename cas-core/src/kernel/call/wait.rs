//! Waiting, within a call's deadline: for a view, and in the queue for a key's lock.

use std::hint::spin_loop;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::task::yield_now;
use tokio::time::{Instant, timeout_at};

use super::caller::{Caller, Outage};
use super::info::Queued;
use super::retry::{PATIENCE, Standing};
use crate::kernel::{KeyId, Keys, Lock, Manner, Obstacle, Run, Setback, Signal, View, Waiter};
use crate::model::Result;

/// A lock lasts for twice the expected run and this much. A closure that awaits may hang on another
/// service, or never be polled again, so it gets less than one that does not.
const AWAITING_SLACK: Duration = Duration::from_millis(100);
const BLOCKING_SLACK: Duration = Duration::from_secs(1);
/// A wait for the backend is not taken from a lock's time, unless it is shorter than this.
const BRIEF_WAIT: Duration = Duration::from_millis(5);
/// Beside a run of this length a round trip is nothing, so none starts on an uncommitted state.
const LONG_RUN: Duration = Duration::from_millis(20);
/// Another thread's closure is usually over in well under a microsecond, which is cheaper to sit out
/// than to sleep through. Each round spins twice as long as the one before.
const SPIN_ROUNDS: u32 = 5;
const FIRST_SPIN: u32 = 16;

/// What a call has had to take for a view.
#[derive(Clone, Copy, Default)]
pub(crate) struct Taken {
    pub has_lock: bool,
    /// Whether it has a turn that it must renew while its closure runs.
    pub renews: bool,
}

impl Caller<'_> {
    /// Gets past `obstacle` and any that follow, until `try_view` gives a view of `key`.
    pub async fn view_after(
        self,
        mut obstacle: Obstacle,
        key: KeyId,
        mut try_view: impl FnMut(&mut Keys) -> Result<View, Obstacle>,
    ) -> Result<(View, Taken)> {
        let (mut outage, mut spins, mut taken) = (Outage::default(), 0, Taken::default());
        loop {
            match obstacle {
                Obstacle::Wait(signal) => self.await_answer(&signal, &[key], &mut outage).await?,
                Obstacle::QuickHolder if spins < SPIN_ROUNDS => {
                    (0..FIRST_SPIN << spins).for_each(|_| spin_loop());
                    spins += 1;
                }
                Obstacle::QuickHolder | Obstacle::Queue => {
                    let renews =
                        Box::pin(self.queue(&[key], Standing::Queue, Run::default())).await?;
                    taken = Taken { has_lock: true, renews };
                }
            }
            obstacle = match self.client.kernel.while_open(|state| try_view(&mut state.keys))? {
                Ok(view) => return Ok((view, taken)),
                Err(obstacle) => obstacle,
            };
        }
    }

    /// Waits for the backend. Locks that the call has on `keys` do not run out meanwhile.
    async fn await_answer(
        self,
        signal: &Signal,
        keys: &[KeyId],
        outage: &mut Outage,
    ) -> Result<()> {
        let (mut since, mut may_hold) = (Instant::now(), true);
        loop {
            let until = if may_hold { since + AWAITING_SLACK / 2 } else { self.deadline };
            let event = timeout_at(until.min(self.deadline), signal.wait()).await;
            let waited = since.elapsed();
            since += waited;
            if may_hold && waited >= BRIEF_WAIT {
                may_hold = self.client.kernel.with(|state| {
                    state.keys.queues.extend(keys, self.info.id, |until| until + waited)
                });
            }
            return match event.map(|event| &event.result) {
                Ok(Err(Setback::Failed(error))) => {
                    Box::pin(outage.ride_out(error.clone(), self)).await
                }
                Ok(_) => Ok(()),
                Err(_) if until < self.deadline => continue,
                Err(_) => Err(outage.timed_out(self)),
            };
        }
    }

    /// A lock for a run that starts `now` and is expected to take `run`.
    #[inline]
    pub fn lock(self, now: Instant, run: Duration, standing: Standing) -> Lock {
        let is_lease = standing == Standing::Lease;
        let slack = if self.info.awaits { AWAITING_SLACK } else { BLOCKING_SLACK };
        let length = if is_lease { self.client.policy.lease } else { run + run + slack };
        Lock { call: self.info.id, until: now + length, is_lease }
    }

    #[inline]
    pub fn manner(self) -> Manner {
        match &self.info.enclosure {
            Some(enclosure) if enclosure.holds_a_lock() => Manner::Intruding,
            _ if self.info.awaits => Manner::InOrder,
            _ => Manner::Overtaking,
        }
    }

    /// Waits until the call has what `standing` says on `keys`. `own` is its last run, if it has had
    /// one. Says whether it now has a turn that it must renew.
    pub async fn queue(self, keys: &[KeyId], standing: Standing, own: Run) -> Result<bool> {
        let _timing = self.info.queued.as_deref().map(Queued::time);
        let queued = self.lock_and_claim(keys, standing, own);
        if !self.is_inside_a_lease() {
            return queued.await;
        }
        match select(pin!(queued), Box::pin(self.find_deadlock(keys))).await {
            Either::Left((queued, _)) => queued,
            Either::Right((deadlock, _)) => Err(deadlock),
        }
    }

    async fn lock_and_claim(self, keys: &[KeyId], standing: Standing, own: Run) -> Result<bool> {
        let (mut waiter, mut has_waited) = (Waiter::default(), false);
        // Another call's run is only a hint, and must not let this one hold a key for long.
        let longest = self.client.policy.lease / if self.info.awaits { 1 } else { 2 };
        let hint = |run: Run| Run { length: run.length.min(longest), ..run };
        let (run, is_contested) = loop {
            let (now, manner) = (Instant::now(), self.manner());
            if now >= self.deadline {
                return Err(self.timed_out());
            }
            let taken = self.client.kernel.while_open(|state| {
                let runs = keys.iter().map(|&key| hint(state.keys.last_run(key))).chain([own]);
                let run = runs.max_by_key(|run| run.length).unwrap_or(own);
                let lock = self.lock(now, run.length, standing);
                let manner = if run.is_quick() { manner } else { manner.without_overtaking() };
                let is_contested = keys.iter().any(|&key| state.keys.is_contested(key));
                state
                    .keys
                    .queues
                    .take_or_wait(keys, lock, manner, &mut waiter)
                    .then_some((run, is_contested))
            })?;
            match taken {
                Some(taken) => break taken,
                None => drop(timeout_at(self.deadline, waiter.bell.notified()).await),
            }
            has_waited = true;
        };
        // In a crowd that is losing to another store, each call would otherwise find that out itself.
        let is_dear = !run.reading.is_zero() || self.info.started.elapsed() >= PATIENCE;
        let is_doomed = is_contested && (!run.is_quick() || has_waited && is_dear);
        let mut renews = false;
        if standing >= Standing::Turn || is_doomed {
            renews = Box::pin(self.take_turn(keys, standing, run)).await?;
        }
        // A closure that computes keeps its thread from the commits of those before it.
        if run.work() >= LONG_RUN {
            self.let_commits_finish(keys).await?;
        } else if !run.is_quick() && !self.info.awaits {
            yield_now().await;
        }
        Ok(renews)
    }

    /// Waits until `keys`, whose locks the call has, have no uncommitted changes.
    pub async fn let_commits_finish(self, keys: &[KeyId]) -> Result<()> {
        let next_answer = |all: &mut Keys| {
            let changing = keys.iter().find(|&&key| all.merger.is_changing(key));
            changing.map(|&key| all.merger.next_answer(key))
        };
        let mut outage = Outage::default();
        while let Some(signal) = self.client.kernel.with(|state| next_answer(&mut state.keys)) {
            self.await_answer(&signal, keys, &mut outage).await?;
        }
        Ok(())
    }
}
