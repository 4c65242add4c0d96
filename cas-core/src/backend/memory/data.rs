//! The keys and turns of a `MemoryStore`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::sorted::SortedSet;
use super::stream::StreamData;
use crate::backend::{Commit, ScanPage, TrackedKeys, Tracking};
use crate::backend::{Turn, TurnAction, TurnOutcome, TurnRequest};
use crate::model::{Error, ErrorKind, Key, KeyPrefix, Patch, Record, Result, Ttl};

const PAGE_KEYS: usize = 1024;

#[derive(Default)]
pub(crate) struct Data {
    /// Ordered, so that a key serves as a scan's cursor.
    entries: BTreeMap<Key, Kept>,
    expiries: BTreeSet<(Instant, Key)>,
    pub streams: StreamData,
    /// The hashes that are written field by field. As records, each change would copy them.
    maps: HashMap<Key, HashMap<Vec<u8>, Vec<u8>>>,
    pub(super) sorted: HashMap<Key, SortedSet>,
    turns: HashMap<Key, Turn>,
    tracked: TrackedKeys,
}

#[derive(Default)]
struct Kept {
    record: Record,
    expires: Option<Instant>,
}

/// What a key can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Hash,
    String,
    SortedSet,
    Stream,
}

impl Data {
    /// Removes the records whose time has come.
    pub fn expire(&mut self) {
        while self.expiries.first().is_some_and(|(at, _)| *at <= Instant::now())
            && let Some((_, key)) = self.expiries.pop_first()
        {
            self.entries.remove(&key);
        }
    }

    pub fn read(&self, key: &Key) -> Record {
        if let Some(entry) = self.entries.get(key) {
            return entry.record.clone();
        }
        match self.kind_of(key) {
            Some(Kind::Hash) => self.maps[key].iter().collect(),
            Some(_) => Record::other_type(),
            None => Record::default(),
        }
    }

    /// What a read of `key` as a string, or else as a hash, gives.
    pub fn read_as(&self, key: &Key, as_string: bool) -> Record {
        let record = self.read(key);
        if record.is_absent() || record.is_string() == as_string {
            record
        } else {
            Record::other_type()
        }
    }

    fn kind_of(&self, key: &Key) -> Option<Kind> {
        if self.entries.get(key).is_some_and(|entry| entry.record.is_string()) {
            Some(Kind::String)
        } else if self.entries.contains_key(key) || self.maps.contains_key(key) {
            Some(Kind::Hash)
        } else if self.sorted.contains_key(key) {
            Some(Kind::SortedSet)
        } else {
            self.streams.contains(key).then_some(Kind::Stream)
        }
    }

    /// Fails if `key` holds anything but that `kind`.
    pub(super) fn require(&self, key: &Key, kind: Kind) -> Result<()> {
        let Some(other) = self.kind_of(key).filter(|it| *it != kind) else { return Ok(()) };
        let name = |kind| match kind {
            Kind::Hash => "an entity",
            Kind::String => "a string",
            Kind::SortedSet => "a sorted set",
            Kind::Stream => "a stream",
        };
        let message = format!("the key holds {}, not {}", name(other), name(kind));
        Err(Error::at(key, ErrorKind::Unreadable, message))
    }

    pub(super) fn field(&self, key: &Key, field: &[u8]) -> Option<Vec<u8>> {
        match self.maps.get(key) {
            Some(map) => map.get(field).cloned(),
            None => self.entries.get(key)?.record.get(field).map(<[u8]>::to_vec),
        }
    }

    /// Sets a field, or removes it.
    pub(super) fn set_field(&mut self, key: &Key, field: &[u8], value: Option<&[u8]>) {
        if let Some(entry) = self.entries.get(key) {
            let (mut record, mut patch) = (entry.record.clone(), Patch::default());
            match value {
                Some(value) => patch.set(field, value),
                None => patch.remove(field),
            }
            record.apply(&patch);
            return self.set_record(key, record);
        }
        let map = self.maps.entry(key.clone()).or_default();
        match value {
            Some(value) => map.insert(field.to_vec(), value.to_vec()),
            None => map.remove(field),
        };
        if map.is_empty() {
            self.maps.remove(key);
        }
    }

    /// The record of each step.
    pub fn records_of(&self, commit: &Commit) -> Vec<Record> {
        commit.steps.iter().map(|step| self.read_as(&step.key, step.reads_string())).collect()
    }

    pub fn time_to_live(&self, key: &Key) -> Option<Duration> {
        Some(self.entries.get(key)?.expires? - Instant::now())
    }

    pub fn track(&mut self, key: &Key) -> Tracking {
        let expires = self.entries.get(key).and_then(|entry| entry.expires);
        expires.into_iter().fold(self.tracked.track(key), Tracking::until)
    }

    pub fn page(&self, prefix: &KeyPrefix, cursor: Option<&str>) -> ScanPage {
        let start = cursor.map_or(Bound::Included(&*prefix.start), Bound::Excluded).map(Key::from);
        let rest = (start, Bound::Unbounded);
        let records = self.entries.range(rest.clone()).map(|(key, _)| key);
        let records = records.take_while(|key| key.as_str().starts_with(&prefix.start));
        let others = self.maps.keys().chain(self.sorted.keys()).chain(self.streams.streams.keys());
        let matches = |key: &&Key| prefix.matches(key.as_str());
        let mut keys = Vec::from_iter(records.filter(matches).take(PAGE_KEYS));
        keys.extend(others.filter(|key| rest.contains(*key)).filter(matches));
        keys.sort();
        let keys = Vec::from_iter(keys.into_iter().take(PAGE_KEYS).cloned());
        ScanPage { next: keys.get(PAGE_KEYS - 1).map(Key::to_string), keys }
    }

    pub fn turn(&mut self, request: &TurnRequest) -> TurnOutcome {
        let mut outcome =
            self.with_turns(request.names().iter(), |turns, now| request.judge(turns, now));
        if let TurnOutcome::Granted { records, .. } = &mut outcome
            && matches!(request.action, TurnAction::Claim(claim) if claim.wants_records)
        {
            records.extend(request.keys.iter().map(|key| self.read_as(key, key.is_for_string())));
        }
        let now = self.now();
        self.turns.retain(|_, turn| turn.lapses_at() > now);
        outcome
    }

    /// Has `judge` decide on the turns of `keys`, and saves what it makes of them.
    pub(super) fn with_turns<'k, T>(
        &mut self,
        keys: impl Iterator<Item = &'k Key> + Clone,
        judge: impl FnOnce(&mut [Turn], u64) -> T,
    ) -> T {
        let turn_of = |key| self.turns.get(key).copied().unwrap_or_default();
        let (mut turns, now): (Vec<Turn>, u64) = (keys.clone().map(turn_of).collect(), self.now());
        let outcome = judge(&mut turns, now);
        for (key, turn) in keys.zip(turns) {
            if turn.lapses_at() > now {
                self.turns.insert(key.clone(), turn);
            } else {
                self.turns.remove(key);
            }
        }
        outcome
    }

    /// The time since 1970. It began at the real time, and has followed Tokio's clock since.
    pub fn clock(&self) -> Duration {
        self.streams.now()
    }

    /// The same as turns have it.
    fn now(&self) -> u64 {
        self.clock().as_millis() as u64
    }

    /// Leaves the expiry of a record that stays present, as `HSET` does.
    pub fn set_record(&mut self, key: &Key, record: Record) {
        self.tracked.notify(key);
        self.streams.remove(key);
        self.maps.remove(key);
        self.sorted.remove(key);
        if record.is_absent() {
            self.set_ttl(key, Ttl::Remove);
            self.entries.remove(key);
        } else {
            self.entries.entry(key.clone()).or_default().record = record;
        }
    }

    pub(super) fn set_ttl(&mut self, key: &Key, ttl: Ttl) {
        let expires = match ttl {
            Ttl::Keep => return,
            Ttl::Set(ttl) => Some(Instant::now() + ttl),
            Ttl::At(at) => {
                Some(Instant::now() + Duration::from_millis(at).saturating_sub(self.clock()))
            }
            Ttl::Remove => None,
        };
        let Some(entry) = self.entries.get_mut(key) else { return };
        self.tracked.notify(key);
        if let Some(earlier) = std::mem::replace(&mut entry.expires, expires) {
            self.expiries.remove(&(earlier, key.clone()));
        }
        self.expiries.extend(expires.map(|at| (at, key.clone())));
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Data").field("records", &self.entries.len()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn expired_records_are_freed_without_being_read() {
        let mut data = Data::default();
        for (name, seconds) in [("a", 1), ("b", 1), ("c", 3)] {
            data.set_record(&name.into(), Record::from_iter([("id", name)]));
            data.set_ttl(&name.into(), Ttl::Set(Duration::from_secs(seconds)));
        }
        tokio::time::advance(Duration::from_secs(2)).await;
        data.expire();
        assert_eq!((data.entries.len(), data.expiries.len()), (1, 1));
    }
}
