//! Builds a flattened value from the stored fields that belong to it.

use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, MapAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::Parts;
use super::member::FlatMember;
use super::miss::Miss;
use crate::entity::codec::adapter::Adapter;
use crate::entity::codec::flaw::Flaw;
use crate::entity::codec::format::absent;
use crate::entity::codec::guard::{self, Notes};
use crate::entity::codec::spelling::quote_decimals;
use crate::entity::codec::stray;
use crate::entity::codec::text::{Reading, TextDeserializer};
use crate::entity::{Layout, Schema};
use crate::model::Record;

/// How often a value is read again with another reading of a member.
const MAX_RETRIES: u32 = 256;

/// Reads the field at `index`. `taken` has the members of the open fields before it.
pub(in crate::entity::codec) fn read<A: Adapter>(
    schema: &Schema,
    index: usize,
    fields: &Record,
    taken: &mut Parts,
) -> Result<A::Value, Miss> {
    let spec = &schema.fields[index];
    if let Some(stray) = stray::first(schema, spec, fields) {
        return Err(Flaw::Stray(stray).into());
    }
    let is_json = matches!(schema.layout, Layout::Json);
    let stored = names_in(schema, index, fields).filter(|(name, _)| !taken.0.contains_key(*name));
    let members: Vec<_> =
        stored.map(|(name, bytes)| FlatMember::new(name, bytes, is_json)).collect();
    let notes = Notes::default();
    let value = match search::<A>(&members, &notes, &mut { MAX_RETRIES }) {
        Ok(value) if notes.may_have_rounded() => {
            exact::<A>(schema, &members, &value).unwrap_or(value)
        }
        // An open type is also given the fields of other clients, which do not make it `Some`.
        Err(miss) if spec.is_open() && miss.flaw == Flaw::Missing => {
            absent::<A>(None).map_err(|_| miss)?
        }
        outcome => outcome?,
    };
    if spec.is_open() && schema.fields[index + 1..].iter().any(|later| later.is_open()) {
        taken.add::<A>(schema, index, &value, &mut { usize::MAX })?;
    }
    Ok(value)
}

/// The stored fields that the flattened field at `index` is read from.
pub(super) fn names_in<'r>(
    schema: &Schema,
    index: usize,
    fields: &'r Record,
) -> impl Iterator<Item = (&'r str, &'r [u8])> {
    let named =
        fields.fields().filter_map(|(name, bytes)| Some((str::from_utf8(name).ok()?, bytes)));
    named.filter(move |(name, _)| schema.gives(index, name))
}

/// Reads the value, and where the type refuses a member, tries that member's other readings.
fn search<A: Adapter>(
    members: &[FlatMember<'_>],
    notes: &Notes,
    retries: &mut u32,
) -> Result<A::Value, Miss> {
    let len = members.iter().map(|member| member.bytes.len() + 1).sum();
    let flat = MemberMap { members, notes };
    let miss = match guard::limit(len, notes, |limits| A::deserialize(limits.on(flat))) {
        Ok(value) => return Ok(value),
        Err(miss) => miss,
    };
    let suspects: Vec<_> = members.iter().filter(|member| member.could_mend(&miss)).collect();
    let mended = suspects.into_iter().find_map(|member| {
        *retries = retries.checked_sub(1)?;
        member.retry(|| search::<A>(members, notes, retries))
    });
    mended.ok_or(miss)
}

/// Reads `rounded` again, with the numbers that went into decimals given as strings.
fn exact<A: Adapter>(
    schema: &Schema,
    members: &[FlatMember<'_>],
    rounded: &A::Value,
) -> Option<A::Value> {
    let mut ours = Parts::default();
    ours.add::<A>(schema, 0, rounded, &mut { usize::MAX }).ok()?;
    let quote = |member: &FlatMember<'_>| {
        quote_decimals(member.bytes, ours.0.get(member.name)?.text.as_ref()?)
    };
    let quoted: Vec<_> = members.iter().map(quote).collect();
    quoted.iter().flatten().next()?;
    let is_json = matches!(schema.layout, Layout::Json);
    let members = members.iter().zip(&quoted).map(|(member, quoted)| {
        FlatMember::new(
            member.name,
            quoted.as_ref().map_or(member.bytes, String::as_bytes),
            is_json,
        )
    });
    search::<A>(&members.collect::<Vec<_>>(), &Notes::default(), &mut { MAX_RETRIES }).ok()
}

/// Shows members to a type as a map. As the map is read, they are dropped from the front.
#[derive(Clone, Copy)]
struct MemberMap<'a, 'de> {
    members: &'a [FlatMember<'de>],
    notes: &'a Notes,
}

impl<'de> Deserializer<'de> for MemberMap<'_, 'de> {
    type Error = Miss;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Miss> {
        visitor.visit_map(self)
    }

    /// Unlike in serde, members that are there but wrong are an error, and not `None`.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Miss> {
        let none = self.members.iter().all(FlatMember::is_withheld);
        if none { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Miss> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Miss> {
        match self.members {
            [] => Err(Flaw::Missing.into()),
            [_] => visitor.visit_enum(MapAccessDeserializer::new(self)),
            _ => Err(Flaw::Invalid.into()),
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Miss> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Miss> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf seq
        tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for MemberMap<'_, 'de> {
    type Error = Miss;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Miss> {
        let withheld = self.members.iter().take_while(|member| member.is_withheld()).count();
        self.members = &self.members[withheld..];
        let Some(FlatMember { name, .. }) = self.members.first() else { return Ok(None) };
        let text = TextDeserializer {
            bytes: name.as_bytes(),
            untyped: &|| Reading::Text,
            notes: self.notes,
        };
        seed.deserialize(text).map(Some).map_err(|flaw| Miss::at(name, flaw))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Miss> {
        let member = self.members.split_off_first().ok_or(Flaw::Invalid)?;
        member.read(seed, self.notes).map_err(|flaw| Miss::at(member.name, flaw))
    }
}
