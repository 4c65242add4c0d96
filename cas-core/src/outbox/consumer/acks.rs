//! Acknowledgements on their way to the backend. Those that come during a round trip share the next.

use std::mem;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use super::group::{ConsumerGroup, passes};
use super::source::Source;
use super::trace::Trace;
use crate::backend::outage_pause;
use crate::model::{EntryId, Error, ErrorKind, Result};
use crate::outbox::take::Move;

impl ConsumerGroup {
    /// Queues an acknowledgement. It waits for the backend if the order matters, or if no other message
    /// is in hand.
    pub async fn acknowledge(
        self: &Arc<Self>,
        source: usize,
        id: EntryId,
        trace: Option<Trace>,
    ) -> Result<()> {
        let (waits, here) = (self.inbox.needs_acks_stored(), Handle::current().id());
        let (outcome, background) = {
            let mut queue = self.sources[source].acks.lock();
            let background = (queue.sender != Some(here)).then(|| self.background());
            let background = background.transpose()?;
            queue.sender = Some(here);
            queue.ids.push(id);
            queue.traces.extend(trace);
            (waits.then(|| Arc::clone(queue.outcome.get_or_insert_default())), background)
        };
        if let Some(background) = background {
            let group = Arc::clone(self);
            tokio::spawn(async move {
                group.empty_queue(&group.sources[source]).await;
                drop(background);
            });
        }
        let Some(outcome) = outcome else { return Ok(()) };
        let outcome = timeout(self.context.policy.deadline, outcome.wait()).await;
        outcome.map_err(|_| unanswered(&self.sources[source]))?.clone()
    }

    /// Waits for the acknowledgements that have been queued, and fails if any was lost.
    pub async fn flush(&self, source: &Source) -> Result<()> {
        let (outcome, has_sender) = {
            let mut queue = source.acks.lock();
            let has_sender = queue.sender == Some(Handle::current().id());
            (Arc::clone(queue.outcome.get_or_insert_default()), has_sender)
        };
        if !has_sender {
            self.send_queued(source).await;
        }
        outcome.wait().await.clone()?;
        source.acks.lock().failure.take().map_or(Ok(()), Err)
    }

    async fn empty_queue(&self, source: &Source) {
        loop {
            self.send_queued(source).await;
            let mut queue = source.acks.lock();
            if queue.ids.is_empty() && queue.outcome.is_none() {
                queue.sender = None;
                return;
            }
        }
    }

    async fn send_queued(&self, source: &Source) {
        let (ids, traces, outcome) = {
            let mut queue = source.acks.lock();
            (mem::take(&mut queue.ids), mem::take(&mut queue.traces), queue.outcome.take())
        };
        match (self.send(source, &ids, &traces).await, outcome) {
            (result, Some(outcome)) => _ = outcome.set(result),
            (Ok(()), None) => {}
            (Err(error), None) => {
                self.report(&error);
                source.acks.lock().failure = Some(error);
            }
        }
    }

    /// Tries for as long as that can spare a redelivery.
    async fn send(&self, source: &Source, ids: &[EntryId], traces: &[Trace]) -> Result<()> {
        let patience = self.inbox.limits().redeliver_after.max(self.context.policy.deadline);
        let (deadline, mut failures) = (Instant::now() + patience, 0);
        loop {
            match self.send_once(source, ids, traces).await {
                Err(error) if passes(&error) && Instant::now() < deadline => {}
                Err(error) if passes(&error) => return Err(unanswered(source)),
                result => return result,
            }
            sleep(outage_pause(failures, fastrand::f32())).await;
            failures += 1;
        }
    }

    async fn send_once(&self, source: &Source, ids: &[EntryId], traces: &[Trace]) -> Result<()> {
        if !ids.is_empty() && self.streams().acknowledge(&source.feed, ids).await? < ids.len() {
            // The group may have given up on one of these jobs while it was still running.
            for letter in self.letters_of(source, traces).await? {
                self.try_move("discard", vec![Move { take: source.removal(letter), to: None }])
                    .await?;
            }
        }
        Ok(())
    }
}

fn unanswered(source: &Source) -> Error {
    let message = "the deadline passed before the acknowledgement was answered";
    Error::at(&source.origin, ErrorKind::OutcomeUnknown, message)
}
