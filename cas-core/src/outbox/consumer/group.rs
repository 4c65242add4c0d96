//! What the parts of one consumer share, and the commits by which they move messages.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashSet;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::RwLock;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::backlog::Meters;
use super::inbox::Inbox;
use super::jobs::Jobs;
use super::source::Source;
use crate::backend::{Feed, Mark, Owner, Streams, Survey};
use crate::entity::codec::{self, MESSAGE_FIELD};
use crate::kernel::{Background, Call, Topic};
use crate::model::{Entry, EntryId, Error, ErrorKind, Key, Result};
use crate::outbox::retention::Retention;
use crate::outbox::take::Move;
use crate::store::Context;

const JOIN_PAUSE: Duration = Duration::from_millis(100);
/// Enough that two members seldom pick the same, and few enough to leave in the backend for good.
const READER_NUMBERS: u16 = 1024;

/// What the requests of all a store's consumers are counted under.
struct ConsumerTopic(Topic);

pub(super) struct ConsumerGroup {
    pub context: Context,
    topic: Arc<ConsumerTopic>,
    /// For each partition, the outbox's stream and then that of the group's replays.
    pub sources: Vec<Source>,
    /// Whether the outbox has a stream in each partition.
    pub is_everywhere: bool,
    /// Under which name this member's first deliveries are pending.
    pub reader: Owner,
    pub inbox: Inbox,
    pub jobs: Jobs,
    /// A renewal has this alone, or it could undo a wait that is set at the same moment.
    pub renewing: RwLock<()>,
    pub meters: Meters,
    background: Mutex<Weak<Background>>,
}

impl ConsumerGroup {
    pub fn new(context: &Context, outbox: &str, name: &str) -> Result<Self> {
        let first = context.stream_of(outbox)?;
        let Some(segment) = codec::escape_text(name).filter(|_| !name.is_empty()) else {
            let message = "the name of a group cannot be empty, or too long for a key";
            return Err(Error::at(&first, ErrorKind::InvalidInput, message));
        };
        if context.kernel.backend.streams().is_none() {
            return Err(Error::new(
                ErrorKind::Configuration,
                "this backend has no consumer groups",
            ));
        }
        let mut sources = Vec::new();
        for origin in context.namespace().keys_everywhere(outbox) {
            let own = |kind| context.companion_of(&origin, &format!("{kind}:{segment}"));
            let feed = Feed {
                stream: origin.clone(),
                group: name.into(),
                schedule: context.schedule_of(&origin),
                bell: context.bell_of(&origin),
                own_streams: [own("dead"), own("replays")],
                joins: context.joins_of(&origin),
            };
            let replays = Feed { stream: feed.replays().clone(), ..feed.clone() };
            for (feed, guards) in [(feed, own("ack")), (replays, own("ack-replay"))] {
                sources.push(Source {
                    retention: Retention::new(feed.stream.clone(), feed.joins.clone()),
                    lost_read: Mutex::default(),
                    has_joined: false.into(),
                    surveyed_at: 0.into(),
                    feed,
                    origin: origin.clone(),
                    guards,
                    letter_guards: format!("{}:dead", own("ack")),
                    acks: Mutex::default(),
                });
            }
        }
        // What a failover takes back of a move is done again, so none needs to wait for replicas.
        let mut context = context.clone();
        context.replicas = 0;
        Ok(Self {
            meters: Meters::new(context.namespace().untagged(), outbox, name, sources.len()),
            is_everywhere: context.namespace().is_everywhere(outbox),
            reader: Owner::reader(fastrand::u16(..READER_NUMBERS)),
            inbox: Inbox::default(),
            jobs: Jobs::default(),
            renewing: RwLock::default(),
            background: Mutex::default(),
            topic: context.state(|| ConsumerTopic(context.new_topic(0, "_consumer"))),
            context,
            sources,
        })
    }

    pub fn streams(&self) -> &dyn Streams {
        self.context.kernel.backend.streams().expect("that was checked when the group was made")
    }

    /// Keeps the store's backend open. It fails if the store is closed, unless that still waits for an
    /// earlier result of this method, as it does for the jobs of [`Consumer::run`](super::Consumer::run).
    pub fn background(&self) -> Result<Arc<Background>> {
        let mut shared = self.background.lock();
        let background = match shared.upgrade() {
            Some(background) => background,
            None => Arc::new(self.context.kernel.background()?),
        };
        *shared = Arc::downgrade(&background);
        Ok(background)
    }

    pub fn outbox_sources(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().filter(|source| !source.is_replay())
    }

    /// Asks the backend about `key` until it answers or the deadline passes.
    pub async fn ask<T, F: Future<Output = Result<T>>>(
        &self,
        key: &Key,
        ask: impl FnMut() -> F,
    ) -> Result<T> {
        Call::begin(&self.context, &self.topic.0, "consume", key.clone())?.query(ask).await
    }

    pub async fn create(&self) -> Result<()> {
        let create = async |source: &Source| {
            self.ask(&source.feed.stream, || self.survey_as_member(source, 1)).await
        };
        try_join_all(self.outbox_sources().map(create)).await.map(drop)
    }

    /// Surveys a stream, and creates the group if that is missing.
    pub async fn survey_as_member(&self, source: &Source, sample: usize) -> Result<Survey> {
        let had_joined = source.has_joined.load(Ordering::Relaxed);
        let survey = self.streams().survey(&source.feed, sample).await?;
        if survey.given.is_none() {
            if let Some(first) = self.first_entry(source).await?.filter(|it| !is_message(it)) {
                return Err(not_an_outbox(source, &first));
            }
            self.streams().create_group(&source.feed, had_joined).await?;
        }
        source.has_joined.store(true, Ordering::Relaxed);
        source.surveyed_at.store(survey.millis, Ordering::Relaxed);
        Ok(survey)
    }

    /// Fails if neither end of the stream is a message. Another program may have begun to write the
    /// stream after the group was created, whereas a stray entry among messages must stop nothing.
    pub async fn refuse_other_stream(&self, source: &Source) -> Result<()> {
        let last = self.streams().last_entry(&source.origin).await?;
        match self.first_entry(source).await?.zip(last) {
            Some((first, last))
                if !source.is_replay() && !is_message(&first) && !is_message(&last) =>
            {
                Err(not_an_outbox(source, &first))
            }
            _ => Ok(()),
        }
    }

    async fn first_entry(&self, source: &Source) -> Result<Option<Entry>> {
        if source.is_replay() {
            return Ok(None);
        }
        let start = Mark { stream: source.origin.clone(), after: EntryId::default() };
        Ok(self.streams().entries(&start, 1).await?.pop())
    }

    /// Creates the group in a task, through any outage. The store trims none of the outbox until then,
    /// or a group that is read first would remove what this one has yet to see.
    pub fn create_soon(self: Arc<Self>) -> Option<JoinHandle<()>> {
        let runtime = Handle::try_current().ok()?;
        let joining = self.context.begin_join(&self.sources[0].origin);
        Some(runtime.spawn(async move {
            while self.create().await.is_err_and(|error| passes(&error)) && !self.inbox.is_closed()
            {
                sleep(JOIN_PAUSE).await;
            }
            drop(joining);
        }))
    }

    /// Says how many entries it has removed.
    pub async fn trim(&self, source: &Source) -> Result<u64> {
        match source.is_replay() {
            // No other group will ever read these.
            true => source.retention.trim_all(self.streams()).await,
            false if self.context.is_joining(&self.sources[0].origin) => Ok(0),
            false => source.retention.trim(self.streams()).await,
        }
    }

    pub async fn delete(&self) -> Result<()> {
        for source @ Source { feed, retention, .. } in self.outbox_sources() {
            // Nobody trims a stream that has no group, so the last group takes its entries along.
            if self.survey(source).await?.groups == 1 {
                self.ask(&feed.stream, || retention.trim_all(self.streams())).await?;
            }
            self.ask(&feed.stream, || self.streams().delete_group(feed)).await?;
            self.ask(&feed.stream, || self.trim(source)).await?;
        }
        Ok(())
    }

    /// The entries of a source that this member has read and is not finished with.
    pub fn in_hand(&self, source: usize) -> HashSet<EntryId> {
        self.inbox.ids(source).into_iter().chain(self.jobs.ids(source)).collect()
    }

    /// Stops reading. Jobs that are under way go on.
    pub fn close(&self) {
        self.inbox.close();
        self.jobs.close();
    }

    pub async fn survey(&self, Source { feed, .. }: &Source) -> Result<Survey> {
        self.ask(&feed.stream, || self.streams().survey(feed, 1)).await
    }

    /// Commits `moves`, and says whether what they take was still there.
    pub async fn try_move(&self, operation: &'static str, mut moves: Vec<Move>) -> Result<bool> {
        let key = moves[0].take.from.clone();
        match Call::begin(&self.context, &self.topic.0, operation, key)?.run(&mut moves).await {
            Err(error) if error.kind() == ErrorKind::AlreadyAcknowledged => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Counts an error that goes to the caller and has not come through a [`Call`], which counts its own.
    pub fn counting<T>(&self, result: Result<T>) -> Result<T> {
        self.context.counting(&self.topic.0, result)
    }

    /// Has `next` give `error`, unless it is of a kind that passes by itself.
    pub fn report(&self, error: &Error) {
        if !passes(error) {
            self.inbox.fail(error.clone());
        }
    }
}

pub(super) fn is_message(entry: &Entry) -> bool {
    entry.get(MESSAGE_FIELD).is_some()
}

fn not_an_outbox(source: &Source, entry: &Entry) -> Error {
    let message = format!(
        "the stream seems to be another program's, since its entry {} has no field `{}`: give the \
         outbox another name or the store a namespace, or delete that entry if it is a stray",
        entry.id, MESSAGE_FIELD
    );
    Error::at(&source.origin, ErrorKind::Unreadable, message)
}

/// Whether trying again may get past `error`.
pub(super) fn passes(error: &Error) -> bool {
    use ErrorKind::{Conflict, OutcomeUnknown, Overloaded, Timeout, Unavailable};
    matches!(error.kind(), Unavailable | Timeout | OutcomeUnknown | Overloaded | Conflict)
}
