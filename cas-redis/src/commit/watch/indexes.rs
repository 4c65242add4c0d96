//! Indexes without a script.
//!
//! A write watches its family's status. If every claim watched the entries, it would lose to any other
//! write. So it watches a guard of its value, which its rivals touch, and the one that all scripts'
//! claims touch. The owners need no watch: an entity's note changes with its record, or else to the
//! entries that the step has as `stale`.

use cas_core::Record;
use cas_core::backend::index::{Entries, Findings, IndexEntry, IndexKeys};
use cas_core::backend::{Commit, Step, Ttl};
use redis::Pipeline;

use super::series::Series;
use crate::client::lookup::{ask_sentinels, bounds};
use crate::client::resp::{Commands, Reply};
use crate::client::topology::Topology;
use crate::commit::millis;

/// The keys of the indexes of each step that has to do with any.
pub(super) struct Indexed<'a> {
    commit: &'a Commit,
    keys: Vec<Option<IndexKeys>>,
}

/// What was read of them.
#[derive(Default)]
pub(super) struct Surveyed {
    pub findings: Vec<Findings>,
    /// For each step, the milliseconds for which its entity lives after it, if they are to be noted.
    lifetimes: Vec<Option<u64>>,
}

impl<'a> Indexed<'a> {
    /// A status in another slot is that of a type which can have no indexes.
    pub fn of(commit: &'a Commit, topology: &Topology) -> Self {
        let keys = |step: &Step| {
            let keys = step.indexing.as_ref()?.keys(&step.key);
            (topology.slot_of(&keys.status) == topology.slot_of(&step.key)).then_some(keys)
        };
        Self { commit, keys: commit.steps.iter().map(keys).collect() }
    }

    fn steps(&self) -> impl Iterator<Item = (usize, &'a Step, &IndexKeys)> {
        let steps = self.commit.steps.iter().zip(&self.keys).enumerate();
        steps.filter_map(|(place, (step, keys))| Some((place, step, keys.as_ref()?)))
    }

    /// Adds its keys to a `WATCH`.
    pub fn add_keys(&self, watch: &mut Series<'_>) {
        for (_, step, keys) in self.steps() {
            watch.add(keys.status.as_str());
            for claim in step.reindex().iter().flat_map(|it| it.claims.iter()) {
                watch.add((keys.claims.as_str(), guard(keys, claim)));
            }
        }
    }

    /// `EXEC` does not roll back, so this also touches each key that could have another type.
    pub fn ask(&self, commands: &mut Commands) {
        for (_, step, keys) in self.steps() {
            commands.begin("HGETALL", 1).text(keys.status.as_str());
            let Some(reindex) = step.reindex() else { continue };
            ask_sentinels(commands, keys);
            commands.begin("ZSCORE", 2).text(keys.expiries.as_str()).text("");
            commands.begin("HGET", 2).text(keys.owners.as_str()).text(owner_of(step));
            commands.begin("PTTL", 1).text(step.key.as_str());
            for [from, to] in reindex.claims.iter().map(|claim| bounds(&claim.rivals())) {
                commands.begin("ZRANGE", 7).text(keys.entries.as_str()).text(from).text(to);
                commands.text("BYLEX").text("LIMIT").text("0").number(self.commit.rivals_needed());
            }
        }
    }

    /// How many replies that has.
    pub fn replies(&self) -> usize {
        let count = |step: &Step| step.reindex().map_or(1, |it| 6 + it.claims.iter().count());
        self.steps().map(|(_, step, _)| count(step)).sum()
    }

    /// Reads the replies to [`ask`](Self::ask), none of which is an error.
    pub fn read<'r>(&self, mut replies: impl Iterator<Item = Reply<'r>>) -> Option<Surveyed> {
        let mut surveyed = Surveyed::default();
        surveyed.findings.resize_with(self.keys.len(), Findings::default);
        surveyed.lifetimes.resize(self.keys.len(), None);
        for (place, step, _) in self.steps() {
            let Findings { status, noted, rivals } = &mut surveyed.findings[place];
            status.record = Record::from_iter(replies.next()?.pairs()?);
            let Some(reindex) = step.reindex() else { continue };
            let [in_entries, in_owners, _, note, left] = [(); 5].map(|()| replies.next());
            status.is_intact = in_entries?.text().and(in_owners?.text()).is_some();
            *noted = Entries::from_bytes(note?.text().unwrap_or_default());
            let lifetime = match (step.action.ttl(), left?) {
                (Ttl::Set(ttl), _) => Some(millis(ttl)),
                (Ttl::Keep, Reply::Integer(left)) => left.try_into().ok(),
                _ => None,
            };
            let is_noted = reindex.notes_expiry(noted) && !reindex.entries.is_empty();
            surveyed.lifetimes[place] = lifetime.filter(|_| is_noted);
            let lists = replies.by_ref().take(reindex.claims.iter().count()).map(Reply::list);
            let found = lists.collect::<Option<Vec<_>>>()?.into_iter().flatten();
            *rivals = found.map(|rival| rival.text().map(IndexEntry)).collect::<Option<_>>()?;
        }
        Some(surveyed)
    }

    /// Adds the writes. `now` is the server's time.
    pub fn apply(&self, pipeline: &mut Pipeline, surveyed: &Surveyed, now: u64) {
        for (place, step, keys) in self.steps() {
            let IndexKeys { status, entries, owners, expiries, .. } = keys;
            let (Findings { status: found, noted, .. }, owner) =
                (&surveyed.findings[place], owner_of(step));
            for field in step.indexing.iter().flat_map(|it| it.spoils(found)) {
                pipeline.cmd("HDEL").arg(status.as_str()).arg(field);
            }
            let Some(reindex) = step.reindex() else { continue };
            for guard in reindex.claims.iter().map(|claim| guard(keys, claim)) {
                pipeline.cmd("SET").arg(&guard).arg("").cmd("DEL").arg(&guard);
            }
            for entry in reindex.entries.iter() {
                pipeline.cmd("ZADD").arg(entries.as_str()).arg(0).arg(entry.0);
            }
            for entry in reindex.removes(noted) {
                pipeline.cmd("ZREM").arg(entries.as_str()).arg(entry.0);
            }
            match reindex.entries.as_bytes() {
                [] => pipeline.cmd("HDEL").arg(owners.as_str()).arg(owner),
                note => pipeline.cmd("HSET").arg(owners.as_str()).arg(owner).arg(note),
            };
            if let Some(lifetime) = surveyed.lifetimes[place] {
                pipeline.cmd("ZADD").arg(expiries.as_str()).arg(now + lifetime).arg(owner);
            } else if reindex.notes_expiry(noted) {
                pipeline.cmd("ZREM").arg(expiries.as_str()).arg(owner);
            }
        }
    }
}

impl Surveyed {
    pub fn needs_time(&self) -> bool {
        self.lifetimes.iter().any(Option::is_some)
    }
}

/// Claims of one value share it, and others only by chance.
fn guard(keys: &IndexKeys, claim: IndexEntry<'_>) -> String {
    format!("{}:{:016x}", keys.claims, claim.values_hash())
}

fn owner_of(step: &Step) -> &str {
    step.indexing.as_ref().map_or("", |indexing| indexing.split(&step.key).1)
}
