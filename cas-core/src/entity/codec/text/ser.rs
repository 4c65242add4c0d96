use serde::ser::{Impossible, Serialize, Serializer};

use crate::entity::codec::Buffer;
use crate::entity::codec::flaw::Flaw;
use crate::entity::codec::format::Presence;

/// Appends the plain text of a scalar. Anything else is [`Flaw::NotScalar`], and appends nothing.
pub(in crate::entity::codec) struct PlainSerializer<'a>(pub &'a mut Buffer);

type PlainResult = Result<Presence, Flaw>;
type Refused = Impossible<Presence, Flaw>;

macro_rules! numbers {
    ($printer:ident: $($method:ident($ty:ty))*) => {$(
        #[inline]
        fn $method(self, number: $ty) -> PlainResult {
            self.serialize_str($printer::Buffer::new().format(number))
        }
    )*};
}

macro_rules! not_scalars {
    ($($method:ident($($ty:ty),*) -> $ok:ty;)*) => {$(
        fn $method(self, $(_: $ty),*) -> Result<$ok, Flaw> {
            Err(Flaw::NotScalar)
        }
    )*};
}

impl Serializer for PlainSerializer<'_> {
    type Ok = Presence;
    type Error = Flaw;
    type SerializeSeq = Refused;
    type SerializeTuple = Refused;
    type SerializeTupleStruct = Refused;
    type SerializeTupleVariant = Refused;
    type SerializeMap = Refused;
    type SerializeStruct = Refused;
    type SerializeStructVariant = Refused;

    numbers! { itoa:
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128)
    }

    numbers! { zmij: serialize_f32(f32) serialize_f64(f64) }

    fn serialize_bool(self, value: bool) -> PlainResult {
        self.serialize_str(if value { "true" } else { "false" })
    }

    fn serialize_char(self, value: char) -> PlainResult {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, text: &str) -> PlainResult {
        self.serialize_bytes(text.as_bytes())
    }

    #[inline]
    fn serialize_bytes(self, bytes: &[u8]) -> PlainResult {
        self.0.extend_from_slice(bytes);
        Ok(Presence::Present)
    }

    fn serialize_none(self) -> PlainResult {
        Ok(Presence::Absent)
    }

    fn serialize_some<V: Serialize + ?Sized>(self, value: &V) -> PlainResult {
        value.serialize(self)
    }

    fn serialize_newtype_struct<V: Serialize + ?Sized>(self, _: &str, value: &V) -> PlainResult {
        value.serialize(self)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> PlainResult {
        self.serialize_str(variant)
    }

    fn serialize_newtype_variant<V: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        _: &str,
        _: &V,
    ) -> PlainResult {
        Err(Flaw::NotScalar)
    }

    not_scalars! {
        serialize_unit() -> Presence;
        serialize_unit_struct(&str) -> Presence;
        serialize_seq(Option<usize>) -> Refused;
        serialize_tuple(usize) -> Refused;
        serialize_tuple_struct(&str, usize) -> Refused;
        serialize_tuple_variant(&str, u32, &str, usize) -> Refused;
        serialize_map(Option<usize>) -> Refused;
        serialize_struct(&str, usize) -> Refused;
        serialize_struct_variant(&str, u32, &str, usize) -> Refused;
    }
}
