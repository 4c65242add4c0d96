//! Splits flattened values into their members.

use std::collections::BTreeMap;

use serde::ser::{Impossible, SerializeMap};
use serde::{Serialize, Serializer};

use super::miss::Miss;
use crate::entity::codec::Buffer;
use crate::entity::codec::adapter::{Adapter, Through};
use crate::entity::codec::blur::Detail;
use crate::entity::codec::flaw::Flaw;
use crate::entity::codec::likeness::Likeness;
use crate::entity::codec::room::write_within;
use crate::entity::codec::text::PlainSerializer;
use crate::entity::codec::trace::{trace, trace_within};
use crate::entity::{Layout, Schema};
use crate::model::Record;

/// The members of flattened values, by their stored names.
#[derive(Debug, Default)]
pub(in crate::entity::codec) struct Parts(pub(super) BTreeMap<String, Part>);

/// One member.
#[derive(Debug)]
pub(super) struct Part {
    /// The index of the flattened field that it belongs to.
    pub field: usize,
    /// Tells whether it has changed.
    pub trace: Vec<u8>,
    /// Tells whether it reads back equal.
    pub likeness: Likeness,
    /// As the layout stores it, unless by leaving it out.
    pub text: Option<Vec<u8>>,
    pub json: Option<Vec<u8>>,
}

impl Parts {
    /// Whether both have the same members, with the same values.
    pub(in crate::entity::codec) fn equals(&self, other: &Self) -> bool {
        let same = |((a, x), (b, y)): ((_, &Part), (_, &Part))| a == b && x.trace == y.trace;
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(same)
    }

    /// Whether `fields` lacks a member that has a value to store.
    pub(in crate::entity::codec) fn has_gaps(&self, fields: &Record) -> bool {
        let has_value = |part: &Part| part.json.as_deref() != Some(b"null");
        self.0.iter().any(|(name, part)| has_value(part) && fields.get(name).is_none())
    }

    /// Adds the members of `value`, which is the field at `index`, and takes their bytes from `room`.
    pub(super) fn add<A: Adapter>(
        &mut self,
        schema: &Schema,
        index: usize,
        value: &A::Value,
        room: &mut usize,
    ) -> Result<(), Miss> {
        /// Leaves it to serde to say what the members of each kind of value are.
        #[derive(Serialize)]
        struct FlattenWrapper<V> {
            #[serde(flatten)]
            value: V,
        }
        let plain = matches!(schema.layout, Layout::Hash);
        let splitter = Splitter { parts: self, field: index, plain, name: String::new(), room };
        FlattenWrapper { value: Through::<A>(value) }.serialize(splitter)
    }
}

/// Takes the one map that `FlattenWrapper` serializes as.
struct Splitter<'a> {
    parts: &'a mut Parts,
    field: usize,
    /// Whether scalars are stored as plain text.
    plain: bool,
    /// The name of the member whose value comes next.
    name: String,
    room: &'a mut usize,
}

impl Splitter<'_> {
    fn part(&mut self, value: &impl Serialize) -> Result<Part, Flaw> {
        let mut exact = Vec::new();
        let is_whole = trace_within(value, &mut exact, *self.room)?;
        let (mut plain, mut json) = (Buffer::new(), Buffer::new());
        let presence =
            self.plain.then(|| value.serialize(PlainSerializer(&mut plain)).ok()).flatten();
        // The JSON of a scalar may be longer than the plain text that is stored.
        let room = if presence.is_some() { usize::MAX } else { *self.room };
        let written = write_within(&mut json, room, |out| serde_json::to_writer(out, value));
        let (text, json) = match presence {
            Some(presence) => {
                (presence.of(&plain).map(<[u8]>::to_vec), written.ok().map(|()| json))
            }
            None => (written.map(|()| Some(json.to_vec()))?, Some(json)),
        };
        let json = json.map(Buffer::into_vec);
        *self.room =
            self.room.saturating_sub(text.as_ref().map_or(0, |it| self.name.len() + it.len()));
        if !is_whole {
            exact.clear();
            trace(value, &mut exact)?;
        }
        let likeness = Likeness::of(value, Detail::Full)?;
        Ok(Part { field: self.field, trace: exact, likeness, text, json })
    }
}

impl SerializeMap for Splitter<'_> {
    type Ok = ();
    type Error = Miss;

    fn serialize_key<K: Serialize + ?Sized>(&mut self, key: &K) -> Result<(), Miss> {
        let mut name = Buffer::new();
        key.serialize(PlainSerializer(&mut name)).map_err(|_| Flaw::Unserializable)?;
        self.name = String::from_utf8(name.into_vec()).map_err(|_| Flaw::Unserializable)?;
        Ok(())
    }

    fn serialize_value<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<(), Miss> {
        let part = self.part(&value).map_err(|flaw| Miss::at(&self.name, flaw))?;
        match self.parts.0.insert(self.name.clone(), part) {
            Some(_) => Err(Miss::at(&self.name, Flaw::NameTaken)),
            None => Ok(()),
        }
    }

    fn end(self) -> Result<(), Miss> {
        Ok(())
    }
}

type NotAMap = Impossible<(), Miss>;

macro_rules! not_maps {
    ($($ok:ty: $($method:ident $(<$value:ident>)? ($($ty:ty),*))*;)*) => {$($(
        fn $method $(<$value: Serialize + ?Sized>)? (self, $(_: $ty),*) -> Result<$ok, Miss> {
            Err(Flaw::Unserializable.into())
        }
    )*)*};
}

impl Serializer for Splitter<'_> {
    type Ok = ();
    type Error = Miss;
    type SerializeSeq = NotAMap;
    type SerializeTuple = NotAMap;
    type SerializeTupleStruct = NotAMap;
    type SerializeTupleVariant = NotAMap;
    type SerializeMap = Self;
    type SerializeStruct = NotAMap;
    type SerializeStructVariant = NotAMap;

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Miss> {
        Ok(self)
    }

    not_maps! {
        (): serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
            serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
            serialize_f32(f32) serialize_f64(f64) serialize_bool(bool) serialize_char(char)
            serialize_str(&str) serialize_bytes(&[u8]) serialize_none() serialize_some<V>(&V)
            serialize_unit() serialize_unit_struct(&str) serialize_unit_variant(&str, u32, &str)
            serialize_newtype_struct<V>(&str, &V) serialize_newtype_variant<V>(&str, u32, &str, &V);
        NotAMap: serialize_seq(Option<usize>) serialize_tuple(usize)
            serialize_tuple_struct(&str, usize) serialize_tuple_variant(&str, u32, &str, usize)
            serialize_struct(&str, usize) serialize_struct_variant(&str, u32, &str, usize);
    }
}
