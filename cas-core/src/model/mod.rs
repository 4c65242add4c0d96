//! The plain data that every other layer speaks in.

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
mod ttl;
mod version;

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
pub(crate) use settings::{HELPER_PREFIX, MAX_COMMIT_ITEMS, MAX_COMMIT_SIZE};
pub use stats::Stats;
pub use ttl::Ttl;
pub use version::{Stored, Version};
