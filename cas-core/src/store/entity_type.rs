//! What a store keeps for each entity type.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::Deriver;
use crate::entity::codec::Snapshots;
use crate::kernel::Topic;
use crate::model::Scope;

pub(crate) struct EntityType {
    pub topic: Arc<Topic>,
    /// The fields that a commit of this type checks.
    pub mapped_fields: Scope,
    pub deriver: Box<dyn Deriver>,
    /// Whether `deriver` derives anything.
    pub derives: bool,
    pub snapshots: Snapshots,
    /// The latest that [`fields_with`](Self::fields_with) gave.
    widened_fields: Mutex<Scope>,
    /// Whether a write has rested on a version.
    has_versioned_writes: AtomicBool,
}

impl EntityType {
    pub fn new(topic: Arc<Topic>, mapped_fields: Scope, deriver: Box<dyn Deriver>) -> Self {
        Self {
            topic,
            widened_fields: Mutex::new(mapped_fields.clone()),
            mapped_fields,
            derives: deriver.derives(),
            deriver,
            snapshots: Snapshots::default(),
            has_versioned_writes: false.into(),
        }
    }

    /// The mapped fields and `others`, all to be compared. Steps that share one scope are cheaper to send.
    pub fn fields_with(&self, others: &[String]) -> Scope {
        let Some(mapped) = self.mapped_fields.names() else { return Scope::WHOLE };
        let mut latest = self.widened_fields.lock();
        if !others.iter().all(|name| latest.covers(name.as_bytes())) {
            *latest = Scope::of(mapped.iter().map(|it| &**it).chain(others.iter().map(|it| &**it)));
        }
        latest.clone()
    }

    pub fn note_versioned_write(&self) {
        if !self.has_versioned_writes() {
            self.has_versioned_writes.store(true, Ordering::Relaxed);
        }
    }

    /// Whether this type is read in order to be written, as by `compare_and_swap`. If it is not,
    /// remembering what is read would only slow the reads.
    pub fn has_versioned_writes(&self) -> bool {
        self.has_versioned_writes.load(Ordering::Relaxed)
    }
}
