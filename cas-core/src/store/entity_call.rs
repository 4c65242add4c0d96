//! A call on one entity.

use super::after::entity_in;
use super::{Context, EntityType, Planner};
use crate::entity::{Expiry, Versioned};
use crate::kernel::{Call, Caller, Tick};
use crate::model::{Key, Record, Result, Stored};

/// The kernel's call, with what is known of the entity.
pub(crate) struct EntityCall<'a> {
    pub call: Call<'a>,
    pub(super) subject: Subject<'a>,
}

/// Where an entity is, of which type, and which call is about it.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub context: &'a Context,
    pub entity_type: &'a EntityType,
    pub call: Tick,
}

impl<'a> EntityCall<'a> {
    #[inline]
    pub fn begin(
        context: &'a Context,
        entity_type: &'a EntityType,
        operation: &'static str,
        key: Key,
    ) -> Result<Self> {
        let call = Call::begin(context, &entity_type.topic, operation, key)?;
        Ok(Self { subject: Subject { context, entity_type, call: call.info.id }, call })
    }

    /// Takes `result` for what the API gives its caller.
    #[inline]
    pub fn ends_in<T>(&mut self, result: Result<T>) -> Result<T> {
        self.call.ends_in(result)
    }

    /// The stored record under the call's key.
    pub async fn read<T: Versioned>(&self) -> Result<Record> {
        let Self { call, subject } = self;
        let record = call.caller().read(call.topic.index).await?;
        self.refuse_twin::<T>(&record).await?;
        if subject.entity_type.has_versioned_writes() {
            self.remember(&record);
        }
        Ok(record)
    }

    /// The stored entity under the call's key.
    #[inline]
    pub async fn entity<T: Versioned>(&self) -> Result<Option<Stored<T>>> {
        let (record, key) = (self.read::<T>().await?, self.call.key());
        entity_in(self.subject.context.prefix_of(key), key, &record)
    }

    /// Has the next write of the call's key start from `record`, instead of reading it.
    pub(super) fn remember(&self, record: &Record) {
        let (Call { key, client, .. }, replicas) = (&self.call, self.call.client.replicas);
        client.kernel.with(|state| state.keys.merger.remember(key, replicas, record));
    }

    /// Fails if `record` is absent only because the id in the call's key is escaped.
    pub async fn refuse_twin<T: Versioned>(&self, record: &Record) -> Result<()> {
        self.subject.refuse_twin::<T>(&self.call, record).await
    }
}

impl<'a> Subject<'a> {
    #[inline]
    pub fn planner(self, key: &'a Key, record: &'a Record, expiry: Expiry) -> Planner<'a> {
        Planner::new(self.context, self.entity_type, self.call, key, record, expiry)
    }

    #[inline]
    pub async fn refuse_twin<T: Versioned>(self, call: &Call<'_>, record: &Record) -> Result<()> {
        let Some(key) = &self.context.twin_of::<T>(&call.key, record) else { return Ok(()) };
        Box::pin(self.context.refuse_twin::<T>(Caller { key, ..call.caller() }, call.topic.index))
            .await
    }
}
