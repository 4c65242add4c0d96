//! What the parts of one consumer share, and the commits by which they move messages.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::acks::Acks;
use super::backlog::Meters;
use super::delivery::FIRST_ID;
use super::inbox::Inbox;
use crate::attempt::{Call, Context};
use crate::backend::{Delayed, Effect, Feed, Forward, Item, Message, Streams, Survey, Take};
use crate::entity::codec;
use crate::model::{EntryId, Error, ErrorKind, Key, Result};

const JOIN_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Group {
    pub context: Context,
    /// For each partition, the outbox's stream and then that of the group's replays.
    pub sources: Vec<Source>,
    /// Whether the outbox has a stream in each partition.
    pub is_everywhere: bool,
    pub inbox: Inbox,
    pub meters: Meters,
}

/// One stream that the group reads.
pub(super) struct Source {
    pub feed: Feed,
    /// The outbox's stream, where the messages were published.
    pub origin: Key,
    /// What the guards of the group's entries begin with.
    pub guards: Key,
    pub acks: Acks,
}

impl Group {
    pub fn new(context: &Context, outbox: &str, name: &str) -> Result<Self> {
        let first = context.address(Message { stream: outbox.into(), body: Vec::new() })?.stream;
        let Some(segment) = codec::escape_text(name).filter(|_| !name.is_empty()) else {
            let message = "the name of a group cannot be empty, or too long for a key";
            return Err(Error::at(&first, ErrorKind::InvalidInput, message));
        };
        if context.engine.backend.streams().is_none() {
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
                dead_letters: own("dead"),
                replays: own("replays"),
            };
            let replays = Feed { stream: feed.replays.clone(), ..feed.clone() };
            for (feed, guards) in [(feed, own("ack")), (replays, own("ack-replay"))] {
                sources.push(Source {
                    feed,
                    origin: origin.clone(),
                    guards,
                    acks: Acks::default(),
                });
            }
        }
        // What a failover takes back of a move is done again, so none needs to wait for replicas.
        let mut context = context.clone();
        context.replicas = 0;
        Ok(Self {
            meters: Meters::new(context.namespace().untagged(), outbox, name, sources.len()),
            is_everywhere: context.namespace().is_everywhere(outbox),
            inbox: Inbox::default(),
            context,
            sources,
        })
    }

    pub fn streams(&self) -> &dyn Streams {
        self.context.engine.backend.streams().expect("that was checked when the group was made")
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
        let context = &self.context;
        Call::begin(context, context.catalog.consumers(), "consume", key.clone())?.query(ask).await
    }

    pub async fn create(&self) -> Result<()> {
        let create = async |Source { feed, .. }: &Source| {
            self.ask(&feed.stream, || self.streams().create_group(feed)).await
        };
        try_join_all(self.outbox_sources().map(create)).await.map(drop)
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
        if self.context.is_joining(&self.sources[0].origin) {
            return Ok(0);
        }
        self.streams().trim(&source.feed.stream).await
    }

    pub async fn delete(&self) -> Result<()> {
        for source @ Source { feed, .. } in self.outbox_sources() {
            self.ask(&feed.stream, || self.streams().delete_group(feed)).await?;
            self.ask(&feed.stream, || self.trim(source)).await?;
        }
        Ok(())
    }

    pub async fn survey(&self, Source { feed, .. }: &Source) -> Result<Survey> {
        self.ask(&feed.stream, || self.streams().survey(feed, 1)).await
    }

    /// Moves messages from the schedule to the stream. Another consumer may be first, and move all.
    pub async fn release(&self, feed: &Feed, messages: Vec<Delayed>) -> Result<bool> {
        let guards = self.context.companion_of(&feed.stream, "release");
        let mut effects = Vec::with_capacity(2 * messages.len());
        for message in messages {
            let (token, body) = message.token_and_body();
            let guard = format!("{guards}:{}", token.escape_ascii());
            let fields = [(Message::FIELD, body), (FIRST_ID, token)];
            let fields = fields.map(|(name, value)| (name.into(), value.into())).into();
            effects
                .push(Effect::Forward(Box::new(Forward { stream: feed.stream.clone(), fields })));
            let (from, item) = (feed.schedule.clone(), Item::Delayed(message));
            effects.push(Effect::Take(Box::new(Take { from, item, guard: guard.as_str().into() })));
        }
        self.try_move("release", effects).await
    }

    /// Commits `effects`, and says whether what they take was still there.
    pub async fn try_move(&self, operation: &'static str, effects: Vec<Effect>) -> Result<bool> {
        match self.context.commit_effects(operation, effects).await {
            Err(error) if error.kind() == ErrorKind::AlreadyAcknowledged => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// Has `next` give `error`, unless it is of a kind that passes by itself.
    pub fn report(&self, error: &Error) {
        if !passes(error) {
            self.inbox.fail(error.clone());
        }
    }
}

impl Source {
    pub fn is_replay(&self) -> bool {
        self.feed.stream != self.origin
    }

    /// The acknowledgement of the entry `id`, for a commit.
    pub fn acknowledgement(&self, id: EntryId) -> Take {
        let item = Item::Pending { group: Arc::clone(&self.feed.group), id };
        let guard = format!("{}:{id}", self.guards);
        Take { from: self.feed.stream.clone(), item, guard: guard.as_str().into() }
    }
}

/// Whether trying again may get past `error`.
pub(super) fn passes(error: &Error) -> bool {
    use ErrorKind::{Conflict, OutcomeUnknown, Overloaded, Timeout, Unavailable};
    matches!(error.kind(), Unavailable | Timeout | OutcomeUnknown | Overloaded | Conflict)
}
