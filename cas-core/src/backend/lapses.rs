//! What the sweeper of request keys needs of a backend.

use std::ops::Range;

use async_trait::async_trait;

use crate::model::{Key, Result};

/// The lists that a [`Lapse`](super::Lapse) adds to, each in the order in which its records lapse.
///
/// A record is removed together with its place in the list, and only if it is still due at that moment.
/// One that has been given an expiry since it was listed only leaves the list. So every method is safe
/// to repeat, to cancel, and to call from many stores at once.
#[async_trait]
pub trait Lapses: Send + Sync {
    /// How many records of each list have lapsed. The lists need not share a slot.
    async fn count_lapsed(&self, lists: &[Key]) -> Vec<Result<usize>>;

    /// Removes the records at these places of `list`, as far as they have lapsed.
    async fn remove_lapsed(&self, list: &Key, places: Range<usize>) -> Result<()>;

    /// Removes one record if it has lapsed. Says whether it has, or is gone already.
    async fn remove_if_lapsed(&self, list: &Key, record: &Key) -> Result<bool>;
}
