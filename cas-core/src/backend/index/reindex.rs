//! What a step does to indexes, and the rules for it. `indexes.lua` has the same rules.

use super::{Entries, Family, IndexEntry, IndexKeys, IndexSpec, Status};
use crate::backend::{Action, Commit, Step};
use crate::model::Key;

/// What a write means for the indexes of its entity's family.
#[derive(Clone, Debug)]
pub struct Indexing {
    /// The family, as the writer knows it.
    pub family: &'static Family,
    /// Present if the entity's entries, or its expiry, may change.
    pub reindex: Option<Box<Reindex>>,
    root_len: u16,
    keeps: Keeps,
}

/// Which indexes stay right after a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Keeps {
    /// Types with different indexes had a part in it.
    None,
    /// Those of the writer's type.
    Own,
    /// It concerns no entity that exists.
    All,
}

/// Gives an entity other entries.
#[derive(Clone, Debug, Default)]
pub struct Reindex {
    /// All that it has afterwards.
    pub entries: Entries,
    /// Those among them that are new and unique, so that no other entity may have their values.
    pub claims: Entries,
    /// Entries that it may have, although its owner's note does not list them.
    pub stale: Entries,
    /// Whether its expiry must be noted afresh. That is also done when it gains its first entry.
    pub retimes: bool,
}

/// Why indexes stop a commit whose checks hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Objection {
    /// The status lacks the field `open`.
    NotOpen,
    /// The first of these entries is a claim in an index that is not built.
    NotBuilt(Entries),
    /// The first of these entries is another entity's, and has the values of a claim.
    Taken(Entries),
}

/// What a backend has about the indexes of one step.
#[derive(Debug, Default)]
pub struct Findings {
    /// Its `is_intact` matters only if the step claims a unique value.
    pub status: Status,
    /// The entries that the owners list for the entity.
    pub noted: Entries,
    /// The [rivals](IndexEntry::rivals) of each claim: at least [`Commit::rivals_needed`], or all.
    pub rivals: Entries,
}

impl Indexing {
    /// For a write that leaves its entity's entries as they are. Keys have a limit, so the length of their `root` fits.
    #[inline]
    pub(crate) fn new(family: &'static Family, root: &str, keeps: Keeps) -> Self {
        Self { family, reindex: None, root_len: root.len() as u16, keeps }
    }

    pub(crate) fn with(self, reindex: Reindex) -> Self {
        Self { reindex: Some(Box::new(reindex)), ..self }
    }

    /// The part of the step's `key` that tells its partition, and then the owner.
    #[inline]
    pub fn split<'k>(&self, key: &'k Key) -> (&'k str, &'k str) {
        key.as_str().split_at(self.root_len.into())
    }

    /// Where the indexes are for the step's `key`.
    pub fn keys(&self, key: &Key) -> IndexKeys {
        IndexKeys::new(self.split(key).0, self.family)
    }

    /// The indexes that stay right, unless all do. Any other loses its field in the status.
    #[inline]
    pub fn kept(&self) -> Option<&'static [IndexSpec]> {
        match self.keeps {
            Keeps::None => Some(&[]),
            Keeps::Own => Some(self.family.indexes),
            Keeps::All => None,
        }
    }

    /// The fields that the write removes from `status`.
    pub fn spoils<'s>(&self, status: &'s Status) -> impl Iterator<Item = &'s [u8]> + use<'s> {
        self.kept().into_iter().flat_map(|kept| status.others_than(kept))
    }

    /// Makes `earlier` what has the effect of itself followed by `later`.
    #[inline]
    pub(crate) fn then(earlier: &mut Option<Self>, later: Option<Self>) {
        match (earlier, later) {
            (Some(earlier), Some(later)) => earlier.absorb(later),
            (earlier @ None, later) => *earlier = later,
            (Some(_), None) => {}
        }
    }

    #[inline]
    fn absorb(&mut self, later: Self) {
        let ids = |it: &Self| it.family.indexes.iter().map(|index| index.id);
        let is_alike = ids(self).eq(ids(&later));
        self.keeps = if is_alike { self.keeps.min(later.keeps) } else { Keeps::None };
        let Some(mut reindex) = later.reindex else { return };
        if let Some(earlier) = self.reindex.take() {
            let is_claim =
                |it: &IndexEntry<'_>| earlier.claims.contains(*it) || reindex.claims.contains(*it);
            reindex.claims = reindex.entries.iter().filter(is_claim).collect();
            (reindex.stale, reindex.retimes) = (earlier.stale, earlier.retimes || reindex.retimes);
        }
        (self.family, self.reindex) = (later.family, Some(reindex));
    }
}

impl Reindex {
    /// The entries to remove from an entity whose owner's note lists `noted`.
    pub fn removes<'a>(&'a self, noted: &'a Entries) -> impl Iterator<Item = IndexEntry<'a>> {
        noted.iter().chain(self.stale.iter()).filter(|entry| !self.entries.contains(*entry))
    }

    /// Whether the entity's expiry is to be noted, or forgotten if it has no entries.
    pub fn notes_expiry(&self, noted: &Entries) -> bool {
        self.retimes || noted.is_empty() || self.entries.is_empty()
    }
}

impl Step {
    /// Whether it is refused until the status is open, even if its entity has no entries.
    pub fn needs_open_indexes(&self) -> bool {
        let reindexes = |it: &Indexing| {
            it.reindex.is_some() && it.keeps != Keeps::All && !it.family.indexes.is_empty()
        };
        self.indexing.as_ref().is_some_and(reindexes) && !matches!(self.action, Action::Delete)
    }
}

impl Commit {
    /// So many rivals of a claim include one from outside this commit, if there is any.
    pub fn rivals_needed(&self) -> usize {
        self.steps.len() + 1
    }

    /// The place of the first step that indexes object to, and why. `findings` has one for each step.
    ///
    /// Entities that the commit reindexes do not stand in each other's way, so that two can swap values.
    /// Whoever makes the commit sees to it that they end up with different ones.
    pub fn objection(&self, findings: &[Findings]) -> Option<(usize, Objection)> {
        let steps = || self.steps.iter().zip(findings).enumerate();
        let reindexed =
            || steps().filter_map(|(at, (step, found))| Some((at, step, step.reindex()?, found)));
        let is_ours = |entry: &IndexEntry<'_>| {
            reindexed()
                .any(|(.., it, found)| found.noted.contains(*entry) || it.entries.contains(*entry))
        };
        reindexed().find_map(|(place, step, reindex, Findings { status, rivals, .. })| {
            let is_unbuilt =
                |claim: &IndexEntry<'_>| !claim.index().is_some_and(|id| status.has_built(id));
            let objection = if step.needs_open_indexes() && !status.is_open() {
                Objection::NotOpen
            } else if let Some(claim) = reindex.claims.iter().find(is_unbuilt) {
                Objection::NotBuilt(Entries::from_iter([claim]))
            } else {
                Objection::Taken(Entries::from_iter([rivals.iter().find(|it| !is_ours(it))?]))
            };
            Some((place, objection))
        })
    }
}
