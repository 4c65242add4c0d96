//! Acknowledgements on their way to the backend. Those that come during a round trip share the next.

use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep, timeout_at};

use super::group::{Group, Source, passes};
use crate::backend::outage_pause;
use crate::engine::Background;
use crate::model::{EntryId, Error, ErrorKind, Result};

/// The most ids in one request.
const BATCH: usize = 4096;

/// What became of a batch.
type Outcome = Arc<SetOnce<Result<()>>>;

#[derive(Default)]
pub(super) struct Acks(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    ids: Vec<EntryId>,
    /// Present if somebody waits for `ids`, or just for those before them.
    outcome: Option<Outcome>,
    has_sender: bool,
}

/// The task that empties a queue. If its runtime ends, the next acknowledgement starts another.
struct Sender {
    group: Arc<Group>,
    source: usize,
    is_done: bool,
    /// Has the store wait for it before it closes.
    _background: Background,
}

impl Group {
    /// Queues an acknowledgement. It waits for the backend unless another message is in hand.
    pub async fn acknowledge(self: &Arc<Self>, source: usize, id: EntryId) -> Result<()> {
        let waits = self.inbox.is_empty();
        let (outcome, background) = {
            let mut queue = self.sources[source].acks.0.lock();
            let background = (!queue.has_sender).then(|| self.context.engine.background());
            let background = background.transpose()?;
            queue.has_sender = true;
            queue.ids.push(id);
            (waits.then(|| Arc::clone(queue.outcome.get_or_insert_default())), background)
        };
        if let Some(_background) = background {
            let group = Arc::clone(self);
            tokio::spawn(Sender { group, source, is_done: false, _background }.run());
        }
        match outcome {
            Some(outcome) => self.await_outcome(&self.sources[source], &outcome).await,
            None => Ok(()),
        }
    }

    /// Waits for the acknowledgements that have been queued.
    pub async fn flush(&self, source: &Source) -> Result<()> {
        let outcome = {
            let mut queue = source.acks.0.lock();
            if !queue.has_sender {
                return Ok(());
            }
            Arc::clone(queue.outcome.get_or_insert_default())
        };
        self.await_outcome(source, &outcome).await
    }

    async fn await_outcome(&self, source: &Source, outcome: &Outcome) -> Result<()> {
        let deadline = Instant::now() + self.context.policy.deadline;
        timeout_at(deadline, outcome.wait()).await.map_err(|_| unanswered(source))?.clone()
    }
}

impl Sender {
    async fn run(mut self) {
        let group = Arc::clone(&self.group);
        let source = &group.sources[self.source];
        loop {
            let (ids, outcome) = {
                let mut queue = source.acks.0.lock();
                if queue.ids.is_empty() && queue.outcome.is_none() {
                    (queue.has_sender, self.is_done) = (false, true);
                    return;
                }
                (mem::take(&mut queue.ids), queue.outcome.take())
            };
            let result = self.send(source, &ids).await;
            match (outcome, result) {
                (Some(outcome), result) => _ = outcome.set(result),
                (None, Err(error)) => group.report(&error),
                (None, Ok(())) => {}
            }
        }
    }

    /// Tries for as long as that can spare a redelivery.
    async fn send(&self, source: &Source, ids: &[EntryId]) -> Result<()> {
        let group = &self.group;
        let patience = group.inbox.limits().redeliver_after.max(group.context.policy.deadline);
        let (deadline, mut failures) = (Instant::now() + patience, 0);
        for batch in ids.chunks(BATCH) {
            while let Err(error) = group.streams().acknowledge(&source.feed, batch).await {
                if !passes(&error) {
                    return Err(error);
                }
                if Instant::now() >= deadline {
                    return Err(unanswered(source));
                }
                sleep(outage_pause(failures, fastrand::f32())).await;
                failures += 1;
            }
        }
        Ok(())
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if !self.is_done {
            self.group.sources[self.source].acks.0.lock().has_sender = false;
        }
    }
}

fn unanswered(source: &Source) -> Error {
    let message = "the deadline passed before the acknowledgement was answered";
    Error::at(&source.origin, ErrorKind::OutcomeUnknown, message)
}
