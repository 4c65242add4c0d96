//! How calls hand in their jobs.

use tokio::sync::oneshot;

use super::increments::Increments;
use super::lane::Route;
use super::reads::{ReadJob, Reads};
use super::turns::Turns;
use super::{Dispatcher, IncrementJob, TurnJob};
use crate::kernel::{Kernel, State};
use crate::model::{Key, Record, Result};

impl State {
    /// Takes note of the runtime that a new call is made on.
    #[inline]
    pub fn meet_caller(&mut self) {
        if !self.dispatcher.home.is_final() && !self.dispatcher.home.is_here() {
            self.move_home(self.calls > 0 || !self.dispatcher.is_idle());
        }
    }

    /// Whether a task on the current runtime may cut a batch.
    pub(super) fn may_cut_here(&mut self) -> bool {
        self.dispatcher.home.is_here() || {
            self.move_home(true);
            self.dispatcher.home.is_here()
        }
    }

    /// The tasks that were started on the old runtime may never run.
    #[cold]
    fn move_home(&mut self, is_in_use: bool) {
        let Dispatcher { reads, commits, increments, turns, home, has_news, .. } =
            &mut self.dispatcher;
        if !home.is_final() {
            home.relocate(is_in_use);
            reads.stop_awaiting_cuts();
            commits.stop_awaiting_cuts();
            increments.stop_awaiting_cuts();
            turns.stop_awaiting_cuts();
            *has_news = true;
            self.keys.queues.dismiss_sweeper();
        }
    }
}

impl Kernel {
    /// Reads `key` for one caller, whatever the store knows of it.
    pub fn read(
        &self,
        state: &mut State,
        key: Key,
        topic: usize,
    ) -> oneshot::Receiver<Result<Record>> {
        let (reply, record) = oneshot::channel();
        let apart = state.dispatcher.sizes.is_bulky(topic).then_some(topic);
        let route = Route { apart, ..self.route(&key) };
        state.dispatcher.push::<Reads>(
            route,
            ReadJob::Get { key, topic, reply },
            &mut state.keys.merger,
        );
        record
    }

    pub fn increment(&self, state: &mut State, job: IncrementJob) {
        let route = self.route(&job.request.key);
        state.dispatcher.push::<Increments>(route, job, &mut state.keys.merger);
    }

    pub fn claim(&self, state: &mut State, job: TurnJob) {
        let route = self.route(&job.request.keys[0]);
        state.dispatcher.push::<Turns>(route, job, &mut state.keys.merger);
    }

    fn route(&self, key: &Key) -> Route {
        Route { shard: self.backend.shard_of(key), replicas: 0, apart: None }
    }
}
