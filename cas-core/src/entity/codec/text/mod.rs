//! The format of an ordinary hash field: plain text for scalars, JSON for the rest.

mod adapted;
mod ambiguity;
mod de;
mod ser;

use std::mem;

pub(super) use ambiguity::is_ambiguous;
pub(super) use de::{Reading, TextDeserializer};
pub(super) use ser::PlainSerializer;

use super::adapter::Adapter;
use super::flaw::Flaw;
use super::format::{Format, Presence, absent};
use super::guard::Notes;
use super::{Buffer, Json, json};

/// Plain text where the type tells how to read it, JSON elsewhere, and no field for `None`.
#[derive(Debug)]
pub struct Text;

impl Format for Text {
    const SHARED: bool = true;

    #[inline]
    fn encode_within<A: Adapter>(
        value: &A::Value,
        out: &mut Buffer,
        room: usize,
    ) -> Result<Presence, Flaw> {
        match A::serialize(value, PlainSerializer(out)) {
            Ok(Presence::Present) if !is_ambiguous::<A>() => Ok(Presence::Present),
            Ok(Presence::Present) if A::CUSTOM && adapted::reads_back::<A>(value, out) => {
                Ok(Presence::Present)
            }
            Ok(Presence::Absent) if absent::<A>(None).is_ok() => Ok(Presence::Absent),
            Ok(_) | Err(Flaw::NotScalar) => {
                out.clear();
                Json::encode_within::<A>(value, out, room)
            }
            Err(flaw) => Err(flaw),
        }
    }

    #[inline]
    fn take<A: Adapter>(bytes: &mut &[u8], notes: &Notes) -> Result<A::Value, Flaw> {
        let bytes = mem::take(bytes);
        let outcome = if A::CUSTOM && is_ambiguous::<A>() {
            adapted::read::<A>(bytes, notes)
        } else {
            let untyped = || if is_ambiguous::<A>() { Reading::Json } else { Reading::Text };
            de::read::<A>(TextDeserializer { bytes, untyped: &untyped, notes })
        };
        match outcome {
            Ok(value) if notes.may_have_rounded() => Ok(json::with_all_digits::<A>(bytes, value)),
            // Some clients write the empty string for no value.
            Err(flaw) if bytes.is_empty() => absent::<A>(None).map_err(|_| flaw),
            outcome => outcome,
        }
    }
}
