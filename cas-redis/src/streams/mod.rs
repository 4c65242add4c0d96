//! [`Streams`] over Redis. None of this needs a receipt, since each command is safe to repeat.

mod pending;
mod send;
mod survey;
mod trim;

use std::time::Duration;

use async_trait::async_trait;
use cas_core::backend::{
    BELL_LIFETIME, Entry, EntryId, Feed, Mark, Owner, Pending, PendingFilter, READ_BYTES,
    Reassignment, Streams, Survey, Trim, Trimmed,
};
use cas_core::{Key, Result};
use tokio::time::timeout;

use crate::backend::RedisBackend;
use crate::client::entries::{by_stream, entries};
use crate::client::resp::{Commands, Reply};
use crate::client::topology::Traffic;

/// A wait ends after this long, in case the server has lost entries and so the marks mean nothing.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[async_trait]
impl Streams for RedisBackend {
    async fn create_group(&self, feed: &Feed, was_lost: bool) -> Result<()> {
        self.partitioning.admit_write(self, &feed.stream).await?;
        let mut create = redis::pipe();
        create.cmd("XGROUP").arg(("CREATE", feed.stream.as_str(), &*feed.group, 0, "MKSTREAM"));
        trim::note_join(&mut create, &feed.joins, was_lost);
        self.send(&feed.stream, Traffic::Ordinary, &create, &["BUSYGROUP"]).await.map(drop)
    }

    async fn delete_group(&self, feed: &Feed) -> Result<()> {
        let mut delete = redis::pipe();
        delete.cmd("XGROUP").arg(("DESTROY", feed.stream.as_str(), &*feed.group));
        feed.own_streams.iter().for_each(|key| _ = delete.cmd("DEL").arg(key.as_str()));
        self.send(&feed.stream, Traffic::Ordinary, &delete, &["the key to exist"]).await.map(drop)
    }

    async fn survey(&self, feed: &Feed, sample: usize) -> Result<Survey> {
        self.take_survey(feed, sample).await
    }

    async fn fetch(&self, feed: &Feed, owner: Owner, count: usize) -> Result<Vec<Entry>> {
        let mut read = redis::pipe();
        read.cmd("XREADGROUP").arg(("GROUP", &*feed.group, owner.name()));
        read.arg(("COUNT", count, "STREAMS", feed.stream.as_str(), ">"));
        self.read(&feed.stream, count, &read, |reply| {
            by_stream(reply).next().map_or(Some(Vec::new()), |(_, found)| entries(found))
        })
        .await
    }

    async fn pending(&self, feed: &Feed, filter: PendingFilter) -> Result<Vec<Pending>> {
        self.ask(&feed.stream, &pending::list(feed, filter), pending::entries).await
    }

    async fn reassign(&self, feed: &Feed, changes: &[Reassignment]) -> Result<Vec<EntryId>> {
        let claims = pending::claims(feed, changes);
        let replies = self.send(&feed.stream, Traffic::Ordinary, &claims, &[]).await?;
        Ok(pending::claimed(&replies))
    }

    async fn ring(&self, feed: &Feed) -> Result<()> {
        let (mut ring, bell) = (redis::pipe(), feed.bell.as_str());
        ring.cmd("XADD").arg((bell, "MAXLEN", 1, "*", "ring", ""));
        ring.cmd("PEXPIRE").arg((bell, BELL_LIFETIME.as_millis() as u64));
        self.send(&feed.stream, Traffic::Ordinary, &ring, &[]).await.map(drop)
    }

    async fn acknowledge(&self, feed: &Feed, ids: &[EntryId]) -> Result<usize> {
        let mut acknowledge = redis::pipe();
        for ids in ids.chunks(pending::MOST_IDS) {
            acknowledge.cmd("XACK").arg((feed.stream.as_str(), &*feed.group));
            ids.iter().for_each(|id| _ = acknowledge.arg(id.to_string()));
        }
        let replies = self.send(&feed.stream, Traffic::Ordinary, &acknowledge, &[]).await?;
        Ok(replies.iter().filter_map(Reply::count).sum::<u64>() as usize)
    }

    async fn trim(&self, trim: &Trim) -> Result<Option<Trimmed>> {
        self.trim_stream(trim).await
    }

    async fn due(&self, schedule: &Key, clock: u64, count: usize) -> Result<Vec<Vec<u8>>> {
        let list = |count| {
            redis::cmd("ZRANGE")
                .arg((schedule.as_str(), "-inf", clock, "BYSCORE", "LIMIT", 0, count))
                .take()
        };
        let delayed = |member: Reply<'_>| member.text().map(<[u8]>::to_vec);
        self.read_some(schedule, count, list, |reply| reply.list()?.map(delayed).collect()).await
    }

    async fn entries(&self, Mark { stream, after }: &Mark, count: usize) -> Result<Vec<Entry>> {
        let from = after.successor().to_string();
        let list =
            |count| redis::cmd("XRANGE").arg((stream.as_str(), &from, "+", "COUNT", count)).take();
        self.read_some(stream, count, list, entries).await
    }

    async fn entries_of(&self, stream: &Key, ids: &[EntryId]) -> Result<Vec<Option<Entry>>> {
        let mut reads = Commands::with_capacity(96 * ids.len()).enough_at(READ_BYTES);
        for id in ids.iter().map(EntryId::to_string) {
            reads.begin("XRANGE", 3).text(stream.as_str()).text(&id).text(&id);
        }
        let replies = self.send_alone(stream, reads).await?;
        let found = replies.iter().map(|reply| Some(entries(reply)?.pop()));
        found.collect::<Option<_>>().ok_or_else(|| send::garbled(stream))
    }

    async fn last_entry(&self, stream: &Key) -> Result<Option<Entry>> {
        let mut read = redis::pipe();
        read.cmd("XREVRANGE").arg((stream.as_str(), "+", "-", "COUNT", 1));
        self.ask(stream, &read, |reply| Some(entries(reply)?.pop())).await
    }

    async fn wait(&self, marks: &[Mark]) -> Result<Option<usize>> {
        timeout(LONGEST_WAIT, self.listeners.wait(&self.topology, marks)).await.unwrap_or(Ok(None))
    }
}
