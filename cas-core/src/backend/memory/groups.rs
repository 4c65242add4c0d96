//! [`Streams`] over [`StreamData`](super::stream::StreamData).

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::MemoryBackend;
use super::data::Kind;
use super::stream::{GroupData, Stream, within_read_bytes};
use crate::backend::{
    Feed, Mark, Owner, Pending, PendingFilter, Reassignment, Streams, Survey, Trim, Trimmed,
};
use crate::model::{Entry, EntryId, Error, ErrorKind, Key, Result};

impl MemoryBackend {
    /// Runs `operation` on the feed's group, which is out of its stream meanwhile.
    fn with_group<T>(
        &self,
        feed: &Feed,
        operation: impl FnOnce(&Stream, &mut GroupData) -> T,
    ) -> Result<T> {
        let missing = || Error::at(&feed.stream, ErrorKind::Unavailable, "the group is missing");
        let mut data = self.reach()?;
        let stream = data.streams.streams.get_mut(&feed.stream).ok_or_else(missing)?;
        let (name, mut group) = stream.groups.remove_entry(&feed.group).ok_or_else(missing)?;
        let result = operation(stream, &mut group);
        stream.groups.insert(name, group);
        Ok(result)
    }
}

#[async_trait]
impl Streams for MemoryBackend {
    async fn create_group(&self, feed: &Feed, was_lost: bool) -> Result<()> {
        let mut data = self.reach()?;
        data.require(&feed.stream, Kind::Stream)?;
        let stream = data.streams.streams.entry(feed.stream.clone()).or_default();
        stream.groups.entry(Arc::clone(&feed.group)).or_default();
        if was_lost {
            stream.paused_until = Some(Instant::now() + Trim::PAUSE_AFTER_LOSS);
        }
        Ok(())
    }

    async fn delete_group(&self, feed: &Feed) -> Result<()> {
        let data = &mut self.reach()?.streams;
        data.streams.get_mut(&feed.stream).map(|stream| stream.groups.remove(&feed.group));
        feed.own_streams.iter().for_each(|key| data.remove(key));
        Ok(())
    }

    async fn survey(&self, feed: &Feed, sample: usize) -> Result<Survey> {
        let all = self.reach()?;
        let (data, now, schedule) = (&all.streams, all.clock(), all.sorted.get(&feed.schedule));
        let length = |key| data.streams.get(key).map_or(0, |it| it.entries.len() as u64);
        let last = |key| Some(*data.streams.get(key)?.entries.last_key_value()?.0);
        let stream = data.streams.get(&feed.stream);
        let group = stream.and_then(|stream| stream.groups.get(&feed.group));
        let given = group.map(|group| group.given);
        let given_count = stream.zip(given).map_or(0, |(it, id)| it.entries.range(..=id).count());
        let first_fresh =
            stream.and_then(|it| Some(*it.after(given.unwrap_or_default()).next()?.0));
        let pending = group.into_iter().flat_map(|group| group.pending_from(EntryId::default()));
        let sample: Vec<_> = pending.take(sample).collect();
        let oldest = sample.first().map(|it| it.id).or(first_fresh);
        let age = oldest.map_or(0, |id| now.as_millis() as u64 - id.millis);
        let first_due = schedule.and_then(|it| Some(it.iter().next()?.0));
        Ok(Survey {
            bell: last(&feed.bell).unwrap_or_default(),
            clock: now.as_nanos() as u64,
            millis: now.as_millis() as u64,
            next_due: first_due.map(|at| at.saturating_sub(now)),
            delayed: schedule.map_or(0, |it| it.len() as u64),
            length: length(&feed.stream),
            own_lengths: feed.own_streams.each_ref().map(length),
            groups: stream.map_or(0, |stream| stream.groups.len()),
            given,
            fresh: length(&feed.stream) - given_count as u64,
            pending: group.map_or(0, |group| group.pending.len() as u64),
            sample,
            age: Duration::from_millis(age).max(now.saturating_sub(first_due.unwrap_or(now))),
        })
    }

    async fn fetch(&self, feed: &Feed, owner: Owner, count: usize) -> Result<Vec<Entry>> {
        self.with_group(feed, |stream, group| {
            let (entries, now) = (stream.entries_after(group.given, count), Instant::now());
            for &Entry { id, .. } in &entries {
                let pending = Pending { id, owner, idle: Duration::ZERO, deliveries: 1 };
                group.pending.insert(id, (pending, now));
                group.given = id;
            }
            entries
        })
    }

    async fn pending(&self, feed: &Feed, filter: PendingFilter) -> Result<Vec<Pending>> {
        let PendingFilter { from, owner, idle, count } = filter;
        let passes = |it: &Pending| it.idle >= idle && owner.is_none_or(|owner| owner == it.owner);
        self.with_group(feed, |_, group| {
            group.pending_from(from).filter(passes).take(count).collect()
        })
    }

    async fn reassign(&self, feed: &Feed, changes: &[Reassignment]) -> Result<Vec<EntryId>> {
        self.with_group(feed, |_, group| {
            let reassign = |&Reassignment { to, if_idle }| {
                let now = group.pending_from(to.id).next()?;
                (now.id == to.id && now.idle >= if_idle).then(|| {
                    group.pending.insert(to.id, (to, Instant::now()));
                    to.id
                })
            };
            changes.iter().filter_map(reassign).collect()
        })
    }

    async fn ring(&self, feed: &Feed) -> Result<()> {
        self.reach().map(|mut data| data.streams.ring(&feed.bell))
    }

    async fn acknowledge(&self, feed: &Feed, ids: &[EntryId]) -> Result<usize> {
        let mut data = self.reach()?;
        let stream = data.streams.streams.get_mut(&feed.stream);
        let group = stream.and_then(|stream| stream.groups.get_mut(&feed.group));
        Ok(group.map_or(0, |group| ids.iter().filter_map(|id| group.pending.remove(id)).count()))
    }

    async fn trim(&self, trim: &Trim) -> Result<Option<Trimmed>> {
        let mut data = self.reach()?;
        let Some(stream) = data.streams.streams.get_mut(&trim.stream) else { return Ok(None) };
        let is_paused = stream.paused_until.is_some_and(|until| Instant::now() < until);
        let owed_from = stream.owed_from().filter(|_| !is_paused && !stream.entries.is_empty());
        let Some(owed_from) = owed_from else { return Ok(None) };
        let owed = |group: &GroupData| group.pending.len() + stream.after(group.given).count();
        let (before, owed) = (stream.entries.len(), stream.groups.values().map(owed).max());
        let surplus = before.saturating_sub(owed.unwrap_or(0) + trim.keep as usize);
        let entries = &mut stream.entries;
        let first_kept = entries.keys().nth(surplus).map_or(owed_from, |id| *id);
        let first_kept = first_kept.max(trim.old_before).min(owed_from);
        *entries = entries.split_off(&first_kept);
        Ok(Some(Trimmed { owed_from, removed: (before - entries.len()) as u64 }))
    }

    async fn due(&self, schedule: &Key, clock: u64, count: usize) -> Result<Vec<Vec<u8>>> {
        let data = self.reach()?;
        let due = data.due(schedule, Duration::from_nanos(clock)).take(count);
        Ok(within_read_bytes(due.map(|(_, member)| member.to_vec()), Vec::len))
    }

    async fn entries(&self, mark: &Mark, count: usize) -> Result<Vec<Entry>> {
        let data = self.reach()?;
        let stream = data.streams.streams.get(&mark.stream);
        Ok(stream.map(|stream| stream.entries_after(mark.after, count)).unwrap_or_default())
    }

    async fn entries_of(&self, stream: &Key, ids: &[EntryId]) -> Result<Vec<Option<Entry>>> {
        let data = self.reach()?;
        let stream = data.streams.streams.get(stream);
        let entry = |&id| Some(Entry { id, fields: stream?.entries.get(&id)?.clone() });
        Ok(within_read_bytes(ids.iter().map(entry), |it| it.as_ref().map_or(0, Entry::size)))
    }

    async fn last_entry(&self, stream: &Key) -> Result<Option<Entry>> {
        let data = self.reach()?;
        let last = data.streams.streams.get(stream).and_then(|it| it.entries.last_key_value());
        Ok(last.map(|(&id, fields)| Entry { id, fields: fields.clone() }))
    }

    async fn wait(&self, marks: &[Mark]) -> Result<Option<usize>> {
        loop {
            let appended = {
                let data = &self.reach()?.streams;
                let is_passed = |Mark { stream, after }: &Mark| {
                    data.streams.get(stream).is_some_and(|it| it.after(*after).next().is_some())
                };
                if let Some(place) = marks.iter().position(is_passed) {
                    return Ok(Some(place));
                }
                Arc::clone(&data.appended).notified_owned()
            };
            appended.await;
        }
    }
}
