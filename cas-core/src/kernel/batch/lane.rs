//! The queues from which batches are cut.

use std::collections::VecDeque;

use super::kind::{Batch, FULL_AT_KEYS};
use super::sizes::Sizes;
use crate::kernel::merge::Merger;
use crate::kernel::queue::Keys;

/// With a few batches in flight, client and server work at the same time.
const MAX_TASKS: usize = 4;
/// An empty lane with room for more than this gives its memory back.
const IDLE_CAPACITY: usize = 1024;

/// What the jobs of one batch have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Route {
    pub shard: u16,
    pub replicas: u32,
    /// The topic, for reads that are so large that others should not queue behind them.
    pub apart: Option<usize>,
}

/// Every lane of one kind so far. They are few, and never removed, so an index names one.
pub(super) struct Lanes<B: Batch>(Vec<Lane<B>>);

struct Lane<B: Batch> {
    route: Route,
    jobs: VecDeque<B::Job>,
    tasks: usize,
    /// Whether one of those tasks has yet to cut its batch.
    is_awaiting_cut: bool,
    /// Whether its next batch waits for the callers of the last.
    is_gathering: bool,
}

impl<B: Batch> Lane<B> {
    fn is_idle(&self) -> bool {
        self.tasks == 0 && self.jobs.is_empty()
    }
}

impl<B: Batch> Default for Lanes<B> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<B: Batch> Lanes<B> {
    pub fn push(&mut self, route: Route, job: B::Job, merger: &mut Merger) {
        let index = self.0.iter().position(|lane| lane.route == route);
        let index = index.unwrap_or_else(|| self.open(route));
        let jobs = &mut self.0[index].jobs;
        // While the server is silent, the jobs of cancelled calls must not pile up.
        if jobs.len() == jobs.capacity() {
            jobs.retain(|job| B::callers(job, merger) > 0);
            jobs.reserve(jobs.len());
        }
        jobs.push_back(job);
    }

    /// Any topic may need a lane apart for a while, so an idle one is taken over.
    fn open(&mut self, route: Route) -> usize {
        let lane = Lane {
            route,
            jobs: VecDeque::new(),
            tasks: 0,
            is_awaiting_cut: false,
            is_gathering: false,
        };
        match self.0.iter().position(|lane| lane.route.apart.is_some() && lane.is_idle()) {
            Some(index) => {
                self.0[index] = lane;
                index
            }
            None => {
                self.0.push(lane);
                self.0.len() - 1
            }
        }
    }

    /// The lanes on which a task is to be started now.
    #[inline]
    pub fn due(&mut self) -> impl Iterator<Item = usize> {
        self.0.iter_mut().enumerate().filter_map(|(index, lane)| {
            let is_due = !lane.jobs.is_empty() && !lane.is_awaiting_cut && lane.tasks < MAX_TASKS;
            is_due.then(|| {
                (lane.tasks, lane.is_awaiting_cut) = (lane.tasks + 1, true);
                index
            })
        })
    }

    pub fn is_gathering(&self, index: usize) -> bool {
        self.0[index].is_gathering
    }

    pub fn set_gathering(&mut self, index: usize, is_gathering: bool) {
        self.0[index].is_gathering = is_gathering;
    }

    /// Whether at least `enough` calls wait on a lane.
    pub fn has_work_for(&mut self, index: usize, enough: usize, merger: &mut Merger) -> bool {
        let mut calls = 0;
        let jobs = &mut self.0[index].jobs;
        if jobs.len() < enough {
            jobs.retain(|job| {
                let callers = B::callers(job, merger);
                calls += callers;
                callers > 0
            });
        }
        calls.max(jobs.len()) >= enough
    }

    /// The next batch of a lane, and how many replicas it waits for.
    pub fn cut(&mut self, index: usize, keys: &mut Keys, sizes: &Sizes) -> (B, u32) {
        let lane = &mut self.0[index];
        lane.is_awaiting_cut = false;
        let full_at = (lane.jobs.len() / 5).clamp(*FULL_AT_KEYS.start(), *FULL_AT_KEYS.end());
        (B::cut(&mut lane.jobs, full_at, keys, sizes), lane.route.replicas)
    }

    pub fn end_task(&mut self, index: usize, has_cut: bool) {
        let lane = &mut self.0[index];
        lane.tasks -= 1;
        lane.is_awaiting_cut &= has_cut;
        if lane.jobs.is_empty() {
            lane.jobs.shrink_to(IDLE_CAPACITY);
        }
    }

    pub fn stop_awaiting_cuts(&mut self) {
        self.0.iter_mut().for_each(|lane| lane.is_awaiting_cut = false);
    }

    pub fn are_idle(&self) -> bool {
        self.0.iter().all(Lane::is_idle)
    }
}
