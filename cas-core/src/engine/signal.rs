//! Telling many waiting calls one thing, cheaply.

use std::mem;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use slab::Slab;
use tokio::runtime::{self, Handle};
use tokio::task::yield_now;
use tokio::time::{Instant, Sleep, sleep_until};

use super::alarm::{Alarm, Sleeper};
use super::head::Event;

/// A crowd this large is woken by a task, which lets the commit behind theirs leave first.
const RELAYED_FROM: usize = 12;
/// A crowd this large takes about a round trip to run, and is woken in halves.
const HALVED_FROM: usize = 96;

/// Tells any number of waiting calls one thing, once.
#[derive(Clone, Default)]
pub(super) struct Signal(Arc<Shared>);

#[derive(Default)]
struct Shared {
    event: OnceLock<Event>,
    home: OnceLock<Home>,
    listeners: Mutex<Listeners>,
}

/// The runtime of a signal's first listener. Nobody may be driving it, so listeners on any other
/// depend on none of its tasks.
#[derive(Clone, Copy)]
struct Home {
    runtime: runtime::Id,
    /// When the store's alarm rings for the signal, if it does.
    alarm: Option<Instant>,
}

#[derive(Default)]
struct Listeners {
    /// Most signals have one listener, which then costs no allocation.
    first: Option<Waker>,
    others: Slab<Waker>,
    alarm_has_rung: bool,
    /// Whether any has listened from another runtime than the first did.
    mixed: bool,
}

/// Where among the listeners a waker is.
#[derive(Clone, Copy)]
enum Seat {
    First,
    Other(usize),
}

impl Signal {
    /// The signal in `slot`, which is made on first use.
    pub fn listen(slot: &mut Option<Self>) -> Self {
        slot.get_or_insert_default().clone()
    }

    /// Each signal is taken out of the ledger as it is given, so this happens once.
    pub fn give(&self, event: Event) {
        let given = self.0.event.set(event);
        debug_assert!(given.is_ok());
        let Listeners { first, mut others, mixed, .. } = mem::take(&mut *self.0.listeners.lock());
        let is_home = |here: &Handle| self.0.home.get().is_some_and(|it| it.runtime == here.id());
        let wakers = first.into_iter().chain(others.drain());
        if wakers.size_hint().0 >= RELAYED_FROM
            && !mixed
            && let Some(runtime) = Handle::try_current().ok().filter(is_home)
        {
            runtime.spawn(Relay(wakers.collect()).run());
        } else {
            wakers.for_each(Waker::wake);
        }
    }

    #[cfg(test)]
    pub fn event(&self) -> Option<&Event> {
        self.0.event.get()
    }

    /// Whether anybody but its holder still has this signal.
    pub fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// The event, unless `until` comes first.
    pub fn wait<'a>(&'a self, alarm: &'a Arc<Alarm>, until: Instant) -> Waiting<'a> {
        Waiting { shared: &self.0, alarm, until, seat: None, timer: None }
    }
}

/// The alarm has rung, and those who still wait must set timers of their own.
impl Sleeper for Shared {
    fn rouse(&self) {
        let mut listeners = self.listeners.lock();
        listeners.alarm_has_rung = true;
        let others = listeners.others.iter().map(|(_, waker)| waker);
        let wakers: Vec<Waker> = listeners.first.iter().chain(others).cloned().collect();
        drop(listeners);
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Listeners {
    fn sit(&mut self, waker: Waker) -> Seat {
        if self.first.is_some() {
            return Seat::Other(self.others.insert(waker));
        }
        self.first = Some(waker);
        Seat::First
    }

    fn leave(&mut self, seat: Seat) -> Option<Waker> {
        match seat {
            Seat::First => self.first.take(),
            Seat::Other(place) => self.others.try_remove(place),
        }
    }
}

/// The future of [`Signal::wait`].
pub(super) struct Waiting<'a> {
    shared: &'a Arc<Shared>,
    alarm: &'a Arc<Alarm>,
    until: Instant,
    seat: Option<Seat>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl<'a> Future for Waiting<'a> {
    type Output = Option<&'a Event>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (shared, until) = (self.shared, self.until);
        if let Some(event) = shared.event.get() {
            return Poll::Ready(Some(event));
        }
        let here = Handle::current();
        let home = shared.home.get_or_init(|| Home {
            runtime: here.id(),
            alarm: self.alarm.watch(&here, Arc::downgrade(shared) as _),
        });
        let mut listeners = shared.listeners.lock();
        // It may have been given, and the listeners taken, while this waited for the lock.
        if let Some(event) = shared.event.get() {
            return Poll::Ready(Some(event));
        }
        let _earlier = self.seat.and_then(|seat| listeners.leave(seat));
        self.seat = Some(listeners.sit(context.waker().clone()));
        listeners.mixed |= home.runtime != here.id();
        let rings_in_time = home.alarm.is_some_and(|at| at <= until)
            && !listeners.mixed
            && !listeners.alarm_has_rung;
        drop(listeners);
        if rings_in_time {
            return Poll::Pending;
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(until)));
        timer.as_mut().poll(context).map(|()| None)
    }
}

impl Drop for Waiting<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(seat) = self.seat.filter(|_| self.shared.event.get().is_none()) {
            // Dropping a waker can drop its task, so that comes after the lock.
            let _waker = self.shared.listeners.lock().leave(seat);
        }
    }
}

/// Wakes a crowd. Being dropped wakes the rest, so that happens even if its runtime shuts down.
struct Relay(Vec<Waker>);

impl Relay {
    /// Woken all at once, a crowd would fill one commit and then sit out its round trip together. In
    /// parts, with time between them for a commit to leave, one part runs while another is in flight.
    async fn run(mut self) {
        yield_now().await;
        if self.0.len() >= HALVED_FROM {
            self.0.drain(..self.0.len() / 2).for_each(Waker::wake);
            yield_now().await;
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.0.drain(..).for_each(Waker::wake);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;
    use tokio::runtime::{Builder, Runtime};
    use tokio::task::JoinSet;
    use tokio::time::timeout;

    use super::*;

    /// When each waiter returned, in milliseconds, and whether it had the event.
    async fn crowd(deadlines: &[u64], event_at: u64) -> Vec<(u128, bool)> {
        let (signal, alarm, start) = (Signal::default(), Arc::<Alarm>::default(), Instant::now());
        let mut waiters = JoinSet::new();
        for &deadline in deadlines {
            let (signal, alarm) = (signal.clone(), Arc::clone(&alarm));
            waiters.spawn(async move {
                let told = signal.wait(&alarm, start + Duration::from_millis(deadline)).await;
                (start.elapsed().as_millis(), told.is_some())
            });
        }
        tokio::time::sleep(Duration::from_millis(event_at)).await;
        signal.give(Ok(()).into());
        waiters.join_all().await
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_is_told_at_once_before_or_after_the_alarm() {
        for size in [1, 2, 20, 200] {
            assert_eq!(crowd(&vec![1000; size], 7).await, vec![(7, true); size]);
            assert_eq!(crowd(&vec![1000; size], 300).await, vec![(300, true); size]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn each_in_a_crowd_returns_by_its_own_deadline() {
        let returns = crowd(&[[400; 10], [30; 10], [200; 10]].concat(), 500).await;
        assert_eq!(returns, [[(30, false); 10], [(200, false); 10], [(400, false); 10]].concat());
    }

    #[tokio::test(start_paused = true)]
    async fn waits_that_are_polled_again_or_given_up_leave_no_waker_behind() {
        let (signal, alarm) = (Signal::default(), Arc::default());
        let until = Instant::now() + Duration::from_secs(1);
        let mut waits: Vec<_> = (0..3).map(|_| signal.wait(&alarm, until)).collect();
        let seated = || {
            let listeners = signal.0.listeners.lock();
            listeners.first.iter().len() + listeners.others.len()
        };
        for _ in 0..5 {
            assert!(waits.iter_mut().all(|wait| wait.now_or_never().is_none()));
        }
        assert_eq!(seated(), 3);
        drop(waits);
        assert_eq!(seated(), 0);
    }

    fn runtime() -> Runtime {
        Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
    }

    /// Has `runtime` set the alarm by waiting on `signal` for a moment.
    fn set_alarm(runtime: &Runtime, signal: &Signal, alarm: &Arc<Alarm>) {
        let far = || Instant::now() + Duration::from_secs(1000);
        assert!(runtime.block_on(async { signal.wait(alarm, far()).now_or_never() }).is_none());
    }

    /// How long a wait of 10 s takes on a new runtime.
    fn seconds_waited(signal: &Signal, alarm: &Arc<Alarm>) -> u64 {
        runtime().block_on(async {
            let start = Instant::now();
            let wait = signal.wait(alarm, start + Duration::from_secs(10));
            let _ = timeout(Duration::from_secs(99), wait).await;
            start.elapsed().as_secs()
        })
    }

    #[test]
    fn a_deadline_holds_while_the_runtime_that_set_the_alarm_is_not_driven() {
        let (idle, signal, alarm) = (runtime(), Signal::default(), Arc::default());
        set_alarm(&idle, &signal, &alarm);
        assert_eq!(seconds_waited(&signal, &alarm), 10);
        assert_eq!(seconds_waited(&Signal::default(), &alarm), 10);
    }

    #[test]
    fn a_crowd_is_woken_though_the_runtime_that_told_it_is_driven_no_further() {
        for teller_listens_first in [false, true] {
            let (teller, signal, alarm) = (runtime(), Signal::default(), Arc::default());
            if teller_listens_first {
                set_alarm(&teller, &signal, &alarm);
            }
            let (listeners, mut crowd) = (runtime(), JoinSet::new());
            for _ in 0..2 * RELAYED_FROM {
                let (signal, alarm) = (signal.clone(), Arc::clone(&alarm));
                let listen = async move {
                    let start = Instant::now();
                    signal.wait(&alarm, start + Duration::from_secs(10)).await;
                    start.elapsed()
                };
                crowd.spawn_on(listen, listeners.handle());
            }
            listeners.block_on(yield_now());
            teller.block_on(async { signal.give(Ok(()).into()) });
            let waited = listeners
                .block_on(async { timeout(Duration::from_secs(99), crowd.join_all()).await });
            assert_eq!(waited.unwrap(), [Duration::ZERO; 2 * RELAYED_FROM]);
        }
    }

    #[test]
    fn a_deadline_holds_once_the_runtime_that_set_the_alarm_is_gone() {
        let (signal, alarm) = (Signal::default(), Arc::default());
        set_alarm(&runtime(), &signal, &alarm);
        assert_eq!(seconds_waited(&signal, &alarm), 10);
    }
}
