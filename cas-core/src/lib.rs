//! Versioned entities and their repository.

mod error;
mod key;
mod record;
mod version;

pub use error::{Error, ErrorKind, Result};
pub use key::Key;
pub use record::{Patch, Record};
pub use version::{Stored, Version};
