//! One try at a message's job, from its delivery until the group has been told how it went.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::give_back::GIVEN_BACK;
use super::group::{ConsumerGroup, passes};
use super::inbox::{DeliveryLimits, Held};
use super::jobs::Job;
use super::pace::{LONG_PAUSE, SHORTEST_REST};
use super::source::Source;
use super::trace::{FIRST_ID, Trace};
use crate::backend::{Owner, Pending, Reassignment};
use crate::model::{Error, ErrorKind, Result};

/// Keeps a message from other members until it is settled or dropped.
pub(super) struct JobAttempt {
    pub group: Arc<ConsumerGroup>,
    pub job: Job,
    pub trace: Trace,
    state: Mutex<AttemptState>,
}

/// What the caller has asked for. The backend may not know it yet.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Settlement {
    #[default]
    Open,
    Acknowledged,
    /// It is to come again after a wait.
    Postponed,
}

#[derive(Default)]
struct AttemptState {
    settlement: Settlement,
    /// Whether a transaction was to do the job. If that found a dead letter, the job is not done.
    is_for_transaction: bool,
    done: Option<oneshot::Sender<()>>,
}

impl JobAttempt {
    pub fn begin(group: &Arc<ConsumerGroup>, Held { job, entry, done }: Held) -> Self {
        group.meters.deliveries.increment(1);
        if job.deliveries > 1 {
            group.meters.redeliveries.increment(1);
        }
        group.begin_job(job);
        let first_id = entry.get(FIRST_ID).map(|id| String::from_utf8_lossy(id).into_owned());
        let after = group.sources[job.source].surveyed_at.load(Ordering::Relaxed);
        let state = Mutex::new(AttemptState { done, ..AttemptState::default() });
        Self { group: Arc::clone(group), job, trace: Trace { id: job.id, first_id, after }, state }
    }

    pub fn source(&self) -> &Source {
        &self.group.sources[self.job.source]
    }

    pub fn settlement(&self) -> Settlement {
        self.state.lock().settlement
    }

    pub fn leave_to_transaction(&self) {
        self.state.lock().is_for_transaction = true;
    }

    pub async fn acknowledge(&self) -> Result<()> {
        let (earlier, is_for_transaction) = {
            let mut state = self.state.lock();
            (
                mem::replace(&mut state.settlement, Settlement::Acknowledged),
                state.is_for_transaction,
            )
        };
        let may_be_buried = earlier != Settlement::Acknowledged && !is_for_transaction;
        let trace = may_be_buried.then(|| self.trace.clone());
        let acknowledged = self.group.acknowledge(self.job.source, self.job.id, trace).await;
        acknowledged.inspect_err(|_| self.state.lock().settlement = earlier)?;
        self.group.jobs.end(&self.job, false);
        self.state.lock().done.take().map(|done| done.send(()));
        Ok(())
    }

    pub async fn retry_after(&self, wait: Duration) -> Result<()> {
        let (group, feed) = (&self.group, &self.source().feed);
        let _background = group.background()?;
        let _done = {
            let mut state = self.state.lock();
            if state.settlement == Settlement::Acknowledged {
                return Ok(());
            }
            state.settlement = Settlement::Postponed;
            state.done.take()
        };
        // The backend's clock is rounded down, and the message must not be early.
        let idle = GIVEN_BACK - wait.min(DeliveryLimits::LONGEST) - Duration::from_millis(1);
        let Job { id, deliveries, .. } = self.job;
        let to = Pending { id, owner: Owner::WAITING, idle, deliveries };
        let change = [Reassignment { to, if_idle: Duration::ZERO }];
        let store = async {
            loop {
                let not_renewing = group.renewing.read().await;
                match group.streams().reassign(feed, &change).await {
                    Err(error) if passes(&error) => drop(not_renewing),
                    stored => return stored.map(|_| group.jobs.end(&self.job, false)),
                }
                sleep(SHORTEST_REST).await;
            }
        };
        let message = "the deadline passed before the message's wait was stored";
        let unanswered = |_| Error::at(&feed.stream, ErrorKind::OutcomeUnknown, message);
        let stored = timeout(group.context.policy.deadline, store).await.map_err(unanswered);
        stored.flatten().inspect_err(|_| group.jobs.end(&self.job, true))?;
        // A longer wait is noticed by a regular survey. A full server refuses this, and it is then late.
        if wait < LONG_PAUSE {
            let _ = group.streams().ring(feed).await;
        }
        Ok(())
    }

    /// Makes a dead letter of the message. If that fails, the group does so later, without the `reason`.
    pub async fn bury(&self, reason: String) {
        let (group, source) = (&self.group, self.source());
        let (stream, ids) = (&source.feed.stream, &[self.job.id]);
        let entries = group.ask(stream, || group.streams().entries_of(stream, ids)).await;
        if let Some(entry) = entries.into_iter().flatten().flatten().next() {
            group.bury(source, entry, self.job.deliveries, reason).await;
        }
    }
}

impl Drop for JobAttempt {
    fn drop(&mut self) {
        self.group.jobs.end(&self.job, true);
    }
}
