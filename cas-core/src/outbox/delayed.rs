//! A message that waits in a schedule, which is a sorted set.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

const TOKEN_LENGTH: usize = 16;

/// A member of a schedule: 16 hex digits that no other has, and then the body of a message.
pub(crate) struct Delayed(pub Vec<u8>);

impl Delayed {
    /// Tokens rise, so the messages of one process that are due together keep their order.
    pub fn new(body: &[u8]) -> Self {
        static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| (rand::random::<u64>() / 2).into());
        let token = format!("{:016x}", NEXT.fetch_add(1, Ordering::Relaxed));
        Self([token.as_bytes(), body].concat())
    }

    pub fn token_and_body(&self) -> (&[u8], &[u8]) {
        self.0.split_at(TOKEN_LENGTH.min(self.0.len()))
    }
}
