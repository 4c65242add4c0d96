//! The bytes of a packed entity, which are one hash field or a string.

use super::flaw::Flaw;
use super::string::BincodeString;
use super::{Buffer, PACKED_FIELD, json_text};
use crate::entity::FieldSpec;
use crate::model::{Error, ErrorKind, Key, Record};

/// The bytes of a packed entity.
pub(super) fn packed(record: &Record) -> Result<&[u8], Flaw> {
    record.as_string().or_else(|| record.get(PACKED_FIELD)).ok_or(Flaw::Missing)
}

/// The fields of an entity that is packed in bincode.
#[inline]
pub(super) fn sequence(record: &Record) -> Result<&[u8], Flaw> {
    BincodeString::of(record).map_or_else(|| packed(record), |it| Ok(it.fields))
}

#[cold]
pub(super) fn unreadable_pack(key: &Key, flaw: Flaw) -> Error {
    let message = match key.is_for_string() {
        true => format!(
            "the string {flaw}; a value that is compressed or in another format cannot be read"
        ),
        false => format!("field `{PACKED_FIELD}` (the packed entity) {flaw}"),
    };
    Error::at(key, ErrorKind::Unreadable, message)
}

pub(super) fn members(record: &Record) -> Result<Record, Flaw> {
    json_text::unpack(packed(record)?)
}

/// Joins `members` into an object: the known fields in their order, then any others.
pub(super) fn pack(members: &Record, fields: &[FieldSpec], out: &mut Buffer) {
    let known = || fields.iter().filter(|spec| !spec.flatten).flat_map(FieldSpec::names);
    let mut written = 0;
    out.push(b'{');
    for (name, value) in known().filter_map(|name| Some((name, members.get(name)?))) {
        push_member(name, value, written, out);
        written += 1;
    }
    for (name, value) in members.fields() {
        if written < members.fields().len() && known().all(|known| known.as_bytes() != name) {
            push_member(&String::from_utf8_lossy(name), value, written, out);
            written += 1;
        }
    }
    out.push(b'}');
}

fn push_member(name: &str, value: &[u8], position: usize, out: &mut Buffer) {
    if position > 0 {
        out.push(b',');
    }
    serde_json::to_writer(&mut *out, name).expect("a string can be written to memory");
    out.push(b':');
    out.extend_from_slice(value);
}
