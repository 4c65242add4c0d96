//! Reads a record's bookkeeping: its version and its schema number.

use std::str::FromStr;

use super::SCHEMA_FIELD;
use crate::entity::{Schema, Versioned};
use crate::model::{Error, ErrorKind, Key, Record, Result, Version};

/// The version of a record that is present.
///
/// If `T` has a counter, that is the number, since other clients raise it and leave `_version` alone.
#[inline]
pub(crate) fn version_of<T: Versioned>(key: &Key, record: &Record) -> Result<Version> {
    if record.version().is_none() && record.get(Record::VERSION_FIELD).is_some() {
        return Err(without_version(key, record));
    }
    let version = record.state_version();
    let Some(counter) = T::SCHEMA.counter else { return Ok(version) };
    let number = record.get(counter).map_or(Some(0), canonical::<i64>);
    match number.and_then(|number| number.try_into().ok()) {
        Some(number) => Ok(version.numbered(number)),
        None => Err(garbled(key, counter, "a counter: an integer from 0")),
    }
}

/// The schema number of `record`, if this build can read it.
pub(super) fn schema_number(schema: &Schema, key: &Key, record: &Record) -> Result<u32> {
    match record.get(SCHEMA_FIELD).map_or(Some(1), canonical) {
        None | Some(0) => Err(garbled(key, SCHEMA_FIELD, "a schema number")),
        Some(number) if number > schema.number => {
            let known = schema.number;
            let message = format!(
                "a newer build wrote this record in schema {number}, and this one knows only \
                 schema {known}"
            );
            Err(Error::at(key, ErrorKind::Unreadable, message))
        }
        Some(number) => Ok(number),
    }
}

/// Whether `record` is of the very schema that this build writes.
#[inline]
pub(crate) fn is_current(schema: &Schema, record: &Record) -> bool {
    record.get(SCHEMA_FIELD).map_or(Some(1), canonical) == Some(schema.number)
}

/// Refuses to write over a record of a newer schema, whose fields may now mean something else.
pub(crate) fn refuse_newer<T: Versioned>(key: &Key, record: &Record) -> Result<()> {
    let well_formed =
        record.get(SCHEMA_FIELD).and_then(canonical::<u32>).is_some_and(|number| number > 0);
    if well_formed { schema_number(&T::SCHEMA, key, record).map(drop) } else { Ok(()) }
}

/// Accepts only the spelling that `HINCRBY` does, because servers compare these numbers as text.
pub(crate) fn canonical<N: FromStr + itoa::Integer>(text: &[u8]) -> Option<N> {
    let number = str::from_utf8(text).ok()?.parse().ok()?;
    (itoa::Buffer::new().format(number).as_bytes() == text).then_some(number)
}

#[cold]
fn without_version(key: &Key, record: &Record) -> Error {
    if !record.is_other_type() {
        return garbled(key, Record::VERSION_FIELD, "a version");
    }
    let message = "the key holds another Redis type (WRONGTYPE), so it may be another program's: \
                   give this type another `prefix`, or `delete` the key if nothing needs it";
    Error::at(key, ErrorKind::Unreadable, message)
}

#[cold]
fn garbled(key: &Key, field: &str, expected: &str) -> Error {
    Error::at(key, ErrorKind::Unreadable, format!("field `{field}` does not hold {expected}"))
}
