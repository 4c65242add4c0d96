//! The pending entries of one stream that a member may take over.
//!
//! Messages come again in batches, so a process that dies takes several with it, and nobody knows
//! which was at fault. The [`Owner`] of an entry keeps the others from paying for it twice:
//!
//! | An overdue entry that is | Comes as | With its count |
//! |---|---|---|
//! | a `Retry`, so its process died | a `Suspect`, alone | unchanged |
//! | a `Suspect`, so it was at fault | a `Culprit`, alone | raised by 2, for both of those runs |
//! | a `Culprit` | a `Culprit`, alone | raised by 1 |
//! | any other | a `Retry`, in a batch | raised by 1 |

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use foldhash::HashSet;
use futures_util::future::{join_all, try_join};
use tokio::time::Instant;

use super::decode::Decodes;
use super::give_back::GIVEN_BACK;
use super::group::{ConsumerGroup, is_message};
use super::inbox::Held;
use super::jobs::Job;
use super::source::Source;
use crate::backend::{Owner, Pending, PendingFilter, Reassignment, Survey};
use crate::model::{Entry, EntryId, Result};

/// The most entries in one listing.
const PAGE: usize = 1024;

pub(super) struct Overdue<'a> {
    group: &'a ConsumerGroup,
    place: usize,
    source: &'a Source,
    decodes: Decodes,
    /// The entries that were given back. They come before anything else, which keeps their order.
    returned: VecDeque<Pending>,
    others: VecDeque<Pending>,
    /// Where the next listing of the others begins. It goes round, since entries that this member
    /// cannot decode stay overdue and could fill every page.
    cursor: EntryId,
    /// For the entries that some member could not decode, whether this one can.
    verdicts: BTreeMap<EntryId, bool>,
}

/// One page of the entries that are overdue.
struct OverduePage {
    /// Where `others` begins.
    from: EntryId,
    /// The entries that were given back, from the first on.
    returned: Vec<Pending>,
    others: Vec<Pending>,
}

impl<'a> Overdue<'a> {
    pub fn new(group: &'a ConsumerGroup, place: usize, decodes: Decodes) -> Self {
        Self {
            group,
            place,
            source: &group.sources[place],
            decodes,
            returned: VecDeque::new(),
            others: VecDeque::new(),
            cursor: EntryId::default(),
            verdicts: BTreeMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.returned.is_empty() && self.others.is_empty()
    }

    pub fn has_returned(&self) -> bool {
        !self.returned.is_empty()
    }

    /// Whether the next entry may be what killed a process.
    pub fn has_suspect(&self) -> bool {
        self.returned.is_empty() && self.others.front().is_some_and(is_suspect)
    }

    /// The first entry that was given back.
    pub fn first_returned(&self) -> Option<EntryId> {
        self.returned.front().map(|pending| pending.id)
    }

    /// Whether the last listing did not reach the end.
    pub fn has_more(&self) -> bool {
        self.cursor != EntryId::default()
    }

    /// Lists the entries that are overdue. Those that this member had `in_hand` as the survey began
    /// only seem so, if `redeliver_after` is very short or the backend has been out of reach.
    pub async fn refresh(&mut self, survey: &Survey, in_hand: &HashSet<EntryId>) -> Result<()> {
        let OverduePage { from, returned, mut others } = self.list(survey).await?;
        let next = others.last().filter(|_| others.len() == PAGE).map(|last| last.id.successor());
        let limits = self.group.inbox.limits();
        let is_due = |it: &Pending| it.owner != Owner::RETURNED && it.time_left(limits).is_zero();
        others.retain(|it| is_due(it) && !in_hand.contains(&it.id));
        self.verdicts.retain(|id, _| {
            let is_on_page = from <= *id && next.is_none_or(|next| *id < next);
            !is_on_page || others.binary_search_by_key(id, |it| it.id).is_ok()
        });
        self.judge_unreadable(&others).await?;
        self.keep_readable_waiting(&others).await?;
        let patience = limits.unreadable_time();
        others.retain(|it| {
            it.owner != Owner::UNREADABLE || self.can_read(it) || waited(it) >= patience
        });
        self.returned = returned.into();
        // The oldest come first. A later page is passed over until they are used up.
        if self.others.is_empty() || from == EntryId::default() {
            self.others = others.into();
        }
        self.cursor = next.unwrap_or_default();
        Ok(())
    }

    async fn list(&self, survey: &Survey) -> Result<OverduePage> {
        let limits = self.group.inbox.limits();
        let (start, idle) = (EntryId::default(), limits.redeliver_after);
        if limits.is_in_order || survey.pending <= survey.sample.len() as u64 {
            // In order, no entry may come before the first is done with.
            let sample = survey.sample.iter().take(if limits.is_in_order { 1 } else { usize::MAX });
            let overdue = sample.filter(|pending| pending.idle >= idle);
            let (returned, others) = overdue.partition(|it| it.owner == Owner::RETURNED);
            return Ok(OverduePage { from: start, returned, others });
        }
        let list = |from, owner| {
            let filter = PendingFilter { from, owner, idle, count: PAGE };
            self.group.streams().pending(&self.source.feed, filter)
        };
        let (returned, others) =
            try_join(list(start, Some(Owner::RETURNED)), list(self.cursor, None)).await?;
        Ok(OverduePage { from: self.cursor, returned, others })
    }

    /// Tries to decode the entries that another member could not, without taking them over.
    async fn judge_unreadable(&mut self, overdue: &[Pending]) -> Result<()> {
        let is_new =
            |it: &&Pending| it.owner == Owner::UNREADABLE && !self.verdicts.contains_key(&it.id);
        let mut ids = &*Vec::from_iter(overdue.iter().filter(is_new).map(|it| it.id));
        while !ids.is_empty() {
            let entries = self.group.streams().entries_of(&self.source.feed.stream, ids).await?;
            if !entries.iter().flatten().all(is_message) {
                self.group.refuse_other_stream(self.source).await?;
            }
            for (&id, entry) in ids.iter().zip(&entries) {
                // Claiming clears an entry that has been deleted.
                let can_read = entry.as_ref().is_none_or(|entry| self.flaw_in(entry).is_none());
                self.verdicts.insert(id, can_read);
            }
            ids = &ids[entries.len()..];
        }
        Ok(())
    }

    /// Keeps other members from burying what this one can read, while its caller is busy.
    async fn keep_readable_waiting(&self, overdue: &[Pending]) -> Result<()> {
        let patience = self.group.inbox.limits().unreadable_time();
        let is_at_risk = |it: &&Pending| self.can_read(it) && waited(it) >= patience / 2;
        let renewal = |pending: &Pending| Reassignment {
            to: Pending { idle: GIVEN_BACK, ..*pending },
            if_idle: GIVEN_BACK,
        };
        let renewals = Vec::from_iter(overdue.iter().filter(is_at_risk).map(renewal));
        if !renewals.is_empty() {
            self.group.streams().reassign(&self.source.feed, &renewals).await?;
        }
        Ok(())
    }

    /// Takes over the next entries: up to `count`, or a suspect alone. They go to `deliver`, or are
    /// buried if they are spent.
    pub async fn claim(&mut self, count: usize, deliver: impl FnOnce(Vec<Held>)) -> Result<()> {
        let (streams, feed) = (self.group.streams(), &self.source.feed);
        let queue = if self.returned.is_empty() { &mut self.others } else { &mut self.returned };
        let count = queue.iter().take(count).take_while(|it| !is_suspect(it)).count().max(1);
        let ids = Vec::from_iter(queue.iter().take(count).map(|pending| pending.id));
        // Reading comes first, so that nothing is claimed beyond what fits in one read.
        let entries = streams.entries_of(&feed.stream, &ids).await?;
        let found = Vec::from_iter(queue.drain(..entries.len()).zip(entries));

        let (mut changes, mut wanted, mut deleted) = (Vec::new(), BTreeMap::new(), Vec::new());
        for (pending, entry) in found {
            let Some(entry) = entry else {
                deleted.push(pending.id);
                continue;
            };
            let (change, reason) = self.next_delivery(&pending, &entry);
            changes.push(change);
            wanted.insert(pending.id, (change.to, pending.deliveries, entry, reason));
        }
        if !deleted.is_empty() {
            streams.acknowledge(feed, &deleted).await?;
        }
        let claimed =
            if changes.is_empty() { vec![] } else { streams.reassign(feed, &changes).await? };

        let (mut held, mut burials, since) = (Vec::new(), Vec::new(), Instant::now());
        for (Pending { id, owner, deliveries, .. }, earlier_deliveries, entry, reason) in
            claimed.iter().filter_map(|id| wanted.remove(id))
        {
            let job = Job { source: self.place, id, owner, deliveries, earlier_deliveries, since };
            match reason {
                Some(reason) => {
                    burials.push(self.group.bury(self.source, entry, deliveries, reason))
                }
                None => held.push(Held { job, entry, done: None }),
            }
        }
        // The messages must not wait for the burials, since their time is running.
        deliver(held);
        join_all(burials).await;
        Ok(())
    }

    /// How to claim an entry, and why to bury it then, if it is spent.
    fn next_delivery(&self, pending: &Pending, entry: &Entry) -> (Reassignment, Option<String>) {
        let limits = self.group.inbox.limits();
        let claim = |owner, deliveries, if_idle| Reassignment {
            to: Pending { id: pending.id, owner, idle: Duration::ZERO, deliveries },
            if_idle,
        };
        let (owner, more) = match pending.owner {
            Owner::RETRY => (Owner::SUSPECT, 0),
            Owner::SUSPECT => (Owner::CULPRIT, 2),
            Owner::CULPRIT => (Owner::CULPRIT, 1),
            _ if pending.deliveries == 0 => (self.group.reader, 1),
            _ => (Owner::RETRY, 1),
        };
        let deliveries = pending.deliveries.saturating_add(more);
        if pending.owner == Owner::UNREADABLE && !self.can_read(pending) {
            let if_idle = GIVEN_BACK + limits.unreadable_time();
            return (claim(Owner::FAILED, deliveries, if_idle), self.flaw_in(entry));
        }
        // Another member may have tried it since it was listed, and have set it to wait.
        let if_idle = if pending.idle >= GIVEN_BACK { GIVEN_BACK } else { limits.redeliver_after };
        if deliveries > limits.max_deliveries() {
            let claim = claim(Owner::FAILED, limits.max_deliveries(), if_idle);
            return (claim, Some("it was never acknowledged".into()));
        }
        (claim(owner, deliveries, if_idle), None)
    }

    fn can_read(&self, pending: &Pending) -> bool {
        pending.owner == Owner::UNREADABLE && self.verdicts.get(&pending.id) == Some(&true)
    }

    /// Why this member cannot decode `entry`. A panic is left to happen again in the caller's own task.
    fn flaw_in(&self, entry: &Entry) -> Option<String> {
        let decoded = catch_unwind(AssertUnwindSafe(|| (self.decodes)(&self.source.origin, entry)));
        decoded.ok()?.err().map(|error| error.message().to_owned())
    }
}

fn is_suspect(pending: &Pending) -> bool {
    matches!(pending.owner, Owner::RETRY | Owner::SUSPECT | Owner::CULPRIT)
}

/// How long an unreadable entry has waited for a member that can read it.
fn waited(pending: &Pending) -> Duration {
    pending.idle.saturating_sub(GIVEN_BACK)
}
