//! The messages that the caller is working on.
//!
//! A task renews them, so that no other member takes over a job that is only long. When a job that was
//! a redelivery fails, the task says so, or the next member would suspect it of killing its process.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::{Either, join_all, select};
use tokio::runtime::{self, Handle};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::group::Group;
use crate::backend::{Owner, Pending, Reassignment};
use crate::engine::Background;
use crate::model::EntryId;

/// A job that takes longer is taken to hang, and is no longer renewed.
const LONGEST_JOB: Duration = Duration::from_secs(60 * 60);
const SHORTEST_RENEWAL: Duration = Duration::from_millis(5);

/// One handing of a message to the caller.
#[derive(Clone, Copy)]
pub(super) struct Job {
    /// The place of its source in the group.
    pub source: usize,
    pub id: EntryId,
    pub owner: Owner,
    pub deliveries: u32,
    /// The count before this member took the message. It is restored if the message is given back.
    pub earlier_deliveries: u32,
    /// When the backend gave it to this member.
    pub since: Instant,
}

#[derive(Default)]
pub(super) struct Jobs(watch::Sender<State>);

#[derive(Default)]
struct State {
    running: HashMap<(usize, EntryId), Job>,
    /// The redeliveries that have failed, until the backend has been told.
    failed: HashMap<(usize, EntryId), Job>,
    /// Where the task runs.
    renewer: Option<runtime::Id>,
    /// Whether somebody waits for the last job to end. Otherwise that wakes nobody.
    is_awaited: bool,
    is_closed: bool,
}

impl Group {
    pub(super) fn begin_job(self: &Arc<Self>, job: Job) {
        let (here, mut has_renewer) = (Handle::current(), true);
        self.jobs.0.send_if_modified(|state| {
            state.running.insert((job.source, job.id), job);
            has_renewer = state.renewer.replace(here.id()) == Some(here.id());
            false
        });
        if !has_renewer && let Ok(background) = self.context.engine.background() {
            here.spawn(Arc::clone(self).renew_jobs(background));
        }
    }

    async fn renew_jobs(self: Arc<Self>, mut background: Background) {
        let (here, mut news) = (Handle::current().id(), self.jobs.0.subscribe());
        let mut renew_at = Instant::now() + self.renewal();
        loop {
            let has_news =
                |it: &State| !it.failed.is_empty() || it.is_closed && it.running.is_empty();
            let waiting = async { timeout_at(renew_at, news.wait_for(has_news)).await.is_err() };
            let is_due = match select(pin!(waiting), pin!(background.closing())).await {
                Either::Left((is_due, _)) => is_due,
                Either::Right(_) => return self.report_failed_jobs(None).await,
            };
            if is_due {
                renew_at = Instant::now() + self.renewal();
                self.reassign_jobs(self.jobs.to_renew(self.renewal() / 2)).await;
            }
            self.report_failed_jobs(None).await;
            if self.jobs.ends_renewer(here) {
                return;
            }
        }
    }

    /// The time between renewals. One can fail, and the next is still in time.
    fn renewal(&self) -> Duration {
        (self.inbox.limits().redeliver_after / 4).max(SHORTEST_RENEWAL)
    }

    /// Tells the backend of the failures in `source`, or in all sources. It tries once, since a failure
    /// that is not reported only has its message delivered alone.
    pub(super) async fn report_failed_jobs(&self, source: Option<usize>) {
        let mut failed = Vec::from_iter(self.jobs.0.borrow().failed.values().copied());
        failed.retain(|job| source.is_none_or(|source| source == job.source));
        self.reassign_jobs(failed.iter().map(|&job| Job { owner: Owner::Failed, ..job }).collect())
            .await;
        self.jobs.0.send_if_modified(|state| {
            failed.iter().for_each(|job| _ = state.failed.remove(&(job.source, job.id)));
            false
        });
    }

    /// Sets the idle time of each job back to nothing. A slow shard holds up the next round no longer
    /// than until that is due.
    async fn reassign_jobs(&self, mut jobs: Vec<Job>) {
        jobs.sort_unstable_by_key(|job| (job.source, job.owner, job.deliveries));
        let reassign = async |jobs: &[Job]| {
            let changes = Vec::from_iter(jobs.iter().map(Job::renewal));
            let _ = self.streams().reassign(&self.sources[jobs[0].source].feed, &changes).await;
        };
        let by_source = Vec::from_iter(jobs.chunk_by(|left, right| left.source == right.source));
        let patience = self.renewal().max(Duration::from_millis(100));
        let requests = Vec::from_iter(by_source.into_iter().map(&reassign));
        let _ = timeout_at(Instant::now() + patience, join_all(requests)).await;
    }
}

impl Job {
    fn renewal(&self) -> Reassignment {
        let Self { id, owner, deliveries, .. } = *self;
        let to = Pending { id, owner, idle: Duration::ZERO, deliveries };
        Reassignment { to, if_idle: Duration::ZERO }
    }
}

impl Jobs {
    /// Does nothing if the job has ended already.
    pub fn end(&self, job: &Job, has_failed: bool) {
        self.0.send_if_modified(|state| state.end(job, has_failed));
    }

    /// The entries of `source` whose jobs are running, or have failed without the backend knowing yet.
    pub fn ids(&self, source: usize) -> Vec<EntryId> {
        let state = self.0.borrow();
        let all = state.running.keys().chain(state.failed.keys());
        all.filter(|(place, _)| *place == source).map(|(_, id)| *id).collect()
    }

    pub fn any_running(&self) -> bool {
        !self.0.borrow().running.is_empty()
    }

    /// Waits until no job is running.
    pub async fn none_running(&self) {
        self.0.send_modify(|state| state.is_awaited = true);
        let _ = self.0.subscribe().wait_for(|state| state.running.is_empty()).await;
        self.0.send_modify(|state| state.is_awaited = false);
    }

    /// Has the task end with the last job, so that it does not keep the store alive.
    pub fn close(&self) {
        self.0.send_modify(|state| state.is_closed = true);
    }

    /// The jobs that have been running for `age`. Those that hang are taken to have failed.
    fn to_renew(&self, age: Duration) -> Vec<Job> {
        let (now, running) =
            (Instant::now(), Vec::from_iter(self.0.borrow().running.values().copied()));
        let (hanging, others): (Vec<_>, Vec<_>) =
            running.into_iter().partition(|job| job.since + LONGEST_JOB <= now);
        hanging.iter().for_each(|job| self.end(job, true));
        others.into_iter().filter(|job| job.since + age <= now).collect()
    }

    /// Whether the task on the runtime `here` is no longer needed.
    fn ends_renewer(&self, here: runtime::Id) -> bool {
        let mut ends = false;
        self.0.send_if_modified(|state| {
            if state.running.is_empty() && state.failed.is_empty() {
                state.renewer.take_if(|runtime| *runtime == here);
            }
            ends = state.renewer != Some(here);
            false
        });
        ends
    }
}

impl State {
    /// Says whether that is news to any task.
    fn end(&mut self, job: &Job, has_failed: bool) -> bool {
        let key = (job.source, job.id);
        // A job that hung may have been followed by another for the same message.
        if self.running.get(&key).is_none_or(|running| running.since != job.since) {
            return false;
        }
        self.running.remove(&key);
        if has_failed && !matches!(job.owner, Owner::Reader(_)) {
            self.failed.insert(key, *job);
            return true;
        }
        self.running.is_empty() && (self.is_awaited || self.is_closed)
    }
}
