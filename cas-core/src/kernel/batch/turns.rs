//! Batches of claims and releases.

use std::collections::VecDeque;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::kind::Batch;
use super::sizes::Sizes;
use crate::backend::{Backend, TurnOutcome, TurnRequest};
use crate::kernel::merge::{KeyId, Merger, Tick};
use crate::kernel::queue::{Keys, Release};
use crate::model::{ErrorKind, Result};

type TurnSender = oneshot::Sender<Result<TurnOutcome>>;

pub(crate) struct TurnJob {
    pub request: TurnRequest,
    pub reply: Option<TurnSender>,
    /// Whether the turn is to be released if its caller has gone by the time of the answer. The
    /// caller's own release could overtake the claim.
    pub undo_if_abandoned: bool,
    /// As in [`Release`].
    pub unless_wanted: Option<KeyId>,
}

impl From<Release> for TurnJob {
    fn from(Release { request, unless_wanted }: Release) -> Self {
        Self { request, reply: None, undo_if_abandoned: false, unless_wanted }
    }
}

#[derive(Default)]
pub(super) struct Turns {
    requests: Vec<TurnRequest>,
    /// Each with its `undo_if_abandoned`.
    replies: Vec<(Option<TurnSender>, bool)>,
}

impl Batch for Turns {
    type Job = TurnJob;
    type Outcome = TurnOutcome;

    const CUT_SHORT: ErrorKind = ErrorKind::Unavailable;

    /// Nobody waits for a release, but it is worth sending until its deadline.
    fn callers(job: &TurnJob, _: &mut Merger) -> usize {
        let is_abandoned = job.reply.as_ref().is_some_and(TurnSender::is_closed);
        usize::from(!is_abandoned && Instant::now() < job.request.sending.deadline)
    }

    fn cut(jobs: &mut VecDeque<TurnJob>, full_at: usize, keys: &mut Keys, _: &Sizes) -> Self {
        let mut batch = Self::default();
        while let Some(job) = jobs.pop_front_if(|_| batch.len() < full_at) {
            let is_due =
                job.unless_wanted.is_none_or(|key| keys.forget_unused_turn(key, job.request.id));
            if is_due && Self::callers(&job, &mut keys.merger) > 0 {
                batch.requests.push(job.request);
                batch.replies.push((job.reply, job.undo_if_abandoned));
            }
        }
        batch
    }

    fn len(&self) -> usize {
        self.requests.len()
    }

    async fn send(&self, backend: &dyn Backend, _replicas: u32) -> Vec<Result<TurnOutcome>> {
        backend.turn(&self.requests).await
    }

    fn settle(&self, _: &[Result<TurnOutcome>], _: Tick, keys: &mut Keys) {
        for (request, (reply, undo)) in self.requests.iter().zip(&self.replies) {
            if *undo && reply.as_ref().is_some_and(TurnSender::is_closed) {
                keys.release(request.keys.clone(), request.id);
            }
        }
    }

    fn reply(self, outcomes: Vec<Result<TurnOutcome>>) {
        for ((reply, _), outcome) in self.replies.into_iter().zip(outcomes) {
            // A caller that has gone away needs no answer.
            reply.into_iter().for_each(|reply| drop(reply.send(outcome.clone())));
        }
    }
}
