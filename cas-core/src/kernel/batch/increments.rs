//! Batches of increments. Those on one field of one key travel as one request.

use std::collections::VecDeque;

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};
use tokio::sync::oneshot;

use super::kind::{Batch, FULL_AT_BYTES, JOBS_PER_KEY};
use super::sizes::Sizes;
use crate::backend::{Backend, IncrementOutcome, IncrementRequest};
use crate::kernel::merge::{Merger, Tick};
use crate::kernel::queue::Keys;
use crate::model::{ErrorKind, Key, Result};

type IncrementSender = oneshot::Sender<Incremented>;

/// One caller's addition.
pub(crate) struct IncrementJob {
    pub request: Box<IncrementRequest>,
    pub reply: IncrementSender,
}

/// The answer to an [`IncrementJob`].
pub(crate) struct Incremented {
    /// With the value and the number from just before the caller's own addition.
    pub outcome: Result<IncrementOutcome>,
    pub resends: u32,
    /// Whether an earlier caller's addition was stored by the same request.
    pub merged: bool,
}

#[derive(Default)]
pub(super) struct Increments {
    requests: Vec<IncrementRequest>,
    /// For each request, one for each addition.
    replies: Vec<SmallVec<[IncrementSender; 1]>>,
}

impl Batch for Increments {
    type Job = IncrementJob;
    type Outcome = IncrementOutcome;

    const CUT_SHORT: ErrorKind = ErrorKind::OutcomeUnknown;

    fn callers(job: &IncrementJob, _: &mut Merger) -> usize {
        usize::from(!job.reply.is_closed())
    }

    fn cut(jobs: &mut VecDeque<IncrementJob>, full_at: usize, _: &mut Keys, _: &Sizes) -> Self {
        let (mut batch, mut places) = (Self::default(), HashMap::<Key, usize>::default());
        let mut bytes = 0;
        for _ in 0..JOBS_PER_KEY * full_at {
            let Some(job) = jobs.pop_front_if(|_| batch.len() < full_at && bytes < FULL_AT_BYTES)
            else {
                break;
            };
            let IncrementJob { request, reply } = job;
            match places.get(&request.key) {
                _ if reply.is_closed() => {}
                Some(&place) if batch.requests[place].absorb(&request) => {
                    batch.replies[place].push(reply);
                }
                _ => {
                    bytes += request.initial.as_ref().map_or(0, |(record, _)| record.size());
                    places.insert(request.key.clone(), batch.len());
                    batch.requests.push(*request);
                    batch.replies.push(smallvec![reply]);
                }
            }
        }
        batch
    }

    fn len(&self) -> usize {
        self.requests.len()
    }

    async fn send(&self, backend: &dyn Backend, _replicas: u32) -> Vec<Result<IncrementOutcome>> {
        backend.increment(&self.requests).await
    }

    /// What was remembered of a key is out of date now.
    fn settle(&self, outcomes: &[Result<IncrementOutcome>], _: Tick, keys: &mut Keys) {
        for (request, outcome) in self.requests.iter().zip(outcomes) {
            if let Ok(IncrementOutcome::Judged { record, .. }) = outcome {
                keys.merger.recent.refresh(&request.key, record);
            }
        }
    }

    fn reply(self, outcomes: Vec<Result<IncrementOutcome>>) {
        for ((request, replies), mut outcome) in
            self.requests.iter().zip(self.replies).zip(outcomes)
        {
            let (resends, mut merged) = (request.sending.resends(), false);
            for (addition, reply) in request.additions.iter().zip(replies) {
                // A caller that has gone away needs no answer.
                drop(reply.send(Incremented { outcome: outcome.clone(), resends, merged }));
                if let Ok(IncrementOutcome::Judged { value, number, .. }) = &mut outcome
                    && let Some(sum) = addition.apply(*value)
                {
                    (*value, *number, merged) = (sum, *number + 1, true);
                }
            }
        }
    }
}
