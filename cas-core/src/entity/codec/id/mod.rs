//! Spells ids in keys, and reads them back.
//!
//! By default each id field is one [escaped](escaped) segment after a colon. With `key`, ids stand
//! as they are in a [pattern]. Either way, no id reaches another id's key or chooses a Cluster slot.

mod escaped;
mod foreign;
mod pattern;

use std::borrow::Borrow;
use std::fmt::Display;
use std::iter;

use arrayvec::ArrayVec;
use serde::Serialize;

pub(crate) use escaped::{escape_hash_tag, escape_text};
pub(crate) use foreign::{
    KeyKind, is_misplaced, key_kind, may_hold_another, refuse_misplaced, refuse_other_entity,
    refuse_sibling, unescaped_key,
};

use super::adapter::Adapter;
use super::flaw::Flaw;
use super::format::{Format, Presence};
use super::guard::Notes;
use super::text::{PlainSerializer, is_ambiguous};
use super::{Buffer, MAX_KEY_LEN, Text};
use crate::entity::{IdPart, Schema, Versioned};
use crate::model::{Error, ErrorKind, HELPER_PREFIX, Key, Namespace, Result, SCOPE_PREFIX};

/// A key, or a part of one, while it is being written.
type KeyBytes = ArrayVec<u8, MAX_KEY_LEN>;

/// Whether `name`, a key without its namespace, is among the helper keys or within a scope.
pub(crate) fn is_reserved_key(name: &str) -> bool {
    matches!(name.split(':').next(), Some(HELPER_PREFIX | SCOPE_PREFIX))
}

/// The `_scope:<name>:` segments that `text` begins with.
pub(crate) fn leading_scopes(text: &str) -> &str {
    let mut rest = text;
    while let Some(named) = rest.strip_prefix(SCOPE_PREFIX).and_then(|it| it.strip_prefix(':'))
        && let Some((_, after)) = named.split_once(':')
    {
        rest = after;
    }
    &text[..text.len() - rest.len()]
}

/// The namespace of the scope called `name`. Escaping keeps the name to one segment.
pub(crate) fn scope_namespace(parent: &Namespace, name: &str) -> Result<Namespace> {
    let namespace =
        escaped::escape_text(name).map(|name| parent.within(&format!("{SCOPE_PREFIX}:{name}:")));
    namespace.filter(|it| !name.is_empty() && it.untagged().len() < MAX_KEY_LEN).ok_or_else(|| {
        let message = format!(
            "the name of a scope cannot be empty, and must leave room in a key of {MAX_KEY_LEN} bytes"
        );
        Error::new(ErrorKind::InvalidInput, message)
    })
}

/// A request key as one segment of a key.
pub(crate) fn request_segment(request_key: &str) -> Result<String> {
    escaped::escape_text(request_key).filter(|it| !it.is_empty()).ok_or_else(|| {
        let message =
            format!("a request key cannot be empty, or over {MAX_KEY_LEN} bytes once escaped");
        Error::new(ErrorKind::InvalidInput, message)
    })
}

/// The key of the entity with `id`, in its partition.
#[inline]
pub(crate) fn key_in<T: Versioned>(namespace: &Namespace, id: &T::Id<'_>) -> Result<Key> {
    if namespace.partitions().is_none() {
        return key_of::<T>(namespace.untagged(), id);
    }
    let key = namespace.key(key_of::<T>("", id)?.as_str()).with_ids(ids_in::<T>);
    // Spelling it again finds the part that makes it too long.
    if key.as_str().len() > MAX_KEY_LEN {
        key_of::<T>(namespace.prefix_of(&key), id)
    } else {
        Ok(key)
    }
}

/// The key of the entity with `id`. The namespace is all that is before its name.
pub(crate) fn key_of<T: Versioned>(namespace: &str, id: &T::Id<'_>) -> Result<Key> {
    let mut key = KeyBytes::new();
    let mut writer = KeyWriter::new(&T::SCHEMA, &mut key);
    let prefix = if T::SCHEMA.pattern.is_some() { "" } else { T::SCHEMA.prefix };
    push(namespace, writer.key)
        .and_then(|()| push(prefix, writer.key))
        .map_err(|flaw| writer.refuse(&T::SCHEMA.id[0], flaw))?;
    T::__write_id(id, &mut writer)?;
    if let Some(literals) = T::SCHEMA.pattern {
        pattern::check(&T::SCHEMA, literals, &writer.key[namespace.len()..], &writer.lengths)
            .map_err(|(part, cause)| writer.refuse(part, cause))?;
    }
    let text = str::from_utf8(&key).expect("invalid UTF-8 was escaped or refused");
    Ok(Key::new(text).with_ids(ids_in::<T>))
}

/// The text of each id field in `key`, which is a key of `T` in any namespace.
pub(crate) fn ids_in<T: Versioned>(key: &str) -> Option<Vec<&str>> {
    let (schema, start) = (&T::SCHEMA, keys_begin::<T>(""));
    // The namespace is not known here, so the name may begin after any colon.
    let after_colons = key.match_indices(':').map(|(at, _)| &key[at + 1..]);
    let mut names = iter::once(key).chain(after_colons).filter(|name| name.starts_with(&start));
    let Some(literals) = schema.pattern else {
        let name = names.clone().find(|name| escaped::owns(schema, name)).or(names.next())?;
        let segments = name[start.len()..].splitn(schema.id.len(), ':');
        return Some(segments.map(|it| it.trim_matches(['{', '}'])).collect());
    };
    names.find_map(|name| pattern::split(schema, literals, name, IdPart::reads))
}

/// What every key of `T` begins with.
pub(crate) fn keys_begin<T: Versioned>(namespace: &str) -> String {
    match T::SCHEMA.pattern {
        Some(literals) => format!("{namespace}{}", literals[0]),
        None => format!("{namespace}{}:", T::SCHEMA.prefix),
    }
}

/// Whether `key` is the key of some id of `T`.
pub(super) fn owns_key<T: Versioned>(namespace: &str, key: &Key) -> bool {
    let Some(name) = key.as_str().strip_prefix(namespace) else { return false };
    match T::SCHEMA.pattern {
        Some(literals) => pattern::split(&T::SCHEMA, literals, name, IdPart::spells).is_some(),
        None => escaped::owns(&T::SCHEMA, name),
    }
}

/// Whether `key`, which is a key of `T`, has the id of `entity`.
pub(super) fn is_key_of<T: Versioned>(namespace: &str, key: &Key, entity: &T) -> bool {
    if T::SCHEMA.pattern.is_some() {
        return key_of::<T>(namespace, entity.id().borrow()).is_ok_and(|own| own == *key);
    }
    let mut id = KeyBytes::new();
    T::__write_id(entity.id().borrow(), &mut KeyWriter::new(&T::SCHEMA, &mut id)).is_ok()
        && key.as_str().as_bytes().ends_with(&id)
}

/// The value that `key` holds for the id field at `position`.
pub(super) fn part_of<A: Adapter>(
    schema: &Schema,
    namespace: &str,
    key: &Key,
    position: usize,
) -> Option<A::Value> {
    let Some(literals) = schema.pattern else {
        return parse::<A>(&escaped::part(schema.id, key, position)?);
    };
    let name = key.as_str().strip_prefix(namespace)?;
    parse::<A>(pattern::split(schema, literals, name, IdPart::spells)?[position].as_bytes())
}

/// How the value that `text` reads as is written, if it reads as one.
pub fn spelling<A: Adapter>(text: &[u8]) -> Option<Vec<u8>> {
    let mut ours = Buffer::new();
    let presence = A::serialize(&parse::<A>(text)?, PlainSerializer(&mut ours)).ok()?;
    presence.of(&ours).map(<[u8]>::to_vec)
}

fn parse<A: Adapter>(text: &[u8]) -> Option<A::Value> {
    Text::decode::<A>(text, &Notes::default()).ok()
}

impl IdPart {
    /// Whether some value of the field is written exactly as `text`.
    fn spells(&self, text: &[u8]) -> bool {
        (self.spelling)(text).is_some_and(|ours| ours == text)
    }

    /// Whether `text` reads as a value of the field, as `007` does for a number.
    fn reads(&self, text: &[u8]) -> bool {
        (self.spelling)(text).is_some()
    }
}

/// Appends the parts of an id to a key.
#[derive(Debug)]
pub struct KeyWriter<'a> {
    schema: &'static Schema,
    key: &'a mut KeyBytes,
    /// In a pattern, the length of each part so far.
    lengths: Vec<usize>,
}

impl<'a> KeyWriter<'a> {
    #[inline]
    fn new(schema: &'static Schema, key: &'a mut KeyBytes) -> Self {
        Self { schema, key, lengths: Vec::new() }
    }

    /// Appends the part at `position`: a value that `A` reads, or a borrowed form of it.
    pub fn part<A: Adapter>(
        &mut self,
        position: usize,
        value: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        let (part, mut text) = (&self.schema.id[position], Buffer::new());
        let written = match value.serialize(PlainSerializer(&mut text)) {
            Ok(Presence::Present) if A::CUSTOM || !is_ambiguous::<A>() => {
                self.push(position, &text)
            }
            Ok(_) => Err(Flaw::NotScalar),
            Err(flaw) => Err(flaw),
        };
        written.map_err(|flaw| self.refuse(part, flaw))?;
        // Redis would ignore empty braces, and hash the whole key.
        if part.hash_tag && text.is_empty() {
            return Err(self.refuse(part, "is a hash tag, and must not be empty"));
        }
        Ok(())
    }

    #[inline]
    fn push(&mut self, position: usize, text: &[u8]) -> Result<(), Flaw> {
        let Some(literals) = self.schema.pattern else {
            return escaped::push_segment(&self.schema.id[position], text, self.key);
        };
        self.lengths.push(text.len());
        let head = if position == 0 { literals[0] } else { "" };
        let pieces = [head.as_bytes(), text, literals[position + 1].as_bytes()];
        pieces.into_iter().try_for_each(|piece| push(piece, self.key))
    }

    #[cold]
    fn refuse(&self, part: &IdPart, cause: impl Display) -> Error {
        let (field, prefix) = (self.schema.fields[part.field].name, self.schema.prefix);
        Error::new(ErrorKind::InvalidInput, format!("id field `{field}` of `{prefix}` {cause}"))
    }
}

#[inline]
fn push(text: impl AsRef<[u8]>, key: &mut KeyBytes) -> Result<(), Flaw> {
    key.try_extend_from_slice(text.as_ref()).map_err(|_| Flaw::TooLong)
}
