//! [`Streams`] over [`StreamData`](super::stream::StreamData).

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::MemoryBackend;
use super::stream::{Group, Stream};
use crate::backend::{Delayed, Feed, Mark, Pending, Streams, Survey};
use crate::model::{Entry, EntryId, Error, ErrorKind, Key, Result};

impl MemoryBackend {
    /// Runs `operation` on the feed's group, which is out of its stream meanwhile.
    fn with_group<T>(
        &self,
        feed: &Feed,
        operation: impl FnOnce(&Stream, &mut Group) -> T,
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
    async fn create_group(&self, feed: &Feed) -> Result<()> {
        let mut data = self.reach()?;
        data.refuse_entity_at(&feed.stream)?;
        let stream = data.streams.streams.entry(feed.stream.clone()).or_default();
        stream.groups.entry(Arc::clone(&feed.group)).or_default();
        Ok(())
    }

    async fn delete_group(&self, feed: &Feed) -> Result<()> {
        let data = &mut self.reach()?.streams;
        data.streams.get_mut(&feed.stream).map(|stream| stream.groups.remove(&feed.group));
        data.remove(&feed.dead_letters);
        data.remove(&feed.replays);
        Ok(())
    }

    async fn survey(&self, feed: &Feed, sample: usize) -> Result<Survey> {
        let data = &self.reach()?.streams;
        let (now, schedule) = (data.now(), data.schedules.get(&feed.schedule));
        let length = |key| data.streams.get(key).map_or(0, |it| it.entries.len() as u64);
        let last = |key| Some(*data.streams.get(key)?.entries.last_key_value()?.0);
        let stream = data.streams.get(&feed.stream);
        let group = stream.and_then(|stream| stream.groups.get(&feed.group));
        let given = group.map(|group| group.given);
        let given_count = stream.zip(given).map_or(0, |(it, id)| it.entries.range(..=id).count());
        let first_fresh =
            stream.and_then(|it| Some(*it.after(given.unwrap_or_default()).next()?.0));
        let sample: Vec<_> = group.into_iter().flat_map(Group::pending).take(sample).collect();
        let oldest = sample.first().map(|it| it.id).or(first_fresh);
        let age = oldest.map_or(0, |id| now.as_millis() as u64 - id.millis);
        let first_due = schedule.and_then(|it| Some(it.by_time.first()?.0));
        Ok(Survey {
            bell: last(&feed.bell).unwrap_or_default(),
            clock: now.as_nanos() as u64,
            next_due: first_due.map(|at| at.saturating_sub(now)),
            delayed: schedule.map_or(0, |it| it.by_time.len() as u64),
            length: length(&feed.stream),
            dead_letters: length(&feed.dead_letters),
            replays: length(&feed.replays),
            given,
            fresh: length(&feed.stream) - given_count as u64,
            pending: group.map_or(0, |group| group.pending.len() as u64),
            sample,
            age: Duration::from_millis(age).max(now.saturating_sub(first_due.unwrap_or(now))),
        })
    }

    async fn fetch(&self, feed: &Feed, count: usize) -> Result<Vec<Entry>> {
        self.with_group(feed, |stream, group| {
            let (entries, now) = (stream.entries_after(group.given, count), Instant::now());
            group.given = entries.last().map_or(group.given, |entry| entry.id);
            group.pending.extend(entries.iter().map(|entry| (entry.id, (Some(now), 1))));
            entries
        })
    }

    async fn overdue(&self, feed: &Feed, idle: Duration, count: usize) -> Result<Vec<Pending>> {
        self.with_group(feed, |_, group| {
            group.pending().filter(|pending| pending.idle >= idle).take(count).collect()
        })
    }

    async fn claim(
        &self,
        feed: &Feed,
        idle: Duration,
        ids: &[EntryId],
    ) -> Result<Vec<(Entry, u32)>> {
        self.with_group(feed, |stream, group| {
            let claim = |&id| {
                let (since, deliveries) = group.pending.get_mut(&id)?;
                let fields = stream.entries.get(&id)?;
                since.is_none_or(|since| since.elapsed() >= idle).then(|| {
                    (*since, *deliveries) = (Some(Instant::now()), deliveries.saturating_add(1));
                    (Entry { id, fields: fields.clone() }, *deliveries)
                })
            };
            ids.iter().filter_map(claim).collect()
        })
    }

    async fn give_back(&self, feed: &Feed, entries: &[(EntryId, u32)]) -> Result<()> {
        self.with_group(feed, |_, group| {
            for &(id, deliveries) in entries {
                group.pending.entry(id).and_modify(|pending| *pending = (None, deliveries));
            }
        })?;
        self.reach()?.streams.ring(&feed.bell);
        Ok(())
    }

    async fn acknowledge(&self, feed: &Feed, ids: &[EntryId]) -> Result<()> {
        let mut data = self.reach()?;
        let stream = data.streams.streams.get_mut(&feed.stream);
        if let Some(group) = stream.and_then(|stream| stream.groups.get_mut(&feed.group)) {
            ids.iter().for_each(|id| _ = group.pending.remove(id));
        }
        Ok(())
    }

    async fn trim(&self, stream: &Key) -> Result<u64> {
        let mut data = self.reach()?;
        let Some(Stream { entries, groups }) = data.streams.streams.get_mut(stream) else {
            return Ok(0);
        };
        let first_owed = |group: &Group| {
            group.pending.first_key_value().map_or(group.given.successor(), |(id, _)| *id)
        };
        let (kept, before) = (groups.values().map(first_owed).min(), entries.len());
        *entries = entries.split_off(&kept.unwrap_or_default());
        Ok((before - entries.len()) as u64)
    }

    async fn due(&self, schedule: &Key, clock: u64, count: usize) -> Result<Vec<Delayed>> {
        Ok(self.reach()?.streams.due(schedule, Duration::from_nanos(clock), count))
    }

    async fn entries(&self, mark: &Mark, count: usize) -> Result<Vec<Entry>> {
        let data = self.reach()?;
        let stream = data.streams.streams.get(&mark.stream);
        Ok(stream.map(|stream| stream.entries_after(mark.after, count)).unwrap_or_default())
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
