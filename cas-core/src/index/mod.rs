//! Indexes and unique values.
//!
//! All indexes of a type share a few keys in each partition, which are its [`site`]. An entity has an
//! [`entry`] in each index, and a *note* that lists them. Every write that moves an entity checks the
//! note and replaces the entries, in the entity's own commit. Those writes are worked out only when the
//! kernel sends the commit, since it may first merge the changes of many calls into one.
//!
//! | To | See |
//! |---|---|
//! | plan a write | [`planning`], then [`reindex`], with the [`checks`] of a site |
//! | answer a check that failed | [`remedy`] |
//! | make an index trusted | [`status`], [`build`] |
//! | correct wrong entries | [`mend`], [`audit`] |
//! | answer a query | [`query`], [`matches`](mod@matches), [`walk`] |

mod audit;
mod build;
mod checks;
mod cursor;
mod entry;
mod foreign;
mod indexable;
mod indexes;
mod lookup;
mod matches;
mod mend;
mod planning;
mod query;
mod reindex;
mod remedy;
mod selection;
mod site;
mod status;
mod suspect;
#[cfg(test)]
mod tests;
mod walk;

pub use cas_derive::Indexable;
pub use cursor::Cursor;
pub use indexable::Indexable;
pub(crate) use indexes::Indexes;
pub(crate) use planning::IndexLayer;
pub use query::{Page, Query};
pub use selection::{Index, Operand, OperandRange, Selection};
