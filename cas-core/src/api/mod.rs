//! What applications call.

mod consumer;
#[cfg(test)]
mod contention_tests;
mod failure;
mod handle;
mod memory;
mod query;
mod repository;
mod transaction;

pub use consumer::{Backlog, Consumer, DeadLetter, Delivery};
pub use handle::StoreHandle;
pub use memory::MemoryStore;
pub use query::{Cursor, Page, Query};
pub use repository::{AsId, Inspection, Migration, Repo, Repository};
pub use transaction::Transaction;
