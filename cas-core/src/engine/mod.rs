//! What the calls of one store share. It knows no entity type, and holds no user's value.
//!
//! | Module | Decides | Bears on |
//! |---|---|---|
//! | [`merge`] | which proposals share a commit, and what its outcome means for them | safety |
//! | [`fairness`] | which call goes next on a key, here and among stores | progress |
//! | [`dispatch`] | which requests share a round trip | speed |
//! | [`recent`] | which reads can be skipped | speed |
//! | [`follower`] | when a watched key is read again | watches |

mod background;
mod dispatch;
mod fairness;
mod follower;
mod merge;
mod recent;
mod signal;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};

use crate::backend::Backend;
use crate::model::{CallStats, Error, ErrorKind, Result, Settings, Stats};
pub(crate) use background::Background;
use dispatch::Dispatcher;
pub(crate) use dispatch::{IncrementJob, Incremented, TurnJob};
pub(crate) use fairness::{Keys, Lock, Manner, Obstacle, Run, Waiter};
use follower::Followers;
pub(crate) use follower::{Subscription, is_no_news, polling_pause};
pub(crate) use merge::{
    Edit, Footing, Guess, Joined, KeyId, Need, NotJoined, Proposal, Tick, View,
};
use signal::Wakeups;
pub(crate) use signal::{Objected, Setback, Signal};

pub(crate) struct Engine {
    pub backend: Box<dyn Backend>,
    /// One lock, because a transaction spans keys. It is held for bookkeeping only: never across a
    /// closure, a codec, an await or a wake-up. Records are shared, so none is copied under it.
    state: Mutex<State>,
    batch_ended: Notify,
    /// Each [`Background`] has a receiver.
    closing: watch::Sender<bool>,
    followers: Followers,
}

pub(crate) struct State {
    pub keys: Keys,
    pub dispatcher: Dispatcher,
    calls: usize,
    max_calls: usize,
    is_closed: bool,
    /// By topic. Each call adds its part as it ends, under the lock that it takes then anyway.
    stats: Vec<Stats>,
}

impl Engine {
    pub fn new(backend: Box<dyn Backend>, settings: &Settings) -> Self {
        let state = State {
            keys: Keys::new(settings.recent_records),
            dispatcher: Dispatcher::default(),
            calls: 0,
            max_calls: settings.max_waiting_calls,
            is_closed: false,
            stats: Vec::new(),
        };
        let closing = watch::Sender::default();
        Self {
            backend,
            state: Mutex::new(state),
            batch_ended: Notify::new(),
            closing,
            followers: Followers::default(),
        }
    }

    /// Runs `operation` on the state, then starts the work and wakes the calls that it made ready.
    #[inline]
    pub fn with<R>(self: &Arc<Self>, operation: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = operation(&mut state);
        if state.keys.has_news() || state.dispatcher.has_news() {
            drop(self.unlock(state));
        }
        result
    }

    /// Like [`with`](Self::with), for new work.
    #[inline]
    pub fn while_open<R>(self: &Arc<Self>, operation: impl FnOnce(&mut State) -> R) -> Result<R> {
        self.with(|state| state.ensure_open().map(|()| operation(state)))
    }

    /// Starts the work that is ready. The calls that are ready wake when the result is dropped.
    fn unlock(self: &Arc<Self>, mut state: MutexGuard<'_, State>) -> Wakeups {
        let State { keys, dispatcher, .. } = &mut *state;
        let batches = dispatcher.due_batches(keys, &*self.backend);
        let home = dispatcher.own_runtime();
        let needs_sweeper = keys.queues.hire_sweeper();
        let (wakeups, _evicted) = (keys.take_wakeups(), mem::take(&mut keys.merger.recent.evicted));
        drop(state);
        batches.into_iter().for_each(|batch| batch.start(self, home.as_ref()));
        if needs_sweeper {
            fairness::start_sweeper(self, home.as_ref());
        }
        wakeups
    }

    pub fn stats(&self, topic: usize) -> Stats {
        self.state.lock().stats.get(topic).copied().unwrap_or_default()
    }

    pub fn count_error(&self, topic: usize, kind: ErrorKind) {
        self.state.lock().stats_of(topic).errors.add(kind, 1);
    }

    pub fn total_stats(&self) -> Stats {
        self.state.lock().stats.iter().copied().sum()
    }

    /// Refuses new work, finishes what was accepted, and gives up this store's turns.
    pub async fn close(self: &Arc<Self>, patience: Duration) {
        self.state.lock().is_closed = true;
        self.followers.refresh_all();
        self.finish_background(patience).await;
        self.drain().await;
        self.with(|state| state.keys.release_every_turn());
        self.drain().await;
        self.state.lock().dispatcher.stop();
        self.backend.close().await;
    }

    async fn drain(self: &Arc<Self>) {
        loop {
            let batch_ended = self.batch_ended.notified();
            // A task that was cancelled may have left work that nobody has started.
            self.with(|_| ());
            if self.state.lock().dispatcher.is_idle() {
                return;
            }
            batch_ended.await;
        }
    }
}

impl State {
    #[inline]
    pub fn ensure_open(&self) -> Result<()> {
        match self.is_closed {
            true => Err(Error::new(ErrorKind::Closed, "the store is closed")),
            false => Ok(()),
        }
    }

    /// Counts a new call, and gives the tick that names it.
    #[inline]
    pub fn admit_call(&mut self) -> Result<Tick> {
        self.ensure_open()?;
        if self.calls >= self.max_calls {
            let message = format!("{} calls are waiting already (`max_waiting_calls`)", self.calls);
            return Err(Error::new(ErrorKind::Overloaded, message));
        }
        self.meet_caller();
        self.calls += 1;
        Ok(self.keys.merger.tick())
    }

    #[inline]
    pub fn end_call(&mut self, topic: usize, stats: &CallStats) {
        self.calls -= 1;
        self.stats_of(topic).add_call(stats);
    }

    #[inline]
    fn stats_of(&mut self, topic: usize) -> &mut Stats {
        if self.stats.len() <= topic {
            self.stats.resize(topic + 1, Stats::default());
        }
        &mut self.stats[topic]
    }
}
