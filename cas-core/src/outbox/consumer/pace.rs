//! How many messages a consumer reads at once, and how often it asks.
//!
//! Those that it has read are kept from other members, and count as delivered if its process dies.
//! So it reads only what its caller will get through in a moment: one at a time for a slow job.

use std::time::Duration;

use tokio::time::Instant;

/// The time between surveys while messages flow.
pub(super) const SHORTEST_REST: Duration = Duration::from_millis(50);
/// The pause after a failure that does not pass by itself.
pub(super) const LONG_PAUSE: Duration = Duration::from_secs(1);

/// How much work a consumer keeps in hand.
const IN_HAND: Duration = Duration::from_millis(50);
const MOST_MESSAGES: usize = 512;
const MOST_BYTES: usize = 1 << 20;
/// The caller must take this many messages for the window to grow by one.
const TAKEN_PER_STEP: usize = 8;

#[derive(Default)]
pub(super) struct Pace {
    taken: usize,
    /// A moving average of the time from one message to the call for the next.
    job: Duration,
    /// When the caller got a message, until it asks for another.
    busy_since: Option<Instant>,
    /// The largest message of the last read.
    pub message_size: usize,
}

impl Pace {
    pub fn note_asking(&mut self, now: Instant) {
        if let Some(since) = self.busy_since.take() {
            self.job = (self.job * 7 + (now - since).min(8 * IN_HAND)) / 8;
        }
    }

    pub fn note_taken(&mut self, now: Instant) {
        (self.taken, self.busy_since) = (self.taken.saturating_add(1), Some(now));
    }

    /// Whether the caller may be expected back at any moment.
    pub fn is_brisk(&self, now: Instant) -> bool {
        self.busy_since.is_some_and(|since| now.saturating_duration_since(since) < IN_HAND)
    }

    pub fn window(&self, redeliver_after: Duration) -> usize {
        let in_hand = IN_HAND.min(redeliver_after / 8);
        let by_time = in_hand.as_nanos() as u64 / (self.job.as_nanos() as u64).max(1);
        let by_size = MOST_BYTES / self.message_size.max(1);
        (self.taken / TAKEN_PER_STEP).min(by_time as usize).min(by_size).clamp(1, MOST_MESSAGES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window_after(messages: u32, job: Duration, message_size: usize) -> usize {
        let (mut pace, start) = (Pace { message_size, ..Pace::default() }, Instant::now());
        for taken in 0..messages {
            pace.note_taken(start + job * taken);
            pace.note_asking(start + job * (taken + 1));
        }
        pace.window(Duration::from_secs(30))
    }

    #[test]
    fn only_a_caller_that_has_been_quick_for_long_gets_many_small_messages() {
        assert_eq!(window_after(10_000, Duration::from_micros(1), 100), MOST_MESSAGES);
        assert_eq!(window_after(10_000, Duration::from_millis(5), 100), 10);
        assert_eq!(window_after(10_000, Duration::from_millis(50), 100), 1);
        assert_eq!(window_after(10_000, Duration::ZERO, MOST_BYTES), 1);
        assert_eq!(window_after(15, Duration::ZERO, 100), 1);
    }
}
