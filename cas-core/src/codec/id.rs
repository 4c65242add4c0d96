//! Spells ids in keys, and reads them back.
//!
//! Each id field is one segment after a colon. Escaping keeps colons and braces out of segments,
//! so that an id can neither reach another entity's key nor choose a Cluster slot.

use std::borrow::Borrow;
use std::fmt::Display;

use compact_str::CompactString;
use percent_encoding::{percent_decode_str, percent_encode_byte};
use serde::Serialize;

use super::flaw::Flaw;
use super::format::{Format, Presence, Storable};
use super::text::{PlainSerializer, is_ambiguous};
use super::{Buffer, Text};
use crate::entity::{IdPart, Schema};
use crate::{Error, ErrorKind, Key, Result, Versioned};

/// The longest key, in bytes, with its namespace and escapes.
const MAX_KEY_LEN: usize = 1024;

/// The key of the entity with `id`. The namespace is empty or ends with a colon.
pub(crate) fn key_of<T: Versioned>(namespace: &str, id: &T::Id<'_>) -> Result<Key> {
    let mut key = CompactString::new(namespace);
    key.push_str(T::SCHEMA.prefix);
    T::__write_id(id, &mut KeyWriter { schema: &T::SCHEMA, key: &mut key })?;
    if key.len() > MAX_KEY_LEN {
        return Err(too_long(T::SCHEMA.prefix, key.len()));
    }
    Ok(Key(key))
}

#[cold]
fn too_long(prefix: &str, len: usize) -> Error {
    let message =
        format!("a key of `{prefix}` would be {len} bytes, over the limit of {MAX_KEY_LEN}");
    Error::new(ErrorKind::InvalidInput, message)
}

/// Whether `key` is the key of some id of `T`.
pub(crate) fn owns_key<T: Versioned>(namespace: &str, key: &Key) -> bool {
    let id = [namespace, T::SCHEMA.prefix, ":"]
        .into_iter()
        .try_fold(key.as_str(), |rest, start| rest.strip_prefix(start));
    let Some(id) = id else { return false };
    let mut segments = id.split(':');
    let mut fits = |part: &IdPart| unbrace(part, segments.next()?).map(part.spells);
    T::SCHEMA.id.iter().all(|part| fits(part) == Some(true)) && segments.next().is_none()
}

/// Whether `key` ends with the id of `entity`.
pub(super) fn ends_with_id<T: Versioned>(key: &Key, entity: &T) -> bool {
    let mut id = CompactString::default();
    let mut writer = KeyWriter { schema: &T::SCHEMA, key: &mut id };
    T::__write_id(entity.id().borrow(), &mut writer).is_ok() && key.as_str().ends_with(&*id)
}

/// The value that `key` holds for the id field at `position`.
pub(super) fn part_of<V: Storable>(key: &Key, id: &[IdPart], position: usize) -> Option<V> {
    let segment = key.as_str().rsplit(':').nth(id.len() - 1 - position)?;
    parse(unbrace(&id[position], segment)?)
}

/// Whether some `V` is spelt exactly as `segment`.
pub fn spells<V: Storable>(segment: &str) -> bool {
    let mut spelling = CompactString::default();
    parse::<V>(segment).is_some_and(|value| spell(&value, &mut spelling).is_ok())
        && spelling == segment
}

/// Appends the segments of an id to a key.
#[derive(Debug)]
pub struct KeyWriter<'a> {
    schema: &'static Schema,
    key: &'a mut CompactString,
}

impl KeyWriter<'_> {
    /// Appends the part at `position`: a `V`, or a borrowed form of it.
    pub fn part<V: Storable>(
        &mut self,
        position: usize,
        value: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        let part = &self.schema.id[position];
        if is_ambiguous::<V>() {
            return Err(self.refuse(part, Flaw::NotScalar));
        }
        self.key.push_str(if part.hash_tag { ":{" } else { ":" });
        spell(value, self.key).map_err(|flaw| self.refuse(part, flaw))?;
        if part.hash_tag {
            // Redis would ignore empty braces, and hash the whole key.
            if self.key.ends_with('{') {
                return Err(self.refuse(part, "is a hash tag, and must not be empty"));
            }
            self.key.push('}');
        }
        Ok(())
    }

    #[cold]
    fn refuse(&self, part: &IdPart, cause: impl Display) -> Error {
        let (field, prefix) = (self.schema.fields[part.field].name, self.schema.prefix);
        Error::new(ErrorKind::InvalidInput, format!("id field `{field}` of `{prefix}` {cause}"))
    }
}

fn spell(value: &(impl Serialize + ?Sized), key: &mut CompactString) -> Result<(), Flaw> {
    let mut text = Buffer::new();
    if value.serialize(PlainSerializer(&mut text))? == Presence::Absent {
        return Err(Flaw::NotScalar);
    }
    escape(&text, key);
    Ok(())
}

fn escape(text: &[u8], key: &mut CompactString) {
    let reserved = |c: char| matches!(c, '%' | ':' | '{' | '}') || c.is_control();
    let encoded = |bytes| <[u8]>::iter(bytes).map(|&byte| percent_encode_byte(byte));
    for chunk in text.utf8_chunks() {
        let mut rest = chunk.valid();
        while let Some((at, found)) = rest.match_indices(reserved).next() {
            key.push_str(&rest[..at]);
            key.extend(encoded(found.as_bytes()));
            rest = &rest[at + found.len()..];
        }
        key.push_str(rest);
        key.extend(encoded(chunk.invalid()));
    }
}

fn parse<V: Storable>(segment: &str) -> Option<V> {
    Text::decode(&percent_decode_str(segment).collect::<Buffer>()).ok()
}

fn unbrace<'k>(part: &IdPart, segment: &'k str) -> Option<&'k str> {
    if !part.hash_tag {
        return Some(segment);
    }
    segment.strip_prefix('{')?.strip_suffix('}').filter(|tag| !tag.is_empty())
}
