//! From the readings of a key to the states of its entity.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};

use super::subscription::Subscription;
use crate::entity::Versioned;
use crate::model::{ErrorKind, Key, Record, Result, Stored};
use crate::store::{Context, EntityCall, EntityType, entity_in};

type EntityState<T> = Result<Option<Stored<T>>>;

/// The entity under `key` as it is now, and again after each change.
pub(crate) fn states_of<T: Versioned>(
    context: Context,
    entity_type: Arc<EntityType>,
    key: Key,
) -> BoxStream<'static, EntityState<T>> {
    let subscription = Subscription::new(context.clone(), key, entity_type.topic.index);
    let states = stream::unfold(Some((context, entity_type, subscription)), async |watcher| {
        let (context, entity_type, mut subscription) = watcher?;
        let state = match subscription.next().await {
            Ok(record) => {
                let state = state_in(&context, &entity_type, subscription.key(), &record).await;
                state.inspect_err(|error| subscription.failed(error))
            }
            Err(error) => Err(error),
        };
        let state = context.counting(&entity_type.topic, state);
        let watcher = (!is_final(&state)).then_some((context, entity_type, subscription));
        Some((state, watcher))
    });
    states.fuse().boxed()
}

/// What `get` would make of `record`.
async fn state_in<T: Versioned>(
    context: &Context,
    entity_type: &EntityType,
    key: &Key,
    record: &Record,
) -> EntityState<T> {
    if context.twin_of::<T>(key, record).is_some() {
        let call = EntityCall::begin(context, entity_type, "watch", key.clone())?;
        Box::pin(call.refuse_twin::<T>(record)).await?;
    }
    entity_in(context.prefix_of(key), key, record)
}

/// Whether nothing but the same error could follow.
pub(crate) fn is_final<T>(state: &EntityState<T>) -> bool {
    state.as_ref().is_err_and(|it| matches!(it.kind(), ErrorKind::Closed | ErrorKind::InvalidInput))
}
