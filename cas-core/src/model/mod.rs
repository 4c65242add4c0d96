//! The plain data that every other layer speaks in.

mod abridged;
mod addition;
mod entry;
mod error;
mod fields;
mod index_entry;
mod key;
mod message;
mod namespace;
mod patch;
mod policy;
mod record;
mod scope;
mod settings;
pub mod slot;
mod stats;
mod text_form;
mod ttl;
mod version;

pub(crate) use abridged::IdFinder;
pub use addition::Addition;
pub use entry::{Entry, EntryFields, EntryId};
pub use error::{Error, ErrorKind, Result};
pub(crate) use fields::same;
pub(crate) use index_entry::MAX_VALUES_LEN;
pub use index_entry::{Entries, IndexEntry, IndexId, Span};
pub use key::Key;
pub use message::Message;
pub use namespace::{KeyPrefix, Namespace};
pub(crate) use patch::Patch;
pub use policy::RetryPolicy;
pub use record::Record;
pub use scope::Scope;
pub use settings::Settings;
pub(crate) use settings::{
    DEFAULT_ENTITY_SIZE, HELPER_PREFIX, MAX_COMMIT_ITEMS, MAX_COMMIT_SIZE, SCOPE_PREFIX,
};
pub(crate) use stats::CallStats;
pub use stats::{ErrorCounts, Stats};
pub(crate) use text_form::serde_as_text;
pub use ttl::Ttl;
pub use version::{Stored, Version};
