//! One call of the API, from its admission to its end.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::time::Instant;
use tracing::Span;

use super::info::Enclosure;
use super::retry::History;
use super::{CallInfo, Caller, Client, Standing, Timer, Topic};
use crate::kernel::{Footing, Joined, KeyId, Keys, Tick};
use crate::model::{CallStats, Error, ErrorKind, Key, Result};

pub(crate) struct Call<'a> {
    pub client: &'a Client,
    pub topic: &'a Topic,
    /// The key that errors name.
    pub key: Key,
    pub info: CallInfo,
    /// The keys of the latest attempt, sorted by id.
    pub pinned: SmallVec<[Pinned; 1]>,
    pub progress: Progress,
    pub stats: CallStats,
    pub timer: Timer,
    pub failure: Option<ErrorKind>,
    pub span: Span,
}

/// Where a call is in its loop.
#[derive(Default)]
pub(crate) struct Progress {
    pub history: History,
    /// What it has taken for the present attempt.
    pub standing: Standing,
    /// Whether its turn must be renewed while its closure runs.
    pub renews: bool,
    pub needs: Footing,
    /// Whether its latest proposal had checks that no other call shares.
    pub has_own_checks: bool,
    /// Present while it waits for a group.
    pub joined: Option<Joined>,
    /// The failure to name if the deadline passes.
    pub cause: Option<Error>,
}

/// A key that a call has pinned, so that what is known of it lasts from one attempt to the next.
#[derive(Clone, Copy)]
pub(crate) struct Pinned {
    pub id: KeyId,
    /// The state that the latest attempt saw.
    pub seen: Tick,
    /// Whether an attempt has written it, or has seen it change. Only such keys are worth queuing for.
    pub is_contended: bool,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn begin(
        client: &'a Client,
        topic: &'a Topic,
        operation: &'static str,
        key: Key,
    ) -> Result<Self> {
        let (started, enclosure) = (Instant::now(), Enclosure::current());
        let id = client.kernel.with(|state| state.admit_call())?;
        let deadline = started + client.policy.deadline;
        let span = topic.span(operation, &key);
        Ok(Self {
            client,
            topic,
            key,
            info: CallInfo {
                id,
                started,
                deadline,
                awaits: false,
                is_transaction: false,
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
    pub fn caller(&self) -> Caller<'_> {
        Caller::new(self.client, &self.info, &self.key)
    }

    /// Moves the call to the keys that a transaction's attempt has pinned and viewed.
    pub fn move_to(&mut self, key: Key, ids: impl Iterator<Item = KeyId>) {
        let earlier =
            |id| self.pinned.binary_search_by_key(&id, |it| it.id).map(|at| self.pinned[at]);
        let mut pinned: SmallVec<[Pinned; 1]> =
            ids.map(|id| earlier(id).unwrap_or(Pinned::new(id))).collect();
        pinned.sort_unstable_by_key(|it| it.id);
        self.client.kernel.with(|state| {
            pinned.iter().for_each(|it| state.keys.merger.pin_again(it.id));
            for Pinned { id, .. } in &self.pinned {
                if pinned.binary_search_by_key(id, |it| it.id).is_err() {
                    state.keys.unlock(*id, self.info.id);
                }
                state.keys.unpin(*id);
            }
        });
        if self.key.as_str().is_empty() && !self.span.is_disabled() {
            self.span.record("key", key.abridged().to_string());
        }
        (self.key, self.pinned) = (key, pinned);
    }

    pub fn contended_keys(&self) -> SmallVec<[KeyId; 2]> {
        self.pinned.iter().filter(|it| it.is_contended).map(|it| it.id).collect()
    }

    #[inline]
    pub fn unlock(&self, keys: &mut Keys) {
        self.pinned.iter().for_each(|it| keys.unlock(it.id, self.info.id));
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
        self.client.kernel.with(|state| {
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
