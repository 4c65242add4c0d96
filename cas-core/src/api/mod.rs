//! The store with all its layers: repositories, and the store in memory.
//!
//! Transactions are in `store`, and the outbox and request keys add methods of their own to them.

mod aimed_fault;
#[cfg(test)]
mod contention_tests;
mod handle;
mod memory;
mod repository;
mod tenants;

pub use aimed_fault::AimedFault;
pub use memory::MemoryStore;
pub use repository::{Inspection, Migration, Repo, Repository};
