use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tokio::time::Instant;

/// How long a request may be sent for, and how often it had to be sent again.
#[derive(Debug)]
pub struct Sending {
    /// When the last of the request's callers stops waiting.
    pub deadline: Instant,
    resends: AtomicU32,
}

impl Sending {
    /// For a request that has not been sent yet.
    pub fn until(deadline: Instant) -> Self {
        Self { deadline, resends: AtomicU32::new(0) }
    }

    /// Notes for the statistics that the request was sent again for want of a reply.
    pub fn count_resend(&self) {
        self.resends.fetch_add(1, Ordering::Relaxed);
    }

    /// How often it has been sent again.
    pub fn resends(&self) -> u32 {
        self.resends.load(Ordering::Relaxed)
    }
}

/// How long to pause after a server was out of reach once, and `earlier` times before that: up to
/// 1 ms at first, and in the end up to 128 ms. `jitter` is between 0 and 1, and takes up to half off.
pub fn outage_pause(earlier: u32, jitter: f32) -> Duration {
    Duration::from_millis(1 << earlier.min(7)).mul_f32(1.0 - jitter / 2.0)
}
