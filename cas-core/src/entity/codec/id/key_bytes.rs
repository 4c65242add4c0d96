//! The buffer in which a key is written. It refuses a key that is too long.

use arrayvec::ArrayVec;

use crate::entity::codec::MAX_KEY_LEN;
use crate::entity::codec::flaw::Flaw;

/// A key, or a part of one, while it is being written.
pub(super) type KeyBytes = ArrayVec<u8, MAX_KEY_LEN>;

#[inline]
pub(super) fn push(text: impl AsRef<[u8]>, key: &mut KeyBytes) -> Result<(), Flaw> {
    key.try_extend_from_slice(text.as_ref()).map_err(|_| Flaw::TooLong)
}
