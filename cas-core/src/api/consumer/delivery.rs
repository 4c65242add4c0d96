use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::group::Group;
use super::inbox::Held;
use crate::attempt::{Origin, ReadSet};
use crate::backend::Take;
use crate::entity::Outbox;
use crate::model::{Entry, EntryId, Error, ErrorKind, Message, Result};

/// The field that names a message whose entry was made by a move. The id of such an entry is not
/// stable, since a move that a failover takes back is made again.
pub(super) const FIRST_ID: &str = "_cas_id";

/// A message, as [`Consumer::next`](crate::Consumer::next) gives it.
///
/// Acknowledge it with [`ack`](Self::ack) once its job is done, or with
/// [`Transaction::ack`](crate::Transaction::ack) if that job is a transaction. Otherwise it comes again.
pub struct Delivery<M> {
    /// What was published.
    pub message: M,
    /// How often the message has been delivered to the group, this time included.
    pub deliveries: u32,
    group: Arc<Group>,
    source: usize,
    id: EntryId,
    first_id: Option<String>,
    /// Whether `ack` was called, which the backend may not know yet.
    is_acknowledged: AtomicBool,
}

impl<M> Delivery<M> {
    pub(super) fn new(group: &Arc<Group>, held: Held, message: M) -> Self {
        let Held { source, entry, deliveries, .. } = held;
        group.meters.deliveries.increment(1);
        if deliveries > 1 {
            group.meters.redeliveries.increment(1);
        }
        Self {
            message,
            deliveries,
            first_id: entry.get(FIRST_ID).map(|id| String::from_utf8_lossy(id).into_owned()),
            id: entry.id,
            group: Arc::clone(group),
            source,
            is_acknowledged: AtomicBool::new(false),
        }
    }

    /// Text that is the same each time that this group gets this message, replays included, and that
    /// no other message or group has: an idempotency key for the job.
    pub fn id(&self) -> String {
        let source = &self.group.sources[self.source];
        let id = self.first_id.clone().unwrap_or_else(|| self.id.to_string());
        format!("{}:{}:{id}", source.origin, source.feed.group)
    }

    /// Tells the group that the message is done with. Doing so twice is harmless.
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
        self.is_acknowledged.store(true, Ordering::Relaxed);
        let acknowledged = self.group.acknowledge(self.source, self.id).await;
        acknowledged.inspect_err(|_| self.is_acknowledged.store(false, Ordering::Relaxed))
    }

    pub(in crate::api) fn ack_in(&self, transaction: &ReadSet) -> Result<()> {
        let source = &self.group.sources[self.source];
        if self.is_acknowledged.load(Ordering::Relaxed) {
            return Err(Error::at(&source.origin, ErrorKind::AlreadyAcknowledged, Take::GONE));
        }
        transaction.refuse_other_scope(&self.group.context, &source.origin)?;
        let origin =
            Origin { stream: source.origin.clone(), followed_commit: self.group.is_everywhere };
        transaction.ack(origin, source.acknowledgement(self.id))
    }
}

pub(super) fn decode<M: Serialize + DeserializeOwned>(
    outbox: &Outbox<M>,
    entry: &Entry,
) -> Result<M> {
    outbox.decode(entry.get(Message::FIELD).ok_or_else(|| {
        let message = format!("the entry has no field `{}`", Message::FIELD);
        Error::at(&outbox.name().into(), ErrorKind::Unreadable, message)
    })?)
}

impl<M: fmt::Debug> fmt::Debug for Delivery<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("id", &self.id())
            .field("deliveries", &self.deliveries)
            .field("message", &self.message)
            .finish()
    }
}
