//! Giving back messages that the caller never had, without using up a delivery.

use std::time::Duration;

use tokio::time::Instant;

use super::group::{ConsumerGroup, passes};
use super::inbox::DeliveryLimits;
use super::jobs::Job;
use super::source::{LostRead, Source};
use crate::backend::{Owner, Pending, PendingFilter, Reassignment};
use crate::model::Result;

/// The idle time that a message is given back with. It makes the message overdue for every member.
pub(super) const GIVEN_BACK: Duration = DeliveryLimits::LONGEST.saturating_mul(2);

/// The backend rounds its times, and its clock is not ours.
const CLOCK_SLACK: Duration = Duration::from_millis(2);

impl Pending {
    /// The time until any member may take this entry over.
    pub(super) fn time_left(&self, limits: DeliveryLimits) -> Duration {
        let due_at = if self.owner == Owner::WAITING { GIVEN_BACK } else { limits.redeliver_after };
        due_at.saturating_sub(self.idle)
    }
}

impl ConsumerGroup {
    /// Gives back the unused messages of a source, and says whether any of them is to be read again.
    pub(super) async fn give_back(&self, source: usize) -> Result<bool> {
        self.find_lost_read(source).await?;
        let unused = self.inbox.unused(source);
        if unused.is_empty() {
            return Ok(false);
        }
        let now = Instant::now();
        let change = |&Job { id, owner, deliveries, since, .. }: &Job| Reassignment {
            to: Pending { id, owner, idle: GIVEN_BACK, deliveries },
            // If another member has taken it over, it has been idle for less.
            if_idle: (now - since).saturating_sub(CLOCK_SLACK),
        };
        let (feed, changes) =
            (&self.sources[source].feed, Vec::from_iter(unused.iter().map(change)));
        let given = self.streams().reassign(feed, &changes).await;
        if !given.as_ref().is_err_and(passes) {
            self.inbox.gave_back(source, unused.len());
        }
        given?;
        // A full server refuses this. The other members then find the messages at their next survey.
        let _ = self.streams().ring(feed).await;
        Ok(unused.iter().any(|job| job.owner == Owner::RETURNED))
    }

    /// Sets aside the entries of a lost read, if there was one. Those are the entries that have become
    /// pending under this member's name since it was sent.
    async fn find_lost_read(&self, source: usize) -> Result<()> {
        let Source { feed, lost_read, .. } = &self.sources[source];
        let Some(LostRead { from, count, sent }) = *lost_read.lock() else { return Ok(()) };
        let in_hand = self.in_hand(source);
        let filter = PendingFilter {
            from,
            owner: Some(self.reader),
            idle: Duration::ZERO,
            count: 2 * count,
        };
        let pending = self.streams().pending(feed, filter).await?;
        let now = Instant::now();
        for Pending { id, owner, idle, deliveries } in pending {
            if idle <= now - sent + CLOCK_SLACK && !in_hand.contains(&id) {
                let since = now.checked_sub(idle).unwrap_or(now);
                let earlier_deliveries = deliveries.saturating_sub(1);
                let job = Job { source, id, owner, deliveries, earlier_deliveries, since };
                self.inbox.set_aside(job, Owner::RETURNED);
            }
        }
        *lost_read.lock() = None;
        Ok(())
    }
}
