//! The streams of a `MemoryStore`.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::backend::{Pending, READ_BYTES};
use crate::model::{Entry, EntryFields, EntryId, Key, unix_millis};

pub(crate) struct StreamData {
    pub(super) streams: HashMap<Key, Stream>,
    /// Tells of every new entry.
    pub(super) appended: Arc<Notify>,
    /// Ids rise across all streams, so none repeats in one that is deleted and begun again.
    last_id: EntryId,
    /// When this was made, on Tokio's clock and since 1970.
    made: (Instant, Duration),
}

#[derive(Default)]
pub(super) struct Stream {
    pub entries: BTreeMap<EntryId, EntryFields>,
    pub groups: HashMap<Arc<str>, GroupData>,
    /// Nothing is trimmed before this time.
    pub paused_until: Option<Instant>,
}

#[derive(Default)]
pub(super) struct GroupData {
    pub given: EntryId,
    /// Each entry as it was at some moment, and that moment.
    pub pending: BTreeMap<EntryId, (Pending, Instant)>,
}

impl Default for StreamData {
    fn default() -> Self {
        Self {
            streams: HashMap::default(),
            appended: Arc::default(),
            last_id: EntryId::default(),
            made: (Instant::now(), Duration::from_millis(unix_millis(SystemTime::now()) - 1)),
        }
    }
}

impl StreamData {
    pub(super) fn now(&self) -> Duration {
        self.made.1 + self.made.0.elapsed()
    }

    pub(super) fn contains(&self, key: &Key) -> bool {
        self.streams.contains_key(key)
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.streams.remove(key);
    }

    /// The body of each entry in `stream` from the id `first` on.
    pub fn bodies(&self, stream: &Key, first: EntryId) -> Vec<Vec<u8>> {
        let entries = self.streams.get(stream).into_iter().flat_map(|it| it.entries.range(first..));
        entries.map(|(_, fields)| fields[0].1.clone()).collect()
    }

    /// The body of each entry from the first one that some group has not acknowledged.
    pub fn owed_bodies(&self, stream: &Key) -> Vec<Vec<u8>> {
        self.bodies(
            stream,
            self.streams.get(stream).and_then(Stream::owed_from).unwrap_or_default(),
        )
    }

    /// Removes every entry of `stream`, and leaves its groups.
    pub fn clear(&mut self, stream: &Key) {
        let Some(Stream { entries, groups, .. }) = self.streams.get_mut(stream) else { return };
        entries.clear();
        groups.values_mut().for_each(|group| group.pending.clear());
        if groups.is_empty() {
            self.streams.remove(stream);
        }
    }

    pub(super) fn is_pending(&self, stream: &Key, group: &str, id: EntryId) -> bool {
        let group = self.streams.get(stream).and_then(|stream| stream.groups.get(group));
        group.is_some_and(|group| group.pending.contains_key(&id))
    }

    pub(super) fn has_entry(&self, stream: &Key, id: EntryId) -> bool {
        self.streams.get(stream).is_some_and(|stream| stream.entries.contains_key(&id))
    }

    pub(super) fn acknowledge(&mut self, stream: &Key, group: &str, id: EntryId) {
        self.streams.get_mut(stream).and_then(|it| it.groups.get_mut(group)?.pending.remove(&id));
    }

    pub(super) fn delete_entry(&mut self, stream: &Key, id: EntryId) {
        self.streams.get_mut(stream).map(|stream| stream.entries.remove(&id));
    }

    pub(super) fn ring(&mut self, bell: &Key) {
        self.streams.remove(bell);
        self.append(bell, vec![(b"ring".into(), Vec::new())]);
    }

    pub fn append(&mut self, stream: &Key, fields: EntryFields) {
        let now = EntryId { millis: self.now().as_millis() as u64, sequence: 0 };
        self.last_id = now.max(self.last_id.successor());
        self.streams.entry(stream.clone()).or_default().entries.insert(self.last_id, fields);
        self.appended.notify_waiters();
    }
}

impl Stream {
    pub fn after(&self, id: EntryId) -> impl Iterator<Item = (&EntryId, &EntryFields)> {
        self.entries.range((Excluded(id), Unbounded))
    }

    pub fn entries_after(&self, id: EntryId, count: usize) -> Vec<Entry> {
        let entry = |(&id, fields): (_, &EntryFields)| Entry { id, fields: fields.clone() };
        within_read_bytes(self.after(id).take(count).map(entry), Entry::size)
    }

    /// The first id that some group has not acknowledged, if there is a group.
    pub fn owed_from(&self) -> Option<EntryId> {
        let first_owed = |group: &GroupData| {
            group.pending.first_key_value().map_or(group.given.successor(), |(id, _)| *id)
        };
        self.groups.values().map(first_owed).min()
    }
}

impl GroupData {
    /// The pending entries from `first` on, as they are now.
    pub fn pending_from(&self, first: EntryId) -> impl Iterator<Item = Pending> {
        let aged =
            |(then, at): &(Pending, Instant)| Pending { idle: then.idle + at.elapsed(), ..*then };
        self.pending.range(first..).map(move |(_, pending)| aged(pending))
    }
}

/// The first of `items`, up to the one with which they reach [`READ_BYTES`].
pub(super) fn within_read_bytes<T>(
    mut items: impl Iterator<Item = T>,
    size: impl Fn(&T) -> usize,
) -> Vec<T> {
    let (mut read, mut bytes) = (Vec::new(), 0);
    while bytes < READ_BYTES
        && let Some(item) = items.next()
    {
        bytes += size(&item);
        read.push(item);
    }
    read
}
