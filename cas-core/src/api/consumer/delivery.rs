use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::dead_letter::Trace;
use super::group::Group;
use super::inbox::Held;
use super::jobs::Job;
use crate::attempt::{Origin, ReadSet};
use crate::backend::Take;
use crate::entity::codec;
use crate::model::{Entry, Error, ErrorKind, Key, Message, Result};

/// The field that names a message whose entry was made by a move. The id of such an entry is not
/// stable, since a move that a failover takes back is made again.
pub(super) const FIRST_ID: &str = "_cas_id";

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
    group: Arc<Group>,
    job: Job,
}

/// Says whether an entry decodes as a consumer's type of message. It is given the key for the error.
pub(super) type Decodes = fn(&Key, &Entry) -> Result<()>;

impl<M> Delivery<M> {
    pub(super) fn new(group: &Arc<Group>, Held { job, entry }: Held, message: M) -> Self {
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

    pub(in crate::api) fn ack_in(&self, transaction: &ReadSet) -> Result<()> {
        let JobGuard { group, job } = &self.guard;
        let source = &group.sources[job.source];
        if self.is_acknowledged.load(Ordering::Relaxed) {
            return Err(Error::at(&source.origin, ErrorKind::AlreadyAcknowledged, Take::GONE));
        }
        transaction.refuse_other_scope(&group.context, &source.origin)?;
        let origin = Origin { stream: source.origin.clone(), followed_commit: group.is_everywhere };
        let inquiry = Box::pin(inquire(Arc::clone(group), job.source, self.trace.clone()));
        transaction.ack(origin, source.acknowledgement(job.id), inquiry)?;
        self.is_for_transaction.store(true, Ordering::Relaxed);
        Ok(())
    }
}

/// The error for a transaction whose message was no longer pending, unless it had been acknowledged.
async fn inquire(group: Arc<Group>, source: usize, trace: Trace) -> Option<Error> {
    let (source, traces) = (&group.sources[source], [trace]);
    let letters = Box::pin(group.ask(&source.origin, || group.letters_of(source, &traces))).await;
    let message = match letters {
        Ok(letters) if letters.is_empty() => return None,
        Ok(_) => {
            "the message became a dead letter while this job ran: replay it to run the job again"
        }
        Err(_) => {
            "the message is no longer pending, and whether it was done or buried is not known"
        }
    };
    Some(Error::at(&source.origin, ErrorKind::AlreadyAcknowledged, message))
}

impl Drop for JobGuard {
    fn drop(&mut self) {
        self.group.jobs.end(&self.job, true);
    }
}

pub(super) fn decode<M: Serialize + DeserializeOwned>(stream: &Key, entry: &Entry) -> Result<M> {
    let Some(body) = entry.get(Message::FIELD) else {
        let message = format!("the entry has no field `{}`", Message::FIELD);
        return Err(Error::at(stream, ErrorKind::Unreadable, message));
    };
    codec::decode_message(stream, body)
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
