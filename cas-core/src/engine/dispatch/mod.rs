//! Turning jobs into batches, one round trip each.
//!
//! Each kind of request has a [`lane`] of jobs for each shard. A [`task`] cuts a batch from a lane,
//! takes it to the backend and hands out the answers. No timer fills a batch.

mod commits;
mod home;
mod increments;
mod lane;
mod reads;
mod sizes;
mod task;
mod turns;

use std::collections::VecDeque;
use std::mem;
use std::ops::RangeInclusive;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::fairness::Keys;
use super::merge::{Merger, Ready, Tick};
use super::{Engine, State};
use crate::backend::Backend;
use crate::model::{ErrorKind, Key, Record, Result};
use commits::Commits;
use home::Home;
use increments::Increments;
pub(crate) use increments::{IncrementJob, Incremented};
use lane::{Lanes, Route};
use reads::{ReadJob, Reads};
use sizes::Sizes;
use task::DueBatch;
pub(crate) use turns::TurnJob;
use turns::Turns;

/// Small batches let client and server work at the same time. A long lane gets larger ones, which
/// matter where round trips are slow, up to a size that does not keep the server from other clients.
const FULL_AT_KEYS: RangeInclusive<usize> = 64..=512;
/// A batch is also full once it carries this many bytes, or expects them back.
const FULL_AT_BYTES: usize = 1 << 20;
/// Jobs on one key travel as one, so a batch takes this many times more jobs than keys.
const JOBS_PER_KEY: usize = 2;

/// Requests of one kind for one shard, on their way to the backend and back.
trait Batch: Sized + Send + Sync + 'static {
    type Job: Send;
    type Outcome: Send;

    /// What a request fails with if its task ends before the answer comes.
    const CUT_SHORT: ErrorKind;

    fn lanes(dispatcher: &mut Dispatcher) -> &mut Lanes<Self>;

    /// How many calls wait for `job`. If none does, it is dropped unsent.
    fn callers(job: &Self::Job, merger: &mut Merger) -> usize;

    /// Takes jobs off the front of a lane, for about `full_at` keys.
    fn cut(jobs: &mut VecDeque<Self::Job>, full_at: usize, keys: &mut Keys, sizes: &Sizes) -> Self;

    /// How many requests it has.
    fn len(&self) -> usize;

    fn send(
        &self,
        backend: &dyn Backend,
        replicas: u32,
    ) -> impl Future<Output = Vec<Result<Self::Outcome>>> + Send;

    /// Tells the engine the outcomes of a batch that was cut at `sent`.
    fn settle(&self, outcomes: &[Result<Self::Outcome>], sent: Tick, keys: &mut Keys);

    /// About how long each call takes in the client, if the batch is for crowds on a few keys.
    fn crowd_call_time(&self, _keys: &Keys) -> Option<Duration> {
        None
    }

    /// Notes how large the records were that came back.
    fn measure(&self, _outcomes: &[Result<Self::Outcome>], _sizes: &mut Sizes) {}

    /// Answers the callers that wait on channels. The engine is unlocked by now.
    fn reply(self, outcomes: Vec<Result<Self::Outcome>>);
}

#[derive(Default)]
pub(crate) struct Dispatcher {
    reads: Lanes<Reads>,
    commits: Lanes<Commits>,
    increments: Lanes<Increments>,
    turns: Lanes<Turns>,
    sizes: Sizes,
    home: Home,
    /// Whether some lane may need a task.
    has_news: bool,
    is_stopped: bool,
}

impl Dispatcher {
    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.has_news
    }

    pub(super) fn is_idle(&self) -> bool {
        let Self { reads, commits, increments, turns, .. } = self;
        reads.are_idle() && commits.are_idle() && increments.are_idle() && turns.are_idle()
    }

    /// The runtime of the store's own thread, if it has one.
    #[inline]
    pub(super) fn own_runtime(&self) -> Option<Handle> {
        self.home.own()
    }

    /// From now on nothing reaches the backend, which is closed.
    pub(super) fn stop(&mut self) {
        self.is_stopped = true;
    }

    /// Queues what `keys` has made ready, and gives the batches to start.
    pub(super) fn due_batches(
        &mut self,
        keys: &mut Keys,
        backend: &dyn Backend,
    ) -> SmallVec<[DueBatch; 2]> {
        let route =
            |key: &Key, replicas| Route { shard: backend.shard_of(key), replicas, apart: None };
        let merger = &mut keys.merger;
        // Queuing a job can drop abandoned ones, and that can make more ready.
        let mut next = 0;
        while let Some(&ready) = merger.ready.get(next) {
            next += 1;
            match ready {
                Ready::Read(id) => {
                    self.push::<Reads>(route(merger.name(id).0, 0), ReadJob::Load(id), merger);
                }
                Ready::Commit(id) => {
                    if let Some((key, replicas)) = merger.route(id) {
                        self.push::<Commits>(route(key, replicas), id, merger);
                    }
                }
            }
        }
        merger.ready.clear();
        for request in keys.releases.drain(..) {
            self.push::<Turns>(route(&request.keys[0], 0), TurnJob::unanswered(request), merger);
        }
        let mut due = SmallVec::new();
        if mem::take(&mut self.has_news) {
            self.turns.collect_due(&mut due);
            self.commits.collect_due(&mut due);
            self.increments.collect_due(&mut due);
            self.reads.collect_due(&mut due);
        }
        due
    }

    fn push<B: Batch>(&mut self, route: Route, job: B::Job, merger: &mut Merger) {
        if !self.is_stopped {
            self.has_news = true;
            B::lanes(self).push(route, job, merger);
        }
    }
}

impl State {
    /// Takes note of the runtime that a new call is made on.
    #[inline]
    pub(super) fn meet_caller(&mut self) {
        if !self.dispatcher.home.is_final() && !self.dispatcher.home.is_here() {
            self.move_home(self.calls > 0 || !self.dispatcher.is_idle());
        }
    }

    /// Whether a task on the current runtime may cut a batch.
    fn may_cut_here(&mut self) -> bool {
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

impl Engine {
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
