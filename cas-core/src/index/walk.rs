//! Going through the entries of a span in order, across partitions.

use std::collections::VecDeque;

use super::entry::IndexEntry;
use super::indexes::Indexes;
use super::lookup::Question;
use super::site::Site;
use super::suspect::Mends;
use crate::backend::{Sought, Span};
use crate::entity::IndexSpec;
use crate::model::{Key, Record, Result};

pub(super) struct Walk {
    /// The index that must be built, if any must.
    index: Option<&'static IndexSpec>,
    /// What has not been passed yet.
    rest: Span,
    descending: bool,
    strands: Vec<Strand>,
    /// What a reader may mend, going by the statuses that it has seen.
    pub mends: Mends,
}

/// One partition's part in a walk.
struct Strand {
    site: Site,
    /// Its next entries.
    ahead: VecDeque<Vec<u8>>,
    has_more: bool,
}

/// An entry that a walk has met, and the key of its entity.
pub(super) struct Hit {
    pub entry: Vec<u8>,
    pub key: Key,
}

/// How many entries to pass at most.
#[derive(Clone, Copy)]
pub(super) enum Round {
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
        let strand = |site| Strand { site, ahead: VecDeque::new(), has_more: true };
        Self {
            index,
            rest: span,
            descending,
            mends: Mends::Any,
            strands: sites.into_iter().map(strand).collect(),
        }
    }

    pub fn rest(&self) -> &Span {
        &self.rest
    }

    pub fn is_over(&self) -> bool {
        self.strands.iter().all(|strand| strand.ahead.is_empty() && !strand.has_more)
    }

    /// Has the entries that were fetched ahead be fetched again, since the index is changing.
    pub fn refresh(&mut self) {
        if !self.is_over() {
            self.forget_entries();
        }
    }

    fn forget_entries(&mut self) {
        self.strands.iter_mut().for_each(|it| (it.ahead, it.has_more) = (VecDeque::new(), true));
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
            let waiting = self.strands.iter_mut().filter(|strand| !strand.ahead.is_empty());
            let next = waiting.min_by(|left, right| match descending {
                true => right.ahead[0].cmp(&left.ahead[0]),
                false => left.ahead[0].cmp(&right.ahead[0]),
            });
            let Some(Strand { site, ahead, .. }) = next else { break };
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
            (|it: &Strand| it.has_more && it.ahead.len() < count, self.descending);
        let short = || self.strands.iter().filter(|it| is_short(it));
        let spans = Vec::from_iter(short().map(|strand| {
            let mut span = self.rest.clone();
            strand.ahead.back().iter().for_each(|last| span.pass(IndexEntry(last), descending));
            span
        }));
        let questions = Vec::from_iter(short().zip(&spans).map(|(strand, span)| {
            let limit = count - strand.ahead.len();
            Question::entries(&strand.site, Sought::Members { span, limit, descending })
        }));
        if questions.is_empty() {
            return Ok(());
        }
        let answers = indexes.ask_in(self.index, &questions).await?;
        if self.mends == Mends::Any {
            self.mends = indexes.reader_mends(&answers);
        }
        for (strand, mut answer) in self.strands.iter_mut().filter(|it| is_short(it)).zip(answers) {
            strand.ahead.extend(answer.found.remove(0).values);
            strand.has_more = strand.ahead.len() >= count;
        }
        Ok(())
    }
}
