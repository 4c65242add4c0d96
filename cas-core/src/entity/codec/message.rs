//! The messages of an outbox: JSON, held to the same standard as a field.

use super::adapter::{Own, Storable};
use super::format::Format;
use super::guard::Notes;
use super::room::room_for;
use super::rules::Rules;
use super::{Buffer, Json};
use crate::model::{Key, Result};

/// The field of a stream entry that holds a message.
pub(crate) const MESSAGE_FIELD: &str = "value";

pub(crate) fn encode_message<M: Storable>(
    stream: &Key,
    message: &M,
    limit: usize,
) -> Result<Vec<u8>> {
    let (mut encoded, room) = (Buffer::new(), room_for(limit));
    Json::encode_faithfully::<Own<M>>(message, &Rules::NONE, &mut encoded, &mut Vec::new(), room)
        .map_err(|flaw| flaw.unstorable::<M>(stream, MESSAGE_FIELD))?;
    // The buffer has grown by doubling, and a commit may hold 256 MiB of messages.
    encoded.shrink_to_fit();
    Ok(encoded.into_vec())
}

pub(crate) fn decode_message<M: Storable>(stream: &Key, body: &[u8]) -> Result<M> {
    Json::decode::<Own<M>>(body, &Notes::default())
        .map_err(|flaw| flaw.unreadable::<M>(stream, MESSAGE_FIELD))
}
