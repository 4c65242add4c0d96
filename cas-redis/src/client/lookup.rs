//! Reading indexes, with plain commands in one pipeline for each server.

use std::sync::Arc;
use std::time::Duration;

use cas_core::backend::index::{Found, IndexEntry, IndexKeys, Lookup, Sought, Span, Status};
use cas_core::{ErrorKind, Record, Result};
use futures_util::future::try_join_all;

use crate::client::clock::{millis_in, time_by_expiry};
use crate::client::errors::{Rejection, garbled};
use crate::client::resp::{Commands, List, Reply};
use crate::client::topology::{Node, Topology};

pub(crate) async fn look_up(
    topology: &Arc<Topology>,
    lookups: &[Lookup<'_>],
) -> Result<Vec<Found>> {
    let slot_of = |&place: &usize| topology.slot_of(&lookups[place].keys.status);
    let mut places: Vec<_> =
        (0..lookups.len()).map(|it| (topology.shard_of(slot_of(&it)), it)).collect();
    places.sort_unstable();
    let ask = async |places: &[(u16, usize)]| {
        let node = topology.node(slot_of(&places[0].1));
        let mut commands = Commands::with_capacity(384 * places.len());
        places.iter().for_each(|&(_, place)| ask(&mut commands, &lookups[place]));
        let replies = topology.send(&node, commands).await.map_err(|lost| lost.error)?;
        let (mut replies, mut found) = (replies.iter(), Vec::with_capacity(places.len()));
        for &(_, place) in places {
            let answer =
                Answer { topology, node: &node, keys: lookups[place].keys, replies: &mut replies };
            found.push((place, answer.read(lookups[place].sought).await?));
        }
        Result::Ok(found)
    };
    let shards: Vec<_> = places.chunk_by(|left, right| left.0 == right.0).map(ask).collect();
    let mut found: Vec<_> = try_join_all(shards).await?.into_iter().flatten().collect();
    found.sort_unstable_by_key(|(place, _)| *place);
    Ok(found.into_iter().map(|(_, found)| found).collect())
}

/// The ends of `span`, as `ZRANGE BYLEX` takes them.
pub(crate) fn bounds(span: &Span) -> [Vec<u8>; 2] {
    [[b"[", &span.from[..]].concat(), [b"(", &span.to[..]].concat()]
}

/// Asks for the sentinels of the entries and of the owners. Each reply is nil if its key was lost.
pub(crate) fn ask_sentinels(commands: &mut Commands, keys: &IndexKeys) {
    commands.begin("ZSCORE", 2).text(keys.entries.as_str()).text(IndexEntry::SENTINEL.0);
    commands.begin("HGET", 2).text(keys.owners.as_str()).text(keys.sentinel_owner());
}

fn ask(commands: &mut Commands, Lookup { keys, span, sought }: &Lookup<'_>) {
    let ([from, to], entries) = (bounds(span), keys.entries.as_str());
    commands.begin("HGETALL", 1).text(keys.status.as_str());
    match *sought {
        Sought::Entries { limit, descending } => {
            let (start, end) = if descending { (to, from) } else { (from, to) };
            commands
                .begin("ZRANGE", 7 + usize::from(descending))
                .text(entries)
                .text(start)
                .text(end);
            commands.text("BYLEX").text("LIMIT").text("0").number(limit);
            descending.then(|| commands.text("REV"));
        }
        Sought::Count { most_expired } => {
            commands.begin("TIME", 0).begin("ZRANGE", 4).text(keys.expiries.as_str());
            commands.text("0").number(most_expired.saturating_sub(1)).text("WITHSCORES");
            commands.begin("ZLEXCOUNT", 3).text(entries).text(from).text(to);
        }
    }
    ask_sentinels(commands, keys);
}

/// The replies to one lookup, which are the next in a pipeline.
struct Answer<'a, 'r> {
    topology: &'a Arc<Topology>,
    node: &'a Node,
    keys: &'a IndexKeys,
    replies: &'a mut List<'r>,
}

impl<'r> Answer<'_, 'r> {
    async fn read(mut self, sought: Sought) -> Result<Found> {
        let record = self.next(|reply| reply.pairs().map(Record::from_iter))?;
        let mut found = Found::default();
        match sought {
            Sought::Entries { .. } => {
                found.entries =
                    self.next(|it| it.list()?.map(|it| Some(it.text()?.to_vec())).collect())?;
            }
            Sought::Count { .. } => {
                found.expired = self.expired().await?;
                found.count = self.next(|reply| match reply {
                    Reply::Integer(count) => count.try_into().ok(),
                    _ => None,
                })?;
            }
        }
        let is_there = |reply| Some(!matches!(reply, Reply::Nil));
        let is_intact = self.next(is_there)? & self.next(is_there)?;
        Ok(Found { status: Status { record, is_intact }, ..found })
    }

    async fn expired(&mut self) -> Result<Vec<(String, Duration)>> {
        let time = self.replies.next().and_then(millis_in);
        let expiry = |(owner, at): (&[u8], &[u8])| {
            let at: f64 = str::from_utf8(at).ok()?.parse().ok()?;
            Some((str::from_utf8(owner).ok()?.to_owned(), at as u64))
        };
        let soonest: Vec<_> = self.next(|reply| reply.pairs()?.map(expiry).collect())?;
        let now = match time {
            None if !soonest.is_empty() => {
                let key = &self.keys.expiries;
                Box::pin(time_by_expiry(self.topology, self.node, key.as_str(), key)).await?
            }
            time => time.unwrap_or_default(),
        };
        let ago = |(owner, at)| Some((owner, Duration::from_millis(now.checked_sub(at)?)));
        Ok(soonest.into_iter().map_while(ago).collect())
    }

    fn next<T>(&mut self, parse: impl FnOnce(Reply<'r>) -> Option<T>) -> Result<T> {
        let (reply, key) = (self.replies.next().unwrap_or(Reply::Nil), &self.keys.entries);
        if let Some(rejection) = Rejection::of(reply) {
            self.topology.heed(self.node, &rejection);
            return Err(rejection.at(key));
        }
        parse(reply).ok_or_else(|| garbled(key, ErrorKind::Rejected))
    }
}
