//! One stream that a group reads, and what this member remembers about it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use tokio::runtime;
use tokio::sync::SetOnce;
use tokio::time::Instant;

use super::trace::Trace;
use crate::backend::Feed;
use crate::model::{EntryId, Error, Key, Result};
use crate::outbox::retention::Retention;
use crate::outbox::take::{Item, Take};

/// One stream that the group reads.
pub(super) struct Source {
    pub feed: Feed,
    /// The outbox's stream, where the messages were published.
    pub origin: Key,
    /// What the guards of the group's entries begin with.
    pub guards: Key,
    /// The same for its dead letters.
    pub letter_guards: String,
    pub acks: Mutex<AckQueue>,
    pub retention: Retention,
    pub lost_read: Mutex<Option<LostRead>>,
    /// Whether this member has seen its group on the stream. If that is missing later, it was lost.
    pub has_joined: AtomicBool,
    /// The backend's time at the latest survey, in milliseconds.
    pub surveyed_at: AtomicU64,
}

/// The acknowledgements that have not been sent yet.
#[derive(Default)]
pub(super) struct AckQueue {
    pub ids: Vec<EntryId>,
    /// The same messages, as they would be found among the dead letters.
    pub traces: Vec<Trace>,
    /// Receives the result of the next batch. It is present if somebody waits for `ids`, or just for
    /// the acknowledgements before them.
    pub outcome: Option<Arc<SetOnce<Result<()>>>>,
    /// Where a task is emptying the queue. A caller on another runtime does not rely on that one.
    pub sender: Option<runtime::Id>,
    /// Why a batch failed that nobody waited for.
    pub failure: Option<Error>,
}

/// A request for first deliveries that has failed, though the backend may have carried it out.
#[derive(Clone, Copy)]
pub(super) struct LostRead {
    /// The least id that it can have given.
    pub from: EntryId,
    pub count: usize,
    pub sent: Instant,
}

impl Source {
    pub fn is_replay(&self) -> bool {
        self.feed.stream != self.origin
    }

    /// The acknowledgement of the entry `id`, for a commit.
    pub fn acknowledgement(&self, id: EntryId) -> Take {
        let item = Item::Pending { group: Arc::clone(&self.feed.group), id };
        let guard = format!("{}:{id}", self.guards);
        Take { from: self.feed.stream.clone(), item, token: guard.as_str().into() }
    }

    /// The removal of the dead letter `id`, for a commit.
    pub fn removal(&self, id: EntryId) -> Take {
        let token = format!("{}:{id}", self.letter_guards).as_str().into();
        let from = self.feed.dead_letters().clone();
        Take { from, item: Item::Entry(id), token }
    }
}
