//! The messages that have been read for a consumer, and its demand for more.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep_until};

use super::jobs::Job;
use super::pace::Pace;
use crate::backend::Owner;
use crate::model::{Entry, EntryId, Error, ErrorKind, Result};

/// With a window this large, the next read is made while the last is being used.
const READS_AHEAD_FROM: usize = 16;
/// No message waits longer for the caller.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
/// Leaves the other members time for a few surveys.
const SHORTEST_UNREADABLE: Duration = Duration::from_secs(5);

/// Every wait is for some condition on the state.
#[derive(Default)]
pub(super) struct Inbox(watch::Sender<InboxState>);

#[derive(Clone, Copy)]
pub(super) struct DeliveryLimits {
    pub redeliver_after: Duration,
    pub chosen_deliveries: Option<u32>,
    /// Whether each stream has only one message out at a time.
    pub is_in_order: bool,
}

/// A message that the backend counts as delivered, and that the caller has not had yet.
pub(super) struct Held {
    pub job: Job,
    pub entry: Entry,
    /// Tells the reader of a consumer that keeps the order when the message has been acknowledged.
    pub done: Option<oneshot::Sender<()>>,
}

#[derive(Default)]
struct InboxState {
    limits: DeliveryLimits,
    held: VecDeque<Held>,
    /// The messages to give back, by source. Each has the owner that it is to have.
    unused: BTreeMap<usize, Vec<Job>>,
    error: Option<Error>,
    pace: Pace,
    is_waiting: bool,
    /// This outlasts a wait that is cancelled while a reader has work to do. Otherwise a caller that
    /// always gives up within a round trip would never get a message.
    has_asked: bool,
    busy_readers: usize,
    is_closed: bool,
}

/// Takes back a change to the state when it is dropped.
pub(super) struct Undo<'a>(&'a Inbox, fn(&mut InboxState));

impl DeliveryLimits {
    /// Keeps arithmetic on instants from overflowing.
    pub const LONGEST: Duration = Duration::from_secs(365 * 24 * 60 * 60);

    /// A dead letter is a gap in the order, so an ordered consumer makes none unless it is told to.
    pub fn max_deliveries(&self) -> u32 {
        self.chosen_deliveries.unwrap_or(if self.is_in_order { u32::MAX } else { 10 })
    }

    /// How long a message that a member cannot decode waits for one that can. It is as long as a
    /// message that keeps failing has.
    pub fn unreadable_time(&self) -> Duration {
        self.redeliver_after
            .saturating_mul(self.max_deliveries())
            .clamp(SHORTEST_UNREADABLE, Self::LONGEST)
    }

    /// How long a message that was read ahead may wait for the caller. It is not renewed meanwhile, so
    /// this is well below `redeliver_after`.
    pub fn holding_time(&self) -> Duration {
        (self.redeliver_after / 4).clamp(Duration::from_millis(50), LONGEST_HOLD)
    }
}

impl Default for DeliveryLimits {
    fn default() -> Self {
        Self {
            redeliver_after: Duration::from_secs(30),
            chosen_deliveries: None,
            is_in_order: false,
        }
    }
}

impl Inbox {
    pub fn limits(&self) -> DeliveryLimits {
        self.0.borrow().limits
    }

    pub fn limit(&self, change: impl FnOnce(&mut DeliveryLimits)) {
        self.0.send_modify(|state| change(&mut state.limits));
    }

    /// Whether the caller is to wait for an acknowledgement, rather than go on to the next message.
    pub fn needs_acks_stored(&self) -> bool {
        let state = self.0.borrow();
        state.held.is_empty() || state.is_closed || state.limits.is_in_order
    }

    /// The entries of `source` that wait for the caller.
    pub fn ids(&self, source: usize) -> Vec<EntryId> {
        let state = self.0.borrow();
        let jobs = state.held.iter().map(|held| held.job);
        jobs.filter(|job| job.source == source).map(|job| job.id).collect()
    }

    /// The next message, if one is in hand.
    pub fn try_take(&self) -> Option<Held> {
        let (now, mut taken) = (Instant::now(), None);
        self.0.send_if_modified(|state| {
            let had_demand = state.demand(now, true).is_some();
            state.pace.note_asking(now);
            if state.let_go_if_stale(now) {
                return true;
            }
            taken = state.pop(now);
            !had_demand && state.demand(now, true).is_some()
        });
        taken
    }

    /// Waits for a message, or else for an error to give.
    pub async fn take(&self) -> Result<Held> {
        let _waiting = Undo(self, |state| state.is_waiting = false);
        // A wait that nobody polls loses its message, and asks again only when it is polled.
        loop {
            self.0.send_modify(|state| (state.is_waiting, state.has_asked) = (true, true));
            let is_answered =
                |it: &InboxState| !it.held.is_empty() || it.error.is_some() || it.is_closed;
            self.until(|state| is_answered(state) || !state.has_asked).await;
            let (now, mut taken) = (Instant::now(), None);
            self.0.send_modify(|state| {
                state.let_go_if_stale(now);
                let closed =
                    state.is_closed.then(|| Error::new(ErrorKind::Closed, "the store is closed"));
                taken = state.pop(now).map(Ok).or_else(|| closed.or(state.error.take()).map(Err));
            });
            if let Some(taken) = taken {
                return taken;
            }
        }
    }

    /// Waits until messages are wanted, and says how many. Unless `may_be_early`, the caller must be
    /// asking for one.
    pub async fn demand(&self, may_be_early: bool) -> usize {
        let mut count = None;
        let has_demand = |state: &InboxState| {
            count = state.demand(Instant::now(), may_be_early);
            count.is_some()
        };
        self.until(has_demand).await;
        count.unwrap_or(1)
    }

    /// Takes the messages of one read.
    pub fn fill(&self, messages: Vec<Held>) {
        let Some(size) = messages.iter().map(|held| held.entry.size()).max() else { return };
        self.0.send_modify(|state| {
            (state.pace.message_size, state.has_asked) = (size, state.is_waiting);
            let mut unused = state.unused.get(&messages[0].job.source).into_iter().flatten();
            // Those that were let go during the read must not be overtaken.
            if unused.any(|job| job.owner == Owner::RETURNED) {
                messages.iter().for_each(|held| state.set_aside(held.job, Owner::RETURNED));
            } else {
                state.held.extend(messages);
            }
        });
    }

    /// Has a message that the caller has not had given back, under `owner`.
    pub fn set_aside(&self, job: Job, owner: Owner) {
        self.0.send_modify(|state| state.set_aside(job, owner));
    }

    /// Notes that a reader is not just waiting for new entries, until the result is dropped.
    pub fn busy(&self) -> Undo<'_> {
        self.0.send_modify(|state| state.busy_readers += 1);
        Undo(self, |state| state.busy_readers -= 1)
    }

    /// Goes back to one message at a time.
    pub fn slow_down(&self) {
        self.0.send_modify(|state| state.pace = Pace::default());
    }

    pub fn fail(&self, error: Error) {
        self.0.send_modify(|state| state.error = Some(error));
    }

    /// Sets aside the messages that the caller does not come for in time. It runs until it is dropped.
    pub async fn let_go_in_time(&self) {
        loop {
            let mut stale_at = None;
            let holds_any = |state: &InboxState| {
                stale_at = state.stale_at();
                stale_at.is_some()
            };
            self.until(holds_any).await;
            sleep_until(stale_at.unwrap_or_else(Instant::now)).await;
            self.0.send_if_modified(|state| state.let_go_if_stale(Instant::now()));
        }
    }

    /// Sets aside every message that the caller has not had.
    pub fn let_go(&self) {
        self.0.send_modify(InboxState::let_go);
    }

    /// The messages of `source` that are to be given back.
    pub fn unused(&self, source: usize) -> Vec<Job> {
        self.0.borrow().unused.get(&source).cloned().unwrap_or_default()
    }

    /// Waits until there are some.
    pub async fn has_unused(&self, source: usize) {
        self.until(|state| state.unused.contains_key(&source)).await;
    }

    /// Notes that the first `count` of them have been given back, or cannot be.
    pub fn gave_back(&self, source: usize, count: usize) {
        self.0.send_modify(|state| {
            let Some(unused) = state.unused.get_mut(&source) else { return };
            unused.drain(..count.min(unused.len()));
            if unused.is_empty() {
                state.unused.remove(&source);
            }
        });
    }

    pub fn close(&self) {
        self.0.send_modify(|state| state.is_closed = true);
    }

    pub fn is_closed(&self) -> bool {
        self.0.borrow().is_closed
    }

    pub async fn closed(&self) {
        self.until(|state| state.is_closed).await;
    }

    async fn until(&self, condition: impl FnMut(&InboxState) -> bool) {
        let _ = self.0.subscribe().wait_for(condition).await;
    }
}

impl InboxState {
    fn demand(&self, now: Instant, may_be_early: bool) -> Option<usize> {
        // A message that was read ahead loses a delivery if its process dies. With only one allowed, it
        // would become a dead letter without ever having run.
        let (redeliver_after, max_deliveries) =
            (self.limits.redeliver_after, self.limits.max_deliveries());
        let window = if max_deliveries == 1 { 1 } else { self.pace.window(redeliver_after) };
        let is_running_low = may_be_early
            && window >= READS_AHEAD_FROM
            && self.held.len() <= window / 2
            && self.pace.is_brisk(now);
        let is_wanted = self.has_asked && self.held.is_empty() || is_running_low;
        (is_wanted && !self.is_closed).then_some(window)
    }

    fn pop(&mut self, now: Instant) -> Option<Held> {
        let held = if self.is_closed { None } else { self.held.pop_front() }?;
        self.pace.note_taken(now);
        self.has_asked = false;
        Some(held)
    }

    fn stale_at(&self) -> Option<Instant> {
        let time = if self.is_waiting { LONGEST_HOLD } else { self.limits.holding_time() };
        Some(self.held.front()?.job.since + time)
    }

    fn let_go_if_stale(&mut self, now: Instant) -> bool {
        let is_stale = self.stale_at().is_some_and(|at| at <= now);
        if is_stale {
            self.let_go();
        }
        is_stale
    }

    fn let_go(&mut self) {
        while let Some(held) = self.held.pop_front() {
            self.set_aside(held.job, Owner::RETURNED);
        }
        (self.pace, self.has_asked) = (Pace::default(), false);
    }

    fn set_aside(&mut self, job: Job, owner: Owner) {
        let job = Job { owner, deliveries: job.earlier_deliveries, ..job };
        self.unused.entry(job.source).or_default().push(job);
    }
}

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| {
            (self.1)(state);
            state.has_asked &= state.is_waiting || state.busy_readers > 0;
        });
    }
}
