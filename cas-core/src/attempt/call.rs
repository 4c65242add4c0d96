//! One call of the API, from its admission to its end.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::time::Instant;
use tracing::Span;

use super::caller::{Caller, Ticket};
use super::commit::Progress;
use super::nesting::Enclosure;
use super::report::{Timer, span_of};
use super::{Context, Topic};
use crate::engine::{KeyId, Keys, Tick};
use crate::model::{CallStats, ErrorKind, Key, Result};

pub(crate) struct Call<'a> {
    pub(super) context: &'a Context,
    pub(super) topic: &'a Topic,
    /// The key that errors name.
    pub(super) key: Key,
    pub(super) ticket: Ticket,
    /// The keys of the latest attempt, sorted by id.
    pub(super) pinned: SmallVec<[Pinned; 1]>,
    pub(super) progress: Progress,
    pub(super) stats: CallStats,
    pub(super) timer: Timer,
    pub(super) failure: Option<ErrorKind>,
    pub(super) span: Span,
}

/// A key that a call has pinned, so that what is known of it lasts from one attempt to the next.
#[derive(Clone, Copy)]
pub(super) struct Pinned {
    pub id: KeyId,
    /// The state that the latest attempt saw.
    pub seen: Tick,
    /// Whether an attempt has written it, or has seen it change. Only such keys are worth queuing for.
    pub is_contended: bool,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn begin(
        context: &'a Context,
        topic: &'a Topic,
        operation: &'static str,
        key: Key,
    ) -> Result<Self> {
        let (started, enclosure) = (Instant::now(), Enclosure::current());
        let id = context.engine.with(|state| state.admit_call())?;
        let deadline = started + context.policy.deadline;
        let span = span_of(operation, topic, &key);
        Ok(Self {
            context,
            topic,
            key,
            ticket: Ticket {
                id,
                started,
                deadline,
                awaits: false,
                is_transaction: false,
                has_request_key: false,
                enclosure,
                queued: (!span.is_disabled()).then(Arc::default),
            },
            pinned: SmallVec::new(),
            progress: Progress::default(),
            stats: CallStats::default(),
            timer: Timer::None,
            failure: None,
            span,
        })
    }

    #[inline]
    pub fn key(&self) -> &Key {
        &self.key
    }

    #[inline]
    pub(super) fn caller(&self) -> Caller<'_> {
        Caller::new(self.context, &self.ticket, &self.key)
    }

    /// Moves the call to the keys that a transaction's attempt has pinned and viewed.
    pub(super) fn move_to(&mut self, key: Key, ids: impl Iterator<Item = KeyId>) {
        let earlier =
            |id| self.pinned.binary_search_by_key(&id, |it| it.id).map(|at| self.pinned[at]);
        let mut pinned: SmallVec<[Pinned; 1]> =
            ids.map(|id| earlier(id).unwrap_or(Pinned::new(id))).collect();
        pinned.sort_unstable_by_key(|it| it.id);
        self.context.engine.with(|state| {
            pinned.iter().for_each(|it| state.keys.merger.pin_again(it.id));
            for Pinned { id, .. } in &self.pinned {
                if pinned.binary_search_by_key(id, |it| it.id).is_err() {
                    state.keys.unlock(*id, self.ticket.id);
                }
                state.keys.unpin(*id);
            }
        });
        if self.key.as_str().is_empty() && !self.span.is_disabled() {
            self.span.record("key", key.abridged().to_string());
        }
        (self.key, self.pinned) = (key, pinned);
    }

    pub(super) fn contended_keys(&self) -> SmallVec<[KeyId; 2]> {
        self.pinned.iter().filter(|it| it.is_contended).map(|it| it.id).collect()
    }

    #[inline]
    pub(super) fn unlock(&self, keys: &mut Keys) {
        self.pinned.iter().for_each(|it| keys.unlock(it.id, self.ticket.id));
    }
}

impl Pinned {
    #[inline]
    pub fn new(id: KeyId) -> Self {
        Self { id, seen: 0, is_contended: false }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.context.engine.with(|state| {
            if let Some(joined) = &self.progress.joined {
                state.keys.merger.withdraw(joined);
            }
            self.unlock(&mut state.keys);
            self.pinned.iter().for_each(|it| state.keys.unpin(it.id));
            state.end_call(self.topic.index, &self.stats);
        });
        self.report();
    }
}
