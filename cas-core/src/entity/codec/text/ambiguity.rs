//! Finds the types for which the text `123` could be a number or a string.

use serde::Deserializer;
use serde::de::Visitor;

use crate::entity::codec::adapter::Adapter;
use crate::entity::codec::flaw::Flaw;
use crate::entity::codec::format::Format;
use crate::entity::codec::guard::{self, Notes};
use crate::entity::codec::{Buffer, Json};

/// Whether the type leaves it to the data to say what it is, and so must be stored as JSON.
///
/// The answer depends on the type alone. Most types state what they expect, and for them the
/// compiler folds all of this to `false`.
#[inline]
pub(in crate::entity::codec) fn is_ambiguous<A: Adapter>() -> bool {
    match offer::<A>(Sample::Bool) {
        Err(STATES_ITS_TYPE) => false,
        // A decimal takes numbers as well as strings, but is always written as a string.
        Err(Flaw::Invalid) => !offer::<A>(Sample::Number).is_ok_and(|value| is_string::<A>(&value)),
        _ => true,
    }
}

// The probe's two findings, which have to travel as errors because it has no value to return.
const STATES_ITS_TYPE: Flaw = Flaw::Missing;
const TAKES_ANYTHING: Flaw = Flaw::NotScalar;

#[inline]
fn offer<A: Adapter>(offer: Sample) -> Result<A::Value, Flaw> {
    guard::limit(0, &Notes::default(), |limits| A::deserialize(limits.on(offer)))
}

fn is_string<A: Adapter>(value: &A::Value) -> bool {
    let mut json = Buffer::new();
    Json::encode::<A>(value, &mut json).is_ok() && json.starts_with(b"\"")
}

/// What to give a type that asks for anything at all.
enum Sample {
    Bool,
    Number,
}

macro_rules! typed_requests {
    ($($method:ident($($ty:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $ty,)* _: V) -> Result<V::Value, Flaw> {
            Err(STATES_ITS_TYPE)
        }
    )*};
}

impl<'de> Deserializer<'de> for Sample {
    type Error = Flaw;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match self {
            // An untagged enum buffers whatever it gets, and only then tries its variants.
            Self::Bool => visitor.visit_bool(true).and(Err(TAKES_ANYTHING)),
            Self::Number => visitor.visit_u64(1),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        visitor.visit_newtype_struct(self)
    }

    typed_requests! {
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_bool() deserialize_f32() deserialize_f64() deserialize_char()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_unit() deserialize_unit_struct(&str) deserialize_seq() deserialize_map()
        deserialize_tuple(usize) deserialize_tuple_struct(&str, usize)
        deserialize_struct(&str, &[&str]) deserialize_enum(&str, &[&str])
        deserialize_identifier() deserialize_ignored_any()
    }
}
