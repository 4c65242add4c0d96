//! Entities on top of the kernel: from a typed [`Change`] or [`Transaction`] to a proposal.
//!
//! Nothing here names a feature. The layers plug in at [`seam`], and add their own methods to
//! [`StoreHandle`], [`Transaction`] and [`Change`].

mod after;
mod catalog;
mod change;
mod context;
mod entity_call;
mod entity_type;
mod failure;
mod handle;
mod ids;
mod increment;
mod keys;
mod limits;
mod on_write;
mod pager;
mod place;
mod plan;
mod read_set;
mod seam;
mod span;
mod transact;
mod transaction;
mod twin;
mod update;
mod upkeep;

pub(crate) use after::entity_in;
pub use change::Change;
pub(crate) use change::Condition;
pub(crate) use context::Context;
pub(crate) use entity_call::EntityCall;
pub(crate) use entity_type::EntityType;
pub(crate) use failure::CallFailure;
pub use handle::StoreHandle;
pub use ids::AsId;
pub(crate) use keys::{KeyPage, keys_from, pages_from};
pub(crate) use pager::Pager;
pub(crate) use place::Anchor;
pub(crate) use plan::{Plan, Planner};
pub(crate) use read_set::ReadSet;
pub(crate) use seam::{Attachment, Derivation, Deriver, Layer, PlannedWrite};
pub(crate) use transact::{Running, begin_transaction, run_upkeep_transaction};
pub use transaction::Transaction;
pub use update::Locking;
pub(crate) use upkeep::Upkeep;
