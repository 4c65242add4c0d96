//! Telling many waiting calls one thing, cheaply.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::task::yield_now;
use tokio::time::{Instant, timeout_at};

use super::head::Event;

/// From this many waiters on, a shared timer is worth the task that it takes.
const CROWD: usize = 4;
/// A crowd this large takes about a round trip to run, and is woken in halves.
const HALVED_FROM: usize = 128;
/// How long a crowd shares its timer. Nearly every commit is answered sooner.
const ALARM_AFTER: Duration = Duration::from_millis(100);

/// Tells any number of waiting calls one thing, once.
#[derive(Clone, Default)]
pub(super) struct Signal(Arc<Shared>);

#[derive(Default)]
struct Shared {
    event: SetOnce<Event>,
    crowd: Mutex<Crowd>,
}

/// On a hot key, a timer for each call would cost about as much as the rest of its waiting. So those
/// in a crowd have none: one task wakes them all, at the event or else at an alarm before their
/// deadlines, and only then does each set a timer of its own.
enum Crowd {
    Gathering(usize),
    Waiting { alarm: Instant, wakers: Vec<Waker> },
    Woken,
}

impl Default for Crowd {
    fn default() -> Self {
        Self::Gathering(0)
    }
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
    }

    #[inline]
    pub fn event(&self) -> Option<&Event> {
        self.0.event.get()
    }

    /// Whether anybody but its holder still has this signal.
    pub fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// The event, unless `until` comes first.
    pub async fn wait(&self, until: Instant) -> Option<&Event> {
        timeout_at(until, self.0.event.wait()).await.ok()
    }

    /// Like [`wait`](Self::wait), where many calls may be waiting.
    pub async fn wait_in_crowd(&self, now: Instant, until: Instant) -> Option<&Event> {
        let mut first_poll = true;
        poll_fn(|context| {
            let joined =
                std::mem::take(&mut first_poll) && self.join_crowd(context.waker(), now, until);
            if joined { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
        match self.event() {
            Some(event) => Some(event),
            None => Box::pin(self.wait(until)).await,
        }
    }

    /// Says whether `waker` is sure to be woken by `until`.
    fn join_crowd(&self, waker: &Waker, now: Instant, until: Instant) -> bool {
        let mut crowd = self.0.crowd.lock();
        match &mut *crowd {
            Crowd::Waiting { alarm, wakers } if *alarm <= until => {
                wakers.push(waker.clone());
                return true;
            }
            Crowd::Gathering(CROWD) => {
                let alarm = now + ALARM_AFTER;
                *crowd = Crowd::Waiting { alarm, wakers: Vec::with_capacity(8 * CROWD) };
                drop(crowd);
                tokio::spawn(Relay { signal: self.clone(), wakers: Vec::new() }.run(alarm));
            }
            Crowd::Gathering(waiters) => *waiters += 1,
            Crowd::Waiting { .. } | Crowd::Woken => {}
        }
        false
    }
}

/// Wakes a crowd. Being dropped wakes the rest, so that happens even if its runtime shuts down.
struct Relay {
    signal: Signal,
    wakers: Vec<Waker>,
}

impl Relay {
    /// Woken all at once, a crowd would fill one commit and then sit out its round trip together. In
    /// parts, with time between them for a commit to leave, one part runs while another is in flight.
    async fn run(mut self, alarm: Instant) {
        self.signal.wait(alarm).await;
        self.take_wakers();
        yield_now().await;
        if self.wakers.len() >= HALVED_FROM {
            self.wakers.drain(..self.wakers.len() / 2).for_each(Waker::wake);
            // The first half needs one pass of the scheduler to run, and its commit another to leave.
            yield_now().await;
            yield_now().await;
        }
    }

    fn take_wakers(&mut self) {
        let crowd = std::mem::replace(&mut *self.signal.0.crowd.lock(), Crowd::Woken);
        if let Crowd::Waiting { wakers, .. } = crowd {
            self.wakers = wakers;
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.take_wakers();
        self.wakers.drain(..).for_each(Waker::wake);
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::JoinSet;

    use super::*;

    /// When each waiter returned, in milliseconds, and whether it had the event.
    async fn crowd(deadlines: &[u64], event_at: u64) -> Vec<(u128, bool)> {
        let (signal, start) = (Signal::default(), Instant::now());
        let mut waiters = JoinSet::new();
        for &deadline in deadlines {
            let (signal, until) = (signal.clone(), start + Duration::from_millis(deadline));
            waiters.spawn(async move {
                let told = signal.wait_in_crowd(start, until).await.is_some();
                (start.elapsed().as_millis(), told)
            });
        }
        tokio::time::sleep(Duration::from_millis(event_at)).await;
        signal.give(Ok(()).into());
        waiters.join_all().await
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_is_told_at_once_before_or_after_its_alarm() {
        assert_eq!(crowd(&[1000; 20], 7).await, [(7, true); 20]);
        assert_eq!(crowd(&[1000; 200], 7).await, [(7, true); 200]);
        assert_eq!(crowd(&[1000; 20], 300).await, [(300, true); 20]);
    }

    #[tokio::test(start_paused = true)]
    async fn each_in_a_crowd_returns_by_its_own_deadline() {
        let returns = crowd(&[[400; 10], [30; 10], [200; 10]].concat(), 500).await;
        assert_eq!(returns, [[(30, false); 10], [(200, false); 10], [(400, false); 10]].concat());
    }
}
