//! [`Lapses`] over Redis. A list is a sorted set of keys, scored by the time at which each lapses.

#[cfg(feature = "watch")]
mod watch;

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use cas_core::backend::{Backend, Lapses};
use cas_core::{ErrorKind, Key, Result};
use futures_util::future::{join_all, try_join_all};

use crate::backend::RedisBackend;
use crate::client::clock::{millis_in, time_by_expiry};
use crate::client::errors::{Rejection, garbled};
use crate::client::resp::{Commands, List, Replies, Reply};
use crate::client::topology::{Link, Node, Traffic};
use crate::commit::Protocol;

/// One script or transaction removes so many records, which takes the server a few milliseconds.
const CHUNK: usize = 512;
const CHUNKS_AT_ONCE: usize = 4;

/// What is known of one record.
struct Status {
    is_due: bool,
    /// As `PTTL` gives it.
    expiry: i64,
}

const NO_EXPIRY: i64 = -1;
const ABSENT: i64 = -2;

/// The server that holds a list.
struct Site<'a> {
    backend: &'a RedisBackend,
    node: &'a Node,
    list: &'a Key,
}

#[async_trait]
impl Lapses for RedisBackend {
    async fn count_lapsed(&self, lists: &[Key]) -> Vec<Result<usize>> {
        let mut places = Vec::from_iter(lists.iter().map(|list| self.shard_of(list)).zip(0..));
        places.sort_unstable();
        let shards = places.chunk_by(|left, right| left.0 == right.0).map(|places| async {
            let lists = Vec::from_iter(places.iter().map(|&(_, place)| &lists[place]));
            let counts = self.count_on_one_shard(&lists).await;
            counts.unwrap_or_else(|error| vec![Err(error); lists.len()])
        });
        let counts = join_all(Vec::from_iter(shards)).await.into_iter().flatten();
        let mut counts: Vec<(usize, _)> = places.iter().map(|it| it.1).zip(counts).collect();
        counts.sort_unstable_by_key(|(place, _)| *place);
        counts.into_iter().map(|(_, count)| count).collect()
    }

    async fn remove_lapsed(&self, list: &Key, places: Range<usize>) -> Result<()> {
        let site = Site { backend: self, node: &self.topology.node(self.slot_of(list)), list };
        let mut ask = Commands::bare("TIME");
        ask.begin("ZRANGE", 3).text(list.as_str()).number(places.start).number(places.end - 1);
        let replies = site.send(ask).await?;
        let now = site.clock(replies.first()).await?;
        let members = site.accept(replies.iter().nth(1))?.list().ok_or_else(|| site.garbled())?;
        let (mut records, mut strays) = (Vec::new(), Vec::new());
        for member in members {
            match member.str().map(Key::from) {
                Some(key) if self.slot_of(&key) == self.slot_of(list) => records.push(key),
                _ => strays.extend(member.text()),
            }
        }
        for wave in records.chunks(CHUNK * CHUNKS_AT_ONCE) {
            let removals = Vec::from_iter(wave.chunks(CHUNK).map(|it| site.remove(it, now)));
            try_join_all(removals).await?;
        }
        // The server has been given slots since these were listed. No script can check them any more,
        // so they are kept, and only stop being in the way.
        if !strays.is_empty() {
            let mut unlist = Commands::with_capacity(0);
            unlist.begin("ZREM", 1 + strays.len()).text(list.as_str());
            strays.iter().for_each(|member| _ = unlist.text(member));
            site.accept(site.send(unlist).await?.iter().next())?;
        }
        Ok(())
    }

    async fn remove_if_lapsed(&self, list: &Key, record: &Key) -> Result<bool> {
        let site = Site { backend: self, node: &self.topology.node(self.slot_of(list)), list };
        let mut ask = Commands::bare("TIME");
        site.ask_status(&mut ask, record);
        let replies = site.send(ask).await?;
        let mut replies = replies.iter();
        let now = site.clock(replies.next().unwrap_or(Reply::Nil)).await?;
        let Status { is_due, expiry } = site.status(&mut replies, now)?;
        if is_due && expiry == NO_EXPIRY {
            return site.remove(std::slice::from_ref(record), now).await.map(|()| true);
        }
        Ok(expiry == ABSENT)
    }
}

impl RedisBackend {
    async fn count_on_one_shard(&self, lists: &[&Key]) -> Result<Vec<Result<usize>>> {
        let node = &self.topology.node(self.slot_of(lists[0]));
        let site = Site { backend: self, node, list: lists[0] };
        let now = site.clock(site.send(Commands::bare("TIME")).await?.first()).await?;
        let mut ask = Commands::with_capacity(96 * lists.len());
        for list in lists {
            ask.begin("ZCOUNT", 3).text(list.as_str()).text("-inf").number(now);
        }
        let replies = site.send(ask).await?;
        let count = |(list, reply)| {
            let site = Site { list, ..site };
            site.accept(Some(reply))?.count().map(|it| it as usize).ok_or_else(|| site.garbled())
        };
        Ok(lists.iter().copied().zip(replies.iter()).map(count).collect())
    }
}

impl Site<'_> {
    /// Removes those of `records` that were due at `now`.
    async fn remove(&self, records: &[Key], now: u64) -> Result<()> {
        match self.backend.committer.protocol {
            Protocol::Script => {
                let mut call = Commands::with_capacity(1024 + 64 * records.len());
                call.begin("EVAL", 4 + records.len()).text(include_str!("remove.lua"));
                call.number(1 + records.len()).text(self.list.as_str());
                records.iter().for_each(|record| _ = call.text(record.as_str()));
                call.number(now);
                self.accept(self.send(call).await?.iter().next()).map(drop)
            }
            #[cfg(feature = "watch")]
            Protocol::Watch => self.remove_with_watch(records, now).await,
        }
    }

    fn ask_status(&self, commands: &mut Commands, record: &Key) {
        commands.begin("ZSCORE", 2).text(self.list.as_str()).text(record.as_str());
        commands.begin("PTTL", 1).text(record.as_str());
    }

    /// Takes the replies to one [`Self::ask_status`].
    fn status(&self, replies: &mut List<'_>, now: u64) -> Result<Status> {
        let due = self.accept(replies.next())?.str().and_then(|score| score.parse::<f64>().ok());
        let Reply::Integer(expiry) = self.accept(replies.next())? else {
            return Err(self.garbled());
        };
        Ok(Status { is_due: due.is_some_and(|due| due <= now as f64), expiry })
    }

    /// The server's time, given the reply to `TIME`, which may have been denied.
    async fn clock(&self, time: Reply<'_>) -> Result<u64> {
        match millis_in(time) {
            Some(now) => Ok(now),
            None => {
                time_by_expiry(&self.backend.topology, self.node, self.list.as_str(), self.list)
                    .await
            }
        }
    }

    async fn send(&self, commands: Commands) -> Result<Replies> {
        let link = self.node.shared_for(Traffic::Bulk, None).await;
        self.send_on(&mut link.map_err(|lost| self.backend.topology.unreached(lost))?, commands)
            .await
    }

    async fn send_on(&self, link: &mut Link<'_>, commands: Commands) -> Result<Replies> {
        let replies = link.send(commands, Duration::ZERO).await;
        replies.map_err(|lost| self.backend.topology.unreached(lost))
    }

    /// The reply, unless it is a refusal or is missing.
    fn accept<'r>(&self, reply: Option<Reply<'r>>) -> Result<Reply<'r>> {
        let reply = reply.ok_or_else(|| self.garbled())?;
        let Some(rejection) = Rejection::of(reply) else { return Ok(reply) };
        self.backend.topology.heed(self.node, &rejection);
        Err(rejection.at(self.list))
    }

    fn garbled(&self) -> cas_core::Error {
        garbled(self.list, ErrorKind::Rejected)
    }
}
