//! The messages that the caller is working on.

use std::time::Duration;

use foldhash::HashMap;
use tokio::runtime;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::backend::Owner;
use crate::model::EntryId;

/// A job that takes longer is taken to hang, and is no longer renewed.
const LONGEST_JOB: Duration = Duration::from_secs(60 * 60);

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
pub(super) struct Jobs(watch::Sender<JobsState>);

#[derive(Default)]
struct JobsState {
    running: HashMap<(usize, EntryId), Job>,
    /// The redeliveries that have failed, until the backend has been told.
    failed: HashMap<(usize, EntryId), Job>,
    /// The runtime on which the task that renews the jobs runs.
    renewer: Option<runtime::Id>,
    /// Whether somebody waits for the last job to end. Otherwise that wakes nobody.
    is_awaited: bool,
    is_closed: bool,
}

impl Jobs {
    /// Notes that a job has begun, and says whether the runtime `here` already has a renewing task.
    pub fn begin(&self, job: Job, here: runtime::Id) -> bool {
        let mut has_renewer = true;
        self.0.send_if_modified(|state| {
            state.running.insert((job.source, job.id), job);
            has_renewer = state.renewer.replace(here) == Some(here);
            false
        });
        has_renewer
    }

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

    /// Has the renewing task end with the last job, so that it does not keep the store alive.
    pub fn close(&self) {
        self.0.send_modify(|state| state.is_closed = true);
    }

    /// Waits until there is a failure to report, or the consumer is closed and its last job has ended.
    pub async fn news(&self) {
        let has_news =
            |it: &JobsState| !it.failed.is_empty() || it.is_closed && it.running.is_empty();
        let _ = self.0.subscribe().wait_for(has_news).await;
    }

    /// The failed jobs that have not been reported to the backend yet.
    pub fn failed(&self) -> Vec<Job> {
        self.0.borrow().failed.values().copied().collect()
    }

    pub fn forget_failed(&self, jobs: &[Job]) {
        self.0.send_if_modified(|state| {
            jobs.iter().for_each(|job| _ = state.failed.remove(&(job.source, job.id)));
            false
        });
    }

    /// The jobs that have been running for `age`. Those that hang are taken to have failed.
    pub fn to_renew(&self, age: Duration) -> Vec<Job> {
        let (now, running) =
            (Instant::now(), Vec::from_iter(self.0.borrow().running.values().copied()));
        let (hanging, others): (Vec<_>, Vec<_>) =
            running.into_iter().partition(|job| job.since + LONGEST_JOB <= now);
        hanging.iter().for_each(|job| self.end(job, true));
        others.into_iter().filter(|job| job.since + age <= now).collect()
    }

    /// Whether the renewing task on the runtime `here` is no longer needed.
    pub fn ends_renewer(&self, here: runtime::Id) -> bool {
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

impl JobsState {
    /// Says whether that is news to any task.
    fn end(&mut self, job: &Job, has_failed: bool) -> bool {
        let key = (job.source, job.id);
        // A job that hung may have been followed by another for the same message.
        if self.running.get(&key).is_none_or(|running| running.since != job.since) {
            return false;
        }
        self.running.remove(&key);
        if has_failed && !job.owner.is_reader() {
            self.failed.insert(key, *job);
            return true;
        }
        self.running.is_empty() && (self.is_awaited || self.is_closed)
    }
}
