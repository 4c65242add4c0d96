//! How long a claim that was refused sleeps before it asks again.
//!
//! The next in line must notice at once when the turn is free, and the others need only wake before
//! they are next. So they sleep for most of the time that the callers ahead of them are likely to take.

use std::time::Duration;

use tokio::time::Instant;

use crate::backend::Refusal;

/// Timers have no finer resolution.
pub(super) const SHORTEST_SLEEP: Duration = Duration::from_millis(1);
/// Across a network whose round trip takes this long, a lost commit costs more than waiting in line, and
/// asking again costs less than a timer's tick.
pub(super) const FAR: Duration = Duration::from_micros(250);
/// Each caller ahead is expected to take no longer than this, so that a long lease does not put the
/// line to sleep.
const LONGEST_GUESS: Duration = Duration::from_millis(8);
/// A holder that has had the turn for so many round trips is not about to give it up.
const TRIPS_WITHOUT_SLEEP: u32 = 16;

/// What a claim has seen of the line that it waits in.
pub(super) struct Waiting {
    joined: Instant,
    /// How many were ahead of it then.
    first_ahead: u64,
    pub latest: Refusal,
    /// When it first saw the present holder.
    pub held_since: Instant,
}

impl Waiting {
    /// For a claim that was first sent at `asked`.
    pub fn new(refusal: Refusal, asked: Instant) -> Self {
        Self { joined: asked, first_ahead: refusal.ahead, latest: refusal, held_since: asked }
    }

    pub fn note(&mut self, refusal: Refusal, asked: Instant) {
        if refusal.holder != self.latest.holder {
            self.held_since = asked;
        }
        self.latest = refusal;
    }

    pub fn pause(&self, round_trip: Duration) -> Duration {
        let Refusal { is_next, ahead, .. } = self.latest;
        let served = self.first_ahead.saturating_sub(ahead) as u32;
        let each = (self.joined.elapsed() / (served + 1)).min(LONGEST_GUESS);
        let sleep =
            if is_next { Duration::ZERO } else { each * ahead.clamp(1, 1000) as u32 * 7 / 8 };
        let is_ending_soon = self.held_since.elapsed() < TRIPS_WITHOUT_SLEEP * round_trip;
        if sleep < SHORTEST_SLEEP && round_trip >= FAR && is_ending_soon {
            return Duration::ZERO;
        }
        // A timer rounds up to its next tick.
        sleep.max(SHORTEST_SLEEP) - SHORTEST_SLEEP / 2
    }
}
