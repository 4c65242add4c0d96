use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::attempt::{JobAttempt, Settlement};
use super::group::ConsumerGroup;
use super::inbox::Held;
use super::trace::{Trace, id_in_outbox};
use crate::kernel::{FailedCheck, Remedy};
use crate::model::{EntryId, Error, ErrorKind, Key, Result};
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
    ///
    /// It can be too low if a member stalls while it takes the message over, and another member's
    /// whole try and wait pass meanwhile.
    pub deliveries: u32,
    id_in_outbox: EntryId,
    pub(super) attempt: Arc<JobAttempt>,
}

impl<M> Delivery<M> {
    pub(super) fn new(group: &Arc<ConsumerGroup>, held: Held, message: M) -> Self {
        Self {
            message,
            deliveries: held.job.deliveries,
            id_in_outbox: id_in_outbox(&held.entry, group.sources[held.job.source].is_replay()),
            attempt: Arc::new(JobAttempt::begin(group, held)),
        }
    }

    /// Text that is the same each time that this group gets this message, replays included, and that
    /// no other message or group has: an idempotency key for the job.
    pub fn id(&self) -> String {
        let source = self.attempt.source();
        format!("{}:{}:{}", source.origin, source.feed.group, self.attempt.trace.name())
    }

    /// The message's place in its stream. It is the same for each delivery and replay, and of two messages
    /// that the commits of one entity have published to this outbox, the later has the higher position.
    /// That holds across a delete and a create, so a mirror can store it and ignore a late repeat.
    ///
    /// A delayed message takes its place when it is due. Positions follow the server's clock, so after a
    /// failover that loses writes they grow only if the new primary's clock is not behind.
    pub fn position(&self) -> u128 {
        u128::from(self.id_in_outbox.millis) << 64 | u128::from(self.id_in_outbox.sequence)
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
        self.attempt.group.counting(self.attempt.acknowledge().await)
    }

    /// Ends this delivery, and has the message come again once `wait` has passed, or a year at most. Only
    /// this group gets it again, with the same [`id`](Self::id), and this delivery counts towards
    /// [`max_deliveries`](crate::Consumer::max_deliveries). After an acknowledgement it does nothing.
    ///
    /// The stream keeps all later entries until the message is done with. So for a wait of hours on a busy
    /// outbox, acknowledge it and [publish another](crate::Transaction::publish_after).
    ///
    /// # Errors
    ///
    /// If the server could not be told, the message comes again as it does when a delivery is dropped.
    pub async fn retry_after(&self, wait: Duration) -> Result<()> {
        self.attempt.group.counting(self.attempt.retry_after(wait).await)
    }

    pub(in crate::outbox) fn ack_in(&self, transaction: &ReadSet) -> Result<()> {
        let (JobAttempt { group, job, trace, .. }, source) =
            (&*self.attempt, self.attempt.source());
        let refuse = |kind, message| Err(Error::at(&source.origin, kind, message));
        if self.attempt.settlement() == Settlement::Acknowledged {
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
            Inquiry { group: Arc::clone(group), source: job.source, trace: trace.clone() };
        transaction.attach_at(anchor, &take.token.clone(), |extras| {
            take.add_to(extras, Arc::new(inquiry))
        })?;
        self.attempt.leave_to_transaction();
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

impl<M: fmt::Debug> fmt::Debug for Delivery<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.attempt.source().origin.abridged();
        f.debug_struct("Delivery")
            .field("outbox", &format_args!("{origin}"))
            .field("entry", &self.attempt.trace.name())
            .field("deliveries", &self.deliveries)
            .field("message", &self.message)
            .finish()
    }
}
