//! [`Streams`] over Redis. None of this needs a receipt, since each command is safe to repeat.

mod survey;
mod trim;

use std::time::Duration;

use async_trait::async_trait;
use cas_core::backend::{Delay, Delayed, Entry, EntryId, Feed, Mark, Pending, Streams, Survey};
use cas_core::{Error, ErrorKind, Key, Result};
use redis::Pipeline;
use tokio::time::timeout;

use crate::backend::RedisBackend;
use crate::client::entries::{by_stream, entries, entry};
use crate::client::errors::{Reason, Rejection, garbled};
use crate::client::resp::{Commands, Replies, Reply};
use crate::client::topology::{Link, Node, Traffic};
use survey::pending_entries;

/// Every member of every group has this name, so none is left behind when a process dies.
const MEMBER: &str = "cas";
/// A wait ends after this long, in case the server has lost entries and so the marks mean nothing.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[async_trait]
impl Streams for RedisBackend {
    async fn create_group(&self, feed: &Feed) -> Result<()> {
        self.partitioning.admit_write(self, &feed.stream).await?;
        let mut create = redis::pipe();
        create.cmd("XGROUP").arg(("CREATE", feed.stream.as_str(), &*feed.group, 0, "MKSTREAM"));
        self.send(&feed.stream, Traffic::Ordinary, &create, &["BUSYGROUP"]).await.map(drop)
    }

    async fn delete_group(&self, feed: &Feed) -> Result<()> {
        let mut delete = redis::pipe();
        delete.cmd("XGROUP").arg(("DESTROY", feed.stream.as_str(), &*feed.group));
        delete.cmd("DEL").arg(feed.dead_letters.as_str()).cmd("DEL").arg(feed.replays.as_str());
        self.send(&feed.stream, Traffic::Ordinary, &delete, &["the key to exist"]).await.map(drop)
    }

    async fn survey(&self, feed: &Feed, sample: usize) -> Result<Survey> {
        self.take_survey(feed, sample).await
    }

    async fn fetch(&self, feed: &Feed, count: usize) -> Result<Vec<Entry>> {
        let mut read = redis::pipe();
        read.cmd("XREADGROUP").arg(("GROUP", &*feed.group, MEMBER, "COUNT", count));
        read.arg(("STREAMS", feed.stream.as_str(), ">"));
        self.ask(&feed.stream, &read, |reply| {
            by_stream(reply).next().map_or(Some(Vec::new()), |(_, found)| entries(found))
        })
        .await
    }

    async fn overdue(&self, feed: &Feed, idle: Duration, count: usize) -> Result<Vec<Pending>> {
        let mut list = redis::pipe();
        list.cmd("XPENDING").arg((feed.stream.as_str(), &*feed.group));
        list.arg(("IDLE", idle.as_millis() as u64, "-", "+", count));
        self.ask(&feed.stream, &list, pending_entries).await
    }

    async fn claim(
        &self,
        feed: &Feed,
        idle: Duration,
        ids: &[EntryId],
    ) -> Result<Vec<(Entry, u32)>> {
        let (mut claim, group) = (redis::pipe(), (feed.stream.as_str(), &*feed.group));
        for id in ids.iter().map(EntryId::to_string) {
            claim.cmd("XCLAIM").arg((group, MEMBER, idle.as_millis() as u64, &id));
            claim.cmd("XPENDING").arg((group, &id, &id, 1));
        }
        let replies = self.send(&feed.stream, Traffic::Bulk, &claim, &[]).await?;
        let (replies, mut claimed, mut gone) = (Vec::from_iter(replies.iter()), vec![], vec![]);
        for (&id, &[found, pending]) in ids.iter().zip(replies.as_chunks().0) {
            let deliveries = pending_entries(pending).and_then(|it| Some(it.first()?.deliveries));
            match found.list().and_then(|mut found| found.next()).map(entry) {
                Some(Some(entry)) => claimed.extend(deliveries.map(|count| (entry, count))),
                // Redis 6.2 keeps an entry pending that another client has deleted.
                Some(None) => gone.push(id),
                None => {}
            }
        }
        if !gone.is_empty() {
            let _ = self.acknowledge(feed, &gone).await;
        }
        Ok(claimed)
    }

    async fn give_back(&self, feed: &Feed, entries: &[(EntryId, u32)]) -> Result<()> {
        let (mut release, bell) = (redis::pipe(), feed.bell.as_str());
        for alike in entries.chunk_by(|left, right| left.1 == right.1) {
            release.cmd("XCLAIM").arg((feed.stream.as_str(), &*feed.group, MEMBER, 0));
            alike.iter().for_each(|(id, _)| _ = release.arg(id.to_string()));
            release.arg(("TIME", 1, "RETRYCOUNT", alike[0].1, "JUSTID"));
        }
        release.cmd("XADD").arg((bell, "MAXLEN", 1, "*", "ring", ""));
        release.cmd("PEXPIRE").arg((bell, Delay::BELL_LIFETIME.as_millis() as u64));
        self.send(&feed.stream, Traffic::Ordinary, &release, &[]).await.map(drop)
    }

    async fn acknowledge(&self, feed: &Feed, ids: &[EntryId]) -> Result<()> {
        let mut acknowledge = redis::pipe();
        acknowledge.cmd("XACK").arg((feed.stream.as_str(), &*feed.group));
        ids.iter().for_each(|id| _ = acknowledge.arg(id.to_string()));
        self.send(&feed.stream, Traffic::Ordinary, &acknowledge, &[]).await.map(drop)
    }

    async fn trim(&self, stream: &Key) -> Result<u64> {
        self.trim_stream(stream).await
    }

    async fn due(&self, schedule: &Key, clock: u64, count: usize) -> Result<Vec<Delayed>> {
        let mut list = redis::pipe();
        list.cmd("ZRANGE").arg((schedule.as_str(), "-inf", clock, "BYSCORE", "LIMIT", 0, count));
        let delayed = |member: Reply<'_>| Some(Delayed(member.text()?.to_vec()));
        self.ask(schedule, &list, |reply| reply.list()?.map(delayed).collect()).await
    }

    async fn entries(&self, Mark { stream, after }: &Mark, count: usize) -> Result<Vec<Entry>> {
        let mut list = redis::pipe();
        list.cmd("XRANGE").arg((
            stream.as_str(),
            after.successor().to_string(),
            "+",
            "COUNT",
            count,
        ));
        self.ask(stream, &list, entries).await
    }

    async fn wait(&self, marks: &[Mark]) -> Result<Option<usize>> {
        timeout(LONGEST_WAIT, self.listeners.wait(&self.topology, marks)).await.unwrap_or(Ok(None))
    }
}

impl RedisBackend {
    /// What `parse` makes of the reply to one command, which may be large.
    async fn ask<T>(
        &self,
        key: &Key,
        command: &Pipeline,
        parse: impl FnOnce(Reply<'_>) -> Option<T>,
    ) -> Result<T> {
        let replies = self.send(key, Traffic::Bulk, command, &[]).await?;
        parse(replies.first()).ok_or_else(|| garbled(key, ErrorKind::Rejected))
    }

    /// Sends `commands` to the server of `key`.
    async fn send(
        &self,
        key: &Key,
        traffic: Traffic,
        commands: &Pipeline,
        harmless: &[&str],
    ) -> Result<Replies> {
        let node = self.topology.node(self.topology.slot_of(key));
        let link = node.shared_for(traffic, None).await;
        let mut link = link.map_err(|lost| self.topology.unreached(lost))?;
        self.send_on(&node, &mut link, key, commands, harmless).await
    }

    /// Fails if a command is refused, unless the refusal says one of the `harmless` things.
    async fn send_on(
        &self,
        node: &Node,
        link: &mut Link<'_>,
        key: &Key,
        commands: &Pipeline,
        harmless: &[&str],
    ) -> Result<Replies> {
        let passing = |cause: &str| Error::at(key, ErrorKind::Unavailable, cause);
        let replies = link.send(Commands::from(commands), Duration::ZERO).await;
        let replies = replies.map_err(|lost| passing(self.topology.unreached(lost).message()))?;
        let mut rejections = replies.iter().filter_map(Rejection::of);
        let Some(rejection) = rejections.find(|it| !harmless.iter().any(|words| it.says(words)))
        else {
            return Ok(replies);
        };
        self.topology.heed(node, &rejection);
        Err(match rejection.reason {
            // The group is created again, and what a proxy says of itself is seldom for good.
            Reason::NoGroup | Reason::Unknown => passing(&rejection.describe().1),
            _ => rejection.at(key),
        })
    }
}
