//! Lookups, as plain commands in one pipeline for each server.

use std::sync::Arc;
use std::time::Duration;

use cas_core::backend::{Found, Lookup, Sought, Span};
use cas_core::{ErrorKind, Record, Result};
use futures_util::future::join_all;

use crate::client::clock::{millis_in, time_by_expiry};
use crate::client::errors::{Rejection, garbled};
use crate::client::resp::{Commands, Reply};
use crate::client::topology::Topology;

pub(crate) async fn look_up(
    topology: &Arc<Topology>,
    lookups: &[Lookup<'_>],
) -> Vec<Result<Found>> {
    let shards = lookups.iter().map(|lookup| topology.shard_of(topology.slot_of(lookup.key)));
    let mut places: Vec<(u16, usize)> = shards.zip(0..).collect();
    places.sort_unstable();
    let ask = async |places: &[(u16, usize)]| {
        let own: Vec<&Lookup<'_>> = places.iter().map(|&(_, place)| &lookups[place]).collect();
        on_one_shard(topology, &own)
            .await
            .unwrap_or_else(|error| own.iter().map(|_| Err(error.clone())).collect())
    };
    let shards: Vec<_> = places.chunk_by(|left, right| left.0 == right.0).map(ask).collect();
    let found = join_all(shards).await.into_iter().flatten();
    let mut found: Vec<_> = places.iter().map(|&(_, place)| place).zip(found).collect();
    found.sort_unstable_by_key(|(place, _)| *place);
    found.into_iter().map(|(_, found)| found).collect()
}

async fn on_one_shard(
    topology: &Arc<Topology>,
    lookups: &[&Lookup<'_>],
) -> Result<Vec<Result<Found>>> {
    let node = topology.node(topology.slot_of(lookups[0].key));
    let is_timed = |lookup: &Lookup<'_>| matches!(lookup.sought, Sought::Due(_));
    let asks_time = lookups.iter().any(|lookup| is_timed(lookup));
    let mut commands = Commands::with_capacity(128 * lookups.len());
    if asks_time {
        commands.begin("TIME", 0);
    }
    lookups.iter().for_each(|lookup| ask(&mut commands, lookup));
    let replies = topology.send(&node, commands).await.map_err(|lost| lost.error)?;
    let mut now = millis_in(replies.first()).filter(|_| asks_time);
    let mut found = Vec::with_capacity(lookups.len());
    for (lookup, reply) in lookups.iter().zip(replies.iter().skip(asks_time.into())) {
        let key = lookup.key;
        if let Some(rejection) = Rejection::of(reply) {
            topology.heed(&node, &rejection);
            found.push(Err(rejection.at(key)));
            continue;
        }
        if now.is_none() && is_timed(lookup) && reply.list().is_some_and(|it| it.len() > 0) {
            now = Some(Box::pin(time_by_expiry(topology, &node, key.as_str(), key)).await?);
        }
        let answer = read(&lookup.sought, reply, now.unwrap_or_default());
        found.push(answer.ok_or_else(|| garbled(key, ErrorKind::Rejected)));
    }
    Ok(found)
}

/// The ends of `span`, as `ZRANGE BYLEX` takes them.
pub(crate) fn bounds(span: &Span) -> [Vec<u8>; 2] {
    [[b"[", &span.from[..]].concat(), [b"(", &span.to[..]].concat()]
}

/// The number in a reply that is a score.
pub(crate) fn score_in(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Adds the one command that answers a lookup.
pub(crate) fn ask(commands: &mut Commands, Lookup { key, sought }: &Lookup<'_>) {
    let key = key.as_str();
    match *sought {
        Sought::Record => _ = commands.begin("HGETALL", 1).text(key),
        Sought::Field(field) => _ = commands.begin("HGET", 2).text(key).text(field),
        Sought::Member(member) => _ = commands.begin("ZSCORE", 2).text(key).text(member),
        Sought::Members { span, limit, descending } => {
            let [from, to] = bounds(span);
            let (start, end) = if descending { (to, from) } else { (from, to) };
            commands.begin("ZRANGE", 7 + usize::from(descending)).text(key).text(start).text(end);
            commands.text("BYLEX").text("LIMIT").text("0").number(limit);
            if descending {
                commands.text("REV");
            }
        }
        // A negative count allows repeats, and spares the server a copy of a small set.
        Sought::Sample(count) => {
            _ = commands.begin("ZRANDMEMBER", 2).text(key).text(format!("-{count}"))
        }
        Sought::Presence => _ = commands.begin("EXISTS", 1).text(key),
        Sought::Count(span) => {
            let [from, to] = bounds(span);
            commands.begin("ZLEXCOUNT", 3).text(key).text(from).text(to);
        }
        Sought::Due(ref places) => {
            // Both ends are included, so only a range that runs backwards is empty.
            let (first, last) =
                if places.is_empty() { (1, 0) } else { (places.start, places.end - 1) };
            commands.begin("ZRANGE", 4).text(key).number(first).number(last).text("WITHSCORES");
        }
    }
}

/// `now` is the server's time in milliseconds.
fn read(sought: &Sought<'_>, reply: Reply<'_>, now: u64) -> Option<Found> {
    let mut found = Found::default();
    match *sought {
        Sought::Record => found.record = Record::from_iter(reply.pairs()?),
        Sought::Field(_) => found.values.extend(reply.text().map(<[u8]>::to_vec)),
        Sought::Member(member) => found.values.extend(reply.text().map(|_| member.to_vec())),
        // Redis 6.2 gives nil for a sample of an absent key.
        Sought::Sample(_) if matches!(reply, Reply::Nil) => {}
        Sought::Members { .. } | Sought::Sample(_) => {
            found.values =
                reply.list()?.map(|it| Some(it.text()?.to_vec())).collect::<Option<_>>()?;
        }
        Sought::Count(_) | Sought::Presence => found.count = reply.count()?,
        Sought::Due(_) => {
            for (member, score) in reply.pairs()? {
                let Some(ago) = now.checked_sub(score_in(score)? as u64) else { break };
                found.due.push((member.to_vec(), Duration::from_millis(ago)));
            }
        }
    }
    Some(found)
}
