//! Giving back messages that the caller never had, without using up a delivery.

use std::time::Duration;

use tokio::time::Instant;

use super::group::{Group, passes};
use super::inbox::Limits;
use super::jobs::Job;
use crate::backend::{Owner, Pending, PendingFilter, Reassignment};
use crate::model::{EntryId, Result};

/// The idle time that a message is given back with. It makes the message overdue for every member.
pub(super) const GIVEN_BACK: Duration = Limits::LONGEST.saturating_mul(2);

/// The backend rounds its times, and its clock is not ours.
const CLOCK_SLACK: Duration = Duration::from_millis(2);

/// A request for first deliveries that has failed, though the backend may have carried it out.
#[derive(Clone, Copy)]
pub(super) struct LostRead {
    /// The least id that it can have given.
    pub from: EntryId,
    pub count: usize,
    pub sent: Instant,
    pub failed: Instant,
}

impl Group {
    /// Gives back the unused messages of a source, and says whether any of them is to be read again.
    pub(super) async fn give_back(&self, source: usize) -> Result<bool> {
        let unused = self.inbox.unused(source);
        if unused.is_empty() {
            return Ok(false);
        }
        let (now, Limits { redeliver_after, .. }) = (Instant::now(), self.inbox.limits());
        let change = |&Job { id, owner, deliveries, since, .. }: &Job| Reassignment {
            to: Pending { id, owner, idle: GIVEN_BACK, deliveries },
            // A member that has taken it over did so no sooner than `redeliver_after`.
            if_idle: (now - since).saturating_sub(redeliver_after / 2 + CLOCK_SLACK),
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
        Ok(unused.iter().any(|job| job.owner == Owner::Returned))
    }

    /// Sets aside the entries of a lost read: those that became pending under this member's name while
    /// it was under way.
    pub(super) async fn find_lost_read(&self, source: usize, read: LostRead) -> Result<()> {
        let in_hand = self.in_hand(source);
        let idle = read.failed.elapsed().saturating_sub(CLOCK_SLACK);
        let filter = PendingFilter {
            from: read.from,
            owner: Some(self.reader),
            idle,
            count: 2 * read.count,
        };
        let pending = self.streams().pending(&self.sources[source].feed, filter).await?;
        let longest_idle = read.sent.elapsed() + CLOCK_SLACK;
        for Pending { id, owner, idle, deliveries } in pending {
            if idle <= longest_idle && !in_hand.contains(&id) {
                let job = Job { source, id, owner, deliveries, since: read.failed };
                self.inbox.set_aside(job, Owner::Returned);
            }
        }
        Ok(())
    }
}
