//! The result that a request key remembers: JSON, or bincode for what JSON would not give back.

use std::any::type_name;

use super::adapter::{Own, Storable};
use super::flaw::Flaw;
use super::format::Format;
use super::guard::Notes;
use super::room::{largest_limit, room_for};
use super::rules::Rules;
use super::{Buffer, Json};
use crate::model::{Error, ErrorKind, Key, Patch, Record, Result};

const JSON_FIELD: &str = "result";
const BINCODE_FIELD: &str = "packed";

/// The patch that stores `result`, which is proved to read back equal.
pub(crate) fn encode_result<R: Storable>(key: &Key, result: &R) -> Result<Patch> {
    let patch = patch_in::<Json, R>(JSON_FIELD, result);
    #[cfg(feature = "bincode")]
    let patch = patch
        .or_else(|flaw| patch_in::<super::Bincode, R>(BINCODE_FIELD, result).map_err(|_| flaw));
    patch.map_err(|flaw| flaw.unstorable::<R>(key, JSON_FIELD))
}

fn patch_in<F: Format, R: Storable>(field: &str, result: &R) -> Result<Patch, Flaw> {
    let (mut encoded, mut patch) = (Buffer::new(), Patch::default());
    let room = room_for(largest_limit());
    F::encode_faithfully::<Own<R>>(result, &Rules::NONE, &mut encoded, &mut Vec::new(), room)?;
    patch.set(field, &encoded);
    Ok(patch)
}

pub(crate) fn has_result(record: &Record) -> bool {
    record.get(JSON_FIELD).or(record.get(BINCODE_FIELD)).is_some()
}

pub(crate) fn decode_result<R: Storable>(key: &Key, record: &Record) -> Result<R> {
    let result = result_in::<Json, R>(JSON_FIELD, record);
    #[cfg(feature = "bincode")]
    let result = result.or_else(|| result_in::<super::Bincode, R>(BINCODE_FIELD, record));
    result.ok_or_else(|| {
        let message = format!(
            "the request key has been used, and its result does not read as `{}`: give each kind \
             of request its own keys",
            type_name::<R>()
        );
        Error::at(key, ErrorKind::Unreadable, message)
    })
}

fn result_in<F: Format, R: Storable>(field: &str, record: &Record) -> Option<R> {
    F::decode::<Own<R>>(record.get(field)?, &Notes::default()).ok()
}
