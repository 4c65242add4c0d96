//! Indexes as an entity type declares them, and the entries that an entity has in them.

mod family;
mod foreign;
mod indexable;
mod selection;
#[cfg(test)]
mod tests;

pub use cas_derive::Indexable;
pub use family::{Family, IndexSpec};
pub(crate) use family::{KeyParts, entries_in, entries_of};
pub use indexable::{Indexable, Values, encoding_of};
pub use selection::{Index, Operand, OperandRange, Selection};
