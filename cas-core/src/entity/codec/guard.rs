//! Keeps corrupt data from exhausting the stack or the heap while it is decoded.

use std::cell::Cell;
use std::fmt;

use serde::Deserializer;
use serde::de::{DeserializeSeed, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor};

use super::MAX_DEPTH;
use super::flaw::Flaw;

/// Elements such as `()` take no bytes, so a collection may be this much longer than its input.
const EMPTY_ELEMENTS: usize = 1024;

/// Runs `decode` with the limits for an input of `input_len` bytes.
#[inline]
pub(super) fn limit<T, E: From<Flaw>>(
    input_len: usize,
    notes: &Notes,
    decode: impl FnOnce(Limits<'_>) -> Result<T, E>,
) -> Result<T, E> {
    let limits = Limits { depth: MAX_DEPTH, len: input_len + EMPTY_ELEMENTS, notes };
    decode(limits).map_err(|error| if notes.too_deep.get() { Flaw::TooDeep.into() } else { error })
}

/// What was seen while a value was decoded.
#[derive(Debug, Default)]
pub struct Notes {
    /// Tells the cause past the format's own error type.
    too_deep: Cell<bool>,
    /// The type asked for anything at all.
    untyped: Cell<bool>,
    float: Cell<bool>,
    /// The text says something that our own encoding would not.
    pub(super) foreign: Cell<bool>,
}

impl Notes {
    /// Whether a type that can hold more digits may have been given an `f64`.
    #[inline]
    pub(super) fn may_have_rounded(&self) -> bool {
        self.untyped.get() && self.float.get()
    }

    /// Whether encoding the value again may give another text than was read.
    #[inline]
    pub(super) fn may_be_foreign(&self) -> bool {
        self.foreign.get() || self.untyped.get() || self.float.get()
    }
}

/// What is still allowed at one level of a value.
#[derive(Clone, Copy)]
pub(super) struct Limits<'a> {
    depth: u8,
    len: usize,
    notes: &'a Notes,
}

impl<'a> Limits<'a> {
    /// Puts a deserializer, or any part of serde's protocol, under these limits.
    pub(super) fn on<T>(self, inner: T) -> Guarded<'a, T> {
        Guarded { inner, limits: self }
    }

    /// Goes down one level, to contents that claim `len` elements.
    fn enter<T, E: Error>(self, inner: T, len: Option<usize>) -> Result<Guarded<'a, T>, E> {
        let Some(depth) = self.depth.checked_sub(1) else {
            self.notes.too_deep.set(true);
            return Err(E::custom("too deep"));
        };
        if len.is_some_and(|len| len > self.len) {
            return Err(E::custom("too long"));
        }
        Ok(Self { depth, ..self }.on(inner))
    }
}

/// Behaves as `inner` does, and passes its limits on to whatever `inner` hands out.
pub(super) struct Guarded<'a, T> {
    inner: T,
    limits: Limits<'a>,
}

macro_rules! forward_requests {
    ($($method:ident($($arg:ident: $ty:ty),*) $(=> $note:ident)?)*) => {$(
        fn $method<V: Visitor<'de>>(self, $($arg: $ty,)* visitor: V) -> Result<V::Value, Self::Error> {
            $(self.limits.notes.$note.set(true);)?
            self.inner.$method($($arg,)* self.limits.on(visitor))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Guarded<'_, D> {
    type Error = D::Error;

    forward_requests! {
        deserialize_any() => untyped
        deserialize_ignored_any() => foreign
        deserialize_f32() => float
        deserialize_f64() => float
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_bool() deserialize_char() deserialize_identifier()
        deserialize_str() deserialize_bytes() deserialize_option() deserialize_unit()
        deserialize_seq() deserialize_map() deserialize_tuple(len: usize)
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    // For owned data bincode allocates whatever length is claimed. Borrowed data must be there.
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.deserialize_bytes(visitor)
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

macro_rules! forward_scalars {
    ($($method:ident($($value:ident: $ty:ty)?))*) => {$(
        fn $method<E: Error>(self, $($value: $ty)?) -> Result<V::Value, E> {
            self.inner.$method($($value)?)
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Guarded<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    forward_scalars! {
        visit_i8(v: i8) visit_i16(v: i16) visit_i32(v: i32) visit_i64(v: i64) visit_i128(v: i128)
        visit_u8(v: u8) visit_u16(v: u16) visit_u32(v: u32) visit_u64(v: u64) visit_u128(v: u128)
        visit_bool(v: bool) visit_f32(v: f32) visit_char(v: char)
        visit_str(v: &str) visit_borrowed_str(v: &'de str) visit_string(v: String)
        visit_bytes(v: &[u8]) visit_borrowed_bytes(v: &'de [u8]) visit_byte_buf(v: Vec<u8>)
        visit_none() visit_unit()
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<V::Value, E> {
        self.limits.notes.float.set(true);
        self.inner.visit_f64(number)
    }

    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.limits.enter(value, None)?)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner.visit_newtype_struct(self.limits.enter(value, None)?)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<V::Value, A::Error> {
        let len = seq.size_hint();
        self.inner.visit_seq(self.limits.enter(seq, len)?)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        let len = map.size_hint();
        self.inner.visit_map(self.limits.enter(map, len)?)
    }

    fn visit_enum<A: EnumAccess<'de>>(self, data: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(self.limits.on(data))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Guarded<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.limits.on(value))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Guarded<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_element_seed(self.limits.on(seed))
    }

    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint()
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Guarded<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_key_seed(self.limits.on(seed))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(self.limits.on(seed))
    }

    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint()
    }
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Guarded<'a, A> {
    type Error = A::Error;
    type Variant = Guarded<'a, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        let (name, variant) = self.inner.variant_seed(seed)?;
        Ok((name, self.limits.on(variant)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Guarded<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(self.limits.enter(seed, None)?)
    }

    forward_requests! {
        tuple_variant(len: usize)
        struct_variant(fields: &'static [&'static str])
    }
}
