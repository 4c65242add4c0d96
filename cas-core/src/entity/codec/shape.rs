//! Asks a type what kind of data it reads.

use std::{error, fmt};

use serde::de::{self, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::adapter::Adapter;
use super::flaw::Flaw;
use super::guard::{self, Notes};
use super::text::is_ambiguous;

/// What a type reads, behind any `Option` and newtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A bool.
    Bool,
    /// A string, a number, bytes or nothing.
    Scalar,
    /// An enum with variants of these names.
    Variants(&'static [&'static str]),
    /// A struct with members of these names, aliases included.
    Members(&'static [&'static str]),
    /// A collection, or whatever the data says.
    Open,
}

/// The shape of the values that `A` reads.
#[inline]
pub fn shape_of<A: Adapter>() -> Shape {
    match guard::limit(0, &Notes::default(), |limits| A::deserialize(limits.on(Probe))) {
        Err(ProbeResult(Some(shape))) => shape,
        Err(ProbeResult(None)) if !is_ambiguous::<A>() => Shape::Scalar,
        _ => Shape::Open,
    }
}

struct Probe;

/// What the probe found, if the type told. It travels as an error, for want of a value.
#[derive(Debug)]
struct ProbeResult(Option<Shape>);

macro_rules! answers {
    ($($shape:ident: $($method:ident($($ty:ty),*))*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, $(_: $ty,)* _: V) -> Result<V::Value, ProbeResult> {
            Err(ProbeResult(Some(Shape::$shape)))
        }
    )*)*};
}

impl<'de> Deserializer<'de> for Probe {
    type Error = ProbeResult;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, ProbeResult> {
        Err(ProbeResult(None))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ProbeResult> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, ProbeResult> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        members: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, ProbeResult> {
        Err(ProbeResult(Some(Shape::Members(members))))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, ProbeResult> {
        Err(ProbeResult(Some(Shape::Variants(variants))))
    }

    answers! {
        Bool: deserialize_bool();
        Open: deserialize_seq() deserialize_map() deserialize_tuple(usize)
            deserialize_tuple_struct(&str, usize);
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct identifier ignored_any
    }
}

impl From<Flaw> for ProbeResult {
    fn from(_: Flaw) -> Self {
        Self(Some(Shape::Open))
    }
}

impl de::Error for ProbeResult {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self(None)
    }
}

impl fmt::Display for ProbeResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the type reads {:?}", self.0)
    }
}

impl error::Error for ProbeResult {}
