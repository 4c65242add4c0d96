//! Messages that are committed with a change, and the consumer groups that read them.
//!
//! [`publish`] adds a message to a commit, and [`take`] removes one. Both are made of the kernel's checks
//! and writes. [`consumer`] does the reading, and [`trimming`] removes what every group has had.

mod consumer;
mod declaration;
mod delayed;
mod handle;
mod names;
mod publish;
mod retention;
mod take;
mod trimming;

pub use consumer::{Backlog, Consumer, DeadLetter, Delivery};
pub use declaration::Outbox;
pub(crate) use delayed::Delayed;
