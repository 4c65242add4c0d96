//! Looks after one stream for a consumer.
//!
//! A *survey* finds out what is new, overdue or due, and trims. In between, the reader fills the inbox
//! if the stream has messages, and otherwise waits for one. Waiting reads nothing, so it can be cancelled.

use std::collections::VecDeque;
use std::mem;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::sync::{Mutex, RwLock, SetOnce};
use tokio::time::{Instant, sleep, timeout_at};

use super::backlog::Backlog;
use super::group::{Group, Source, passes};
use super::inbox::{Held, Limits};
use crate::backend::{Mark, Pending, Survey, outage_pause};
use crate::model::{Entry, EntryId, Error, Result};

/// The pending entries that one survey looks at.
const SAMPLE: usize = 256;
/// After so many redeliveries in a row, fresh messages get a turn.
const REDELIVERIES_IN_A_ROW: u32 = 8;
/// The time between surveys while messages flow. It grows with the time since the last one did.
const SHORTEST_REST: Duration = Duration::from_millis(50);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// The same while the group is behind, which keeps its metrics fresh.
const LONGEST_REST_BEHIND: Duration = Duration::from_secs(1);
/// A request that takes longer lets other readers go ahead, so that a slow shard delays no other.
const SLOW_REQUEST: Duration = Duration::from_millis(50);
/// The most delayed messages in one commit, and about the most bytes.
const RELEASE_MESSAGES: usize = 256;
const RELEASE_BYTES: usize = 1 << 20;
/// The pause after a failure that does not pass by itself.
const LONG_PAUSE: Duration = Duration::from_secs(1);
/// So many failures in a row take a few seconds, and are worth a warning.
const MANY_FAILURES: u32 = 32;

/// What the readers of one consumer share.
pub(super) struct Readers<'a> {
    group: &'a Group,
    /// Serves the streams that have messages in turn.
    floor: Mutex<()>,
    /// Shared by the reads that are under way.
    pub reading: RwLock<()>,
    /// For each partition, whether it has ever had replays.
    has_replays: Vec<SetOnce<()>>,
}

pub(super) struct Reader<'a> {
    all: &'a Readers<'a>,
    place: usize,
    source: &'a Source,
    has_fresh: bool,
    overdue: VecDeque<Pending>,
    /// Since the last read of fresh messages.
    redeliveries: u32,
    given: EntryId,
    bell: EntryId,
    /// When to survey again, if that needs no news from the backend.
    survey_at: Option<Instant>,
    times_given_back: u64,
    last_flow: Instant,
    release_count: usize,
    has_failed_to_release: bool,
    /// Since the last read or wait that succeeded.
    failures: u32,
}

impl<'a> Readers<'a> {
    pub fn new(group: &'a Group) -> Self {
        let has_replays = group.outbox_sources().map(|_| SetOnce::new()).collect();
        Self { group, floor: Mutex::default(), reading: RwLock::default(), has_replays }
    }
}

impl<'a> Reader<'a> {
    pub fn new(all: &'a Readers<'a>, place: usize) -> Self {
        Self {
            all,
            place,
            source: &all.group.sources[place],
            has_fresh: false,
            overdue: VecDeque::new(),
            redeliveries: 0,
            given: EntryId::default(),
            bell: EntryId::default(),
            survey_at: Some(Instant::now()),
            times_given_back: 0,
            last_flow: Instant::now(),
            release_count: 1,
            has_failed_to_release: false,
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
            if !self.has_fresh && self.overdue.is_empty() {
                break;
            }
            self.serve().await?;
        }
        drop(busy);
        self.wait().await
    }

    async fn recover(&mut self, error: &Error) {
        let failures = self.failures;
        self.failures = failures.saturating_add(1);
        let (key, group) = (self.source.origin.as_str(), &*self.source.feed.group);
        if failures == MANY_FAILURES {
            tracing::warn!(key, group, %error, "a consumer cannot read, and keeps trying");
        }
        self.all.group.report(error);
        // The messages may have been too large for one reply.
        self.all.group.inbox.slow_down();
        let slowing = (1 + failures / MANY_FAILURES).min(8);
        let pause = outage_pause(failures, fastrand::f32()) * slowing;
        sleep(if passes(error) { pause } else { LONG_PAUSE }).await;
        self.survey_within(Duration::ZERO);
    }

    /// Waits for a new entry, the bell, a first replay, or the time to survey.
    async fn wait(&mut self) -> Result<()> {
        let feed = &self.source.feed;
        let mut marks = vec![
            Mark { stream: feed.stream.clone(), after: self.given },
            Mark { stream: feed.bell.clone(), after: self.bell },
        ];
        if !self.has_replays().initialized() {
            marks.push(Mark { stream: feed.replays.clone(), after: EntryId::default() });
        }
        let waiting = self.all.group.streams().wait(&marks);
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
        let (group, feed) = (self.all.group, &self.source.feed);
        self.times_given_back = group.inbox.times_given_back();
        let mut survey = group.streams().survey(feed, SAMPLE).await?;
        if survey.given.is_none() {
            group.streams().create_group(feed).await?;
        }
        (self.given, self.bell) = (survey.given.unwrap_or_default(), survey.bell);
        (self.has_fresh, self.survey_at) = (survey.fresh > 0, None);
        self.find_overdue(&survey).await?;
        if survey.replays > 0 {
            let _ = self.has_replays().set(());
        }
        // The rest must not keep messages from flowing if it fails.
        if survey.length > 0 {
            let trimmed = group.trim(self.source).await.inspect_err(|it| group.report(it));
            survey.length = survey.length.saturating_sub(trimmed.unwrap_or(0));
        }
        if !self.source.is_replay() {
            group.meters.publish(self.place, Backlog::of(&survey));
            self.release_due(&survey).await;
        }
        let is_behind = self.has_fresh || survey.pending > 0 || survey.replays > 0;
        if is_behind || survey.length > 0 {
            let longest = if is_behind { LONGEST_REST_BEHIND } else { LONGEST_REST };
            self.survey_within(self.last_flow.elapsed().clamp(SHORTEST_REST, longest));
        }
        Ok(())
    }

    async fn find_overdue(&mut self, survey: &Survey) -> Result<()> {
        let Limits { redeliver_after, .. } = self.all.group.inbox.limits();
        let (overdue, others): (Vec<Pending>, _) =
            survey.sample.iter().partition(|pending| pending.idle >= redeliver_after);
        if let Some(idle) = others.iter().map(|pending| pending.idle).max() {
            self.survey_within(redeliver_after - idle);
        }
        let is_sample_whole = survey.pending <= survey.sample.len() as u64;
        self.overdue = match overdue.is_empty() && !is_sample_whole {
            true => {
                self.all.group.streams().overdue(&self.source.feed, redeliver_after, SAMPLE).await?
            }
            false => overdue,
        }
        .into();
        Ok(())
    }

    /// Moves some of the delayed messages whose time has come to the stream.
    async fn release_due(&mut self, survey: &Survey) {
        let (group, feed) = (self.all.group, &self.source.feed);
        let Some(next_due) = survey.next_due else { return };
        if !next_due.is_zero() {
            return self.survey_within(next_due);
        }
        let releasing = async {
            let due = group.streams().due(&feed.schedule, survey.clock, self.release_count).await?;
            let Some(size) = due.iter().map(|message| message.0.len()).max() else { return Ok(1) };
            group.release(feed, due).await?;
            Ok((RELEASE_BYTES / size.max(1)).clamp(1, RELEASE_MESSAGES))
        };
        let released: Result<usize> = releasing.await;
        self.release_count = *released.as_ref().unwrap_or(&1);
        // One refusal may be down to the size of the batch, or to a proxy.
        let has_failed_before = mem::replace(&mut self.has_failed_to_release, released.is_err());
        self.survey_within(match released {
            Ok(_) => Duration::ZERO,
            Err(error) if passes(&error) || !has_failed_before => SHORTEST_REST,
            Err(error) => {
                tracing::warn!(key = feed.stream.as_str(), %error, "delayed messages are held up");
                // If the server is full, the caller must go on with the messages that it has.
                if survey.length == 0 {
                    group.report(&error);
                }
                LONG_PAUSE
            }
        });
    }

    /// Waits until messages are wanted from this stream, and reads some.
    async fn serve(&mut self) -> Result<()> {
        let Readers { group, floor, reading, .. } = self.all;
        // A message that comes again may be what killed its last process. If it does so again, it
        // should cost no other message a delivery.
        let may_be_early = self.overdue.front().is_none_or(|it| it.deliveries == 0);
        let mut turn =
            Box::pin(async { (floor.lock().await, group.inbox.demand(may_be_early).await) });
        let (floor, count) = loop {
            if let Ok(turn) =
                timeout_at(self.survey_at.unwrap_or_else(Instant::now), &mut turn).await
            {
                break turn;
            }
            match keeping(turn, self.survey()).await? {
                Some(kept) if self.has_fresh || !self.overdue.is_empty() => turn = kept,
                _ => return Ok(()),
            }
        };
        let _reading = reading.read().await;
        keeping(floor, self.read(count)).await.map(drop)
    }

    async fn read(&mut self, count: usize) -> Result<()> {
        if self.times_given_back != self.all.group.inbox.times_given_back() {
            self.survey().await?;
        }
        let fresh_is_next = self.has_fresh && self.redeliveries >= REDELIVERIES_IN_A_ROW;
        let messages = match self.overdue.is_empty() || fresh_is_next {
            true => self.fetch(count).await?,
            false => self.claim(count).await?,
        };
        let (source, since) = (self.place, Instant::now());
        let held = |(entry, deliveries)| Held { source, entry, deliveries, since };
        self.all.group.inbox.fill(messages.into_iter().map(held).collect());
        self.failures = 0;
        Ok(())
    }

    async fn fetch(&mut self, count: usize) -> Result<Vec<(Entry, u32)>> {
        let entries = self.all.group.streams().fetch(&self.source.feed, count).await?;
        self.redeliveries = 0;
        self.note_flow(entries.len() == count);
        match entries.last() {
            Some(last) => self.given = last.id,
            // Another member has had them, and only a survey shows how many.
            None => self.survey_within(Duration::ZERO),
        }
        Ok(entries.into_iter().map(|entry| (entry, 1)).collect())
    }

    /// Takes over one message that was delivered before, or several that were only given back.
    async fn claim(&mut self, count: usize) -> Result<Vec<(Entry, u32)>> {
        let (group, source) = (self.all.group, self.source);
        let Limits { redeliver_after, max_deliveries } = group.inbox.limits();
        let unused = self.overdue.iter().take(count).take_while(|it| it.deliveries == 0).count();
        let ids: Vec<_> = self.overdue.drain(..unused.max(1)).map(|pending| pending.id).collect();
        self.redeliveries = self.redeliveries.saturating_add((unused == 0).into());
        self.note_flow(self.has_fresh);
        if self.overdue.is_empty() {
            self.survey_within(Duration::ZERO);
        }
        let mut claimed = group.streams().claim(&source.feed, redeliver_after, &ids).await?;
        let spent: Vec<_> = claimed.extract_if(.., |(_, count)| *count > max_deliveries).collect();
        for (entry, _) in spent {
            group.bury(source, entry, max_deliveries, "it was never acknowledged").await;
        }
        Ok(claimed)
    }

    fn note_flow(&mut self, has_fresh: bool) {
        (self.has_fresh, self.last_flow) = (has_fresh, Instant::now());
        self.survey_within(SHORTEST_REST.min(self.all.group.inbox.limits().redeliver_after));
    }

    fn survey_within(&mut self, time: Duration) {
        let at = Instant::now() + time.min(Limits::LONGEST);
        self.survey_at = Some(self.survey_at.map_or(at, |planned| planned.min(at)));
    }

    fn has_replays(&self) -> &'a SetOnce<()> {
        &self.all.has_replays[self.place / 2]
    }
}

/// Runs `work`, and gives back a claim on the `floor` unless that was slow and the claim was dropped.
async fn keeping<T>(floor: T, work: impl Future<Output = Result<()>>) -> Result<Option<T>> {
    match select(pin!(work), pin!(sleep(SLOW_REQUEST))).await {
        Either::Left((done, _)) => done.map(|()| Some(floor)),
        Either::Right(((), work)) => {
            drop(floor);
            work.await.map(|()| None)
        }
    }
}
