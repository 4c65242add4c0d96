//! Whether a store has met repeats lately. One that is taken for new fails the commit that it shares.

use std::sync::atomic::{AtomicU32, Ordering};

/// After a repeat, this many requests look for a result before they run.
const WARY_REQUESTS: u32 = 64;

#[derive(Default)]
pub(super) struct Repeats(AtomicU32);

impl Repeats {
    pub fn note(&self) {
        self.0.store(WARY_REQUESTS, Ordering::Relaxed);
    }

    /// Counts a request.
    pub fn are_likely(&self) -> bool {
        self.0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
            .is_ok()
    }
}
