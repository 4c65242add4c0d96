//! The records, streams and turns of a `MemoryStore`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Bound;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::indexes::Indexes;
use super::stream::StreamData;
use crate::backend::index::{Findings, Found, Lookup};
use crate::backend::{Commit, CommitOutcome, ScanPage, Step, Turn, TurnOutcome, TurnRequest};
use crate::backend::{Effect, TrackedKeys, Tracking};
use crate::model::{Error, ErrorKind, Key, KeyPrefix, Patch, Record, Result, Ttl};

const PAGE_KEYS: usize = 1024;
/// In milliseconds, and late enough that no wait for a turn began before 0.
const CLOCK_START: u64 = 1 << 40;

pub(crate) struct Data {
    /// Ordered, so that a key serves as a scan's cursor.
    entries: BTreeMap<Key, Entry>,
    expiries: BTreeSet<(Instant, Key)>,
    pub streams: StreamData,
    indexes: Indexes,
    turns: HashMap<Key, Turn>,
    tracked: TrackedKeys,
    epoch: Instant,
}

#[derive(Default)]
struct Entry {
    record: Record,
    expires: Option<Instant>,
}

impl Default for Data {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            expiries: BTreeSet::new(),
            streams: StreamData::default(),
            indexes: Indexes::default(),
            turns: HashMap::default(),
            tracked: TrackedKeys::default(),
            epoch: Instant::now(),
        }
    }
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
        if self.streams.contains(key) {
            return Record::other_type();
        }
        self.entries.get(key).map(|entry| entry.record.clone()).unwrap_or_default()
    }

    /// The record of each step.
    pub fn records_of(&self, commit: &Commit) -> Vec<Record> {
        commit.steps.iter().map(|step| self.read(&step.key)).collect()
    }

    pub fn time_to_live(&self, key: &Key) -> Option<Duration> {
        Some(self.entries.get(key)?.expires? - Instant::now())
    }

    pub fn track(&mut self, key: &Key) -> Tracking {
        self.time_to_live(key).into_iter().fold(self.tracked.track(key), Tracking::for_at_most)
    }

    pub fn page(&self, prefix: &KeyPrefix, cursor: Option<&str>) -> ScanPage {
        let start = cursor.map_or(Bound::Included(&*prefix.start), Bound::Excluded).map(Key::from);
        let keys = self.entries.range((start, Bound::Unbounded)).map(|(key, _)| key);
        let keys = keys.take_while(|key| key.as_str().starts_with(&prefix.start));
        let keys = keys.filter(|key| prefix.matches(key.as_str())).take(PAGE_KEYS);
        let keys: Vec<Key> = keys.cloned().collect();
        ScanPage { next: keys.get(PAGE_KEYS - 1).map(Key::to_string), keys }
    }

    pub fn commit(&mut self, commit: &Commit) -> Result<CommitOutcome> {
        commit.effects.iter().try_for_each(|effect| self.refuse_entity_at(effect.key()))?;
        commit.check_takes(|_, take| self.streams.holds(take))?;
        let records = self.records_of(commit);
        let keys = commit.steps.iter().map(|step| &step.key);
        let findings: Vec<_> = commit.steps.iter().map(|step| self.findings(step)).collect();
        let outcome =
            self.with_turns(keys, |turns, now| commit.judge(&records, &findings, turns, now));
        if !outcome.is_applied() {
            return Ok(outcome);
        }
        for ((step, record), findings) in commit.steps.iter().zip(records).zip(&findings) {
            if step.action.result().is_some() {
                self.set_record(&step.key, step.apply_to(&record));
            }
            self.set_ttl(&step.key, step.action.ttl());
            self.index(step, findings);
        }
        for effect in &commit.effects {
            match effect {
                // Nothing is evicted here, so an expiry does no harm.
                Effect::Lapse(lapse) => self.set_ttl(&lapse.record, Ttl::Set(lapse.after)),
                effect => self.streams.apply(effect),
            }
        }
        Ok(outcome)
    }

    pub fn refuse_entity_at(&self, stream: &Key) -> Result<()> {
        if !self.entries.contains_key(stream) {
            return Ok(());
        }
        Err(Error::at(stream, ErrorKind::Unreadable, "the key holds an entity, not a stream"))
    }

    pub fn look_up(&self, lookup: &Lookup<'_>) -> Found {
        self.indexes.look_up(lookup, self.read(&lookup.keys.status), self.now())
    }

    fn findings(&self, step: &Step) -> Findings {
        let Some(indexing) = &step.indexing else { return Findings::default() };
        let (keys, (_, owner)) = (indexing.keys(&step.key), indexing.split(&step.key));
        let claims = step.reindex().map(|it| it.claims.clone()).unwrap_or_default();
        self.indexes.findings(&keys, self.read(&keys.status), owner, &claims)
    }

    fn index(&mut self, step: &Step, findings: &Findings) {
        let Some(indexing) = &step.indexing else { return };
        let mut spoilt = Patch::default();
        indexing.spoils(&findings.status).for_each(|field| spoilt.remove(field));
        if spoilt.changes().len() > 0
            && let Some(status) = self.entries.get_mut(&indexing.keys(&step.key).status)
        {
            status.record.apply(&spoilt);
        }
        if let Some(reindex) = step.reindex() {
            let expires = self.entries.get(&step.key).and_then(|entry| entry.expires);
            let (keys, (_, owner)) = (indexing.keys(&step.key), indexing.split(&step.key));
            self.indexes.apply(&keys, owner, reindex, expires.map(|at| self.millis(at)));
        }
    }

    pub fn turn(&mut self, request: &TurnRequest) -> TurnOutcome {
        let outcome = self.with_turns(request.keys.iter(), |turns, now| request.judge(turns, now));
        let now = self.now();
        self.turns.retain(|_, turn| turn.lapses_at() > now);
        outcome
    }

    /// Has `judge` decide on the turns of `keys`, and saves what it makes of them.
    fn with_turns<'k, T>(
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

    fn now(&self) -> u64 {
        self.millis(Instant::now())
    }

    fn millis(&self, at: Instant) -> u64 {
        CLOCK_START + (at - self.epoch).as_millis() as u64
    }

    /// Leaves the expiry of a record that stays present, as `HSET` does.
    pub fn set_record(&mut self, key: &Key, record: Record) {
        self.tracked.notify(key);
        self.streams.remove(key);
        self.indexes.remove(key);
        if record.is_absent() {
            self.set_ttl(key, Ttl::Remove);
            self.entries.remove(key);
        } else {
            self.entries.entry(key.clone()).or_default().record = record;
        }
    }

    fn set_ttl(&mut self, key: &Key, ttl: Ttl) {
        let expires = match ttl {
            Ttl::Keep => return,
            Ttl::Set(ttl) => Some(Instant::now() + ttl),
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
