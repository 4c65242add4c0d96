//! The streams and schedules of a `MemoryStore`, and what commits do to them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::backend::{Delayed, Effect, Item, Pending, READ_BYTES, Take};
use crate::model::{Entry, EntryFields, EntryId, Key, Message};

pub(crate) struct StreamData {
    pub(super) streams: HashMap<Key, Stream>,
    pub(super) schedules: HashMap<Key, Schedule>,
    /// Tells of every new entry.
    pub(super) appended: Arc<Notify>,
    /// Ids rise across all streams, so none repeats in one that is deleted and begun again.
    last_id: EntryId,
    epoch: Instant,
}

#[derive(Default)]
pub(super) struct Stream {
    pub entries: BTreeMap<EntryId, EntryFields>,
    pub groups: HashMap<Arc<str>, Group>,
    /// Nothing is trimmed before this time.
    pub paused_until: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Group {
    pub given: EntryId,
    /// Each entry as it was at some moment, and that moment.
    pub pending: BTreeMap<EntryId, (Pending, Instant)>,
}

/// Times are since the epoch.
#[derive(Default)]
pub(super) struct Schedule {
    pub by_time: BTreeSet<(Duration, Arc<Delayed>)>,
    times: BTreeMap<Arc<Delayed>, Duration>,
}

impl Default for StreamData {
    fn default() -> Self {
        Self {
            streams: HashMap::default(),
            schedules: HashMap::default(),
            appended: Arc::default(),
            last_id: EntryId::default(),
            epoch: Instant::now(),
        }
    }
}

impl StreamData {
    pub(super) fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    pub(super) fn contains(&self, key: &Key) -> bool {
        self.streams.contains_key(key) || self.schedules.contains_key(key)
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.streams.remove(key);
        self.schedules.remove(key);
    }

    /// The body of each message in `stream` from the id `first` on.
    pub fn bodies(&self, stream: &Key, first: EntryId) -> Vec<Vec<u8>> {
        let entries = self.streams.get(stream).into_iter().flat_map(|it| it.entries.range(first..));
        entries.map(|(_, fields)| fields[0].1.clone()).collect()
    }

    /// The same from the first message that some group has not acknowledged.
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

    /// Moves the messages whose time has come from `schedule` to `stream`, as a consumer would.
    pub fn release_due(&mut self, schedule: &Key, stream: &Key) {
        for message in Vec::from_iter(self.due(schedule, self.now())) {
            self.append_message(stream, message.token_and_body().1);
            self.unschedule(schedule, &message);
        }
    }

    pub(super) fn due(&self, schedule: &Key, now: Duration) -> impl Iterator<Item = Delayed> {
        let all = self.schedules.get(schedule).into_iter().flat_map(|it| &it.by_time);
        all.take_while(move |(at, _)| *at <= now).map(|(_, it)| (**it).clone())
    }

    pub(super) fn holds(&self, Take { from, item, .. }: &Take) -> bool {
        let stream = self.streams.get(from);
        match item {
            Item::Pending { group, id } => stream
                .and_then(|stream| stream.groups.get(group))
                .is_some_and(|group| group.pending.contains_key(id)),
            Item::Entry(id) => stream.is_some_and(|stream| stream.entries.contains_key(id)),
            Item::Delayed(message) => {
                self.schedules.get(from).is_some_and(|it| it.times.contains_key(message))
            }
        }
    }

    pub(super) fn apply(&mut self, effect: &Effect) {
        match effect {
            Effect::Append(message) => self.append_message(&message.stream, &message.body),
            Effect::Forward(forward) => self.append(&forward.stream, forward.fields.clone()),
            Effect::Delay(delay) => {
                let (at, message) = (self.now() + delay.after, Arc::new(delay.message.clone()));
                let schedule = self.schedules.entry(delay.schedule.clone()).or_default();
                let is_first = schedule.by_time.first().is_none_or(|(first, _)| at < *first);
                schedule.times.insert(Arc::clone(&message), at);
                schedule.by_time.insert((at, message));
                if is_first {
                    self.ring(&delay.bell);
                }
            }
            Effect::Take(take) => self.take(take),
            Effect::Lapse(_) => {}
        }
    }

    fn take(&mut self, Take { from, item, .. }: &Take) {
        let stream = self.streams.get_mut(from);
        match item {
            Item::Pending { group, id } => {
                stream.and_then(|stream| stream.groups.get_mut(group)?.pending.remove(id));
            }
            Item::Entry(id) => _ = stream.map(|stream| stream.entries.remove(id)),
            Item::Delayed(message) => self.unschedule(from, message),
        }
    }

    fn unschedule(&mut self, key: &Key, message: &Delayed) {
        let Some(Schedule { by_time, times }) = self.schedules.get_mut(key) else { return };
        if let Some((message, at)) = times.remove_entry(message) {
            by_time.remove(&(at, message));
        }
        if times.is_empty() {
            self.schedules.remove(key);
        }
    }

    pub(super) fn ring(&mut self, bell: &Key) {
        self.streams.remove(bell);
        self.append_message(bell, b"");
    }

    fn append_message(&mut self, stream: &Key, body: &[u8]) {
        self.append(stream, vec![(Message::FIELD.into(), body.into())]);
    }

    fn append(&mut self, stream: &Key, fields: EntryFields) {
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
        let first_owed = |group: &Group| {
            group.pending.first_key_value().map_or(group.given.successor(), |(id, _)| *id)
        };
        self.groups.values().map(first_owed).min()
    }
}

impl Group {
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
