//! A sorted set of a `MemoryStore`. A score is a time since 1970, or zero.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::backend::Span;

#[derive(Default)]
pub(super) struct SortedSet {
    in_order: BTreeSet<(Duration, Arc<[u8]>)>,
    /// Each member's score, and its place in `members`.
    scores: HashMap<Arc<[u8]>, (Duration, usize)>,
    /// In no order, to draw from.
    members: Vec<Arc<[u8]>>,
}

impl SortedSet {
    pub fn len(&self) -> usize {
        self.scores.len()
    }

    pub fn score(&self, member: &[u8]) -> Option<Duration> {
        self.scores.get(member).map(|(score, _)| *score)
    }

    pub fn random_member(&self) -> Option<&[u8]> {
        fastrand::choice(&self.members).map(|member| &**member)
    }

    /// Each member with its score, lowest first.
    pub fn iter(&self) -> impl Iterator<Item = (Duration, &[u8])> {
        self.in_order.iter().map(|(score, member)| (*score, &**member))
    }

    /// The last member that has `score`.
    pub fn last_at(&self, score: Duration) -> Option<&[u8]> {
        let bound = |score| (score, Arc::default());
        let mut members = self.in_order.range(bound(score)..bound(score + Duration::from_nanos(1)));
        members.next_back().map(|(_, member)| &**member)
    }

    /// The members in `span`, of a set whose scores are zero.
    pub fn within(&self, span: &Span) -> impl DoubleEndedIterator<Item = &[u8]> + use<'_> {
        let bound = |member: &Vec<u8>| (Duration::ZERO, Arc::from(&member[..]));
        let members = self.in_order.range(bound(&span.from)..bound((&span.to).max(&span.from)));
        members.map(|(_, member)| &**member)
    }

    pub fn add(&mut self, member: &[u8], score: Duration) {
        self.remove(member);
        let member: Arc<[u8]> = member.into();
        self.scores.insert(Arc::clone(&member), (score, self.members.len()));
        self.members.push(Arc::clone(&member));
        self.in_order.insert((score, member));
    }

    pub fn remove(&mut self, member: &[u8]) {
        let Some((member, (score, place))) = self.scores.remove_entry(member) else { return };
        self.in_order.remove(&(score, member));
        self.members.swap_remove(place);
        if let Some((_, moved)) = self.members.get(place).and_then(|it| self.scores.get_mut(it)) {
            *moved = place;
        }
    }
}
