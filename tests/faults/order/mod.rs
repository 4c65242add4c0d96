//! The search for an order of calls that the model allows, and that agrees with when they were made.
//!
//! It has no time limit, so it always reaches a verdict. Five rules keep it small:
//!
//! - Orders that have taken the same calls and left the same cells go on as one.
//! - A call that writes nothing is taken as soon as it fits, since that hinders no other call.
//! - No value comes to a cell twice. So one is not overwritten before every call that saw it is taken.
//! - A call in doubt need never be taken. So orders with the fewest of them are tried first, and one
//!   that needed more of them to reach the same place is dropped.
//! - A call in doubt can always wait, so it is taken only just before a call that shares a cell with it.

mod tests;

use std::array;
use std::collections::HashMap;

use crate::history::{CELLS, Claim, Time};
use crate::model::{Cells, after};

#[derive(Clone, Debug)]
pub struct Operation {
    pub claim: Claim,
    pub began: Time,
    /// When it had taken effect. Without this it is in doubt, and may do so at any later time or never.
    pub ended: Option<Time>,
}

pub struct Finding {
    /// If no order is legal, the one that got furthest, as places among the operations.
    pub impasse: Option<Vec<usize>>,
    /// How many states the search visited.
    pub states: usize,
}

/// Places among the operations.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Set([u128; 2]);

impl Set {
    const CAPACITY: usize = 256;

    fn has(self, place: usize) -> bool {
        self.0[place / 128] >> (place % 128) & 1 == 1
    }

    fn add(&mut self, place: usize) {
        self.0[place / 128] |= 1 << (place % 128);
    }

    fn is_within(self, other: Self) -> bool {
        self.0[0] & !other.0[0] == 0 && self.0[1] & !other.0[1] == 0
    }
}

/// The beginning of a legal order.
#[derive(Clone, Default)]
struct State {
    order: Vec<u8>,
    certain: Set,
    doubtful: Set,
    cells: Cells,
    unfollowed: Unfollowed,
}

/// The cells that calls in doubt have used since the last certain call. Each has a mask of the cells that
/// those calls have joined it to, and the next certain call must use one of every mask.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Unfollowed([u8; CELLS]);

impl Unfollowed {
    fn after(self, operation: &Operation) -> Option<Self> {
        let used = operation.claim.steps.iter().fold(0, |mask, (cell, _)| mask | 1 << cell);
        if operation.ended.is_some() {
            return self.0.iter().all(|mask| *mask == 0 || mask & used != 0).then(Self::default);
        }
        let joined = self.0.iter().filter(|&mask| mask & used != 0).fold(used, |all, it| all | it);
        Some(Self(array::from_fn(
            |cell| if joined >> cell & 1 == 1 { joined } else { self.0[cell] },
        )))
    }
}

struct Search<'a> {
    operations: &'a [Operation],
    /// The places of the operations that are not in doubt, by when they began.
    certain: Vec<usize>,
    doubtful: Vec<usize>,
    /// For each cell and value, the certain calls that found it there.
    witnesses: HashMap<(usize, i64), Set>,
    /// For each place that has been reached, the sets of calls in doubt that led to it.
    reached: HashMap<(Set, Cells), Vec<(Set, Unfollowed)>>,
}

pub fn search(operations: &[Operation]) -> Finding {
    assert!(operations.len() <= Set::CAPACITY, "a history has {} calls", operations.len());
    let (mut certain, doubtful): (Vec<_>, Vec<_>) =
        (0..operations.len()).partition(|&place| operations[place].ended.is_some());
    certain.sort_by_key(|&place| operations[place].began);
    let mut witnesses = HashMap::<_, Set>::new();
    for &place in &certain {
        for found in operations[place].claim.values_found() {
            witnesses.entry(found).or_default().add(place);
        }
    }
    let mut search = Search { operations, certain, doubtful, witnesses, reached: HashMap::new() };
    let mut open = Vec::from_iter(search.admit(State::default()));
    let (mut states, mut furthest) = (0, (0, Vec::new()));
    while !open.is_empty() {
        // These have all taken the same number of calls in doubt.
        let mut visited = Vec::new();
        while let Some(state) = open.pop() {
            states += 1;
            let progress = search.certain.iter().filter(|&&it| state.certain.has(it)).count();
            if progress == search.certain.len() {
                return Finding { impasse: None, states };
            }
            if progress > furthest.0 {
                furthest = (progress, state.order.clone());
            }
            let (next, horizon) = search.next_certain(&state);
            open.extend(next.into_iter().rev().filter_map(|place| search.take(&state, place)));
            visited.push((state, horizon));
        }
        for (state, horizon) in visited {
            let is_free = |&it: &usize| !state.doubtful.has(it) && operations[it].began < horizon;
            let next = Vec::from_iter(search.doubtful.iter().copied().filter(is_free));
            open.extend(next.into_iter().filter_map(|place| search.take(&state, place)));
        }
    }
    Finding { impasse: Some(furthest.1.into_iter().map(usize::from).collect()), states }
}

impl Search<'_> {
    /// The certain calls that may come next, and the time before which the next call must have begun.
    fn next_certain(&self, state: &State) -> (Vec<usize>, Time) {
        let (mut next, mut horizon) = (Vec::new(), Time::MAX);
        for &place in self.certain.iter().filter(|&&place| !state.certain.has(place)) {
            let Operation { began, ended, .. } = self.operations[place];
            if began >= horizon {
                break;
            }
            horizon = ended.map_or(horizon, |ended| ended.min(horizon));
            next.push(place);
        }
        (next, horizon)
    }

    /// The state after one more call, unless that does not fit or leads to nothing new.
    fn take(&mut self, state: &State, place: usize) -> Option<State> {
        let operation @ Operation { claim, ended, .. } = &self.operations[place];
        let (before, unfollowed) = (state.cells, state.unfollowed.after(operation)?);
        let mut state = State { cells: after(before, claim)?, unfollowed, ..state.clone() };
        if ended.is_some() { &mut state.certain } else { &mut state.doubtful }.add(place);
        for (cell, (old, new)) in before.into_iter().zip(state.cells).enumerate() {
            let lost = old.map(|it| it.value).filter(|&it| Some(it) != new.map(|it| it.value));
            let witnesses = lost.and_then(|value| self.witnesses.get(&(cell, value)));
            if witnesses.is_some_and(|it| !it.is_within(state.certain)) {
                return None;
            }
        }
        state.order.push(place as u8);
        self.admit(state)
    }

    /// Takes the reads that fit, and gives the state unless one as good has been reached.
    fn admit(&mut self, mut state: State) -> Option<State> {
        loop {
            let (mut reads, _) = self.next_certain(&state);
            // The first read of a version teaches it to the model, and so is a choice like a write.
            reads.retain(|&place| {
                let claim = &self.operations[place].claim;
                !claim.writes() && after(state.cells, claim) == Some(state.cells)
            });
            if reads.is_empty() {
                break;
            }
            state.unfollowed = Unfollowed::default();
            reads.iter().for_each(|&place| state.certain.add(place));
            state.order.extend(reads.into_iter().map(|place| place as u8));
        }
        let earlier = self.reached.entry((state.certain, state.cells)).or_default();
        let is_as_free = |other| other == state.unfollowed || other == Unfollowed::default();
        if earlier.iter().any(|&(set, other)| set.is_within(state.doubtful) && is_as_free(other)) {
            return None;
        }
        earlier.push((state.doubtful, state.unfollowed));
        Some(state)
    }
}
