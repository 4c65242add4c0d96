//! The default keys. Escaping keeps colons and braces out of the segments of an id.

use std::borrow::Cow;

use percent_encoding::{percent_decode_str, percent_encode_byte};

use super::key_bytes::{KeyBytes, push};
use crate::entity::codec::Buffer;
use crate::entity::codec::flaw::Flaw;
use crate::entity::{IdPart, Schema};
use crate::model::Key;

#[inline]
pub(super) fn push_segment(part: &IdPart, text: &[u8], key: &mut KeyBytes) -> Result<(), Flaw> {
    push(":", key)?;
    if !part.hash_tag {
        return push_escaped(text, key);
    }
    push("{", key)?;
    push_escaped(text, key)?;
    push("}", key)
}

/// Whether `name`, a key without its namespace, is the key of some id.
pub(super) fn owns(schema: &Schema, name: &str) -> bool {
    let id = name.strip_prefix(schema.prefix).and_then(|rest| rest.strip_prefix(':'));
    let Some(mut segments) = id.map(|id| id.split(':')) else { return false };
    let mut fits = |part: &IdPart| {
        let segment = unbrace(part, segments.next()?)?;
        Some(is_escaped(segment) && part.spells(&unescape(segment)))
    };
    schema.id.iter().all(|part| fits(part) == Some(true)) && segments.next().is_none()
}

/// `name` with its hash tag as it stands in the key of an entity, unless it is escaped already.
pub(crate) fn escape_hash_tag(name: &str) -> Cow<'_, str> {
    let escaped = || {
        let (before, rest) = name.split_once('{')?;
        let (tag, after) = rest.split_once('}').filter(|(tag, _)| !is_escaped(tag))?;
        Some(format!("{before}{{{}}}{after}", escape_text(tag)?))
    };
    escaped().map_or(Cow::Borrowed(name), Cow::Owned)
}

/// `text` as one segment of a key, unless it is too long for one.
pub(crate) fn escape_text(text: &str) -> Option<String> {
    let mut segment = KeyBytes::new();
    push_escaped(text.as_bytes(), &mut segment).ok()?;
    String::from_utf8(segment.to_vec()).ok()
}

/// Whether some text is escaped exactly as `segment`.
fn is_escaped(segment: &str) -> bool {
    let mut again = KeyBytes::new();
    push_escaped(&unescape(segment), &mut again).is_ok() && again[..] == *segment.as_bytes()
}

/// The text that `key` holds for the id field at `position`.
pub(super) fn part(id: &[IdPart], key: &Key, position: usize) -> Option<Buffer> {
    let segment = key.as_str().rsplit(':').nth(id.len() - 1 - position)?;
    unbrace(&id[position], segment).map(unescape)
}

pub(super) fn unescape(text: &str) -> Buffer {
    percent_decode_str(text).collect()
}

#[inline]
fn push_escaped(text: &[u8], key: &mut KeyBytes) -> Result<(), Flaw> {
    let is_plain = text.iter().all(|&byte| byte.is_ascii() && !is_reserved(byte.into()));
    if is_plain { push(text, key) } else { escape(text, key) }
}

#[inline]
fn is_reserved(c: char) -> bool {
    matches!(c, '%' | ':' | '{' | '}') || c.is_control()
}

fn escape(text: &[u8], key: &mut KeyBytes) -> Result<(), Flaw> {
    let push_bytes = |bytes: &[u8], key: &mut KeyBytes| {
        bytes.iter().try_for_each(|&byte| push(percent_encode_byte(byte), key))
    };
    for chunk in text.utf8_chunks() {
        for c in chunk.valid().chars() {
            let mut bytes = [0; 4];
            let bytes = c.encode_utf8(&mut bytes).as_bytes();
            if is_reserved(c) { push_bytes(bytes, key) } else { push(bytes, key) }?;
        }
        push_bytes(chunk.invalid(), key)?;
    }
    Ok(())
}

fn unbrace<'k>(part: &IdPart, segment: &'k str) -> Option<&'k str> {
    if !part.hash_tag {
        return Some(segment);
    }
    segment.strip_prefix('{')?.strip_suffix('}').filter(|tag| !tag.is_empty())
}
