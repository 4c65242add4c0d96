//! Commands that write nothing.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use cas_core::{Error, ErrorKind, Key, Record, Result};

use crate::client::errors::{Reason, Rejection, garbled};
use crate::client::resp::{Commands, Replies, Reply};
use crate::client::topology::{Node, Topology, Traffic};

/// Fewer strings are read one by one, which also tells an absent key from one of another type.
const FEW_STRINGS: usize = 8;
/// A reply cannot be cut short, so one `MGET` has no more keys than this.
const MOST_STRINGS: usize = 64;

/// A command that takes one key, and how to read its reply.
struct ReadCommand<F> {
    command: fn(&Key) -> &'static str,
    parse: F,
}

const RECORDS: ReadCommand<fn(&Key, Reply<'_>) -> Result<Record>> = ReadCommand {
    command: |key| command_for(key.is_for_string()),
    parse: |key, reply| record_as(key, key.is_for_string(), reply),
};

/// The command that reads a string, or else a hash.
pub(crate) fn command_for(is_string: bool) -> &'static str {
    if is_string { "GET" } else { "HGETALL" }
}

/// The record under each key. Keys are batched by shard, and one that has since gone to another is
/// `Unavailable` for this once.
pub(crate) async fn records(topology: &Arc<Topology>, keys: &[Key]) -> Vec<Result<Record>> {
    if let Some(strings) = strings_together(topology, keys, None).await {
        return strings;
    }
    RECORDS.each(topology, keys, Traffic::Ordinary).await
}

/// The same on connections that small requests do not use.
pub(crate) async fn large_records(topology: &Arc<Topology>, keys: &[Key]) -> Vec<Result<Record>> {
    RECORDS.each(topology, keys, Traffic::Bulk).await
}

/// The records under the first keys: at least one, and no more once they have `bytes` together.
pub(crate) async fn first_records(
    topology: &Arc<Topology>,
    keys: &[Key],
    bytes: usize,
) -> Vec<Result<Record>> {
    if let Some(strings) = strings_together(topology, keys, Some(bytes)).await {
        return strings;
    }
    RECORDS.first(topology, &topology.node(topology.slot_of(&keys[0])), keys, bytes).await
}

/// Reads strings with `MGET`, and stops after `bytes` if they are given. It gives nothing if that does not
/// suit the keys or the server refuses it, and the caller then reads each key by itself.
async fn strings_together(
    topology: &Arc<Topology>,
    keys: &[Key],
    bytes: Option<usize>,
) -> Option<Vec<Result<Record>>> {
    if keys.len() < FEW_STRINGS || !keys.iter().all(Key::is_for_string) || topology.has_slots() {
        return None;
    }
    Box::pin(read_strings(topology, keys, bytes)).await
}

async fn read_strings(
    topology: &Arc<Topology>,
    keys: &[Key],
    bytes: Option<usize>,
) -> Option<Vec<Result<Record>>> {
    let mut commands = Commands::with_capacity(keys.len() * (16 + keys[0].as_str().len()));
    for chunk in keys.chunks(MOST_STRINGS) {
        commands.begin("MGET", chunk.len());
        chunk.iter().for_each(|key| _ = commands.text(key.as_str()));
    }
    let node = topology.node(topology.slot_of(&keys[0]));
    let asking = async {
        let mut link = if bytes.is_some() { node.private().await? } else { node.shared().await? };
        link.send(bytes.into_iter().fold(commands, Commands::enough_at), Duration::ZERO).await
    };
    let replies = match asking.await {
        Ok(replies) => replies,
        Err(lost) if lost.error.kind() == ErrorKind::Rejected => return None,
        Err(lost) => return Some(vec![Err(topology.unreached(lost)); keys.len()]),
    };
    let mut records = Vec::with_capacity(keys.len());
    for reply in replies.iter() {
        let strings = reply.list()?.map(|it| Ok(it.text().map(Record::string).unwrap_or_default()));
        records.extend(strings);
    }
    // `MGET` gives nil for a key of another type too.
    let is_nil = |record: &Result<Record>| record.as_ref().is_ok_and(Record::is_absent);
    let nil = keys.iter().zip(&records).filter(|(_, it)| is_nil(it)).map(|(key, _)| key.clone());
    let again = RECORDS.each(topology, &Vec::from_iter(nil), Traffic::Ordinary).await;
    records.iter_mut().filter(|it| is_nil(it)).zip(again).for_each(|(nil, read)| *nil = read);
    Some(records)
}

/// The record in a reply to `HGETALL`.
pub(crate) fn record_from(key: &Key, reply: Reply<'_>) -> Result<Record> {
    reply.pairs().map(Record::from_iter).ok_or_else(|| match Rejection::of(reply) {
        Some(rejection) => rejection.at(key),
        None => garbled(key, ErrorKind::Rejected),
    })
}

/// The record in a reply to `GET` or `HGETALL`, for a key that is wanted as a string or else as a hash.
pub(crate) fn record_as(key: &Key, is_string: bool, reply: Reply<'_>) -> Result<Record> {
    let record = match reply {
        Reply::Text(bytes) if is_string => return Ok(Record::string(bytes)),
        Reply::Text(_) => return Ok(Record::other_type()),
        Reply::Nil if is_string => return Ok(Record::default()),
        reply => record_from(key, reply)?,
    };
    Ok(if is_string && !record.is_absent() { Record::other_type() } else { record })
}

pub(crate) async fn time_to_live(topology: &Arc<Topology>, key: &Key) -> Result<Option<Duration>> {
    let parse = |key: &Key, reply: Reply<'_>| match reply {
        Reply::Integer(millis) => Ok(u64::try_from(millis).ok().map(Duration::from_millis)),
        _ => Err(garbled(key, ErrorKind::Rejected)),
    };
    ReadCommand { command: |_| "PTTL", parse }
        .each(topology, slice::from_ref(key), Traffic::Ordinary)
        .await
        .remove(0)
}

impl<T: Send, F: Fn(&Key, Reply<'_>) -> Result<T> + Sync> ReadCommand<F> {
    async fn each(
        &self,
        topology: &Arc<Topology>,
        keys: &[Key],
        traffic: Traffic,
    ) -> Vec<Result<T>> {
        let Some(first) = keys.first() else { return Vec::new() };
        let node = topology.node(topology.slot_of(first));
        let link = node.shared_for(traffic, None);
        match async { link.await?.send(self.commands(keys), Duration::ZERO).await }.await {
            Ok(replies) => self.results(topology, &node, keys, &replies).await,
            Err(lost) if lost.error.kind() == ErrorKind::Rejected => {
                Box::pin(self.one_by_one(topology, &node, keys)).await
            }
            Err(lost) => {
                let error = topology.unreached(lost);
                keys.iter().map(|_| Err(error.clone())).collect()
            }
        }
    }

    /// Finds out whose reply was too large.
    async fn one_by_one(
        &self,
        topology: &Arc<Topology>,
        node: &Node,
        keys: &[Key],
    ) -> Vec<Result<T>> {
        let mut results = Vec::with_capacity(keys.len());
        for key in keys.chunks(1) {
            results.extend(self.first(topology, node, key, usize::MAX).await);
            if let Some(Err(error)) = results.last()
                && error.kind() == ErrorKind::Unavailable
            {
                let error = error.clone();
                results.resize_with(keys.len(), || Err(error.clone()));
                break;
            }
        }
        results
    }

    /// Stops after `bytes` by closing the connection, which is private so that this harms nobody.
    async fn first(
        &self,
        topology: &Arc<Topology>,
        node: &Node,
        mut keys: &[Key],
        bytes: usize,
    ) -> Vec<Result<T>> {
        loop {
            let commands = self.commands(keys).enough_at(bytes);
            let asking = async { node.private().await?.send(commands, Duration::ZERO).await };
            match asking.await {
                Ok(replies) => {
                    // A key that is read elsewhere is of unknown size, so it comes last.
                    let is_asked = |it: Rejection| it.reason == Reason::Ask;
                    let moved =
                        replies.iter().position(|it| Rejection::of(it).is_some_and(is_asked));
                    let keys = moved.map_or(keys, |place| &keys[..=place]);
                    return self.results(topology, node, keys, &replies).await;
                }
                Err(lost) if lost.error.kind() != ErrorKind::Rejected => {
                    return vec![Err(topology.unreached(lost))];
                }
                Err(_) if keys.len() > 1 => keys = &keys[..1],
                Err(lost) => {
                    return vec![Err(Error::at(
                        &keys[0],
                        ErrorKind::Rejected,
                        lost.error.message(),
                    ))];
                }
            }
        }
    }

    fn commands(&self, keys: &[Key]) -> Commands {
        let mut commands = Commands::with_capacity(keys.len() * (32 + keys[0].as_str().len()));
        for key in keys {
            commands.begin((self.command)(key), 1).text(key.as_str());
        }
        commands
    }

    async fn results(
        &self,
        topology: &Arc<Topology>,
        node: &Node,
        keys: &[Key],
        replies: &Replies,
    ) -> Vec<Result<T>> {
        let mut results = Vec::with_capacity(keys.len());
        for (key, reply) in keys.iter().zip(replies.iter()) {
            results.push(match Rejection::of(reply) {
                None => (self.parse)(key, reply),
                Some(rejection) => Box::pin(self.follow(topology, node, key, &rejection)).await,
            });
        }
        results
    }

    /// Reads a key that `node` has refused, if a migrating slot has only taken it elsewhere.
    async fn follow(
        &self,
        topology: &Arc<Topology>,
        node: &Node,
        key: &Key,
        rejection: &Rejection,
    ) -> Result<T> {
        topology.heed(node, rejection);
        let is_asked = rejection.reason == Reason::Ask;
        let Some(target) = is_asked.then(|| topology.redirected(node, rejection)).flatten() else {
            return Err(rejection.at(key));
        };
        let mut commands = Commands::bare("ASKING");
        commands.begin((self.command)(key), 1).text(key.as_str());
        let replies = topology.send(&target, commands).await.map_err(|lost| lost.error)?;
        match replies.iter().find_map(Rejection::of) {
            Some(rejection) => {
                topology.heed(&target, &rejection);
                Err(rejection.at(key))
            }
            None => (self.parse)(key, replies.iter().last().unwrap_or(Reply::Nil)),
        }
    }
}
