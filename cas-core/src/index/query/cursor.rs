use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::model::{Error, ErrorKind, Result, serde_as_text};

/// Longer text is refused unread. An entry has a scope and a name, and its values.
const LONGEST_TEXT: usize = 4096;

/// Where a [`Page`](super::Page) ended, for [`Query::after`](super::Query::after).
///
/// Its text, which is also its serde form, is safe in a URL. It is no secret: it spells the id and the
/// indexed values of the page's last entity. It stays good for as long as its index does, and only for
/// the same query, direction and scope.
#[derive(Clone, PartialEq, Eq)]
pub struct Cursor(Vec<u8>);

impl Cursor {
    /// `query` is a hash of all that tells one query from another.
    pub(super) fn new(entry: &[u8], query: u64) -> Self {
        Self([entry, &xxh3_64_with_seed(entry, query).to_be_bytes()].concat())
    }

    pub(super) fn entry(&self, query: u64) -> Result<&[u8]> {
        match self.0.split_last_chunk::<8>() {
            Some((entry, _)) if *self == Self::new(entry, query) => Ok(entry),
            _ => Err(refused()),
        }
    }
}

pub(super) fn refused() -> Error {
    Error::new(ErrorKind::InvalidInput, "the cursor is garbled, or comes from another query")
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(&self.0))
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cursor").finish_non_exhaustive()
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = (text.len() <= LONGEST_TEXT).then(|| URL_SAFE_NO_PAD.decode(text).ok());
        bytes.flatten().filter(|bytes| bytes.len() > size_of::<u64>()).map(Self).ok_or_else(refused)
    }
}

serde_as_text!(Cursor);
