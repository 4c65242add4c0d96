//! Looks after one stream for a consumer.
//!
//! A *survey* finds out what is new, overdue or due, and trims. In between, the reader fills the inbox
//! if the stream has messages, and otherwise waits for one. Waiting reads nothing, so it can be cancelled.

use std::mem;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{Either, join, select};
use tokio::sync::{Mutex, RwLock, SetOnce};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::backlog::Backlog;
use super::decode::Decodes;
use super::group::{ConsumerGroup, passes};
use super::inbox::{DeliveryLimits, Held};
use super::jobs::Job;
use super::order::Sequence;
use super::overdue::Overdue;
use super::pace::{LONG_PAUSE, SHORTEST_REST};
use super::release::Releaser;
use super::source::{LostRead, Source};
use crate::backend::{Mark, READ_BYTES, Survey, outage_pause};
use crate::model::{Entry, EntryId, Error, Result};

/// The pending entries that one survey looks at.
const SAMPLE: usize = 256;
/// After so many batches of redeliveries in a row, fresh messages get a turn.
const REDELIVERIES_IN_A_ROW: u32 = 8;
/// The time between surveys grows with the time since a message last flowed, up to this.
const LONGEST_REST: Duration = Duration::from_secs(30);
/// The same while the group is behind, which keeps its metrics fresh.
const LONGEST_REST_BEHIND: Duration = Duration::from_secs(1);
/// A request that takes longer lets other readers go ahead, so that a slow shard delays no other.
const SLOW_REQUEST: Duration = Duration::from_millis(50);
/// So many failures in a row take a few seconds, and are worth a warning.
const MANY_FAILURES: u32 = 32;

/// A place in a stream that no entry passes.
const NEVER: EntryId = EntryId { millis: u64::MAX >> 1, sequence: 0 };

/// What the readers of one consumer share.
pub(super) struct SourceReaders<'a> {
    group: &'a ConsumerGroup,
    decodes: Decodes,
    /// Held by the reader that is filling the inbox. The lock is fair, so the streams take turns.
    floor: Mutex<()>,
    /// Shared by the reads that are under way. A suspect has it alone, for as long as it runs.
    pub reading: RwLock<()>,
    /// Whether the last wait for the caller's jobs timed out.
    has_long_job: AtomicBool,
    /// For each partition, whether it has ever had replays.
    has_replays: Vec<SetOnce<()>>,
}

pub(super) struct SourceReader<'a> {
    all: &'a SourceReaders<'a>,
    place: usize,
    source: &'a Source,
    has_fresh: bool,
    overdue: Overdue<'a>,
    /// It is there if the consumer keeps the order.
    sequence: Option<Sequence<'a>>,
    /// Whether fresh messages must wait for one that is pending, since they are to come in order.
    is_blocked: bool,
    /// Since the last read of fresh messages.
    redeliveries: u32,
    given: EntryId,
    bell: EntryId,
    /// When to survey again, if that needs no news from the backend.
    survey_at: Option<Instant>,
    last_flow: Instant,
    releaser: Releaser,
    has_failed_to_trim: bool,
    /// Since the last read or wait that succeeded.
    failures: u32,
}

impl<'a> SourceReaders<'a> {
    pub fn new(group: &'a ConsumerGroup, decodes: Decodes) -> Self {
        let has_replays = group.outbox_sources().map(|_| SetOnce::new()).collect();
        let (floor, reading, has_long_job) = Default::default();
        Self { group, decodes, floor, reading, has_long_job, has_replays }
    }

    /// Waits until the caller asks for a message and has no job running, and says whether that happened.
    ///
    /// A caller may keep its deliveries, so this gives up after `redeliver_after`. It then does not wait
    /// again until it has seen a moment without jobs, or one long job would stall every suspect.
    async fn wait_for_jobs(&self) -> bool {
        let ConsumerGroup { inbox, jobs, .. } = self.group;
        if self.has_long_job.load(Ordering::Relaxed) && jobs.any_running() {
            return false;
        }
        let idle = async {
            inbox.demand(false).await;
            jobs.none_running().await;
        };
        let patience = inbox.limits().redeliver_after;
        let is_idle = timeout(patience, select(pin!(idle), pin!(inbox.closed()))).await.is_ok();
        self.has_long_job.store(!is_idle, Ordering::Relaxed);
        is_idle
    }
}

impl<'a> SourceReader<'a> {
    pub fn new(all: &'a SourceReaders<'a>, place: usize) -> Self {
        Self {
            all,
            place,
            source: &all.group.sources[place],
            has_fresh: false,
            overdue: Overdue::new(all.group, place, all.decodes),
            sequence: all.group.inbox.limits().is_in_order.then(|| Sequence::new(all.group, place)),
            is_blocked: false,
            redeliveries: 0,
            given: EntryId::default(),
            bell: EntryId::default(),
            survey_at: Some(Instant::now()),
            last_flow: Instant::now(),
            releaser: Releaser::default(),
            has_failed_to_trim: false,
            failures: 0,
        }
    }

    /// Runs until it is dropped.
    pub async fn run(mut self) {
        if self.source.is_replay() {
            self.has_replays().wait().await;
        }
        loop {
            match self.work_and_wait().await {
                Ok(()) => self.failures = 0,
                Err(error) => self.recover(&error).await,
            }
        }
    }

    async fn work_and_wait(&mut self) -> Result<()> {
        let busy = self.all.group.inbox.busy();
        loop {
            if self.survey_at.is_some_and(|at| at <= Instant::now()) {
                self.survey().await?;
            }
            self.give_back().await?;
            if self.sequence.as_ref().is_some_and(Sequence::has_one_out) {
                self.wait_for_job().await;
            } else if self.has_work() {
                self.serve().await?;
            } else if self.all.group.inbox.unused(self.place).is_empty() {
                break;
            }
        }
        drop(busy);
        self.wait().await
    }

    fn has_work(&mut self) -> bool {
        self.sequence.as_mut().is_some_and(Sequence::has_next)
            || self.has_fresh && !self.is_blocked
            || !self.overdue.is_empty()
    }

    /// Waits until the message that is out in order is done with, or until the next survey.
    async fn wait_for_job(&mut self) {
        let Some(sequence) = &mut self.sequence else { return };
        let survey_at = self.survey_at.unwrap_or_else(|| Instant::now() + LONGEST_REST_BEHIND);
        let Ok(is_acknowledged) = timeout_at(survey_at, sequence.settled()).await else {
            return self.survey_within(Duration::ZERO);
        };
        self.note_flow(self.has_fresh);
        // Only a survey shows whether the next message is a fresh one.
        if !is_acknowledged || self.is_blocked && !self.has_work() {
            self.survey_within(Duration::ZERO);
        }
    }

    async fn recover(&mut self, error: &Error) {
        let failures = self.failures;
        self.failures = failures.saturating_add(1);
        let (key, group) = (self.source.origin.abridged(), &*self.source.feed.group);
        if failures == MANY_FAILURES {
            tracing::warn!(%key, group, %error, "a consumer cannot read, and keeps trying");
        }
        self.all.group.report(error);
        // The messages may have been too large for one reply.
        self.all.group.inbox.slow_down();
        let slowing = (1 + failures / MANY_FAILURES).min(8);
        let pause = outage_pause(failures, fastrand::f32()) * slowing;
        sleep(if passes(error) { pause } else { LONG_PAUSE }).await;
        self.survey_within(Duration::ZERO);
    }

    /// Waits for a new entry, the bell, a first replay, something to give back, or the time to survey.
    async fn wait(&mut self) -> Result<()> {
        let feed = &self.source.feed;
        let mut marks = vec![
            Mark {
                stream: feed.stream.clone(),
                after: if self.is_blocked { NEVER } else { self.given },
            },
            Mark { stream: feed.bell.clone(), after: self.bell },
        ];
        if !self.has_replays().initialized() {
            marks.push(Mark { stream: feed.replays().clone(), after: EntryId::default() });
        }
        let (group, place) = (self.all.group, self.place);
        let waiting = async {
            match select(group.streams().wait(&marks), pin!(group.inbox.has_unused(place))).await {
                Either::Left((passed, _)) => passed,
                Either::Right(_) => Ok(None),
            }
        };
        let passed = match self.survey_at {
            Some(at) => timeout_at(at, waiting).await.unwrap_or(Ok(None)),
            None => waiting.await,
        };
        match passed? {
            Some(0) => self.note_flow(true),
            _ => self.survey_within(Duration::ZERO),
        }
        Ok(())
    }

    async fn survey(&mut self) -> Result<()> {
        let (group, source) = (self.all.group, self.source);
        // The task that does this otherwise may be on a runtime that has stopped.
        group.report_failed_jobs(Some(self.place)).await;
        let in_hand = group.in_hand(self.place);
        let mut survey = group.survey_as_member(source, SAMPLE).await?;
        (self.given, self.bell) = (survey.given.unwrap_or_default(), survey.bell);
        (self.has_fresh, self.survey_at) = (survey.fresh > 0, None);
        if let Some(sequence) = &mut self.sequence {
            sequence.heed(&survey);
            self.is_blocked = survey.pending > 0;
        }
        if survey.replays() > 0 {
            let _ = self.has_replays().set(());
        }
        let trimming = async { if survey.length > 0 { group.trim(source).await } else { Ok(0) } };
        let (listed, trimmed) = join(self.overdue.refresh(&survey, &in_hand), trimming).await;
        listed?;
        survey.length = survey.length.saturating_sub(self.note_trim(trimmed));
        group.meters.publish(self.place, Backlog::of(source, &survey));
        if !source.is_replay()
            && let Some(time) = self.releaser.release_due(group, source, &survey).await
        {
            self.survey_within(time);
        }
        self.plan_survey(&survey);
        Ok(())
    }

    /// How many entries were removed. A failure must not keep messages from flowing.
    fn note_trim(&mut self, trimmed: Result<u64>) -> u64 {
        if let Err(error) = &trimmed
            && !passes(error)
            && !mem::replace(&mut self.has_failed_to_trim, true)
        {
            tracing::warn!(%error, "a consumer cannot trim its outbox, which will keep growing");
        }
        trimmed.unwrap_or(0)
    }

    fn plan_survey(&mut self, survey: &Survey) {
        let limits = self.all.group.inbox.limits();
        let times_left = survey.sample.iter().map(|pending| pending.time_left(limits));
        if let Some(time) = times_left.filter(|time| !time.is_zero()).min() {
            self.survey_within(time);
        }
        if self.overdue.has_more() {
            self.survey_within(SHORTEST_REST);
        }
        let is_behind = self.has_fresh || survey.pending > 0 || survey.replays() > 0;
        if is_behind || survey.length > 0 {
            let longest = if is_behind { LONGEST_REST_BEHIND } else { LONGEST_REST };
            self.survey_within(self.last_flow.elapsed().clamp(SHORTEST_REST, longest));
        }
    }

    /// Gives back what the caller has not had. This reader reads nothing meanwhile, and then finds
    /// those messages again before any that are newer.
    async fn give_back(&mut self) -> Result<()> {
        while self.all.group.give_back(self.place).await? {
            self.survey().await?;
        }
        Ok(())
    }

    /// Waits until messages are wanted from this stream, and reads some.
    async fn serve(&mut self) -> Result<()> {
        let SourceReaders { group, floor, reading, .. } = self.all;
        let may_be_early = !self.overdue.has_suspect() && self.sequence.is_none();
        let place = self.place;
        let mut turn =
            Box::pin(async { (floor.lock().await, group.inbox.demand(may_be_early).await) });
        let (floor, count) = loop {
            let survey_at = self.survey_at.unwrap_or_else(Instant::now);
            match timeout_at(survey_at, select(pin!(group.inbox.has_unused(place)), &mut turn))
                .await
            {
                Ok(Either::Left(_)) => return Ok(()),
                Ok(Either::Right((turn, _))) => break turn,
                Err(_) => {}
            }
            match keeping(turn, self.survey()).await? {
                Some(kept) if self.has_work() => turn = kept,
                _ => return Ok(()),
            }
        };
        let fresh_is_due =
            self.has_fresh && !self.is_blocked && self.redeliveries >= REDELIVERIES_IN_A_ROW;
        if let Some(sequence) = &mut self.sequence {
            if sequence.has_next() {
                sequence.hand_out_next();
                return Ok(());
            }
            // What it has just let go of comes first.
            if !group.inbox.unused(place).is_empty() {
                return Ok(());
            }
        }
        if self.overdue.is_empty() || fresh_is_due && !self.overdue.has_returned() {
            let _reading = reading.read().await;
            keeping(floor, self.fetch(count)).await?;
        } else if self.overdue.has_suspect() {
            drop(floor);
            self.claim_alone().await?;
        } else {
            let _reading = reading.read().await;
            keeping(floor, self.claim(count)).await?;
        }
        self.failures = 0;
        Ok(())
    }

    async fn fetch(&mut self, count: usize) -> Result<()> {
        let (group, source, sent) = (self.all.group, self.place, Instant::now());
        let count = self.sequence.as_ref().map_or(count, |sequence| sequence.read_size(count));
        let fetched = group.streams().fetch(&self.source.feed, group.reader, count).await;
        let since = Instant::now();
        let lost = LostRead { from: self.given.successor(), count, sent };
        let entries = fetched.inspect_err(|_| *self.source.lost_read.lock() = Some(lost))?;
        let bytes = entries.iter().map(Entry::size).sum();
        self.source.retention.note(entries.len(), bytes);
        self.redeliveries = 0;
        self.note_flow(entries.len() == count || bytes >= READ_BYTES);
        match entries.last() {
            Some(last) => self.given = last.id,
            // Another member has had them, and only a survey shows how many.
            None => self.survey_within(Duration::ZERO),
        }
        let job = |id| Job {
            source,
            id,
            owner: group.reader,
            deliveries: 1,
            earlier_deliveries: 0,
            since,
        };
        let held = entries.into_iter().map(|entry| Held { job: job(entry.id), entry, done: None });
        match &mut self.sequence {
            Some(sequence) => self.is_blocked = !sequence.begin(held.collect(), sent).await?,
            None => group.inbox.fill(held.collect()),
        }
        Ok(())
    }

    async fn claim(&mut self, count: usize) -> Result<()> {
        let (returned, sent) = (self.overdue.first_returned(), Instant::now());
        let deliver = |held: Vec<Held>| match &mut self.sequence {
            Some(sequence) => held.into_iter().for_each(|held| sequence.hand_out(held)),
            None => self.all.group.inbox.fill(held),
        };
        if let Err(error) = self.overdue.claim(count, deliver).await {
            *self.source.lost_read.lock() = returned.map(|from| LostRead { from, count, sent });
            return Err(error);
        }
        self.redeliveries = self.redeliveries.saturating_add(returned.is_none().into());
        self.note_flow(self.has_fresh);
        // The listing may have been only the first part.
        let has_one_out = self.sequence.as_ref().is_some_and(Sequence::has_one_out);
        let is_used_up =
            self.overdue.is_empty() || returned.is_some() && !self.overdue.has_returned();
        if is_used_up && !has_one_out {
            self.survey_within(Duration::ZERO);
        }
        Ok(())
    }

    /// Delivers a suspect while no other job runs, so that it takes none with it if it kills the process.
    async fn claim_alone(&mut self) -> Result<()> {
        let _alone = self.all.reading.write().await;
        let is_alone = self.all.wait_for_jobs().await;
        if !self.all.group.inbox.is_closed() {
            self.claim(1).await?;
            if is_alone {
                self.all.wait_for_jobs().await;
            }
        }
        Ok(())
    }

    fn note_flow(&mut self, has_fresh: bool) {
        (self.has_fresh, self.last_flow) = (has_fresh, Instant::now());
        self.survey_within(SHORTEST_REST.min(self.all.group.inbox.limits().redeliver_after));
    }

    fn survey_within(&mut self, time: Duration) {
        let at = Instant::now() + time.min(DeliveryLimits::LONGEST);
        self.survey_at = Some(self.survey_at.map_or(at, |planned| planned.min(at)));
    }

    fn has_replays(&self) -> &'a SetOnce<()> {
        &self.all.has_replays[self.place / 2]
    }
}

/// Runs `work` while it holds the `floor`, and then returns that. If the work is slow, it drops the floor
/// early so that other readers can go ahead, and returns `None`.
async fn keeping<T>(floor: T, work: impl Future<Output = Result<()>>) -> Result<Option<T>> {
    match select(pin!(work), pin!(sleep(SLOW_REQUEST))).await {
        Either::Left((done, _)) => done.map(|()| Some(floor)),
        Either::Right(((), work)) => {
            drop(floor);
            work.await.map(|()| None)
        }
    }
}
