//! Adapters that take in anything at all, such as one for "a string or a number".
//!
//! They are written to be lenient about plain text, so unlike an untagged enum they are given it,
//! and are stored in it wherever that reads back equal.

use serde::de::IgnoredAny;

use super::{PlainSerializer, Reading, TextDeserializer, de};
use crate::entity::codec::Buffer;
use crate::entity::codec::adapter::{Adapter, Through};
use crate::entity::codec::blur::Detail;
use crate::entity::codec::flaw::Flaw;
use crate::entity::codec::guard::Notes;
use crate::entity::codec::likeness::Likeness;

/// Reads `bytes` as JSON or as a string: as the one that the adapter would write so, if either.
pub(super) fn read<A: Adapter>(bytes: &[u8], notes: &Notes) -> Result<A::Value, Flaw> {
    let read_as = |reading| de::read::<A>(TextDeserializer { bytes, untyped: &|| reading, notes });
    let is_written_so = |value: &A::Value| {
        let mut text = Buffer::new();
        A::serialize(value, PlainSerializer(&mut text)).is_ok() && text[..] == *bytes
    };
    let is_plainly_json = matches!(bytes, [b'"' | b'[' | b'{', ..])
        && serde_json::from_slice::<IgnoredAny>(bytes).is_ok();
    match read_as(Reading::Json) {
        Ok(value) if is_plainly_json || is_written_so(&value) => Ok(value),
        Ok(value) => Ok(read_as(Reading::Text).ok().filter(is_written_so).unwrap_or(value)),
        Err(flaw) => read_as(Reading::Text).or_else(|_| read_as(Reading::Bool)).map_err(|_| flaw),
    }
}

pub(super) fn reads_back<A: Adapter>(value: &A::Value, text: &[u8]) -> bool {
    let likeness = |value: &A::Value| Likeness::of(&Through::<A>(value), Detail::Full);
    read::<A>(text, &Notes::default()).is_ok_and(|copy| likeness(&copy) == likeness(value))
}
