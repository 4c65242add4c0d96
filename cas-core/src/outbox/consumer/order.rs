//! Handing out the messages of one stream one at a time, in their order.
//!
//! The rule is that only the first pending entry of a group may run, and only by the member that it is
//! pending for. So the order needs no lock beside the group itself, and takes no more to recover than a
//! redelivery does. A member reads fresh entries only while none is pending, and then checks that no other
//! member has read earlier ones meanwhile.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::Instant;

use super::group::ConsumerGroup;
use super::inbox::Held;
use crate::backend::{Owner, PendingFilter, Survey};
use crate::model::{EntryId, Result};

/// A failure has the rest of a read come again one by one, so this is well below what others read.
const MOST_MESSAGES: usize = 128;

/// What one member has of one stream.
pub(super) struct Sequence<'a> {
    group: &'a ConsumerGroup,
    place: usize,
    /// The message that is out, and the news of its acknowledgement.
    current: Option<(EntryId, oneshot::Receiver<()>)>,
    /// The messages that follow it.
    ahead: VecDeque<Held>,
    /// After this time another member may soon take those for overdue.
    usable_until: Instant,
    /// How many messages of the last read were handed out.
    used: usize,
}

impl<'a> Sequence<'a> {
    pub fn new(group: &'a ConsumerGroup, place: usize) -> Self {
        let (current, ahead) = Default::default();
        Self { group, place, current, ahead, usable_until: Instant::now(), used: 0 }
    }

    pub fn has_one_out(&self) -> bool {
        self.current.is_some()
    }

    /// Whether the next message is in hand. It lets go of those that have waited too long.
    pub fn has_next(&mut self) -> bool {
        if self.usable_until <= Instant::now() {
            self.let_go();
        }
        !self.ahead.is_empty()
    }

    /// Waits until the message that is out is done with, and says whether it was acknowledged. It can be
    /// cancelled.
    pub async fn settled(&mut self) -> bool {
        let Some((_, done)) = &mut self.current else { return true };
        let is_acknowledged = done.await.is_ok();
        self.current = None;
        if !is_acknowledged {
            self.let_go();
        }
        is_acknowledged
    }

    /// Stops waiting for a message whose `Delivery` lives on, if the group is done with it or its job is
    /// taken to hang. The first is what a transaction's acknowledgement looks like from here.
    pub fn heed(&mut self, survey: &Survey) {
        let Some((id, done)) = &mut self.current else { return };
        let first = survey.sample.first();
        let is_done = survey.given >= Some(*id) && first.is_none_or(|first| first.id > *id);
        let hangs = first.is_some_and(|it| it.time_left(self.group.inbox.limits()).is_zero())
            && !self.group.in_hand(self.place).contains(id);
        if is_done || hangs || done.try_recv() != Err(TryRecvError::Empty) {
            self.current = None;
            self.let_go();
        }
    }

    /// How many messages to read, given that the consumer would take up to `wanted`.
    pub fn read_size(&self, wanted: usize) -> usize {
        (2 * self.used).clamp(1, wanted.clamp(1, MOST_MESSAGES))
    }

    /// Takes the messages of a read that was `sent` then, and hands out the first. It says whether they were
    /// the next in order. If they were not, it gives them back.
    pub async fn begin(&mut self, messages: Vec<Held>, sent: Instant) -> Result<bool> {
        let (group, limits) = (self.group, self.group.inbox.limits());
        // They are not usable until they have been checked, so a failure gives them back too.
        (self.ahead, self.usable_until, self.used) = (messages.into(), sent, 0);
        let Some(own) = self.ahead.front().map(|held| held.job) else { return Ok(true) };
        let filter =
            PendingFilter { from: EntryId::default(), owner: None, idle: Duration::ZERO, count: 1 };
        let first = group.streams().pending(&group.sources[self.place].feed, filter).await?.pop();
        if first.is_none_or(|first| (first.id, first.owner) != (own.id, own.owner)) {
            self.let_go();
            return Ok(false);
        }
        self.usable_until = sent + limits.holding_time().min(limits.redeliver_after / 4);
        self.hand_out_next();
        Ok(true)
    }

    pub fn hand_out_next(&mut self) {
        if let Some(held) = self.ahead.pop_front() {
            self.used += 1;
            self.hand_out(held);
        }
    }

    /// `held` must be the group's first pending entry.
    pub fn hand_out(&mut self, held: Held) {
        let (done, news) = oneshot::channel();
        self.current = Some((held.job.id, news));
        self.group.inbox.fill(vec![Held { done: Some(done), ..held }]);
    }

    fn let_go(&mut self) {
        for held in self.ahead.drain(..) {
            self.group.inbox.set_aside(held.job, Owner::RETURNED);
        }
    }
}

impl Drop for Sequence<'_> {
    fn drop(&mut self) {
        self.let_go();
    }
}
