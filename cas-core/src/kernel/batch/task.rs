//! The task that takes one batch to the backend.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::yield_now;
use tokio::time::Instant;

use super::commits::Commits;
use super::dispatcher::{DueBatch, Laned};
use super::increments::Increments;
use super::reads::Reads;
use super::turns::Turns;
use crate::kernel::merge::Tick;
use crate::kernel::{Kernel, State};
use crate::model::{Error, Result};

/// A batch for this many calls is worth sending as it is.
const ENOUGH_CALLS: usize = 16;

impl Kernel {
    pub(in crate::kernel) fn start_batch(self: &Arc<Self>, due: DueBatch, home: Option<&Handle>) {
        let kernel = Arc::clone(self);
        match due {
            DueBatch::Reads(lane) => LaneTask::<Reads>::start(kernel, lane, home),
            DueBatch::Commits(lane) => LaneTask::<Commits>::start(kernel, lane, home),
            DueBatch::Increments(lane) => LaneTask::<Increments>::start(kernel, lane, home),
            DueBatch::Turns(lane) => LaneTask::<Turns>::start(kernel, lane, home),
        }
    }
}

struct LaneTask<B: Laned> {
    kernel: Arc<Kernel>,
    lane: usize,
    /// The batch from when it is cut until it is settled, and the tick of the cut.
    batch: Option<(B, Tick)>,
    has_ended: bool,
}

impl<B: Laned> LaneTask<B> {
    fn start(kernel: Arc<Kernel>, lane: usize, home: Option<&Handle>) {
        let task = Self { kernel, lane, batch: None, has_ended: false };
        // A call that is dropped outside any runtime leaves its last work to the next call.
        if let Some(runtime) = home.cloned().or_else(|| Handle::try_current().ok()) {
            // With one thread a new task runs after those that are ready. With more it runs first.
            let runs_first = runtime.runtime_flavor() != RuntimeFlavor::CurrentThread;
            runtime.spawn(task.run(runs_first));
        }
    }

    async fn run(mut self, runs_first: bool) {
        let kernel = Arc::clone(&self.kernel);
        let cut_now = |state: &mut State| {
            (!runs_first || self.is_worth_sending(state)).then(|| self.cut(state))
        };
        let replicas = match kernel.with(cut_now) {
            Some(replicas) => replicas,
            None => {
                // Lets the calls that are ready to run add their jobs.
                yield_now().await;
                kernel.with(|state| self.cut(state))
            }
        };
        let sent = Instant::now();
        let mut outcomes = match &self.batch {
            Some((batch, _)) if batch.len() > 0 => batch.send(&*kernel.backend, replicas).await,
            _ => Vec::new(),
        };
        let round_trip = sent.elapsed();
        let (wakeups, all_calls, is_gathering) = {
            let mut state = kernel.state.lock();
            if outcomes.first().is_some_and(Result::is_ok) {
                state.quickest_round_trip = state.quickest_round_trip.min(round_trip);
            }
            let (all_calls, is_gathering) = (state.calls, self.should_gather(&state, round_trip));
            B::lanes(&mut state.dispatcher).set_gathering(self.lane, is_gathering);
            self.settle(&mut state, &mut outcomes);
            let wakeups =
                if is_gathering { { state }.keys.take_wakeups() } else { kernel.unlock(state) };
            (wakeups, all_calls, is_gathering)
        };
        self.reply(outcomes);
        if is_gathering {
            // Woken before the next batch's task is started, the callers run first and join it.
            drop(wakeups);
            kernel.with(|_| ());
        } else {
            wakeups.wake_in_stages(all_calls).await;
        }
    }

    /// Whether the next batch is to wait for the callers that this one wakes. A key has one commit in
    /// flight, so a crowd that takes less to run than a round trip does is best kept in one.
    fn should_gather(&self, state: &State, round_trip: Duration) -> bool {
        let each = self.batch.as_ref().and_then(|(batch, _)| batch.crowd_call_time(&state.keys));
        each.is_some_and(|each| each.saturating_mul(state.calls as u32) < round_trip)
    }

    /// Whether there is enough to do, or no other call could add to it.
    fn is_worth_sending(&self, state: &mut State) -> bool {
        let lanes = B::lanes(&mut state.dispatcher);
        let enough = if lanes.is_gathering(self.lane) { state.calls } else { ENOUGH_CALLS };
        state.calls <= 1 || lanes.has_work_for(self.lane, enough, &mut state.keys.merger)
    }

    fn cut(&mut self, state: &mut State) -> u32 {
        // A task that ends without a batch has another started, at the store's new home.
        if !state.may_cut_here() {
            return 0;
        }
        let sizes = mem::take(&mut state.dispatcher.sizes);
        let (batch, replicas) =
            B::lanes(&mut state.dispatcher).cut(self.lane, &mut state.keys, &sizes);
        state.dispatcher.sizes = sizes;
        self.batch = Some((batch, state.keys.merger.tick()));
        state.dispatcher.has_news = true;
        replicas
    }

    /// Ends the task's part in the lane. A request that `outcomes` has no answer for gets an error.
    fn settle(&mut self, state: &mut State, outcomes: &mut Vec<Result<B::Outcome>>) {
        self.has_ended = true;
        B::lanes(&mut state.dispatcher).end_task(self.lane, self.batch.is_some());
        state.dispatcher.has_news = true;
        if let Some((batch, sent)) = &self.batch {
            let cut_short = || Err(Error::new(B::CUT_SHORT, "the request was cut short"));
            outcomes.resize_with(batch.len(), cut_short);
            batch.measure(outcomes, &mut state.dispatcher.sizes);
            batch.settle(outcomes, *sent, &mut state.keys);
        }
    }

    fn reply(&mut self, outcomes: Vec<Result<B::Outcome>>) {
        if let Some((batch, _)) = self.batch.take() {
            batch.reply(outcomes);
        }
        self.kernel.batch_ended.notify_waiters();
    }
}

/// A task that ends early, as its runtime shuts down or the backend panics, must not leave keys busy
/// for good. It starts no other on the same runtime, where that one would be dropped in its turn.
impl<B: Laned> Drop for LaneTask<B> {
    fn drop(&mut self) {
        if !self.has_ended {
            let (kernel, mut outcomes) = (Arc::clone(&self.kernel), Vec::new());
            let mut state = kernel.state.lock();
            self.settle(&mut state, &mut outcomes);
            let _wakeups = if state.dispatcher.home.is_final() {
                kernel.unlock(state)
            } else {
                { state }.keys.take_wakeups()
            };
            self.reply(outcomes);
        }
    }
}
