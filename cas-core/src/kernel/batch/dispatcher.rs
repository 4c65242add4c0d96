//! The lanes of a store, and which of them need a task.

use std::mem;

use smallvec::SmallVec;
use tokio::runtime::Handle;

use super::commits::Commits;
use super::home::Home;
use super::increments::Increments;
use super::kind::Batch;
use super::lane::{Lanes, Route};
use super::reads::{ReadJob, Reads};
use super::sizes::Sizes;
use super::turns::Turns;
use crate::backend::Backend;
use crate::kernel::Keys;
use crate::kernel::merge::{Merger, Ready};
use crate::model::Key;

/// A lane that needs a task, which is started once the kernel is unlocked.
pub(in crate::kernel) enum DueBatch {
    Reads(usize),
    Commits(usize),
    Increments(usize),
    Turns(usize),
}

/// A kind of batch, with its place in the dispatcher.
pub(super) trait Laned: Batch {
    fn lanes(dispatcher: &mut Dispatcher) -> &mut Lanes<Self>;
}

#[derive(Default)]
pub(crate) struct Dispatcher {
    pub(super) reads: Lanes<Reads>,
    pub(super) commits: Lanes<Commits>,
    pub(super) increments: Lanes<Increments>,
    pub(super) turns: Lanes<Turns>,
    pub(super) sizes: Sizes,
    pub(super) home: Home,
    /// Whether some lane may need a task.
    pub(super) has_news: bool,
    is_stopped: bool,
}

impl Dispatcher {
    #[inline]
    pub(in crate::kernel) fn has_news(&self) -> bool {
        self.has_news
    }

    pub(in crate::kernel) fn is_idle(&self) -> bool {
        let Self { reads, commits, increments, turns, .. } = self;
        reads.are_idle() && commits.are_idle() && increments.are_idle() && turns.are_idle()
    }

    /// The runtime of the store's own thread, if it has one.
    #[inline]
    pub(in crate::kernel) fn own_runtime(&self) -> Option<Handle> {
        self.home.own()
    }

    /// From now on nothing reaches the backend, which is closed.
    pub(in crate::kernel) fn stop(&mut self) {
        self.is_stopped = true;
    }

    /// Queues what `keys` has made ready, and gives the batches to start.
    pub(in crate::kernel) fn due_batches(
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
        for release in keys.releases.drain(..) {
            self.push::<Turns>(route(&release.request.keys[0], 0), release.into(), merger);
        }
        let mut due = SmallVec::new();
        if mem::take(&mut self.has_news) {
            due.extend(self.turns.due().map(DueBatch::Turns));
            due.extend(self.commits.due().map(DueBatch::Commits));
            due.extend(self.increments.due().map(DueBatch::Increments));
            due.extend(self.reads.due().map(DueBatch::Reads));
        }
        due
    }

    pub(super) fn push<B: Laned>(&mut self, route: Route, job: B::Job, merger: &mut Merger) {
        if !self.is_stopped {
            self.has_news = true;
            B::lanes(self).push(route, job, merger);
        }
    }
}

impl Laned for Reads {
    fn lanes(dispatcher: &mut Dispatcher) -> &mut Lanes<Self> {
        &mut dispatcher.reads
    }
}

impl Laned for Commits {
    fn lanes(dispatcher: &mut Dispatcher) -> &mut Lanes<Self> {
        &mut dispatcher.commits
    }
}

impl Laned for Increments {
    fn lanes(dispatcher: &mut Dispatcher) -> &mut Lanes<Self> {
        &mut dispatcher.increments
    }
}

impl Laned for Turns {
    fn lanes(dispatcher: &mut Dispatcher) -> &mut Lanes<Self> {
        &mut dispatcher.turns
    }
}
