//! Going through the entries of some spans in order, across partitions.

use std::cmp::Ordering;
use std::collections::VecDeque;

use super::reading::{Ask, IndexReading};
use super::spans::Spans;
use crate::backend::Span;
use crate::index::entry::IndexEntry;
use crate::model::{Key, Result};

/// Several spans are first asked for this many times their even share, and at least for [`FEW`] entries.
const SPARE_SHARES: usize = 4;
const FEW: usize = 8;
/// A partition is first asked for twice its even share, and this many entries more.
const SPARE_ENTRIES: usize = 4;
/// After that, the spans that come first are asked for more, this many at a time.
const REFILLED_AT_ONCE: usize = 16;

pub(super) struct Walk {
    pub reading: IndexReading,
    /// What has not been passed yet.
    rest: Spans,
    descending: bool,
    /// They are made when the walk first needs entries.
    strands: Option<Vec<Strand>>,
}

/// One span in one partition.
struct Strand {
    /// The place of its site among the roots.
    site: usize,
    /// Its next entries.
    ahead: VecDeque<Vec<u8>>,
    /// What follows those, unless nothing does.
    unfetched: Option<Span>,
}

impl Walk {
    pub fn new(reading: IndexReading, spans: Spans, descending: bool) -> Self {
        Self { reading, rest: spans, descending, strands: None }
    }

    pub fn rest(&self) -> &Spans {
        &self.rest
    }

    pub fn is_over(&self) -> bool {
        self.rest.as_slice().is_empty()
    }

    /// Has the entries that were fetched ahead be fetched again, since the index is changing.
    pub fn refresh(&mut self) {
        self.strands = None;
    }

    /// Passes up to `count` entries, and gives each with the key of its entity.
    ///
    /// If they are all of one span and no more are left, each partition has given its own at one moment.
    pub async fn advance(&mut self, count: usize) -> Result<Vec<(Key, Vec<u8>)>> {
        // One more tells whether the walk is over.
        let mut strands = self.fetch(count + 1).await?;
        let mut next = Vec::from_iter(self.in_order_so_far(&strands, count + 1));
        next.sort_unstable_by(|left, right| self.order(left.1, right.1));
        let is_over = next.len() <= count;
        let places = Vec::from_iter(next.into_iter().take(count).map(|(place, _)| place));

        let (indexes, mut hits) = (&self.reading.indexes, Vec::with_capacity(places.len()));
        for (number, &place) in (1..).zip(&places) {
            let entry = strands[place].ahead.pop_front().unwrap_or_default();
            if number == places.len() {
                self.rest.pass(&entry, self.descending);
            }
            let key = IndexEntry(&entry).key_in(&indexes.roots()?[strands[place].site]);
            hits.extend(key.map(|key| (key.of_form(indexes.family.form), entry)));
        }
        if is_over {
            self.rest = Spans::default();
        }
        self.strands = Some(strands);
        Ok(hits)
    }

    fn order(&self, left: &[u8], right: &[u8]) -> Ordering {
        if self.descending { right.cmp(left) } else { left.cmp(right) }
    }

    /// Where the unfetched entries of `span` begin.
    fn start_of<'s>(&self, span: &'s Span) -> &'s [u8] {
        if self.descending { &span.to } else { &span.from }
    }

    /// The fetched entries that no unfetched one can come before, up to `most` of each strand. Each has
    /// the place of its strand.
    fn in_order_so_far<'s>(
        &self,
        strands: &'s [Strand],
        most: usize,
    ) -> impl Iterator<Item = (usize, &'s [u8])> {
        let starts = strands.iter().filter_map(|it| Some(self.start_of(it.unfetched.as_ref()?)));
        let horizon = starts.min_by(|left, right| self.order(left, right));
        let descending = self.descending;
        let is_before = move |entry: &&Vec<u8>| {
            horizon.is_none_or(|at| if descending { &entry[..] >= at } else { &entry[..] < at })
        };
        strands.iter().enumerate().flat_map(move |(place, strand)| {
            strand.ahead.iter().take(most).take_while(is_before).map(move |it| (place, &it[..]))
        })
    }

    /// Gives strands that have the next `count` entries, or all that are left.
    async fn fetch(&mut self, count: usize) -> Result<Vec<Strand>> {
        let sites = self.reading.indexes.roots()?.len();
        let mut strands = match self.strands.take() {
            Some(strands) => strands,
            None => self.first_strands(sites, count).await?,
        };
        while self.in_order_so_far(&strands, count).count() < count {
            let is_short = |it: &&mut Strand| it.unfetched.is_some() && it.ahead.len() < count;
            let mut short = Vec::from_iter(strands.iter_mut().filter(is_short));
            if short.is_empty() {
                break;
            }
            let start =
                |it: &Strand| it.unfetched.as_ref().map(|span| self.start_of(span).to_vec());
            short.sort_by_cached_key(|strand| start(strand));
            if self.descending {
                short.reverse();
            }
            short.truncate(sites.max(REFILLED_AT_ONCE));
            short.sort_by_key(|strand| strand.site);
            self.fill(short, count).await?;
        }
        Ok(strands)
    }

    /// Gives a strand for each span at each site, with its share of the next `count` entries.
    async fn first_strands(&mut self, sites: usize, count: usize) -> Result<Vec<Strand>> {
        let share = (SPARE_SHARES * count / self.rest.as_slice().len().max(1)).max(FEW).min(count);
        // Keys without a hash tag are dealt evenly, so each partition nearly always needs to give only a
        // part. If one does not, all are asked afresh, so that each gives its entries at one moment.
        let part = 2 * share / sites + SPARE_ENTRIES;
        if part < share && !(self.reading.indexes.family.has_hash_tag)() {
            let strands = self.strands_with(sites, part).await?;
            if strands.iter().all(|it| it.unfetched.is_none())
                || self.in_order_so_far(&strands, count).count() >= count
            {
                return Ok(strands);
            }
        }
        self.strands_with(sites, share).await
    }

    async fn strands_with(&mut self, sites: usize, entries: usize) -> Result<Vec<Strand>> {
        let strand = |site, span: &Span| Strand {
            site,
            ahead: VecDeque::new(),
            unfetched: Some(span.clone()),
        };
        let spans = self.rest.as_slice();
        let all = (0..sites).flat_map(|site| spans.iter().map(move |it| strand(site, it)));
        let mut strands = Vec::from_iter(all);
        self.fill(strands.iter_mut().collect(), entries).await?;
        Ok(strands)
    }

    /// Has `count` entries ahead in each strand that has so many. They are in the order of their sites.
    async fn fill(&mut self, strands: Vec<&mut Strand>, count: usize) -> Result<()> {
        let descending = self.descending;
        let mut asks = Vec::new();
        for at_site in strands.chunk_by(|left, right| left.site == right.site) {
            let each = at_site.iter().filter_map(|it| {
                let (span, limit) = (it.unfetched.as_ref()?, count - it.ahead.len());
                Some(Ask::Members { span, limit, descending })
            });
            asks.push((at_site[0].site, each.collect()));
        }
        if asks.is_empty() {
            return Ok(());
        }
        let found = self.reading.ask(&asks).await?.into_iter().flat_map(|answer| answer.found);
        for (strand, found) in strands.into_iter().zip(found) {
            strand.ahead.extend(found.values);
            match (strand.ahead.get(count - 1), &mut strand.unfetched) {
                (Some(last), Some(span)) => span.pass(last, descending),
                _ => strand.unfetched = None,
            }
        }
        Ok(())
    }
}
