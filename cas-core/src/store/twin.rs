//! Looks for an entity that seems absent under the key that other clients would give it.

use super::Context;
use crate::entity::{Versioned, codec};
use crate::kernel::Caller;
use crate::model::{Key, Record, Result};

impl Context {
    /// Where other clients would keep the entity, if `record` is absent and the id in `key` is escaped.
    #[inline]
    pub fn twin_of<T: Versioned>(&self, key: &Key, record: &Record) -> Option<Key> {
        let namespace = self.namespace();
        let unescaped = || codec::unescaped_key::<T>(namespace.prefix_of(key), key);
        let theirs = record.is_absent().then(unescaped).flatten()?;
        // Spelt otherwise, it may be in another partition.
        Some(namespace.key(namespace.name_of(&theirs)).of_form(codec::key_form::<T>()))
    }

    /// Fails if an entity is under the caller's key, which is such a twin. A write would make a second.
    pub async fn refuse_twin<T: Versioned>(&self, caller: Caller<'_>, topic: usize) -> Result<()> {
        codec::refuse_misplaced::<T>(
            self.prefix_of(caller.key),
            caller.key,
            &caller.read(topic).await?,
        )
    }
}
