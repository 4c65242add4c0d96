//! Spells ids in keys, and reads them back.
//!
//! By default each id field is one [escaped](escaped) segment after a colon. With `key`, ids stand
//! as they are in a [pattern]. Either way, no id reaches another id's key or chooses a Cluster slot.

mod escaped;
mod foreign;
mod key_bytes;
mod key_writer;
mod pattern;
mod reserved;

use std::borrow::Borrow;
use std::iter;

pub(crate) use escaped::{escape_hash_tag, escape_text};
pub(crate) use foreign::{
    KeyKind, is_misplaced, key_kind, may_hold_another, refuse_misplaced, refuse_other_entity,
    refuse_sibling, unescaped_key,
};
pub use key_writer::KeyWriter;
pub(crate) use reserved::{
    is_reserved_key, leading_scopes, outermost_scope, request_segment, scope_namespace,
};

use super::adapter::Adapter;
use super::format::Format;
use super::guard::Notes;
use super::text::PlainSerializer;
use super::{Buffer, MAX_KEY_LEN, Text};
use crate::entity::{IdPart, Schema, Versioned};
use crate::model::{Key, KeyForm, Namespace, Result};
use key_bytes::{KeyBytes, push};

/// The key of the entity with `id`, in its partition.
#[inline]
pub(crate) fn key_in<T: Versioned>(namespace: &Namespace, id: &T::Id<'_>) -> Result<Key> {
    if namespace.partitions().is_none() {
        return key_of::<T>(namespace.untagged(), id);
    }
    let key = namespace.key(key_of::<T>("", id)?.as_str()).of_form(key_form::<T>());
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
    Ok(Key::new(text).of_form(key_form::<T>()))
}

#[inline]
pub(crate) const fn key_form<T: Versioned>() -> &'static KeyForm {
    const { &KeyForm { find_ids: ids_in::<T>, is_string: T::SCHEMA.is_string } }
}

/// The text of each id field in `key`, which is a key of `T` in any namespace.
fn ids_in<T: Versioned>(key: &str) -> Option<Vec<&str>> {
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
