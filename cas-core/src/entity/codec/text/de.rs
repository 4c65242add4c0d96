use std::str::FromStr;

use serde::Deserializer;
use serde::de::{IntoDeserializer, Visitor};

use crate::entity::codec::adapter::Adapter;
use crate::entity::codec::flaw::Flaw;
use crate::entity::codec::guard::{self, Notes};
use crate::entity::codec::json_text;
use crate::entity::codec::spelling::parse_bool;

/// Reads a stored field as whatever its type asks for, in our spelling or another client's.
#[derive(Clone, Copy)]
pub(in crate::entity::codec) struct TextDeserializer<'a, 'de> {
    pub bytes: &'de [u8],
    /// Tells what to give a type that asks for anything at all.
    pub untyped: &'a dyn Fn() -> Reading,
    pub notes: &'a Notes,
}

/// What a text can be taken for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::entity::codec) enum Reading {
    Text,
    Json,
    Bool,
}

impl<'de> TextDeserializer<'_, 'de> {
    #[inline]
    fn text(self) -> Result<&'de str, Flaw> {
        str::from_utf8(self.bytes).map_err(|_| Flaw::Invalid)
    }

    fn parse<N: FromStr>(self) -> Result<N, Flaw> {
        self.text()?.parse().map_err(|_| Flaw::Invalid)
    }

    #[inline]
    fn integer<N: FromStr + TryFrom<u64>>(self) -> Result<N, Flaw> {
        // Most are a few digits, for which a check of UTF-8 would take longer than the sum.
        let add =
            |sum: u64, byte: &u8| byte.is_ascii_digit().then(|| 10 * sum + u64::from(byte - b'0'));
        let digits = Some(self.bytes).filter(|digits| (1..=19).contains(&digits.len()));
        match digits.and_then(|digits| digits.iter().try_fold(0, add)) {
            Some(number) => N::try_from(number).map_err(|_| Flaw::Invalid),
            None => self.any_integer(),
        }
    }

    /// Also takes `5.0`, as Python writes a whole float.
    #[inline(never)]
    fn any_integer<N: FromStr>(self) -> Result<N, Flaw> {
        self.parse().or_else(|flaw| match self.text()?.split_once('.') {
            Some((whole, zeros)) if zeros.bytes().all(|digit| digit == b'0') => {
                whole.parse().map_err(|_| flaw)
            }
            _ => Err(flaw),
        })
    }

    /// Refuses a number that is out of range, which `parse` would turn into infinity.
    fn float<N: FromStr + Copy + Into<f64>>(self) -> Result<N, Flaw> {
        let number: N = self.parse()?;
        let overflowed = number.into().is_infinite() && self.bytes.iter().any(u8::is_ascii_digit);
        if overflowed { Err(Flaw::Invalid) } else { Ok(number) }
    }

    fn boolean(self) -> Result<bool, Flaw> {
        match self.bytes {
            b"true" => Ok(true),
            b"false" => Ok(false),
            other => {
                self.notes.foreign.set(true);
                parse_bool(other).ok_or(Flaw::Invalid)
            }
        }
    }
}

macro_rules! scalars {
    ($($method:ident => $visit:ident($read:ident);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
            visitor.$visit(self.$read()?)
        }
    )*};
}

macro_rules! stored_as_json {
    ($($method:ident($($arg:ident: $ty:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($arg: $ty,)* visitor: V) -> Result<V::Value, Flaw> {
            json_text::parse(self.bytes, |json| json.$method($($arg,)* visitor))
        }
    )*};
}

impl<'de> Deserializer<'de> for TextDeserializer<'_, 'de> {
    type Error = Flaw;

    scalars! {
        deserialize_bool => visit_bool(boolean);
        deserialize_i8 => visit_i8(integer);
        deserialize_i16 => visit_i16(integer);
        deserialize_i32 => visit_i32(integer);
        deserialize_i64 => visit_i64(integer);
        deserialize_i128 => visit_i128(integer);
        deserialize_u8 => visit_u8(integer);
        deserialize_u16 => visit_u16(integer);
        deserialize_u32 => visit_u32(integer);
        deserialize_u64 => visit_u64(integer);
        deserialize_u128 => visit_u128(integer);
        deserialize_f32 => visit_f32(float);
        deserialize_f64 => visit_f64(float);
        deserialize_char => visit_char(parse);
        deserialize_str => visit_borrowed_str(text);
        deserialize_string => visit_borrowed_str(text);
        deserialize_identifier => visit_borrowed_str(text);
    }

    stored_as_json! {
        deserialize_unit() deserialize_seq() deserialize_map() deserialize_tuple(len: usize)
        deserialize_unit_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match (self.untyped)() {
            Reading::Text => self.deserialize_str(visitor),
            Reading::Json => json_text::parse(self.bytes, |json| json.deserialize_any(visitor)),
            Reading::Bool => self.deserialize_bool(visitor),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_borrowed_bytes(self.bytes)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        self.deserialize_bytes(visitor)
    }

    /// A field that is there is `Some`, even if it is empty or says `null`.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        // `RawValue` poses as a newtype, with a name that only its own parser understands.
        if name.starts_with("$serde_json") {
            return json_text::parse(self.bytes, |json| {
                json.deserialize_newtype_struct(name, visitor)
            });
        }
        visitor.visit_newtype_struct(self)
    }

    /// A unit variant is its bare name, and any other a JSON object.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        let text = self.text()?;
        if text.starts_with(['{', '"']) && !variants.contains(&text) {
            self.notes.foreign.update(|foreign| foreign || text.starts_with('"'));
            json_text::parse(self.bytes, |json| json.deserialize_enum(name, variants, visitor))
        } else {
            visitor.visit_enum(text.into_deserializer())
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_unit()
    }
}

#[inline]
pub(super) fn read<A: Adapter>(text: TextDeserializer<'_, '_>) -> Result<A::Value, Flaw> {
    guard::limit(text.bytes.len(), text.notes, |limits| A::deserialize(limits.on(text)))
}
