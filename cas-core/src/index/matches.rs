//! From the entries that a walk meets to the entities that match.
//!
//! Entries and records are not read at one moment, and an entry may have outlived its value. So each
//! entity is placed by what its record says, and kept only if that is within what the round has passed.

use std::marker::PhantomData;

use super::entry::{Entries, IndexEntry};
use super::indexes::Indexes;
use super::suspect::Suspect;
use super::walk::{Hit, Round, Walk};
use crate::backend::Span;
use crate::entity::{IndexSpec, KeyParts, Versioned};
use crate::model::{Key, Record, Result, Stored};
use crate::store::{Pager, StoreHandle, entity_in};

/// The most entities that are read ahead at once.
pub(super) const LARGEST_ROUND: usize = 1024;

pub(super) struct Matches<T> {
    indexes: Indexes,
    index: &'static IndexSpec,
    walk: Walk,
    descending: bool,
    pub pager: Pager,
    entity: PhantomData<fn() -> T>,
}

/// An entity that matches, or a record that cannot be read, and its place in the index.
pub(super) struct Match<T> {
    pub entry: Vec<u8>,
    pub entity: Result<Stored<T>>,
}

impl<T: Versioned> Matches<T> {
    pub fn new(
        store: &StoreHandle,
        index: &'static IndexSpec,
        span: Span,
        descending: bool,
    ) -> Result<Self> {
        let indexes = Indexes::of::<T>(store)?;
        let walk = Walk::new(indexes.sites()?, Some(index), span, descending);
        Ok(Self {
            indexes,
            index,
            walk,
            descending,
            pager: Pager::new(LARGEST_ROUND),
            entity: PhantomData,
        })
    }

    pub fn is_over(&self) -> bool {
        self.walk.is_over()
    }

    /// Those among the next entries, in order.
    pub async fn round(&mut self, round: Round) -> Result<Vec<Match<T>>> {
        let unpassed = self.walk.rest().clone();
        let hits = self.walk.read(&self.indexes, round).await?;
        self.pager.note(hits.iter().map(|(_, record)| record));

        let (mut matches, mut suspects) = (Vec::with_capacity(hits.len()), Vec::new());
        for (Hit { entry, key }, record) in hits {
            let (entity, entries) = match self.entity_in(&key, &record) {
                Ok(found) => found,
                Err(error) => {
                    matches.push(Match { entry, entity: Err(error) });
                    continue;
                }
            };
            let own = entries.iter().find(|own| own.index() == Some(self.index.id));
            if own == Some(IndexEntry(&entry)) {
                matches.extend(entity.map(|it| Match { entry, entity: Ok(it) }));
                continue;
            }
            let is_ahead = |own| !self.is_over() && self.walk.rest().contains(own);
            let moved = own.filter(|&own| unpassed.contains(own) && !is_ahead(own)).zip(entity);
            matches.extend(moved.map(|(own, it)| Match { entry: own.0.to_vec(), entity: Ok(it) }));
            suspects.push(Suspect { key, record, stale: Entries::from_iter([IndexEntry(&entry)]) });
        }
        if !suspects.is_empty() {
            self.reorder(&mut matches);
            // The results are right without it, and a reader may not be allowed to write.
            if let Err(error) = Box::pin(self.indexes.mend(suspects, self.walk.mends)).await {
                tracing::debug!(%error, "could not mend an index");
            }
            self.walk.refresh();
        }
        Ok(matches)
    }

    fn entity_in(&self, key: &Key, record: &Record) -> Result<(Option<Stored<T>>, Entries)> {
        let Indexes { context, family, .. } = &self.indexes;
        let (prefix, scope) = (context.prefix_of(key), context.namespace().scope());
        let entity =
            if record.is_other_type() { None } else { entity_in::<T>(prefix, key, record)? };
        let entries = entity
            .as_ref()
            .and_then(|it| family.entries_of(KeyParts { key, prefix, scope }, &it.value).ok());
        Ok((entity, entries.unwrap_or_default()))
    }

    fn reorder(&self, matches: &mut Vec<Match<T>>) {
        matches.sort_by(|left, right| left.entry.cmp(&right.entry));
        matches.dedup_by(|left, right| left.entry == right.entry);
        if self.descending {
            matches.reverse();
        }
    }
}
