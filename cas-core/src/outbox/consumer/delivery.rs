use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::group::ConsumerGroup;
use super::inbox::Held;
use super::jobs::Job;
use super::trace::{FIRST_ID, Trace};
use crate::kernel::{FailedCheck, Remedy};
use crate::model::{Error, ErrorKind, Key, Result};
use crate::outbox::take::GONE;
use crate::store::{Anchor, ReadSet};

/// A message, as [`Consumer::next`](crate::Consumer::next) gives it.
///
/// Acknowledge it with [`ack`](Self::ack) once its job is done, or with
/// [`Transaction::ack`](crate::Transaction::ack) if that job is a transaction. While it lives, for up to
/// an hour, no other member gets the message. If it is dropped unacknowledged, the message comes again.
pub struct Delivery<M> {
    /// What was published.
    pub message: M,
    /// How often the message has been delivered to the group, this time included.
    pub deliveries: u32,
    guard: JobGuard,
    trace: Trace,
    /// Whether `ack` was called, which the backend may not know yet.
    is_acknowledged: AtomicBool,
    /// Whether a transaction was to do the job. If that found a dead letter, the job is not done.
    is_for_transaction: AtomicBool,
}

/// Keeps a message from other members until it is dropped. It is a type of its own because no field
/// can be moved out of a type that implements `Drop`.
struct JobGuard {
    group: Arc<ConsumerGroup>,
    job: Job,
}

impl<M> Delivery<M> {
    pub(super) fn new(group: &Arc<ConsumerGroup>, Held { job, entry }: Held, message: M) -> Self {
        group.meters.deliveries.increment(1);
        if job.deliveries > 1 {
            group.meters.redeliveries.increment(1);
        }
        group.begin_job(job);
        let first_id = entry.get(FIRST_ID).map(|id| String::from_utf8_lossy(id).into_owned());
        let after = group.sources[job.source].surveyed_at.load(Ordering::Relaxed);
        Self {
            message,
            deliveries: job.deliveries,
            guard: JobGuard { group: Arc::clone(group), job },
            trace: Trace { id: job.id, first_id, after },
            is_acknowledged: AtomicBool::new(false),
            is_for_transaction: AtomicBool::new(false),
        }
    }

    /// Text that is the same each time that this group gets this message, replays included, and that
    /// no other message or group has: an idempotency key for the job.
    pub fn id(&self) -> String {
        let source = &self.guard.group.sources[self.guard.job.source];
        format!("{}:{}:{}", source.origin, source.feed.group, self.trace.name())
    }

    /// Tells the group that the message is done with. Doing so twice is harmless. If the group has
    /// meanwhile made a dead letter of it, this removes that.
    ///
    /// While the consumer has further messages in hand, this returns at once, and the acknowledgements
    /// share a round trip in the background. A crash at that moment has the message come again, as one
    /// just before the call would. Closing the consumer or the store waits for them.
    ///
    /// # Errors
    ///
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) if the server did not answer by the deadline, and
    /// [`Closed`](ErrorKind::Closed) if the store is. The message may then come again.
    pub async fn ack(&self) -> Result<()> {
        let JobGuard { group, job } = &self.guard;
        let is_repeat = self.is_acknowledged.swap(true, Ordering::Relaxed);
        let may_be_buried = !is_repeat && !self.is_for_transaction.load(Ordering::Relaxed);
        let trace = may_be_buried.then(|| self.trace.clone());
        let acknowledged = group.acknowledge(job.source, job.id, trace).await;
        match acknowledged {
            Ok(()) => group.jobs.end(job, false),
            Err(_) => self.is_acknowledged.store(false, Ordering::Relaxed),
        }
        group.counting(acknowledged)
    }

    pub(in crate::outbox) fn ack_in(&self, transaction: &ReadSet) -> Result<()> {
        let JobGuard { group, job } = &self.guard;
        let source = &group.sources[job.source];
        let refuse = |kind, message| Err(Error::at(&source.origin, kind, message));
        if self.is_acknowledged.load(Ordering::Relaxed) {
            return refuse(ErrorKind::AlreadyAcknowledged, GONE);
        }
        // A worker that forgot its tenant would use up the message, and do its job on another's entities.
        if group.context.namespace().untagged() != transaction.context().namespace().untagged() {
            let message = "the message is from another scope or namespace than the transaction: run that \
                           on the consumer's, or make the change with \
                           `transaction_once(&delivery.id(), ..)` and then call `delivery.ack()`";
            return refuse(ErrorKind::InvalidInput, message);
        }
        if transaction.may_be_discarded {
            let message = "a repeat of `transaction_once` commits nothing, so it would not acknowledge: \
                           call `delivery.ack()` after it, or use `transaction`";
            return refuse(ErrorKind::InvalidInput, message);
        }
        let (key, followed_commit) = (source.origin.clone(), group.is_everywhere);
        let anchor = Anchor { key, followed_commit, refusal: in_another_place };
        let take = source.acknowledgement(job.id);
        let inquiry =
            Inquiry { group: Arc::clone(group), source: job.source, trace: self.trace.clone() };
        transaction.attach_at(anchor, &take.token.clone(), |extras| {
            take.add_to(extras, Arc::new(inquiry))
        })?;
        self.is_for_transaction.store(true, Ordering::Relaxed);
        Ok(())
    }
}

fn in_another_place(stream: &Key) -> String {
    format!(
        "cannot be in one commit with the acknowledgement of a message from {}, which is in another \
         partition or Cluster slot: give it the `#[versioned(hash_tag)]` of the commit that published \
         the message, or make the change with `transaction_once(&delivery.id(), ..)` and then call \
         `delivery.ack()`",
        stream.abridged()
    )
}

/// Finds out what became of a message that a transaction could not acknowledge.
struct Inquiry {
    group: Arc<ConsumerGroup>,
    source: usize,
    trace: Trace,
}

impl Remedy for Inquiry {
    fn apply<'a>(&'a self, _: &'a FailedCheck, _: Instant) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (group, traces) = (&self.group, std::slice::from_ref(&self.trace));
            let source = &group.sources[self.source];
            let message = match group.ask(&source.origin, || group.letters_of(source, traces)).await
            {
                Ok(letters) if letters.is_empty() => GONE,
                Ok(_) => {
                    "the message became a dead letter while this job ran: replay it to run the job again"
                }
                Err(_) => {
                    "the message is no longer pending, and whether it was done or buried is not known"
                }
            };
            Err(Error::at(&source.origin, ErrorKind::AlreadyAcknowledged, message))
        })
    }
}

impl Drop for JobGuard {
    fn drop(&mut self) {
        self.group.jobs.end(&self.job, true);
    }
}

impl<M: fmt::Debug> fmt::Debug for Delivery<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.guard.group.sources[self.guard.job.source].origin.abridged();
        f.debug_struct("Delivery")
            .field("outbox", &format_args!("{origin}"))
            .field("entry", &self.trace.name())
            .field("deliveries", &self.deliveries)
            .field("message", &self.message)
            .finish()
    }
}
