//! Finds a field that the record holds under another form of its name.
//!
//! Such a field must not read as its default: the next write would store a rival beside it.

use super::flaw::Stray;
use super::shape::Shape;
use crate::entity::{FieldSpec, Schema};
use crate::model::Record;

/// A name in `fields` that stands for the field `spec`, or for a missing member of it.
#[inline]
pub(super) fn first(schema: &Schema, spec: &FieldSpec, fields: &Record) -> Option<Stray> {
    // Nearly always no stored name even begins as the field's does.
    let begins_alike = |(stored, _): (&[u8], _)| same_initial(stored, spec.name);
    if spec.aliases.is_empty() && !spec.flatten && !fields.fields().any(begins_alike) {
        return None;
    }
    search(schema, spec, fields)
}

#[inline(never)]
fn search(schema: &Schema, spec: &FieldSpec, fields: &Record) -> Option<Stray> {
    let mut names = spec.names().filter(|name| !spec.flatten || fields.get(name).is_none());
    names.find_map(|name| fields.fields().find_map(|(it, _)| classify(schema, spec, it, name)))
}

fn classify(schema: &Schema, spec: &FieldSpec, stored: &[u8], name: &str) -> Option<Stray> {
    if !same_initial(stored, name) {
        return None;
    }
    let kind = match stored.strip_prefix(name.as_bytes()) {
        Some([b'.' | b'[', _, ..]) if matches!((spec.shape)(), Shape::Members(_) | Shape::Open) => {
            Stray::Part
        }
        _ if letters(stored).eq(letters(name.as_bytes())) => Stray::Respelt,
        _ => return None,
    };
    let stored = str::from_utf8(stored).ok()?;
    (!schema.claims(stored) && !schema.is_open()).then(|| kind(stored.into()))
}

#[inline]
fn same_initial(stored: &[u8], name: &str) -> bool {
    stored.first().zip(name.as_bytes().first()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
}

/// A name without its case and its separators.
fn letters(name: &[u8]) -> impl Iterator<Item = u8> {
    name.iter().filter(|byte| !matches!(byte, b'_' | b'-')).map(u8::to_ascii_lowercase)
}
