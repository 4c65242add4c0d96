//! The indexes of a `MemoryStore`. Their statuses are among its records.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

use crate::backend::index::{
    Entries, Findings, Found, IndexEntry, IndexKeys, Lookup, Reindex, Sought, Span, Status,
};
use crate::model::{Key, Record};

/// By the key of their entries.
#[derive(Default)]
pub(super) struct Indexes(HashMap<Key, Sets>);

#[derive(Default)]
struct Sets {
    entries: BTreeSet<Vec<u8>>,
    owners: HashMap<String, Owner>,
    expiries: BTreeSet<(u64, String)>,
}

#[derive(Default)]
struct Owner {
    entries: Entries,
    expires: Option<u64>,
}

impl Indexes {
    pub fn look_up(
        &self,
        Lookup { keys, span, sought }: &Lookup<'_>,
        status: Record,
        now: u64,
    ) -> Found {
        let mut found = Found { status: self.status(keys, status), ..Found::default() };
        let Some(sets) = self.0.get(&keys.entries) else { return found };
        match *sought {
            Sought::Entries { limit, descending: false } => {
                found.entries.extend(sets.within(span).take(limit).cloned());
            }
            Sought::Entries { limit, descending: true } => {
                found.entries.extend(sets.within(span).rev().take(limit).cloned());
            }
            Sought::Count { most_expired } => {
                let due = sets.expiries.iter().take_while(|(at, _)| *at <= now).take(most_expired);
                found
                    .expired
                    .extend(due.map(|(at, it)| (it.clone(), Duration::from_millis(now - at))));
                found.count = sets.within(span).count() as u64;
            }
        }
        found
    }

    pub fn findings(
        &self,
        keys: &IndexKeys,
        status: Record,
        owner: &str,
        claims: &Entries,
    ) -> Findings {
        let mut findings = Findings { status: self.status(keys, status), ..Findings::default() };
        if let Some(sets) = self.0.get(&keys.entries) {
            findings.noted =
                sets.owners.get(owner).map(|it| it.entries.clone()).unwrap_or_default();
            let rivals = claims.iter().flat_map(|claim| sets.within(&claim.rivals()));
            findings.rivals = rivals.map(|rival| IndexEntry(rival)).collect();
        }
        findings
    }

    /// `expires` is when the entity does, after its step.
    pub fn apply(
        &mut self,
        keys: &IndexKeys,
        owner: &str,
        reindex: &Reindex,
        expires: Option<u64>,
    ) {
        let sets = self.0.entry(keys.entries.clone()).or_default();
        let old = sets.owners.remove(owner).unwrap_or_default();
        reindex.removes(&old.entries).for_each(|entry| _ = sets.entries.remove(entry.0));
        sets.entries.extend(reindex.entries.iter().map(|entry| entry.0.to_vec()));
        old.expires.iter().for_each(|&at| _ = sets.expiries.remove(&(at, owner.into())));
        if !reindex.entries.is_empty() {
            let expires = if reindex.notes_expiry(&old.entries) { expires } else { old.expires };
            sets.expiries.extend(expires.map(|at| (at, owner.into())));
            sets.owners.insert(owner.into(), Owner { entries: reindex.entries.clone(), expires });
        }
    }

    /// Removes what is under `key`, as an eviction would.
    pub fn remove(&mut self, key: &Key) {
        self.0.remove(key);
    }

    fn status(&self, keys: &IndexKeys, record: Record) -> Status {
        let sets = self.0.get(&keys.entries);
        Status {
            record,
            is_intact: sets.is_some_and(|it| it.entries.contains(IndexEntry::SENTINEL.0)),
        }
    }
}

impl Sets {
    fn within(&self, span: &Span) -> impl DoubleEndedIterator<Item = &Vec<u8>> + use<'_> {
        self.entries.range(span.from.clone()..span.to.clone().max(span.from.clone()))
    }
}
