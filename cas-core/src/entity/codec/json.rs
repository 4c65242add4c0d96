//! JSON as the format of a value.

use std::mem;

use super::Buffer;
use super::adapter::{Adapter, Through};
use super::flaw::Flaw;
use super::format::{Format, Presence};
use super::guard::{self, Notes};
use super::json_text::parse;
use super::room::write_within;
use super::spelling::quote_decimals;

/// The format of each member of an entity packed as JSON.
#[derive(Debug)]
pub struct Json;

impl Format for Json {
    const SHARED: bool = true;

    fn encode_within<A: Adapter>(
        value: &A::Value,
        out: &mut Buffer,
        room: usize,
    ) -> Result<Presence, Flaw> {
        write_within(out, room, |out| serde_json::to_writer(out, &Through::<A>(value)))?;
        Ok(Presence::Present)
    }

    fn take<A: Adapter>(bytes: &mut &[u8], notes: &Notes) -> Result<A::Value, Flaw> {
        let bytes = mem::take(bytes);
        let value = read::<A>(bytes, notes)?;
        Ok(if notes.may_have_rounded() { with_all_digits::<A>(bytes, value) } else { value })
    }
}

fn read<A: Adapter>(bytes: &[u8], notes: &Notes) -> Result<A::Value, Flaw> {
    guard::limit(bytes.len(), notes, |limits| parse(bytes, |json| A::deserialize(limits.on(json))))
}

/// Reads `bytes` again if decimals in `value` got their numbers by way of an `f64`.
#[inline(never)]
pub(super) fn with_all_digits<A: Adapter>(bytes: &[u8], value: A::Value) -> A::Value {
    let mut ours = Buffer::new();
    let quoted =
        Json::encode::<A>(&value, &mut ours).ok().and_then(|_| quote_decimals(bytes, &ours));
    quoted.and_then(|text| read::<A>(text.as_bytes(), &Notes::default()).ok()).unwrap_or(value)
}
