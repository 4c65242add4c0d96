//! Reading the records of many keys, in rounds that are bounded in bytes.

use std::collections::VecDeque;

use super::indexes::Indexes;
use crate::model::{Key, Record, Result};
use crate::store::Pager;

/// The most members that are fetched at once, and the most records.
pub(super) const PORTION: usize = 1024;
/// So few keys are asked for together, before any size is known.
const FEW: usize = 128;

/// Keys whose records are still to be read, each with what led to it.
pub(super) struct Unread<I> {
    items: VecDeque<(Key, I)>,
    pager: Pager,
    is_first_round: bool,
}

impl<I> Unread<I> {
    pub fn new() -> Self {
        Self { items: VecDeque::new(), pager: Pager::new(PORTION), is_first_round: true }
    }

    pub fn extend(&mut self, items: impl IntoIterator<Item = (Key, I)>) {
        self.items.extend(items);
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Reads the next records, unless none is left.
    pub async fn next(&mut self, indexes: &Indexes) -> Result<Option<Vec<(Key, I, Record)>>> {
        if self.is_empty() {
            return Ok(None);
        }
        let are_few = std::mem::take(&mut self.is_first_round) && self.items.len() <= FEW;
        let count = if are_few { FEW } else { self.pager.next_round() };
        let records = indexes.begin("find")?.read_ahead(&self.keys(count)).await?;
        Ok(Some(self.take(records.into_iter().collect::<Result<_>>()?)))
    }

    /// Reads them all, whatever their size.
    pub async fn all(&mut self, indexes: &Indexes) -> Result<Vec<(Key, I, Record)>> {
        let records = indexes.begin("find")?.read_all(&self.keys(usize::MAX)).await?;
        Ok(self.take(records))
    }

    fn keys(&self, count: usize) -> Vec<Key> {
        self.items.iter().take(count).map(|(key, _)| key.clone()).collect()
    }

    fn take(&mut self, records: Vec<Record>) -> Vec<(Key, I, Record)> {
        self.pager.note(&records);
        let read = self.items.drain(..records.len()).zip(records);
        read.map(|((key, item), record)| (key, item, record)).collect()
    }
}
