//! Looks for an entity that seems absent under the key that other clients would give it.

use super::Call;
use super::caller::Caller;
use crate::entity::{Versioned, codec};
use crate::model::{Record, Result};

impl Caller<'_> {
    /// Fails if `record` is absent only because its id is escaped, so that a write would make a twin.
    #[inline]
    pub(super) async fn refuse_twin<T: Versioned>(self, record: &Record) -> Result<()> {
        let namespace = self.context.namespace();
        let unescaped = || codec::unescaped_key::<T>(namespace.prefix_of(self.key), self.key);
        let Some(theirs) = record.is_absent().then(unescaped).flatten() else { return Ok(()) };
        // Spelt otherwise, it may be in another partition.
        let key = &namespace.key(namespace.name_of(&theirs)).with_ids(codec::ids_in::<T>);
        let topic = self.context.catalog.enter::<T>()?.index;
        let found = Box::pin(Caller { key, ..self }.read(topic)).await?;
        codec::refuse_misplaced::<T>(namespace.prefix_of(key), key, &found)
    }
}

impl Call<'_> {
    /// The same for a `record` of the call's key that was read without it.
    pub async fn refuse_twin<T: Versioned>(&self, record: &Record) -> Result<()> {
        self.caller().refuse_twin::<T>(record).await
    }
}
