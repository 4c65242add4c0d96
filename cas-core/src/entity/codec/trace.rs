//! Compares values that need not implement `PartialEq`.
//!
//! A *trace* writes down every call that a value makes to a serializer. Unlike a stored format it
//! loses nothing, so it tells `Some(None)` from `None` and infinity from `null`. Traces are never
//! stored, and are compared byte for byte: no hash collision can hide a change.

use serde::ser::{self, Serialize, Serializer};

use super::MAX_DEPTH;
use super::blur::Blur;
use super::flaw::Flaw;
use crate::model::same;

/// Appends the trace of `value`, which is never empty, to `out`.
#[inline]
pub(super) fn trace<V: Serialize>(value: &V, out: &mut Vec<u8>) -> Result<(), Flaw> {
    value.serialize(Tracer { out, depth: MAX_DEPTH, loose: None })
}

/// Like [`trace`], for a value whose encoding may take `room` bytes. It appends no more than that, and
/// says whether that was all. Either way it has checked the nesting of the whole value.
///
/// A trace can be far longer than an encoding, so only what no format could fit is too large.
#[inline]
pub(super) fn trace_within<V: Serialize>(
    value: &V,
    out: &mut Vec<u8>,
    room: usize,
) -> Result<bool, Flaw> {
    let mut sink = Capped { end: out.len().saturating_add(room), out, room, is_whole: true };
    value.serialize(Tracer { out: &mut sink, depth: MAX_DEPTH, loose: None })?;
    Ok(sink.is_whole)
}

/// Whether `expected` is the trace of `value`. This copies nothing.
#[inline]
pub(super) fn has_trace<V: Serialize>(value: &V, expected: &[u8]) -> bool {
    let mut rest = ExpectedTrace(Some(expected));
    let traced = value.serialize(Tracer { out: &mut rest, depth: MAX_DEPTH, loose: None });
    traced.is_ok() && rest.0.is_some_and(<[u8]>::is_empty)
}

/// The trace of `value` with blurred scalars, and each sequence and map in a fixed order.
pub(super) fn loose_trace<V: Serialize>(value: &V, blur: &Blur) -> Result<Vec<u8>, Flaw> {
    let mut out = Vec::new();
    value.serialize(Tracer { out: &mut out, depth: MAX_DEPTH, loose: Some(blur) }).map(|()| out)
}

/// Opens each entry of a trace, so that no trace is the beginning of another.
#[rustfmt::skip]
enum Tag {
    Bool, I8, I16, I32, I64, I128, U8, U16, U32, U64, U128, F32, F64, Char, Str, Bytes,
    None, Some, Unit, Newtype, Name, Seq, Tuple, Map, Struct, End,
}

/// Where a trace goes.
trait Sink {
    fn put(&mut self, bytes: &[u8]);

    /// Is told of a part of the value that takes at least `bytes` in every format.
    #[inline]
    fn admit(&mut self, _bytes: usize) -> Result<(), Flaw> {
        Ok(())
    }

    /// The trace so far, if it is kept.
    fn kept(&mut self) -> &mut [u8] {
        &mut []
    }
}

impl Sink for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    fn kept(&mut self) -> &mut [u8] {
        self
    }
}

/// A trace that is kept only until `out` reaches `end`.
struct Capped<'a> {
    out: &'a mut Vec<u8>,
    end: usize,
    /// What is left for the encoding.
    room: usize,
    is_whole: bool,
}

impl Sink for Capped<'_> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        if self.out.len() + bytes.len() <= self.end {
            self.out.extend_from_slice(bytes);
        } else {
            self.is_whole = false;
        }
    }

    #[inline]
    fn admit(&mut self, bytes: usize) -> Result<(), Flaw> {
        let Some(room) = self.room.checked_sub(bytes) else { return Err(Flaw::TooLarge) };
        self.room = room;
        Ok(())
    }
}

/// The rest of a trace, until something else comes. That is no error, which a `Serialize` written by
/// hand might ignore or unwrap.
struct ExpectedTrace<'a>(Option<&'a [u8]>);

impl Sink for ExpectedTrace<'_> {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        self.0 = match self.0.and_then(|rest| rest.split_at_checked(bytes.len())) {
            Some((next, rest)) if same(next, bytes) => Some(rest),
            _ => None,
        };
    }
}

struct Tracer<'a, S> {
    out: &'a mut S,
    /// The levels that are still allowed.
    depth: u8,
    loose: Option<&'a Blur>,
}

impl<'a, S: Sink> Tracer<'a, S> {
    #[inline]
    fn put<const N: usize>(&mut self, tag: Tag, bytes: [u8; N]) -> Result<(), Flaw> {
        // In one piece, for one check of the sink's bounds.
        let mut entry = [tag as u8; 1 + size_of::<u128>()];
        entry[1..=N].copy_from_slice(&bytes);
        self.out.put(&entry[..=N]);
        Ok(())
    }

    #[inline]
    fn put_counted(&mut self, tag: Tag, bytes: &[u8]) -> Result<(), Flaw> {
        self.put(tag, bytes.len().to_ne_bytes())?;
        self.out.put(bytes);
        Ok(())
    }

    #[inline]
    fn put_text(&mut self, text: &str) -> Result<(), Flaw> {
        let text = self.loose.map_or(text, |blur| blur.text(text));
        self.put_counted(Tag::Str, text.as_bytes())
    }

    #[inline]
    fn enter(mut self, tag: Tag) -> Result<Self, Flaw> {
        self.put(tag, [])?;
        Ok(Self { depth: self.depth.checked_sub(1).ok_or(Flaw::TooDeep)?, ..self })
    }

    /// Notes a variant or a type. Within an untagged enum, nothing else may tell two apart.
    fn named(mut self, name: &str) -> Result<Self, Flaw> {
        self.put_counted(Tag::Name, name.as_bytes())?;
        Ok(self)
    }

    #[inline]
    fn compound(self, tag: Tag) -> Result<Compound<'a, S>, Flaw> {
        let sort = self.loose.is_some() && matches!(tag, Tag::Seq | Tag::Map);
        Ok(Compound { tracer: self.enter(tag)?, starts: sort.then(Vec::new) })
    }
}

macro_rules! scalars {
    ($($method:ident($value:ident: $ty:ty) => $tag:ident($number:expr);)*) => {$(
        #[inline]
        fn $method(mut self, $value: $ty) -> Result<(), Flaw> {
            self.put(Tag::$tag, $number.to_ne_bytes())
        }
    )*};
}

macro_rules! open_compounds {
    ($($method:ident($($arg:tt: $ty:ty),*) => $tag:ident $(($name:ident))?;)*) => {$(
        #[inline]
        fn $method(self, $($arg: $ty),*) -> Result<Compound<'a, S>, Flaw> {
            self $(.named($name)?)? .compound(Tag::$tag)
        }
    )*};
}

impl<'a, S: Sink> Serializer for Tracer<'a, S> {
    type Ok = ();
    type Error = Flaw;
    type SerializeSeq = Compound<'a, S>;
    type SerializeTuple = Compound<'a, S>;
    type SerializeTupleStruct = Compound<'a, S>;
    type SerializeTupleVariant = Compound<'a, S>;
    type SerializeMap = Compound<'a, S>;
    type SerializeStruct = Compound<'a, S>;
    type SerializeStructVariant = Compound<'a, S>;

    scalars! {
        serialize_bool(v: bool) => Bool(u8::from(v));
        serialize_char(v: char) => Char(u32::from(v));
        serialize_i8(v: i8) => I8(v);
        serialize_i16(v: i16) => I16(v);
        serialize_i32(v: i32) => I32(v);
        serialize_i64(v: i64) => I64(v);
        serialize_i128(v: i128) => I128(v);
        serialize_u8(v: u8) => U8(v);
        serialize_u16(v: u16) => U16(v);
        serialize_u32(v: u32) => U32(v);
        serialize_u64(v: u64) => U64(v);
        serialize_u128(v: u128) => U128(v);
        // The sign and payload of a NaN depend on the processor, and text does not keep them.
        serialize_f32(v: f32) => F32(if v.is_nan() { f32::NAN } else { v });
    }

    #[inline]
    fn serialize_f64(mut self, number: f64) -> Result<(), Flaw> {
        let number = self.loose.map_or(number, |blur| blur.float(number));
        self.put(Tag::F64, if number.is_nan() { f64::NAN } else { number }.to_ne_bytes())
    }

    #[inline]
    fn serialize_str(mut self, text: &str) -> Result<(), Flaw> {
        self.out.admit(text.len())?;
        self.put_text(text)
    }

    fn serialize_bytes(mut self, bytes: &[u8]) -> Result<(), Flaw> {
        self.out.admit(bytes.len())?;
        self.put_counted(Tag::Bytes, bytes)
    }

    #[inline]
    fn serialize_none(mut self) -> Result<(), Flaw> {
        self.put(Tag::None, [])
    }

    fn serialize_some<V: Serialize + ?Sized>(self, value: &V) -> Result<(), Flaw> {
        value.serialize(self.enter(Tag::Some)?)
    }

    fn serialize_unit(mut self) -> Result<(), Flaw> {
        self.put(Tag::Unit, [])
    }

    fn serialize_unit_struct(self, _: &str) -> Result<(), Flaw> {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<(), Flaw> {
        self.named(variant)?.serialize_unit()
    }

    fn serialize_newtype_struct<V: Serialize + ?Sized>(
        self,
        name: &str,
        value: &V,
    ) -> Result<(), Flaw> {
        value.serialize(self.named(name)?.enter(Tag::Newtype)?)
    }

    fn serialize_newtype_variant<V: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        value: &V,
    ) -> Result<(), Flaw> {
        self.serialize_newtype_struct(variant, value)
    }

    open_compounds! {
        serialize_seq(_: Option<usize>) => Seq;
        serialize_map(_: Option<usize>) => Map;
        serialize_tuple(_: usize) => Tuple;
        serialize_tuple_struct(name: &str, _: usize) => Tuple(name);
        serialize_tuple_variant(_: &str, _: u32, variant: &str, _: usize) => Tuple(variant);
        serialize_struct(name: &str, _: usize) => Struct(name);
        serialize_struct_variant(_: &str, _: u32, variant: &str, _: usize) => Struct(variant);
    }

    /// The compact form of a type such as a UUID is as exact, and quicker to write.
    fn is_human_readable(&self) -> bool {
        false
    }
}

struct Compound<'a, S> {
    tracer: Tracer<'a, S>,
    /// Where each element begins, if they are to be sorted.
    starts: Option<Vec<usize>>,
}

impl<S: Sink> Compound<'_, S> {
    fn element<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<(), Flaw> {
        if let Some(starts) = &mut self.starts {
            starts.push(self.tracer.out.kept().len());
        }
        self.continue_element(value)
    }

    fn continue_element<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<(), Flaw> {
        value.serialize(Tracer { out: self.tracer.out, ..self.tracer })
    }

    #[inline]
    fn finish(mut self) -> Result<(), Flaw> {
        if let Some(starts) = self.starts {
            sort_elements(self.tracer.out.kept(), starts);
        }
        self.tracer.put(Tag::End, [])
    }
}

fn sort_elements(out: &mut [u8], mut bounds: Vec<usize>) {
    bounds.push(out.len());
    let mut elements: Vec<_> = bounds.windows(2).map(|pair| &out[pair[0]..pair[1]]).collect();
    elements.sort_unstable();
    let sorted = elements.concat();
    out[bounds[0]..].copy_from_slice(&sorted);
}

macro_rules! compounds {
    ($($kind:ident::$method:ident($($name:ident)?))*) => {$(
        impl<S: Sink> ser::$kind for Compound<'_, S> {
            type Ok = ();
            type Error = Flaw;

            fn $method<V: Serialize + ?Sized>(&mut self, $($name: &str,)? value: &V) -> Result<(), Flaw> {
                $(self.tracer.put_text($name)?;)?
                self.element(value)
            }

            #[inline]
            fn end(self) -> Result<(), Flaw> {
                self.finish()
            }
        }
    )*};
}

compounds! {
    SerializeTuple::serialize_element()
    SerializeTupleStruct::serialize_field()
    SerializeTupleVariant::serialize_field()
    SerializeStruct::serialize_field(name)
    SerializeStructVariant::serialize_field(name)
}

impl<S: Sink> ser::SerializeSeq for Compound<'_, S> {
    type Ok = ();
    type Error = Flaw;

    fn serialize_element<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<(), Flaw> {
        self.tracer.out.admit(1)?;
        self.element(value)
    }

    #[inline]
    fn end(self) -> Result<(), Flaw> {
        self.finish()
    }
}

impl<S: Sink> ser::SerializeMap for Compound<'_, S> {
    type Ok = ();
    type Error = Flaw;

    fn serialize_key<K: Serialize + ?Sized>(&mut self, key: &K) -> Result<(), Flaw> {
        self.tracer.out.admit(1)?;
        self.element(key)
    }

    fn serialize_value<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<(), Flaw> {
        self.continue_element(value)
    }

    fn end(self) -> Result<(), Flaw> {
        self.finish()
    }
}
