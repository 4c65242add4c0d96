//! Turns the entry of a stream into a consumer's type of message.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::entity::codec::{self, MESSAGE_FIELD};
use crate::model::{Entry, Error, ErrorKind, Key, Result};

/// Says whether an entry decodes as a consumer's type of message. It is given the key for the error.
pub(super) type Decodes = fn(&Key, &Entry) -> Result<()>;

pub(super) fn decode<M: Serialize + DeserializeOwned>(stream: &Key, entry: &Entry) -> Result<M> {
    let Some(body) = entry.get(MESSAGE_FIELD) else {
        let message = format!("the entry has no field `{}`", MESSAGE_FIELD);
        return Err(Error::at(stream, ErrorKind::Unreadable, message));
    };
    codec::decode_message(stream, body)
}
