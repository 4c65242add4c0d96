//! Indexes and unique values.
//!
//! All indexes of a type share a few keys in each partition, which are its [`site`]. An entity has an
//! [`entry`] for each of its keys in each index, and a *note* that lists them. Every write that moves an
//! entity checks the note and replaces the entries, in the entity's own commit.
//!
//! Several builds of a program may share a site. Its [`status`] lists the indexes of them all, and each
//! build works out its [`roles`] from that. A build that writes an entity without keeping an index
//! leaves a *mark*, and a build that has the index catches up on the marks before it trusts the index.
//!
//! | Folder | Has |
//! |---|---|
//! | [`value`] | the types that an index can hold, and their bytes |
//! | [`write`](mod@write) | the checks and writes that a commit gains, and what follows when one fails |
//! | [`query`] | selections, pages, streams and counts |
//! | [`upkeep`] | building, catching up, mending, sweeping and retiring |

mod entry;
mod indexes;
mod lookup;
mod memory;
mod query;
mod roles;
mod site;
mod status;
mod unread;
mod upkeep;
mod value;
mod view;
mod write;

pub use cas_derive::Indexable;
pub(crate) use indexes::Indexes;
pub use memory::Preparation;
pub use query::{Cursor, Index, Narrowed, Operand, OperandRange, Page, Query, Selection, TextKey};
pub(crate) use upkeep::{Survivors, purge_site};
pub use value::{Caseless, IndexKeys, Indexable, Nullable, add_keys, gives_many_keys};
pub(crate) use write::IndexLayer;
