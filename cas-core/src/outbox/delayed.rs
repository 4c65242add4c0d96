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
        Self::with_token(NEXT.fetch_add(1, Ordering::Relaxed), body)
    }

    /// One whose order the backend decides, by raising the first half of its token. Both halves are
    /// random, so that the token is still unlike any other.
    pub fn unranked(body: &[u8]) -> Self {
        Self::with_token(rand::random::<u64>() / 2, body)
    }

    fn with_token(token: u64, body: &[u8]) -> Self {
        Self([format!("{token:016x}").as_bytes(), body].concat())
    }

    pub fn token_and_body(&self) -> (&[u8], &[u8]) {
        self.0.split_at(TOKEN_LENGTH.min(self.0.len()))
    }
}
