//! Commands that write nothing.

use std::sync::Arc;
use std::time::Duration;

use cas_core::store::Page;
use cas_core::{Error, ErrorKind, Key, Record, Result};
use futures_util::future::join_all;
use redis::{Cmd, Pipeline, Value};

use crate::failure::{Reason, Rejection, garbled};
use crate::topology::{Node, Topology};

/// How many keys the server looks at for one page of a scan.
const SCAN_COUNT: usize = 1024;

pub(crate) async fn records(topology: &Arc<Topology>, keys: &[Key]) -> Vec<Result<Record>> {
    let replies = ask_each(topology, "HGETALL", keys).await;
    keys.iter().zip(replies).map(|(key, reply)| record_from(key, reply?)).collect()
}

/// The record in a reply to `HGETALL`.
pub(crate) fn record_from(key: &Key, reply: Value) -> Result<Record> {
    if let Some(rejection) = Rejection::of(&reply) {
        return Err(rejection.at(key));
    }
    let pairs = reply.into_map_iter().map_err(|_| garbled(key, ErrorKind::Rejected))?;
    let mut well_formed = true;
    let mut bytes = |value| match value {
        Value::BulkString(bytes) => bytes,
        _ => {
            well_formed = false;
            Vec::new()
        }
    };
    let record = pairs.map(|(name, value)| (bytes(name), bytes(value))).collect();
    if well_formed { Ok(record) } else { Err(garbled(key, ErrorKind::Rejected)) }
}

pub(crate) async fn time_to_live(topology: &Arc<Topology>, key: &Key) -> Result<Option<Duration>> {
    match ask_each(topology, "PTTL", std::slice::from_ref(key)).await.remove(0)? {
        Value::Int(millis) => Ok(u64::try_from(millis).ok().map(Duration::from_millis)),
        _ => Err(garbled(key, ErrorKind::Rejected)),
    }
}

/// Runs `command` on each key, in one pipeline for each node.
async fn ask_each(topology: &Arc<Topology>, command: &str, keys: &[Key]) -> Vec<Result<Value>> {
    let groups = topology.by_node(keys.iter().map(|key| topology.slot_of(key)));
    if let [(node, _)] = &groups[..] {
        return ask_node(topology, node, command, keys.iter()).await;
    }
    let asked = groups.iter().map(async |(node, places)| {
        let replies = ask_node(topology, node, command, places.iter().map(|&place| &keys[place]));
        places.iter().copied().zip(replies.await).collect::<Vec<_>>()
    });
    let mut replies: Vec<_> =
        join_all(asked.collect::<Vec<_>>()).await.into_iter().flatten().collect();
    replies.sort_unstable_by_key(|(place, _)| *place);
    replies.into_iter().map(|(_, reply)| reply).collect()
}

async fn ask_node<'k>(
    topology: &Arc<Topology>,
    node: &Node,
    command: &str,
    keys: impl ExactSizeIterator<Item = &'k Key> + Clone,
) -> Vec<Result<Value>> {
    let command_for = |key: &Key| {
        let mut on_key = Cmd::with_capacity(2, command.len() + key.as_str().len());
        on_key.arg(command).arg(key.as_str());
        on_key
    };
    let mut pipeline = Pipeline::with_capacity(keys.len());
    for key in keys.clone() {
        pipeline.add_command(command_for(key));
    }
    let replies = match topology.send(node, &pipeline).await {
        Ok(replies) => replies,
        Err(undelivered) => return keys.map(|_| Err(undelivered.error.clone())).collect(),
    };
    let mut results = Vec::with_capacity(replies.len());
    for (key, reply) in keys.zip(replies) {
        let Some(rejection) = Rejection::of(&reply) else {
            results.push(Ok(reply));
            continue;
        };
        topology.heed(node, &rejection);
        results.push(match rejection.reason {
            Reason::Ask => Box::pin(topology.follow(key, &command_for(key))).await,
            _ => Err(rejection.at(key)),
        });
    }
    results
}

/// Scans the shards one after another. The cursor is `shard position address`.
pub(crate) async fn page(
    topology: &Arc<Topology>,
    prefix: &str,
    cursor: Option<&str>,
) -> Result<Page> {
    let nodes = topology.nodes();
    let mut parts = cursor.unwrap_or_default().splitn(3, ' ');
    let shard = parts.next().and_then(|shard| shard.parse().ok()).unwrap_or(0usize);
    let Some(node) = nodes.get(shard) else { return Ok(Page::default()) };
    // A position means nothing to another server, so after a failover the shard starts again.
    let position = parts.next().filter(|_| parts.next() == Some(&node.address)).unwrap_or("0");
    let mut scan = redis::pipe();
    scan.cmd("SCAN").arg(position).arg("MATCH").arg(pattern_for(prefix));
    scan.arg("COUNT").arg(SCAN_COUNT).arg("TYPE").arg("hash");
    let reply = ask_once(topology, node, &scan).await?;
    let (position, keys): (u64, Vec<Vec<u8>>) = redis::from_redis_value(reply)
        .map_err(|_| garbled(&Key::from(prefix), ErrorKind::Rejected))?;
    let next = match position {
        0 => (shard + 1 < nodes.len()).then(|| (shard + 1).to_string()),
        _ => Some(format!("{shard} {position} {}", node.address)),
    };
    // No id is escaped to anything but UTF-8, so other keys are not ours.
    let keys = keys.iter().filter_map(|key| str::from_utf8(key).ok()).map(Key::from).collect();
    Ok(Page { keys, next })
}

/// The glob pattern for the keys that begin with `prefix`.
fn pattern_for(prefix: &str) -> String {
    let mut pattern = String::with_capacity(prefix.len() + 1);
    for character in prefix.chars() {
        if matches!(character, '*' | '?' | '[' | ']' | '\\') {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern + "*"
}

pub(crate) async fn ping(topology: &Arc<Topology>) -> Result<()> {
    let (nodes, ping) = (topology.nodes(), redis::pipe().cmd("PING").clone());
    // A connection that closed while idle shows only when it is used, and is no sign of ill health.
    let ping_node = async |node: &Arc<Node>| match ask_once(topology, node, &ping).await {
        Err(_) => ask_once(topology, node, &ping).await,
        pong => pong,
    };
    let pings: Vec<_> = nodes.iter().map(ping_node).collect();
    join_all(pings).await.into_iter().try_for_each(|pong| pong.map(drop))
}

/// The reply to a pipeline of one command that names no key.
async fn ask_once(topology: &Arc<Topology>, node: &Node, command: &Pipeline) -> Result<Value> {
    match topology.send(node, command).await.map_err(|undelivered| undelivered.error)?.remove(0) {
        Value::ServerError(error) => {
            let (kind, message) = Rejection::from(&error).describe();
            Err(Error::new(kind, message))
        }
        reply => Ok(reply),
    }
}
