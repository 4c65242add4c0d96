//! Where layers take part in planning a commit.
//!
//! Every way in ends in the kernel's [`Extras`]. A [`Deriver`] sees every write of an entity type, which
//! is how indexes are kept. An [`Attachment`] is something that a caller adds to one commit, such as a
//! message. Acknowledgements and request keys add to a transaction's [read set](super::read_set) directly.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use super::Context;
use crate::backend::Action;
use crate::entity::{AnyEntity, Family, KeyParts};
use crate::kernel::{Derived, Extras, SharedCheck, Tick, Topic};
use crate::model::{Key, Record, Result};

/// The layer that has a say in all writes of entities. A store has one.
pub(crate) trait Layer: Send + Sync {
    /// Its deriver for one type in one store.
    fn deriver(
        &self,
        context: &Context,
        family: &'static Family,
        topic: &Arc<Topic>,
    ) -> Box<dyn Deriver>;

    /// Fails if what it has derived for the entities of one transaction cannot be committed together.
    fn verify(&self, derived: &[&dyn Derived]) -> Result<()>;
}

/// A layer's part in planning the writes of one entity type.
pub(crate) trait Deriver: Any + Send + Sync {
    /// The check that every write of the entity under `key` needs, unless such a write may need more even
    /// if the deriver [derives](Self::derives) nothing.
    fn sole_check(&self, key: &Key) -> Option<Arc<SharedCheck>>;

    /// Whether it derives anything from the values of these entities.
    fn derives(&self) -> bool;

    /// Whether what it derives depends on the stored `field`. It always depends on whether the entity
    /// exists, and when it expires.
    fn depends_on(&self, field: &str) -> bool;

    /// What it must remember of an entity that is about to be given to a closure.
    fn remember(&self, at: KeyParts<'_>, old: &dyn AnyEntity) -> Box<dyn Any + Send>;

    fn derive(&self, write: PlannedWrite<'_>) -> Result<Derivation>;
}

/// What a deriver adds to a write.
pub(crate) struct Derivation {
    pub check: Arc<SharedCheck>,
    pub derived: Option<Box<dyn Derived>>,
}

/// A write of one entity.
pub(crate) struct PlannedWrite<'a> {
    /// The call that makes it.
    pub call: Tick,
    pub at: KeyParts<'a>,
    pub old: &'a Record,
    /// What the layer remembered of the old entity, if there was one and it was decoded.
    pub remembered: Option<Box<dyn Any + Send>>,
    pub action: &'a Action,
    /// The entity that `action` stores, if it stores one.
    pub new: Option<&'a dyn AnyEntity>,
    /// Whether `action` only sets fields on which nothing depends.
    pub is_patch: bool,
}

/// Something that is committed along with a change or a transaction.
pub(crate) trait Attachment: Debug + Send + Sync {
    /// Roughly the bytes that it writes.
    fn size(&self) -> usize;

    /// The key that its name leads to. It fails if it cannot be committed in `context`.
    fn key(&self, context: &Context) -> Result<Key>;

    /// Adds its checks and writes. `key` is its own key, in the partition of the commit.
    fn add_to(&self, context: &Context, key: Key, extras: &mut Extras);
}
