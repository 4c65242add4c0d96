//! What the calls of one store share.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, SetOnce, watch};
use tokio::time::Instant;

use super::batch::Dispatcher;
use super::signal::Wakeups;
use super::{Keys, Tick};
use crate::backend::{Backend, TurnId};
use crate::model::{CallStats, Error, ErrorKind, Result, Settings, Stats};

pub(crate) struct Kernel {
    pub backend: Box<dyn Backend>,
    pub settings: Settings,
    /// One lock, because a transaction spans keys. It is held for bookkeeping only: never across a
    /// closure, a codec, an await or a wake-up. Records are shared, so none is copied under it.
    pub(super) state: Mutex<State>,
    pub(super) batch_ended: Notify,
    /// Each [`Background`] has a receiver.
    pub(super) closing: watch::Sender<bool>,
    /// Set once the store takes no new work.
    pub closed: SetOnce<()>,
    /// Keeps this store's turn ids apart from those of others.
    turn_seed: u64,
    /// Keeps a badly contended store from flooding the log.
    quiet_until: Mutex<Instant>,
}

pub(crate) struct State {
    pub keys: Keys,
    pub dispatcher: Dispatcher,
    pub(super) calls: usize,
    max_calls: usize,
    /// The least time that a batch has taken, which shows how far away the backend is.
    pub(super) quickest_round_trip: Duration,
    is_closed: bool,
    /// By topic. Each call adds its part as it ends, under the lock that it takes then anyway.
    stats: Vec<Stats>,
}

impl Kernel {
    pub fn new(backend: Box<dyn Backend>, settings: Settings) -> Self {
        let state = State {
            keys: Keys::new(settings.recent_records),
            dispatcher: Dispatcher::default(),
            calls: 0,
            max_calls: settings.max_waiting_calls,
            quickest_round_trip: Duration::MAX,
            is_closed: false,
            stats: Vec::new(),
        };
        let closing = watch::Sender::default();
        Self {
            backend,
            state: Mutex::new(state),
            batch_ended: Notify::new(),
            closing,
            closed: SetOnce::new(),
            settings,
            turn_seed: rand::random(),
            quiet_until: Mutex::new(Instant::now()),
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
    pub(super) fn unlock(self: &Arc<Self>, mut state: MutexGuard<'_, State>) -> Wakeups {
        let State { keys, dispatcher, .. } = &mut *state;
        let batches = dispatcher.due_batches(keys, &*self.backend);
        let home = dispatcher.own_runtime();
        let needs_sweeper = keys.queues.hire_sweeper();
        let (wakeups, _evicted) = (keys.take_wakeups(), mem::take(&mut keys.merger.recent.evicted));
        drop(state);
        batches.into_iter().for_each(|batch| self.start_batch(batch, home.as_ref()));
        if needs_sweeper {
            self.start_sweeper(home.as_ref());
        }
        wakeups
    }

    /// The id under which `call` claims turns.
    pub(super) fn turn_id(&self, call: Tick) -> TurnId {
        TurnId::from_bits(self.turn_seed.wrapping_add(call))
    }

    /// Says yes once a second at most.
    pub fn may_warn(&self) -> bool {
        let (mut quiet_until, now) = (self.quiet_until.lock(), Instant::now());
        let is_due = now >= *quiet_until;
        if is_due {
            *quiet_until = now + Duration::from_secs(1);
        }
        is_due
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
        let _ = self.closed.set(());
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
