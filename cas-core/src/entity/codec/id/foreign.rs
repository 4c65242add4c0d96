//! Tells an entity under a key that its id does not lead to from a hash that is something else.
//!
//! Other clients do not escape ids. Were `limit:2001:db8::7` taken for absent, a write would make a
//! twin of it. Only its id field tells it from a sibling such as `user:7:counters`.

use super::{escaped, keys_begin, owns_key, pattern};
use crate::entity::codec::packed::members;
use crate::entity::codec::stray;
use crate::entity::{FieldSpec, IdPart, Layout, Schema, Versioned};
use crate::model::{Error, ErrorKind, Key, Record, Result};

const MISPLACED: &str = "this is an entity, but its id leads to another key";

/// What a key that a scan found can be, going by its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyKind {
    /// The key of an entity.
    Own,
    /// The key of an entity, or of a sibling: an id in a pattern has a colon.
    Doubtful,
    /// No id leads to it, but it may hold one as another client writes it.
    Misplaced,
    None,
}

pub(crate) fn key_kind<T: Versioned>(namespace: &str, key: &Key) -> KeyKind {
    let Some(name) = key.as_str().strip_prefix(namespace) else { return KeyKind::None };
    if owns_key::<T>(namespace, key) {
        return if is_doubtful(&T::SCHEMA, namespace, key) {
            KeyKind::Doubtful
        } else {
            KeyKind::Own
        };
    }
    if could_hold_id(&T::SCHEMA, name) { KeyKind::Misplaced } else { KeyKind::None }
}

impl KeyKind {
    /// Whether `record`, under a key of this kind, is to be read as an entity.
    pub(crate) fn admits<T: Versioned>(
        self,
        namespace: &str,
        key: &Key,
        record: &Record,
    ) -> Result<bool> {
        match self {
            Self::Own => Ok(true),
            Self::Doubtful => Ok(names_itself(&T::SCHEMA, namespace, key, record)
                .unwrap_or_else(|| has_own_field(&T::SCHEMA, record))),
            Self::Misplaced => refuse_misplaced::<T>(namespace, key, record).map(|()| false),
            Self::None => Ok(false),
        }
    }
}

/// Where a client that does not escape would keep the entity of `key`, if that is elsewhere.
#[inline]
pub(crate) fn unescaped_key<T: Versioned>(namespace: &str, key: &Key) -> Option<Key> {
    if T::SCHEMA.pattern.is_some() || !key.as_str().contains('%') {
        return None;
    }
    let start = keys_begin::<T>(namespace);
    let id = key.as_str().strip_prefix(&start).filter(|id| id.contains('%'))?;
    Some(Key::from(&*format!("{start}{}", str::from_utf8(&escaped::unescape(id)).ok()?)))
}

/// Fails if `record` is plainly an entity of `T`, though its id does not lead to `key`.
pub(crate) fn refuse_misplaced<T: Versioned>(
    namespace: &str,
    key: &Key,
    record: &Record,
) -> Result<()> {
    let schema = &T::SCHEMA;
    if names_itself(schema, namespace, key, record) != Some(true) {
        return Ok(());
    }
    let remedy = match schema.pattern {
        Some(_) => "make the id's type, or its `with`, spell ids as `key` has them".into(),
        None => {
            let id = schema.id.iter().map(|part| match schema.id.len() {
                1 => "id",
                _ => schema.fields[part.field].name,
            });
            let id: Vec<_> = id.map(|name| format!("<{name}>")).collect();
            let pattern = fill(&literals(schema), &id);
            format!(
                "write `#[versioned(key = \"{pattern}\")]` to have ids stand in keys as they are"
            )
        }
    };
    let message = format!("{MISPLACED}: {remedy}");
    Err(Error::at(key, ErrorKind::Configuration, message))
}

/// Whether `error` is that of [`refuse_misplaced`], and so not about the store as a whole.
pub(crate) fn is_misplaced(error: &Error) -> bool {
    error.message().starts_with(MISPLACED)
}

/// Keeps a write that does not decode `record` from destroying a hash that is not the entity of `key`.
pub(crate) fn refuse_other_entity<T: Versioned>(
    namespace: &str,
    key: &Key,
    record: &Record,
) -> Result<()> {
    if unescaped_key::<T>(namespace, key).is_some() {
        return refuse_misplaced::<T>(namespace, key, record);
    }
    refuse_sibling::<T>(namespace, key, record)
}

/// Whether only its fields can tell that the hash under `key` is the entity of that key.
pub(crate) fn may_hold_another<T: Versioned>(namespace: &str, key: &Key) -> bool {
    is_doubtful(&T::SCHEMA, namespace, key) || unescaped_key::<T>(namespace, key).is_some()
}

/// Fails if an id with a colon has led to a hash that is no entity of `T`.
#[inline]
pub(crate) fn refuse_sibling<T: Versioned>(
    namespace: &str,
    key: &Key,
    record: &Record,
) -> Result<()> {
    if !is_doubtful(&T::SCHEMA, namespace, key)
        || record.is_absent()
        || KeyKind::Doubtful.admits::<T>(namespace, key, record)?
    {
        return Ok(());
    }
    let message = "the id has a colon, and leads to a key that holds something else";
    Err(Error::at(key, ErrorKind::InvalidInput, message))
}

/// Whether the id in `key`, which is a key of the type, has a colon as it is.
#[inline]
fn is_doubtful(schema: &Schema, namespace: &str, key: &Key) -> bool {
    let colons = |text: &str| text.matches(':').count();
    schema.pattern.is_some() && colons(key.as_str()) > colons(namespace) + colons(schema.prefix)
}

/// Whether `name` is the pattern filled with texts that the id fields can read.
fn could_hold_id(schema: &Schema, name: &str) -> bool {
    let literals = literals(schema);
    let literals: Vec<_> = literals.iter().map(String::as_str).collect();
    // A brace is one more thing that other clients do not escape.
    let has_brace = schema.pattern.is_none() && name.contains(['{', '}']);
    has_brace || pattern::split(schema, &literals, name, IdPart::reads).is_some()
}

/// Whether the id fields in `record`, as they are, make up `key`. `None` if one is not stored.
fn names_itself(schema: &Schema, namespace: &str, key: &Key, record: &Record) -> Option<bool> {
    let fields = named_fields(schema, record)?;
    let text = |part: &IdPart| {
        let (_, bytes) = schema.fields[part.field].find(&fields)?;
        let unquoted =
            matches!(schema.layout, Layout::Json).then(|| serde_json::from_slice(bytes).ok());
        unquoted.flatten().or_else(|| Some(String::from_utf8_lossy(bytes).into_owned()))
    };
    let id: Vec<String> = schema.id.iter().map(text).collect::<Option<_>>()?;
    Some(key.as_str().strip_prefix(namespace) == Some(&fill(&literals(schema), &id)))
}

fn has_own_field(schema: &Schema, record: &Record) -> bool {
    let Some(fields) = named_fields(schema, record) else {
        return matches!(schema.layout, Layout::Bincode { .. }) && record.version().is_some();
    };
    let is_stored = |spec: &FieldSpec| {
        spec.names().any(|name| fields.get(name).is_some())
            || stray::first(schema, spec, &fields).is_some()
    };
    // An older schema may have had other fields altogether.
    schema.fields.iter().any(is_stored) || schema.upgrade.is_some()
}

fn named_fields(schema: &Schema, record: &Record) -> Option<Record> {
    match schema.layout {
        Layout::Hash => Some(record.clone()),
        Layout::Json => members(record).ok(),
        Layout::Bincode { .. } => None,
    }
}

/// The text around the id fields of a key.
fn literals(schema: &Schema) -> Vec<String> {
    if let Some(literals) = schema.pattern {
        return literals.iter().map(|text| (*text).into()).collect();
    }
    let mut literals = vec![schema.prefix.to_owned()];
    for part in schema.id {
        let (before, after) = if part.hash_tag { (":{", "}") } else { (":", "") };
        literals.last_mut().expect("there is the prefix").push_str(before);
        literals.push(after.into());
    }
    literals
}

fn fill(literals: &[String], id: &[String]) -> String {
    let parts = id.iter().map(String::as_str).chain([""]);
    literals.iter().zip(parts).flat_map(|(literal, part)| [literal.as_str(), part]).collect()
}
