//! Durations as the server takes them, and the pause between tries.

use std::time::Duration;

use cas_core::backend::outage_pause;
use tokio::time::{Instant, sleep_until};

pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

pub(super) fn millis_rounded_up(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000) as u64
}

/// Pauses before the next try of a request: not at all at first, and in the end for up to 128 ms.
pub(super) async fn pause(tries: u32, deadline: Instant) {
    if let Some(earlier) = tries.checked_sub(2) {
        sleep_until(deadline.min(Instant::now() + outage_pause(earlier, fastrand::f32()))).await;
    }
}
