//! A backend in the memory of this process.

mod backend;
mod commit;
mod data;
mod groups;
mod sorted;
mod stream;

pub use backend::Fault;
pub(crate) use backend::{Faults, MemoryBackend};
pub(crate) use data::Data;
