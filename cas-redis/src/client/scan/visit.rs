//! One `SCAN` on one server, with what must be known to trust it.

use std::sync::Arc;
use std::time::Duration;

use cas_core::backend::KeyPrefix;
use cas_core::{Error, ErrorKind, Key, Result};

use super::cursor::{Pass, Process};
use super::slots::Slots;
use crate::client::errors::{Reason, Rejection, garbled};
use crate::client::resp::{Commands, Reply};
use crate::client::slot::tag_for;
use crate::client::topology::{Node, Topology, Traffic};

/// How many keys the server looks at for one page.
const SCAN_COUNT: usize = 1024;

pub(super) struct Visit {
    pub keys: Vec<Key>,
    /// Where the pass goes on. Its position is `0` at the end.
    pub pass: Pass,
}

/// Goes on with a pass, or begins one. It covers those of `slots` that are wholly on `node`.
pub(super) async fn visit(
    topology: &Arc<Topology>,
    node: &Node,
    prefix: &KeyPrefix,
    slots: &Slots,
    before: Option<&Pass>,
) -> Result<Visit> {
    let mut commands = redis::pipe();
    commands.cmd("SCAN").arg(before.map_or("0", |pass| &pass.position));
    commands.arg(("MATCH", pattern_for(prefix), "COUNT", SCAN_COUNT));
    commands.cmd("INFO").arg("server");
    if topology.is_cluster() {
        // Afterwards, so that a key that had left is sure to have its slot shown as moving or gone.
        commands.cmd("CLUSTER").arg("NODES");
    }
    let exchange = async {
        let mut link =
            node.shared_for(Traffic::Ordinary, before.map(|pass| pass.process.connection)).await?;
        Ok((link.send(Commands::from(&commands), Duration::ZERO).await?, link.id()))
    };
    let (replies, connection) = exchange.await.map_err(|lost| topology.unreached(lost))?;
    let mut replies = replies.iter();
    let (page, info, nodes) = (replies.next(), replies.next(), replies.next());

    if let Some(rejection) = page.and_then(Rejection::of) {
        topology.heed(node, &rejection);
        return Err(rejection.error());
    }
    let page = page.and_then(Reply::list);
    let page = page.and_then(|mut parts| parts.next()?.str().zip(parts.next()?.list()));
    let page = page.filter(|(position, _)| !position.contains(' '));
    let (position, keys) =
        page.ok_or_else(|| garbled(&Key::from(&*prefix.start), ErrorKind::Rejected))?;
    // No id is escaped to anything but UTF-8, so other keys are not ours.
    let keys =
        keys.filter_map(Reply::str).filter(|key| prefix.matches(key)).map(Key::from).collect();

    let mut covering = slots.clone();
    match nodes.map(Reply::str) {
        None => {}
        Some(Some(nodes)) => covering.keep_only(&settled_slots(nodes)),
        Some(None) => covering = settled_among(slots, topology, node).await?,
    }
    let run_id = info.and_then(Reply::str).and_then(run_id).unwrap_or_default().to_owned();
    let process = Process { run_id, connection };
    let (position, address) = (position.to_owned(), node.address.clone());
    Ok(Visit { keys, pass: Pass { covering, position, process, address } })
}

/// The run id of the primary of `key`, unless `INFO` is denied.
pub(crate) async fn process_of(topology: &Arc<Topology>, key: &Key) -> Result<Option<String>> {
    let (node, mut commands) = (topology.node(topology.slot_of(key)), Commands::with_capacity(32));
    commands.begin("INFO", 1).text("server");
    let replies = topology.send(&node, commands).await.map_err(|lost| lost.error)?;
    Ok(replies.first().str().and_then(run_id).map(str::to_owned))
}

fn run_id(info: &str) -> Option<&str> {
    info.split_whitespace().find_map(|line| line.strip_prefix("run_id:"))
}

/// The slots that a reply to `CLUSTER NODES` gives to its sender, except those that are leaving.
fn settled_slots(nodes: &str) -> Slots {
    let is_own = |line: &&str| line.split(' ').nth(2).is_some_and(|flags| flags.contains("myself"));
    let ranges = nodes.lines().find(is_own).unwrap_or_default().split(' ').skip(8);
    let leaving = ranges.clone().filter_map(|note| note.strip_prefix('[')?.split_once("->-"));
    let mut settled = Slots::parse(ranges);
    settled.remove(&Slots::parse(leaving.map(|(slot, _)| slot)));
    settled
}

/// The same for a user who is denied that command, at a far higher cost: a node redirects a
/// question about an absent key unless the key's slot is settled there.
async fn settled_among(slots: &Slots, topology: &Arc<Topology>, node: &Node) -> Result<Slots> {
    let mut commands = Commands::with_capacity(0);
    for slot in slots.iter() {
        let key = format!("{}probe:{{{}}}", topology.helper_prefix, tag_for(slot));
        commands.begin("PTTL", 1).text(key);
    }
    let replies = topology.send(node, commands).await.map_err(|lost| lost.error)?;
    let settled =
        slots.iter().zip(replies.iter()).map(|(slot, reply)| match Rejection::of(reply) {
            None => Ok(Some(slot)),
            Some(rejection) if matches!(rejection.reason, Reason::Moved | Reason::Ask) => Ok(None),
            Some(rejection) => Err::<_, Error>(rejection.error()),
        });
    settled.filter_map(Result::transpose).collect()
}

/// A glob pattern for the keys that begin with `prefix`. With partitions it matches a few others too.
fn pattern_for(prefix: &KeyPrefix) -> String {
    let mut pattern = literally(&prefix.start);
    pattern.extend(prefix.after_tag.iter().map(|after| format!("{{*}}:{}", literally(after))));
    if !prefix.containing.is_empty() {
        pattern.extend(["*", &literally(&prefix.containing)]);
    }
    pattern + "*"
}

fn literally(text: &str) -> String {
    let mut pattern = String::with_capacity(text.len());
    for character in text.chars() {
        if matches!(character, '*' | '?' | '[' | ']' | '\\') {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern
}
