//! Going through the entries of a span in order, across partitions.

use std::collections::VecDeque;

use super::{Indexes, Mends, Site};
use crate::backend::index::{IndexEntry, IndexSpec, Lookup, Sought, Span};
use crate::model::{Key, Record, Result};

pub(crate) struct Walk {
    /// The index that must be built, if any must.
    index: Option<&'static IndexSpec>,
    /// What has not been passed yet.
    rest: Span,
    descending: bool,
    sources: Vec<Source>,
    /// What a reader may mend, going by the statuses that it has seen.
    pub mends: Mends,
}

/// One partition's part in a walk.
struct Source {
    site: Site,
    /// Its next entries.
    ahead: VecDeque<Vec<u8>>,
    has_more: bool,
}

/// An entry that a walk has met, and the key of its entity.
pub(crate) struct Hit {
    pub entry: Vec<u8>,
    pub key: Key,
}

/// How many entries to pass at most.
#[derive(Clone, Copy)]
pub(crate) enum Round {
    /// A caller has asked for this many entities, whatever their size.
    Asked(usize),
    /// This many are a guess, and the round ends early if their records are large.
    Ahead(usize),
}

impl Walk {
    pub fn new(
        sites: Vec<Site>,
        index: Option<&'static IndexSpec>,
        span: Span,
        descending: bool,
    ) -> Self {
        let source = |site| Source { site, ahead: VecDeque::new(), has_more: true };
        Self {
            index,
            rest: span,
            descending,
            mends: Mends::Any,
            sources: sites.into_iter().map(source).collect(),
        }
    }

    pub fn rest(&self) -> &Span {
        &self.rest
    }

    pub fn is_over(&self) -> bool {
        self.sources.iter().all(|source| source.ahead.is_empty() && !source.has_more)
    }

    /// Has the entries that were fetched ahead be fetched again, since the index is changing.
    pub fn refresh(&mut self) {
        if !self.is_over() {
            self.forget_entries();
        }
    }

    fn forget_entries(&mut self) {
        self.sources.iter_mut().for_each(|it| (it.ahead, it.has_more) = (VecDeque::new(), true));
    }

    /// Passes the entries of a round, and gives each with its entity's record.
    pub async fn read(&mut self, indexes: &Indexes, round: Round) -> Result<Vec<(Hit, Record)>> {
        let (Round::Asked(count) | Round::Ahead(count)) = round;
        let unpassed = self.rest.clone();
        let hits = self.advance(indexes, count).await?;
        let keys: Vec<Key> = hits.iter().map(|hit| hit.key.clone()).collect();
        let records = match round {
            Round::Asked(_) => indexes.read(&keys).await?,
            Round::Ahead(_) => indexes.read_ahead(&keys).await?,
        };
        if let Some(last) = hits[..records.len()].last().filter(|_| records.len() < hits.len()) {
            self.rest = unpassed;
            self.rest.pass(IndexEntry(&last.entry), self.descending);
            self.forget_entries();
        }
        Ok(hits.into_iter().zip(records).collect())
    }

    /// Passes up to `count` entries, in one round trip at most.
    async fn advance(&mut self, indexes: &Indexes, count: usize) -> Result<Vec<Hit>> {
        // One more tells whether the walk is over.
        self.fetch(indexes, count + 1).await?;
        let (mut hits, mut last, descending) = (Vec::with_capacity(count), None, self.descending);
        for _ in 0..count {
            let waiting = self.sources.iter_mut().filter(|source| !source.ahead.is_empty());
            let next = waiting.min_by(|left, right| match descending {
                true => right.ahead[0].cmp(&left.ahead[0]),
                false => left.ahead[0].cmp(&right.ahead[0]),
            });
            let Some(Source { site, ahead, .. }) = next else { break };
            let entry = ahead.pop_front().unwrap_or_default();
            last = match IndexEntry(&entry).key_in(&site.root) {
                Some(key) => {
                    hits.push(Hit { entry, key: key.with_ids(indexes.family.ids_in) });
                    None
                }
                None => Some(entry),
            };
        }
        if let Some(last) = last.as_ref().or(hits.last().map(|hit| &hit.entry)) {
            self.rest.pass(IndexEntry(last), descending);
        }
        Ok(hits)
    }

    /// Has `count` entries ahead in each partition that has so many.
    async fn fetch(&mut self, indexes: &Indexes, count: usize) -> Result<()> {
        let (is_short, descending) =
            (|it: &Source| it.has_more && it.ahead.len() < count, self.descending);
        let lookups: Vec<_> = (self.sources.iter().filter(|it| is_short(it)))
            .map(|Source { site, ahead, .. }| {
                let mut span = self.rest.clone();
                ahead.back().iter().for_each(|last| span.pass(IndexEntry(last), descending));
                let sought = Sought::Entries { limit: count - ahead.len(), descending };
                Lookup { keys: &site.keys, span, sought }
            })
            .collect();
        if lookups.is_empty() {
            return Ok(());
        }
        let found = indexes.look_up_in(self.index, &lookups).await?;
        if self.mends == Mends::Any {
            self.mends = indexes.reader_mends(&found);
        }
        for (source, found) in self.sources.iter_mut().filter(|it| is_short(it)).zip(found) {
            source.ahead.extend(found.entries);
            source.has_more = source.ahead.len() >= count;
        }
        Ok(())
    }
}
