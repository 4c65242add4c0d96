//! Removing the entries that every group has acknowledged.
//!
//! The client works out what can go, since `XINFO` inside a script hangs Dragonfly. A group that is
//! created meanwhile has acknowledged nothing, so creating one leaves a note, and the removal
//! happens only if that note is unchanged.

use cas_core::backend::{EntryId, Mark, Streams, Trim, Trimmed, slot};
use cas_core::{Key, Record, Result};
use redis::Pipeline;

use super::survey::{GroupInfo, groups};
use crate::backend::RedisBackend;
use crate::client::entries::first_id;
use crate::client::errors::{Reason, Rejection};
use crate::client::read::record_from;
use crate::client::resp::Replies;
use crate::client::topology::{Link, Node};
#[cfg(feature = "watch")]
use crate::client::{resp::Reply, topology::Traffic};
use crate::commit::Protocol;

/// The fields of the note: a random number for the last group that was created, and a flag that is
/// there if a group had been lost.
const LAST_JOIN: &str = "last";
const WAS_LOST: &str = "lost";

/// One trim. It keeps to one connection, since a failover may lose the acknowledgements that it saw.
struct Trimmer<'a> {
    backend: &'a RedisBackend,
    node: &'a Node,
    link: Link<'a>,
    trim: &'a Trim,
}

/// What to remove.
struct Cut {
    /// The note on the last group that was created.
    joins: Record,
    #[cfg_attr(not(feature = "watch"), expect(dead_code))]
    is_server_full: bool,
    /// No entry from this one on is removed.
    owed_from: EntryId,
    /// About how many of the oldest entries are too many.
    surplus: u64,
    /// Every entry before this one is removed.
    old_before: EntryId,
}

/// Adds the commands that must follow the creation of a group.
pub(super) fn note_join(pipeline: &mut Pipeline, joins: &Key, was_lost: bool) {
    pipeline.cmd("HSET").arg((joins.as_str(), LAST_JOIN, rand::random::<u64>()));
    pipeline.arg(was_lost.then_some((WAS_LOST, 1)));
    pipeline.cmd("PEXPIRE").arg((joins.as_str(), Trim::PAUSE_AFTER_LOSS.as_millis() as u64));
}

impl RedisBackend {
    pub(super) async fn trim_stream(&self, trim: &Trim) -> Result<Option<Trimmed>> {
        let node = &self.topology.node(self.topology.slot_of(&trim.stream));
        let link = match self.committer.protocol {
            Protocol::Script => node.shared().await,
            #[cfg(feature = "watch")]
            Protocol::Watch => node.private_for(Traffic::Bulk).await,
        };
        let link = link.map_err(|lost| self.topology.unreached(lost))?;
        let mut trimmer = Trimmer { backend: self, node, link, trim };
        let Some(cut) = trimmer.plan().await? else { return Ok(None) };
        let removed = match self.committer.protocol {
            _ if cut.surplus == 0 && cut.old_before == EntryId::default() => Some(0),
            Protocol::Script => trimmer.cut_by_script(&cut).await?,
            #[cfg(feature = "watch")]
            Protocol::Watch => trimmer.cut_under_watch(&cut).await?,
        };
        Ok(removed.map(|removed| Trimmed { owed_from: cut.owed_from, removed }))
    }
}

impl Trimmer<'_> {
    async fn plan(&mut self) -> Result<Option<Cut>> {
        let (Trim { stream, joins, old_before, keep }, topology) =
            (self.trim, &self.backend.topology);
        let tag = slot::tag_for(topology.slot_of(stream));
        let mut look = redis::pipe();
        look.cmd("HGETALL").arg(joins.as_str());
        // This key never exists, so the command does nothing but fail on a full server.
        look.cmd("SET").arg((
            format!("{}probe:{{{tag}}}:memory", topology.helper_prefix),
            "",
            "XX",
        ));
        look.cmd("XLEN").arg(stream.as_str()).cmd("XINFO").arg(("GROUPS", stream.as_str()));
        let replies = self.send(&look, &["no such key", "OOM", "Out of memory"]).await?;
        let [note, probe, length, known] = Vec::from_iter(replies.iter())[..] else {
            return Ok(None);
        };
        let (joins, length) = (record_from(joins, note)?, length.count().unwrap_or(0));
        let known: Vec<_> = groups(known).collect();
        if length == 0 || known.is_empty() || joins.get(WAS_LOST).is_some() {
            return Ok(None);
        }
        let owed_from = self.first_owed(&known).await?;
        let is_server_full = Rejection::of(probe).is_some_and(|it| it.reason == Reason::Full);
        // Where the lag is not known, a long backlog leaves no room for acknowledged entries.
        let owed = known.iter().map(|group| group.pending + group.lag.unwrap_or(0)).max();
        let (surplus, old_before) = match is_server_full || *keep == 0 {
            true => (0, owed_from),
            false => (length.saturating_sub(owed.unwrap_or(0) + keep), owed_from.min(*old_before)),
        };
        let mut cut = Cut { joins, is_server_full, owed_from, surplus, old_before };
        if topology.is_kvrocks && surplus > 0 {
            // Kvrocks can cut only at an id, so the surplus is read to find one.
            let start = Mark { stream: stream.clone(), after: EntryId::default() };
            let last = self.backend.entries(&start, surplus as usize).await?.pop();
            let end = last.map(|entry| entry.id.successor().min(owed_from));
            (cut.surplus, cut.old_before) = (0, old_before.max(end.unwrap_or_default()));
        }
        Ok(Some(cut))
    }

    /// What a group had been given when it was listed, and is not pending now, is acknowledged.
    async fn first_owed(&mut self, known: &[GroupInfo<'_>]) -> Result<EntryId> {
        let mut firsts = Vec::from_iter(known.iter().map(|group| group.given.successor()));
        let mut look = redis::pipe();
        for group in known.iter().filter(|group| group.pending > 0) {
            look.cmd("XPENDING").arg((self.trim.stream.as_str(), group.name, "-", "+", 1));
        }
        if !look.is_empty() {
            firsts.extend(self.send(&look, &[]).await?.iter().filter_map(first_id));
        }
        Ok(firsts.into_iter().min().unwrap_or_default())
    }

    async fn cut_by_script(&mut self, cut: &Cut) -> Result<Option<u64>> {
        let (mut script, Trim { stream, joins, .. }) = (redis::pipe(), self.trim);
        script.cmd("EVAL").arg((include_str!("trim.lua"), 2, stream.as_str(), joins.as_str()));
        script.arg(cut.joins.get(LAST_JOIN).unwrap_or_default());
        script.arg((cut.owed_from.to_string(), cut.surplus, cut.old_before.to_string()));
        Ok(self.send(&script, &[]).await?.first().count())
    }

    /// Does what `trim.lua` does.
    #[cfg(feature = "watch")]
    async fn cut_under_watch(&mut self, cut: &Cut) -> Result<Option<u64>> {
        let (stream, joins) = (self.trim.stream.as_str(), &self.trim.joins);
        let mut remove = redis::pipe();
        // A full server refuses a `MULTI`, but it refuses to create a group too.
        if cut.is_server_full {
            remove.cmd("XTRIM").arg((stream, "MINID", cut.old_before.to_string()));
            return Ok(self.send(&remove, &[]).await?.first().count());
        }
        let mut watch = redis::pipe();
        watch.cmd("WATCH").arg(joins.as_str()).cmd("HGETALL").arg(joins.as_str());
        let replies = self.send(&watch, &[]).await?;
        let note = record_from(joins, replies.iter().last().unwrap_or(Reply::Nil))?;
        remove.cmd("MULTI");
        if note.get(LAST_JOIN) != cut.joins.get(LAST_JOIN) {
            return self.send(remove.cmd("DISCARD"), &[]).await.map(|_| None);
        }
        if cut.surplus > 0 {
            remove.cmd("XTRIM").arg((stream, "MINID", "~", cut.owed_from.to_string()));
            remove.arg(("LIMIT", cut.surplus));
        }
        remove.cmd("XTRIM").arg((stream, "MINID", cut.old_before.to_string())).cmd("EXEC");
        let replies = self.send(&remove, &[]).await?;
        let counts = replies.iter().last().and_then(Reply::list);
        Ok(counts.map(|counts| counts.filter_map(Reply::count).sum()))
    }

    async fn send(&mut self, commands: &Pipeline, harmless: &[&str]) -> Result<Replies> {
        let Self { backend, node, link, trim } = self;
        backend.send_on(node, link, &trim.stream, commands.into(), harmless).await
    }
}
