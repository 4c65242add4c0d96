//! Reads a record's bookkeeping: its version and its schema number.

use std::str::FromStr;

use super::SCHEMA_FIELD;
use super::packed::members;
use super::string::BincodeString;
use crate::entity::{Layout, Schema, Versioned};
use crate::model::{Error, ErrorKind, Key, Record, Result, Version};

/// The version of a record that is present.
///
/// If `T` has a counter, that is the number, since other clients raise it and leave `_version` alone.
#[inline]
pub(crate) fn version_of<T: Versioned>(key: &Key, record: &Record) -> Result<Version> {
    if record.is_string() != T::SCHEMA.is_string
        || record.version().is_none() && record.get(Record::VERSION_FIELD).is_some()
    {
        return Err(without_version(&T::SCHEMA, key, record));
    }
    let version = record.state_version();
    let Some(counter) = T::SCHEMA.counter else { return Ok(version) };
    let number = match T::SCHEMA.is_string {
        true => count_in(&members(record).unwrap_or_default(), counter),
        false => count_in(record, counter),
    };
    number
        .map(|it| version.numbered(it))
        .ok_or_else(|| garbled(key, counter, "a counter: an integer from 0"))
}

/// The number in the field `counter`, unless that is garbled.
pub(super) fn count_in(fields: &Record, counter: &str) -> Option<u64> {
    fields.get(counter).map_or(Some(0), canonical::<i64>)?.try_into().ok()
}

/// The schema number of a record, unless that is garbled. For a JSON string, `fields` can be its members.
#[inline]
fn stored_schema(schema: &Schema, fields: &Record) -> Option<u32> {
    let in_field = |fields: &Record| fields.get(SCHEMA_FIELD).map_or(Some(1), canonical);
    match schema.layout {
        _ if !schema.is_string || !fields.is_string() => in_field(fields),
        Layout::Bincode { .. } => BincodeString::of(fields).map(|it| it.schema),
        Layout::Hash | Layout::Json => in_field(&members(fields).ok()?),
    }
}

/// The schema number of `record`, if this build can read it.
#[inline]
pub(super) fn schema_number(schema: &Schema, key: &Key, record: &Record) -> Result<u32> {
    match stored_schema(schema, record) {
        Some(number @ 1..) if number <= schema.number => Ok(number),
        number => Err(unknown_schema(schema, key, record, number)),
    }
}

#[cold]
fn unknown_schema(schema: &Schema, key: &Key, record: &Record, number: Option<u32>) -> Error {
    let message = match number {
        Some(number @ 1..) => format!(
            "a newer build wrote this record in schema {number}, and this one knows only schema {}",
            schema.number
        ),
        _ if record.is_string() => "the string lacks the header of a `string, bincode` type, so \
                                    another program has written it; JSON needs `string` alone"
            .into(),
        _ => return garbled(key, SCHEMA_FIELD, "a schema number"),
    };
    Error::at(key, ErrorKind::Unreadable, message)
}

/// Whether `record` is of the very schema that this build writes.
#[inline]
pub(crate) fn is_current(schema: &Schema, record: &Record) -> bool {
    stored_schema(schema, record) == Some(schema.number)
}

/// Refuses to write over a record of a newer schema, whose fields may now mean something else.
pub(crate) fn refuse_newer<T: Versioned>(key: &Key, record: &Record) -> Result<()> {
    let well_formed = stored_schema(&T::SCHEMA, record).is_some_and(|number| number > 0);
    if well_formed { schema_number(&T::SCHEMA, key, record).map(drop) } else { Ok(()) }
}

/// Whether `record` is of another Redis type than `T` is kept in.
#[inline]
pub(crate) fn is_other_type<T: Versioned>(record: &Record) -> bool {
    record.is_other_type() || !record.is_absent() && record.is_string() != T::SCHEMA.is_string
}

/// Accepts only the spelling that `HINCRBY` does, because servers compare these numbers as text.
pub(crate) fn canonical<N: FromStr + itoa::Integer>(text: &[u8]) -> Option<N> {
    let number = str::from_utf8(text).ok()?.parse().ok()?;
    (itoa::Buffer::new().format(number).as_bytes() == text).then_some(number)
}

#[cold]
fn without_version(schema: &Schema, key: &Key, record: &Record) -> Error {
    let advice = match schema.is_string {
        false if !record.is_other_type() && !record.is_string() => {
            return garbled(key, Record::VERSION_FIELD, "a version");
        }
        false => "; if it holds this entity as JSON, add `#[versioned(string)]`",
        true => "; if it holds this entity as a hash, remove `string`",
    };
    let message = format!(
        "the key holds another Redis type (WRONGTYPE), so it may be another program's: give this type \
         another `prefix`, or `delete` the key if nothing needs it{advice}"
    );
    Error::at(key, ErrorKind::Unreadable, message)
}

#[cold]
fn garbled(key: &Key, field: &str, expected: &str) -> Error {
    Error::at(key, ErrorKind::Unreadable, format!("field `{field}` does not hold {expected}"))
}
