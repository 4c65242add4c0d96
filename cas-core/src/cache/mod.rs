//! Reads from memory, for `Repo::cached`.
//!
//! An entry is what one read gave, with the backend's promise to give notice of the key's next change.
//! It is used only while that promise holds. Nothing here removes an entry on a write: the backend gives
//! notice of its own writes too, before their callers learn of them.

mod entry;
mod reads;

pub(crate) use reads::{Cache, CachedReads};
