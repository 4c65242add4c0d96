//! An entity that is packed into a Redis string.
//!
//! In JSON the string is the object and nothing else, so the schema number and any counter are members of
//! it. In bincode, the version is followed by the shape in 8 bytes and the schema number in 4, and then by
//! the fields.

use super::{Buffer, PACKED_FIELD, SHAPE_FIELD};
use crate::entity::{Layout, Schema};
use crate::model::{Error, ErrorKind, Key, Patch, Record, Version, header_of, split_version};

/// What follows the version in a string of bincode.
pub(super) struct BincodeString<'a> {
    shape: u64,
    pub schema: u32,
    pub fields: &'a [u8],
}

impl<'a> BincodeString<'a> {
    #[inline]
    pub fn of(record: &'a Record) -> Option<Self> {
        let (shape, rest) = split_version(record.as_string()?)?.1.split_first_chunk()?;
        let (schema, fields) = rest.split_first_chunk()?;
        Some(Self {
            shape: u64::from_be_bytes(*shape),
            schema: u32::from_be_bytes(*schema),
            fields,
        })
    }

    #[inline]
    pub fn has_shape(&self, fingerprint: &str) -> bool {
        self.shape == bits_of(fingerprint)
    }

    /// The same entity as it would be packed in a hash, which is what an upgrade works on.
    pub fn as_hash(&self) -> Record {
        let shape = format!("{:016x}", self.shape);
        Record::from_iter([(PACKED_FIELD, self.fields), (SHAPE_FIELD, shape.as_bytes())])
    }
}

#[inline]
fn bits_of(fingerprint: &str) -> u64 {
    u64::from_str_radix(fingerprint, 16).expect("the derive writes 16 hex digits")
}

/// The string that holds the packed entity in `patch`.
#[inline]
pub(crate) fn packed_string(schema: &Schema, patch: &Patch, version: Version) -> Record {
    let packed = patch.changes().find(|(name, _)| *name == PACKED_FIELD.as_bytes());
    let packed = packed.and_then(|(_, value)| value).unwrap_or_default();
    let Layout::Bincode { fingerprint } = schema.layout else { return Record::string(packed) };
    let mut bytes = Buffer::from_slice(&header_of(version));
    bytes.extend_from_slice(&bits_of(fingerprint).to_be_bytes());
    bytes.extend_from_slice(&schema.number.to_be_bytes());
    bytes.extend_from_slice(packed);
    Record::string(&bytes)
}

/// The error of a hash type for a key of its own under which another program keeps JSON, if it does.
pub(crate) fn as_json_string(key: &Key, record: &Record) -> Option<Error> {
    let message = "the key holds JSON in a string, and this type is kept in hashes: add \
                   `#[versioned(string)]` to use such keys as they are";
    let is_object = record.as_string()?.trim_ascii_start().starts_with(b"{");
    is_object.then(|| Error::at(key, ErrorKind::Unreadable, message))
}
