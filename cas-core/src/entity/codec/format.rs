//! What every format offers, and the check that makes each of them faithful.

use serde::de::Visitor;
use serde::{Deserializer, forward_to_deserialize_any};

use super::Buffer;
use super::adapter::{Adapter, Through};
use super::flaw::Flaw;
use super::guard::Notes;
use super::rules::{Fallback, Rules};
use super::spelling::{loses_digits, proposals};
use super::trace::{trace, trace_within};
use crate::model::Result;

/// Is shown each stored field of an entity, in the order of the schema.
pub trait FieldVisitor {
    /// Takes the field at `index`, which is stored in format `F`.
    fn field<F: Format, A: Adapter>(
        &mut self,
        index: usize,
        value: &A::Value,
        rules: Rules<A::Value>,
    ) -> Result<()>;

    /// Takes the field at `index`, whose members are stored beside the other fields.
    fn flattened<A: Adapter>(&mut self, _index: usize, _value: &A::Value) -> Result<()> {
        Ok(())
    }
}

/// Whether a value is stored as bytes, or by leaving its field out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Present,
    Absent,
}

impl Presence {
    /// What to store, given the buffer that the value was encoded into.
    #[inline]
    pub(super) fn of(self, encoded: &[u8]) -> Option<&[u8]> {
        (self == Self::Present).then_some(encoded)
    }
}

/// A way to store one field's value.
pub trait Format {
    /// Whether other clients write this format too, each in its own spelling.
    const SHARED: bool;

    /// Writes `value` to the empty buffer `out`, and gives up on a collection at `room` bytes.
    fn encode_within<A: Adapter>(
        value: &A::Value,
        out: &mut Buffer,
        room: usize,
    ) -> Result<Presence, Flaw>;

    /// Writes `value`, which is known to be of a bearable size, to the empty buffer `out`.
    fn encode<A: Adapter>(value: &A::Value, out: &mut Buffer) -> Result<Presence, Flaw> {
        Self::encode_within::<A>(value, out, usize::MAX)
    }

    /// Reads a value from the front of `bytes`, and leaves the rest there.
    fn take<A: Adapter>(bytes: &mut &[u8], notes: &Notes) -> Result<A::Value, Flaw>;

    /// Reads a value from all of `bytes`.
    #[inline]
    fn decode<A: Adapter>(mut bytes: &[u8], notes: &Notes) -> Result<A::Value, Flaw> {
        let value = Self::take::<A>(&mut bytes, notes)?;
        if bytes.is_empty() { Ok(value) } else { Err(Flaw::Trailing) }
    }

    /// Encodes `value` into `out`, and proves that a read would give it back.
    ///
    /// Traces are appended to `scratch`. A value that needs more than `room` bytes is too large.
    fn encode_faithfully<A: Adapter>(
        value: &A::Value,
        rules: &Rules<A::Value>,
        out: &mut Buffer,
        scratch: &mut Vec<u8>,
        room: usize,
    ) -> Result<Presence, Flaw> {
        // First, because the trace limits nesting and the encoders do not.
        let start = scratch.len();
        if !trace_within(&Through::<A>(value), scratch, room)? {
            // The whole trace is worth its memory only if the encoding fits.
            Self::encode_within::<A>(value, &mut Buffer::new(), room)?;
            scratch.truncate(start);
            trace(&Through::<A>(value), scratch)?;
        }
        let mut confirm = |copy: Result<A::Value, Flaw>| {
            rules.confirm::<A>(value, &copy.map_err(|_| Flaw::Unfaithful)?, scratch, start)
        };
        if rules.omit.is_some_and(|omit| omit(value)) && confirm(absent::<A>(rules.default)).is_ok()
        {
            return Ok(Presence::Absent);
        }
        let presence = Self::encode_within::<A>(value, out, room)?;
        confirm(match presence {
            Presence::Present => Self::decode::<A>(out, &Notes::default()),
            Presence::Absent => absent::<A>(rules.default),
        })?;
        Ok(presence)
    }

    /// Turns `out`, our encoding of `value`, into the spelling of the `stored` text that it replaces.
    #[inline(never)]
    fn respell<A: Adapter>(
        value: &A::Value,
        rules: &Rules<A::Value>,
        stored: &[u8],
        out: &mut Buffer,
    ) -> Result<(), Flaw> {
        let read = |bytes: &[u8]| Self::decode::<A>(bytes, &Notes::default());
        let mut old = Buffer::new();
        let encoded = read(stored).and_then(|value| Self::encode::<A>(&value, &mut old));
        if encoded != Ok(Presence::Present) || old[..] == *stored {
            return Ok(());
        }
        let mut scratch = Vec::new();
        trace(&Through::<A>(value), &mut scratch)?;
        let fitting = proposals(stored, &old, out).into_iter().find(|proposal| {
            let copy = read(proposal.as_bytes());
            copy.is_ok_and(|copy| rules.confirm::<A>(value, &copy, &mut scratch, 0).is_ok())
        });
        if let Some(text) = fitting {
            *out = Buffer::from_vec(text.into_bytes());
        }
        if loses_digits(stored, &old, out) { Err(Flaw::Rounded) } else { Ok(()) }
    }
}

/// The value of a field that is not stored: its default, or else `None` if the type has one.
pub(super) fn absent<A: Adapter>(default: Fallback<A::Value>) -> Result<A::Value, Flaw> {
    default.map_or_else(|| A::deserialize(Nothing), |default| Ok(default()))
}

/// Finds an `Option` behind aliases and newtypes, where the derive could not see it.
struct Nothing;

impl<'de> Deserializer<'de> for Nothing {
    type Error = Flaw;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Flaw> {
        Err(Flaw::Missing)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_none()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}
