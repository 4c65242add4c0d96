//! The header with which this library's own form of a string begins.
//!
//! It has the version, so that such a string is evidence of its commit just as a hash is. Any other string
//! has no version.

use super::Version;

/// No text in UTF-8 begins with this, and no MessagePack. The second byte is the number of the format.
const MAGIC: [u8; 2] = [0xC1, 1];

/// The version in the header of `bytes`, and all that follows it.
#[inline]
pub(crate) fn split_version(bytes: &[u8]) -> Option<(Version, &[u8])> {
    let (number, rest) = bytes.strip_prefix(&MAGIC)?.split_first_chunk()?;
    let (nonce, rest) = rest.split_first_chunk()?;
    Some((Version::new(u64::from_be_bytes(*number), u64::from_be_bytes(*nonce)), rest))
}

/// What a string at `version` begins with.
#[inline]
pub(crate) fn header_of(version: Version) -> [u8; 18] {
    let mut header = [0; 18];
    header[..2].copy_from_slice(&MAGIC);
    header[2..10].copy_from_slice(&version.number().to_be_bytes());
    header[10..].copy_from_slice(&version.nonce().to_be_bytes());
    header
}
