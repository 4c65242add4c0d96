//! What one run of a transaction's closure has read and written.

mod finish;
mod helper;
mod reads;

pub(crate) use reads::ReadSet;
