//! A backend in the memory of this process.

mod backend;
mod commit;
mod data;
mod fault;
mod groups;
mod sorted;
mod stream;

pub(crate) use backend::MemoryBackend;
pub(crate) use data::Data;
pub use fault::Fault;
pub(crate) use fault::{Faults, StagedFault, Target};
