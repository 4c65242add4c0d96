//! How a `MemoryStore` makes checks, writes and lookups.

use std::time::Duration;

use super::data::{Data, Kind};
use super::sorted::SortedSet;
use crate::backend::{Check, Commit, CommitOutcome, Found, Lookup, Operation, Predicate};
use crate::backend::{Score, Sought, Write};
use crate::model::{Key, Record, Result};

impl Data {
    pub(super) fn commit(&mut self, commit: &Commit) -> Result<CommitOutcome> {
        let records = self.records_of(commit);
        let failures = commit.failures(|_, check| self.failure_of(check, commit));
        for write in &commit.writes {
            kind_for(&write.operation).map_or(Ok(()), |kind| self.require(&write.key, kind))?;
        }
        let keys = commit.steps.iter().map(|step| &step.key);
        let outcome =
            self.with_turns(keys, |turns, now| commit.judge(&records, failures, turns, now));
        if outcome.is_applied() {
            for (step, record) in commit.steps.iter().zip(records) {
                if step.action.result().is_some() {
                    self.set_record(&step.key, step.apply_to(&record));
                }
                self.set_ttl(&step.key, step.action.ttl());
            }
            commit.writes.iter().for_each(|write| self.write(write));
        }
        Ok(outcome)
    }

    /// What `check` reports, if it fails.
    fn failure_of(&self, check: &Check, commit: &Commit) -> Option<Vec<Vec<u8>>> {
        let (key, unless) = (&check.key, |holds: bool| (!holds).then(Vec::new));
        let score = |member| self.sorted.get(key)?.score(member);
        match &check.predicate {
            Predicate::FieldIs { field, value } => {
                Some(self.field(key, field)).filter(|it| it != value).map(Vec::from_iter)
            }
            Predicate::HasOnlyFields(known) => {
                let record = self.read(key);
                let version = record.version().map(|_| Record::VERSION_FIELD.as_bytes());
                let names = version.into_iter().chain(record.fields().map(|(name, _)| name));
                let others = names.filter(|name| !known.iter().any(|it| it.as_bytes() == *name));
                Some(Vec::from_iter(others.map(<[u8]>::to_vec))).filter(|it| !it.is_empty())
            }
            Predicate::HasMember(member) => unless(score(member).is_some()),
            Predicate::IsDue(member) => unless(score(member).is_some_and(|at| at <= self.clock())),
            Predicate::SpanIsEmpty(span) => {
                let mut members = self.sorted.get(key)?.within(span);
                members.find(|it| !commit.writes_member(key, it)).map(|it| vec![it.to_vec()])
            }
            Predicate::IsPending { group, id } => unless(self.streams.is_pending(key, group, *id)),
            Predicate::HasEntry(id) => unless(self.streams.has_entry(key, *id)),
            Predicate::NeverExpires => unless(self.time_to_live(key).is_none()),
        }
    }

    fn write(&mut self, Write { key, operation }: &Write) {
        match operation {
            Operation::SetField { field, value } => self.set_field(key, field, Some(value)),
            Operation::RemoveField(field) => self.set_field(key, field, None),
            Operation::AddMember { member, score } => self.add_member(key, member, score),
            Operation::RemoveMember(member) => self.remove_member(key, member),
            Operation::Append { fields, .. } => self.streams.append(key, fields.to_vec()),
            Operation::Acknowledge { group, id } => self.streams.acknowledge(key, group, *id),
            Operation::DeleteEntry(id) => self.streams.delete_entry(key, *id),
            Operation::Delete => self.set_record(key, Record::default()),
        }
    }

    fn add_member(&mut self, key: &Key, member: &[u8], score: &Score) {
        let (at, bell) = match score {
            Score::Zero => (Duration::ZERO, None),
            Score::After { delay, bell } => (self.clock() + *delay, bell.as_ref()),
            Score::At { millis, bell } => (Duration::from_millis(*millis), Some(bell)),
            Score::ExpiryOf(other) => match self.time_to_live(other) {
                Some(left) => (self.clock() + left, None),
                None if self.read(other).is_absent() => (self.clock(), None),
                None => return self.remove_member(key, member),
            },
        };
        let set = self.sorted.entry(key.clone()).or_default();
        if let Some(bell) = bell
            && set.iter().next().is_none_or(|(first, _)| at < first)
        {
            self.streams.ring(bell);
        }
        match score {
            Score::At { .. } => set.add(&Score::raise(member, set.last_at(at)), at),
            _ => set.add(member, at),
        }
    }

    pub(crate) fn remove_member(&mut self, key: &Key, member: &[u8]) {
        let Some(set) = self.sorted.get_mut(key) else { return };
        set.remove(member);
        if set.len() == 0 {
            self.sorted.remove(key);
        }
    }

    /// The members of `key` whose time had come at `now`, earliest first.
    pub(crate) fn due(&self, key: &Key, now: Duration) -> impl Iterator<Item = (Duration, &[u8])> {
        let members = self.sorted.get(key).into_iter().flat_map(SortedSet::iter);
        members.take_while(move |(at, _)| *at <= now)
    }

    pub(super) fn look_up(&self, Lookup { key, sought }: &Lookup<'_>) -> Found {
        let (set, mut found) = (self.sorted.get(*key), Found::default());
        let within = |span| set.into_iter().flat_map(move |set| set.within(span));
        match *sought {
            Sought::Record => found.record = self.read(key),
            Sought::Field(field) => found.values.extend(self.field(key, field)),
            Sought::Member(member) => {
                found.values.extend(set.and_then(|set| set.score(member)).map(|_| member.to_vec()));
            }
            Sought::Members { span, limit, descending: false } => {
                found.values.extend(within(span).take(limit).map(<[u8]>::to_vec));
            }
            Sought::Members { span, limit, descending: true } => {
                found.values.extend(within(span).rev().take(limit).map(<[u8]>::to_vec));
            }
            Sought::Sample(count) => {
                let drawn = (0..count).filter_map(|_| set?.random_member());
                found.values.extend(drawn.map(<[u8]>::to_vec));
            }
            Sought::Presence => found.count = (!self.read(key).is_absent()).into(),
            Sought::Count(span) => found.count = within(span).count() as u64,
            Sought::Due(ref places) => {
                let now = self.clock();
                let due = self.due(key, now).take(places.end).skip(places.start);
                found.due.extend(due.map(|(at, member)| (member.to_vec(), now - at)));
            }
        }
        found
    }
}

/// What the key of `operation` must hold, unless it is absent.
fn kind_for(operation: &Operation) -> Option<Kind> {
    match operation {
        Operation::SetField { .. } | Operation::RemoveField(_) => Some(Kind::Hash),
        Operation::AddMember { .. } | Operation::RemoveMember(_) => Some(Kind::SortedSet),
        Operation::Append { .. } | Operation::Acknowledge { .. } | Operation::DeleteEntry(_) => {
            Some(Kind::Stream)
        }
        Operation::Delete => None,
    }
}
