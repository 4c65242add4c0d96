//! What a caller is given of a record.

use crate::entity::{Versioned, codec};
use crate::model::{Key, Record, Result, Stored, Version};

/// The entity once a plan is committed.
pub(super) enum After<T> {
    Written(Stored<T>),
    /// As in this record, which is decoded only if a caller asks.
    InRecord(Record),
}

impl<T: Versioned> After<T> {
    /// `drift` corrects the version for fields that the commit did not check.
    #[inline]
    pub fn into_entity(self, namespace: &str, key: &Key, drift: u64) -> Result<Option<Stored<T>>> {
        let entity = match self {
            Self::Written(stored) => Some(stored),
            Self::InRecord(record) => entity_in(namespace, key, &record)?,
        };
        Ok(entity.map(|stored| Stored { version: stored.version.mixed_with(drift), ..stored }))
    }

    /// The version alone, for which the entity need not decode.
    pub fn into_version(self, key: &Key, drift: u64) -> Result<Option<Version>> {
        let version = match self {
            Self::Written(stored) => Some(stored.version),
            Self::InRecord(record) => version_in::<T>(key, &record)?,
        };
        Ok(version.map(|version| version.mixed_with(drift)))
    }
}

pub(crate) fn entity_in<T: Versioned>(
    namespace: &str,
    key: &Key,
    record: &Record,
) -> Result<Option<Stored<T>>> {
    codec::refuse_sibling::<T>(namespace, key, record)?;
    let decode = |version| Ok(Stored { value: codec::decode(namespace, key, record)?, version });
    version_in::<T>(key, record)?.map(decode).transpose()
}

#[inline]
pub(super) fn version_in<T: Versioned>(key: &Key, record: &Record) -> Result<Option<Version>> {
    (!record.is_absent()).then(|| codec::version_of::<T>(key, record)).transpose()
}
