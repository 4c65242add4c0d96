//! Stops an encoding that is sure to be too large, before it has taken the memory for all of it.
//!
//! The exact limit is enforced afterwards, on the finished record or message.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Buffer;
use super::flaw::Flaw;
use crate::model::DEFAULT_ENTITY_SIZE;

/// A value that is only this much too large is encoded in full, so that its error can give its size.
const SLACK: usize = 64 << 10;

/// The largest `max_entity_size` of any store in this process. A `Change` encodes its messages before
/// it is known which store they are for.
static LARGEST_LIMIT: AtomicUsize = AtomicUsize::new(DEFAULT_ENTITY_SIZE);

/// Takes note of a store's `max_entity_size`.
pub(crate) fn allow_size(limit: usize) {
    LARGEST_LIMIT.fetch_max(limit, Ordering::Relaxed);
}

/// A `max_entity_size` that no store exceeds.
pub(crate) fn largest_limit() -> usize {
    LARGEST_LIMIT.load(Ordering::Relaxed)
}

/// The bytes at which the encoding of something that may have `limit` bytes is given up.
#[inline]
pub(super) fn room_for(limit: usize) -> usize {
    limit.saturating_add(SLACK)
}

/// Has `encode` write to `out`, and stops it once `out` would be longer than `room`.
#[inline]
pub(super) fn write_within<T, E>(
    out: &mut Buffer,
    room: usize,
    encode: impl FnOnce(&mut Bounded<'_>) -> Result<T, E>,
) -> Result<(), Flaw> {
    let mut bounded = Bounded { out, room, is_full: false };
    match encode(&mut bounded) {
        _ if bounded.is_full => Err(Flaw::TooLarge),
        encoded => encoded.map(drop).map_err(|_| Flaw::Unserializable),
    }
}

pub(super) struct Bounded<'a> {
    out: &'a mut Buffer,
    room: usize,
    is_full: bool,
}

impl io::Write for Bounded<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.out.len() + bytes.len() > self.room {
            self.is_full = true;
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
