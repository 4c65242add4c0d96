//! What is kept of one key.

use std::any::Any;

use crate::backend::Tracking;
use crate::entity::Versioned;
use crate::model::{Key, Record, Result, Stored};
use crate::store::{Context, entity_in};

/// About what an entry takes besides its key and content: itself, its channel for the notice, and its
/// places in the cache and among the tracked keys.
const OVERHEAD: usize = 700;

pub(super) struct CacheEntry {
    tracking: Tracking,
    content: Content,
    pub bytes: usize,
}

enum Content {
    /// To be decoded for each caller, since a clone of the entity could share something with it.
    Record(Record),
    /// A `Stored<T>` whose fields are all plain.
    Plain(Box<dyn Any + Send + Sync>),
}

impl CacheEntry {
    /// `record` must have been read after `tracking` began. `entity` is what it decodes to.
    pub fn new<T: Versioned>(
        key: &Key,
        tracking: Tracking,
        record: Record,
        entity: Option<&Stored<T>>,
    ) -> Self {
        let (bytes, content) = match entity.and_then(|it| Some((it, it.value.__plain_size()?))) {
            Some((entity, heap)) => {
                (size_of::<Stored<T>>() + heap, Content::Plain(Box::new(entity.clone())))
            }
            None => (record.heap_size(), Content::Record(record)),
        };
        Self { tracking, content, bytes: OVERHEAD + 2 * key.heap_size() + bytes }
    }

    #[inline]
    pub fn is_fresh(&self) -> bool {
        self.tracking.is_quiet()
    }

    #[inline]
    pub fn entity<T: Versioned>(&self, context: &Context, key: &Key) -> Result<Option<Stored<T>>> {
        match &self.content {
            Content::Record(record) => entity_in(context.prefix_of(key), key, record),
            Content::Plain(entity) => {
                let entity: &Stored<T> =
                    entity.downcast_ref().expect("each type has its own entries");
                Ok(Some(entity.clone()))
            }
        }
    }
}
