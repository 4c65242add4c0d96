//! Durations as the server takes them, and the pause between tries.

use std::time::Duration;

use cas_core::backend::{Ttl, outage_pause};
use tokio::time::{Instant, sleep_until};

pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

pub(super) fn millis_rounded_up(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000) as u64
}

/// The milliseconds that `ttl` leaves a key at the time `now`, if it sets an expiry. It is never 0,
/// which would delete the key in the middle of a commit.
pub(super) fn millis_left(ttl: Ttl, now: u64) -> Option<u64> {
    match ttl {
        Ttl::Set(length) => Some(millis(length)),
        Ttl::At(time) => Some(time.saturating_sub(now).max(1)),
        Ttl::Keep | Ttl::Remove => None,
    }
}

/// Pauses before the next try of a request: not at all at first, and in the end for up to 128 ms.
pub(super) async fn pause(tries: u32, deadline: Instant) {
    if let Some(earlier) = tries.checked_sub(2) {
        sleep_until(deadline.min(Instant::now() + outage_pause(earlier, fastrand::f32()))).await;
    }
}
