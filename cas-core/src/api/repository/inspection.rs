use std::time::Duration;

use crate::model::{Key, Record, Version};

/// An entity as it is stored, from [`Repo::inspect`](super::Repo::inspect).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inspection {
    /// Its key.
    pub key: Key,
    /// False if the key holds a string, or another Redis type than the entity is kept in.
    pub is_hash: bool,
    /// Its fields, or [its string](Record::as_string). It is empty for another Redis type.
    pub record: Record,
    /// Its version, unless that is garbled.
    pub version: Option<Version>,
    /// The time until it expires, if it does. This is read just after the record.
    pub time_to_live: Option<Duration>,
}
