//! The entries that a query is for.

use smallvec::SmallVec;

use crate::backend::Span;

/// Spans in their order. None is empty, and no two overlap.
#[derive(Clone, Default)]
pub(super) struct Spans(SmallVec<[Span; 1]>);

impl Spans {
    pub fn as_slice(&self) -> &[Span] {
        &self.0
    }

    pub fn contains(&self, entry: &[u8]) -> bool {
        let first_not_below = self.0.partition_point(|span| &span.to[..] <= entry);
        self.0.get(first_not_below).is_some_and(|span| span.contains(entry))
    }

    /// Leaves only what comes after `entry`, in the given direction.
    pub fn pass(&mut self, entry: &[u8], descending: bool) {
        self.0.retain(|span| {
            span.pass(entry, descending);
            span.from < span.to
        });
    }
}

/// The spans must be equal or apart.
impl FromIterator<Span> for Spans {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans = SmallVec::from_iter(spans.into_iter().filter(|span| span.from < span.to));
        spans.sort_unstable_by(|left: &Span, right| left.from.cmp(&right.from));
        spans.dedup();
        Self(spans)
    }
}
