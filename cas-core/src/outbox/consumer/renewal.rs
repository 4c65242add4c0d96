//! The task that tells the backend how the caller's jobs are going.
//!
//! It renews their messages, so that no other member takes over a job that is only long. It also reports
//! each redelivery that fails, or the next member would suspect that message of killing its process.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, join_all, select};
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};

use super::group::ConsumerGroup;
use super::jobs::Job;
use crate::backend::{Owner, Pending, Reassignment};
use crate::kernel::Background;

const SHORTEST_RENEWAL: Duration = Duration::from_millis(5);

impl ConsumerGroup {
    pub(super) fn begin_job(self: &Arc<Self>, job: Job) {
        let here = Handle::current();
        let has_renewer = self.jobs.begin(job, here.id());
        if !has_renewer && let Ok(background) = self.context.kernel.background() {
            here.spawn(Arc::clone(self).renew_jobs(background));
        }
    }

    async fn renew_jobs(self: Arc<Self>, mut background: Background) {
        let here = Handle::current().id();
        let mut renew_at = Instant::now() + self.renewal();
        loop {
            let waiting = async { timeout_at(renew_at, self.jobs.news()).await.is_err() };
            let is_due = match select(pin!(waiting), pin!(background.closing())).await {
                Either::Left((is_due, _)) => is_due,
                Either::Right(_) => return self.report_failed_jobs(None).await,
            };
            if is_due {
                renew_at = Instant::now() + self.renewal();
                let _alone = self.renewing.write().await;
                // Brief faults can strike several renewals in a row, so one that fails is soon made again.
                if !self.reassign_jobs(self.jobs.to_renew(self.renewal() / 2)).await {
                    renew_at =
                        renew_at.min(Instant::now() + SHORTEST_RENEWAL.max(self.renewal() / 16));
                }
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
        let mut failed = self.jobs.failed();
        failed.retain(|job| source.is_none_or(|source| source == job.source));
        self.reassign_jobs(failed.iter().map(|&job| Job { owner: Owner::FAILED, ..job }).collect())
            .await;
        self.jobs.forget_failed(&failed);
    }

    /// Sets the idle time of each job back to nothing. A slow shard holds up the next round no longer
    /// than until that is due. Says whether every shard has answered.
    async fn reassign_jobs(&self, mut jobs: Vec<Job>) -> bool {
        jobs.sort_unstable_by_key(|job| (job.source, job.owner, job.deliveries));
        let reassign = async |jobs: &[Job]| {
            let changes = Vec::from_iter(jobs.iter().map(Job::renewal));
            self.streams().reassign(&self.sources[jobs[0].source].feed, &changes).await.is_ok()
        };
        let by_source = Vec::from_iter(jobs.chunk_by(|left, right| left.source == right.source));
        let patience = self.renewal().max(Duration::from_millis(100));
        let requests = Vec::from_iter(by_source.into_iter().map(&reassign));
        let answered = timeout_at(Instant::now() + patience, join_all(requests)).await;
        answered.is_ok_and(|answered| !answered.contains(&false))
    }
}

impl Job {
    fn renewal(&self) -> Reassignment {
        let Self { id, owner, deliveries, .. } = *self;
        let to = Pending { id, owner, idle: Duration::ZERO, deliveries };
        Reassignment { to, if_idle: Duration::ZERO }
    }
}
