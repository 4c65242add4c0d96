//! From the entries that a walk meets to the entities that match.
//!
//! Entries and records are not read at one moment, and an entry may have outlived its value. So each
//! entity is placed by what its record says: at the first of its entries that is selected. It is kept if
//! that place is in the *window*, which is what the walk has just passed. That also makes an entity with
//! several matching keys come once, without any memory of earlier pages.

use std::marker::PhantomData;

use foldhash::HashSet;

use super::reading::IndexReading;
use super::spans::Spans;
use super::walk::Walk;
use crate::entity::{KeyParts, Versioned, codec};
use crate::index::entry::{Entries, IndexEntry};
use crate::index::indexes::Indexes;
use crate::index::unread::Unread;
use crate::index::upkeep::{Purpose, Suspect};
use crate::model::{Key, Record, Result, Stored};
use crate::store::entity_in;

/// What a query has selected, whatever its cursor.
#[derive(Clone)]
pub(super) struct Selected {
    pub spans: Spans,
    pub descending: bool,
}

pub(super) struct Matches<T> {
    selected: Selected,
    except: Vec<Key>,
    pub walk: Walk,
    /// What the walk had not passed before the window.
    unpassed: Spans,
    /// The entities of the window, each with the first entry that led to it.
    unread: Unread<Vec<u8>>,
    entity: PhantomData<fn() -> T>,
}

/// An entity that matches, or a record that cannot be read, and its place in the index.
pub(super) struct Match<T> {
    pub entry: Vec<u8>,
    pub entity: Result<Stored<T>>,
}

impl Selected {
    /// The first of `entries` that is selected.
    pub fn place_among<'e>(&self, entries: &'e Entries) -> Option<IndexEntry<'e>> {
        let mut selected = entries.iter().filter(|entry| self.spans.contains(entry.0));
        if self.descending { selected.last() } else { selected.next() }
    }

    pub fn sort<T>(&self, matches: &mut [Match<T>]) {
        match self.descending {
            true => matches.sort_by(|left, right| right.entry.cmp(&left.entry)),
            false => matches.sort_by(|left, right| left.entry.cmp(&right.entry)),
        }
    }
}

impl IndexReading {
    /// The entries of `entity`, in their order. It has none if the index cannot hold its keys.
    pub fn entries_of<T: Versioned>(&self, key: &Key, entity: &T) -> Entries {
        let (Indexes { context, family, .. }, mut entries) = (&self.indexes, Entries::default());
        let place = KeyParts { key, prefix: context.prefix_of(key), scope: self.scope() };
        let _ = family.add_entries(self.index, self.spec().id, place, entity, &mut entries);
        entries
    }

    pub fn entity_in<T: Versioned>(&self, key: &Key, record: &Record) -> Result<Option<Stored<T>>> {
        match codec::is_other_type::<T>(record) {
            true => Ok(None),
            false => entity_in(self.indexes.context.prefix_of(key), key, record),
        }
    }
}

impl<T: Versioned> Matches<T> {
    /// The entities whose places are within `spans`, apart from those under `except`.
    pub fn new(reading: IndexReading, selected: Selected, spans: Spans, except: Vec<Key>) -> Self {
        let walk = Walk::new(reading, spans, selected.descending);
        let (unpassed, unread) = (Spans::default(), Unread::new());
        Self { selected, except, walk, unpassed, unread, entity: PhantomData }
    }

    pub fn selected(&self) -> &Selected {
        &self.selected
    }

    pub fn is_window_read(&self) -> bool {
        self.unread.is_empty()
    }

    /// Makes the next `count` entries the window.
    pub async fn advance(&mut self, count: usize) -> Result<()> {
        self.unpassed = self.walk.rest().clone();
        let mut hits = self.walk.advance(count).await?;
        hits.retain(|(key, _)| !self.except.contains(key));
        if hits.len() > 1 {
            let mut keys = HashSet::with_capacity_and_hasher(hits.len(), Default::default());
            let are_first = Vec::from_iter(hits.iter().map(|(key, _)| keys.insert(key)));
            let mut are_first = are_first.into_iter();
            hits.retain(|_| are_first.next().unwrap_or_default());
        }
        self.unread.extend(hits);
        Ok(())
    }

    /// All the matches in the window, whatever their size.
    pub async fn read_window(&mut self) -> Result<Vec<Match<T>>> {
        let read = self.unread.all(&self.walk.reading.indexes).await?;
        Ok(self.matches_among(read).await)
    }

    /// The next matches, as many as one bounded read gives. They are in order among themselves.
    pub async fn next(&mut self, window: usize) -> Result<Option<Vec<Match<T>>>> {
        if self.is_window_read() {
            if self.walk.is_over() {
                return Ok(None);
            }
            self.advance(window).await?;
        }
        self.walk.reading.check_deadline()?;
        let read = self.unread.next(&self.walk.reading.indexes).await?;
        Ok(Some(self.matches_among(read.unwrap_or_default()).await))
    }

    async fn matches_among(&mut self, read: Vec<(Key, Vec<u8>, Record)>) -> Vec<Match<T>> {
        let (mut matches, mut suspects) = (Vec::with_capacity(read.len()), Vec::new());
        let reading = &self.walk.reading;
        for (key, mut entry, record) in read {
            let entity = match reading.entity_in::<T>(&key, &record) {
                Ok(entity) => entity,
                Err(error) => {
                    matches.push(Match { entry, entity: Err(error) });
                    continue;
                }
            };
            let entries = entity.as_ref().map(|it| reading.entries_of(&key, &it.value));
            let entries = entries.unwrap_or_default();
            let place = self.selected.place_among(&entries).map(|place| place.0);
            if place == Some(&entry) {
                matches.extend(entity.map(|it| Match { entry, entity: Ok(it) }));
                continue;
            }
            let is_in_window =
                |at: &&[u8]| self.unpassed.contains(at) && !self.walk.rest().contains(at);
            let moved = place.filter(is_in_window).zip(entity);
            matches.extend(moved.map(|(at, it)| Match { entry: at.to_vec(), entity: Ok(it) }));
            if !entries.contains(IndexEntry(&entry)) {
                let view = reading.indexes.view(reading.indexes.root_of(&key));
                reading.exchange_id(&mut entry, reading.spec().id, reading.stored_id(&view));
                suspects.push(Suspect { key, record, stale: Some(entry) });
            }
        }
        self.selected.sort(&mut matches);
        if !suspects.is_empty() {
            // The results are right without it, and a reader may not be allowed to write.
            let mended = Box::pin(reading.indexes.mend_promptly(suspects, Purpose::Repair)).await;
            if let Err(error) = mended {
                tracing::debug!(%error, "could not mend an index");
            }
            self.walk.refresh();
        }
        matches
    }
}
