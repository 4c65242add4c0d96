//! The search against brute force, and on histories in which very many orders are possible.

use cas_core::Version;
use fastrand::Rng;

use super::{Operation, search};
use crate::history::{CELLS, Claim, Step, Time};
use crate::model::{Cells, after};

/// Makes legal histories, by running calls one at a time and widening the time of each.
struct Simulation {
    rng: Rng,
    cells: [Option<(i64, Version)>; CELLS],
    /// How many of the cells are used.
    places: usize,
}

impl Simulation {
    /// Calls take effect 10 ticks apart, and each is under way for up to `reach` on either side.
    fn history(seed: u64, places: usize, calls: Time, reach: Time, doubts: u8) -> Vec<Operation> {
        let mut simulation = Self { rng: Rng::with_seed(seed), cells: [None; CELLS], places };
        (0..calls).map(|call| simulation.operation(10 * call, reach, doubts)).collect()
    }

    /// One write in `doubts` is left in doubt, and half of those never take effect.
    fn operation(&mut self, at: Time, reach: Time, doubts: u8) -> Operation {
        let before = self.cells;
        let mut claim = Claim::default();
        let is_in_doubt = self.rng.u8(..doubts) == 0;
        for _ in 0..if self.rng.u8(..8) == 0 { 2 } else { 1 } {
            let place = self.rng.usize(..self.places);
            let steps = self.steps(place, !is_in_doubt);
            claim.steps.extend(steps.into_iter().map(|step| (place, step)));
        }
        let is_in_doubt = is_in_doubt && claim.writes();
        if is_in_doubt && self.rng.bool() {
            self.cells = before;
        }
        let (began, ended) = (at - self.rng.i64(1..reach), at + self.rng.i64(1..reach));
        // No call begins at the very time that another ends.
        Operation { claim, began: 2 * began, ended: (!is_in_doubt).then_some(2 * ended + 1) }
    }

    fn steps(&mut self, place: usize, is_answered: bool) -> Vec<Step> {
        let (new, old) = (self.rng.i64(0..1 << 40), self.cells[place]);
        let number = old.map_or(0, |(_, version)| version.number());
        let (mut steps, value, number) = match (self.rng.u8(..16), old) {
            (0..8, None) => return vec![Step::Absent],
            (_, None) => (vec![Step::Absent, Step::Write(new)], new, 1),
            (0..5, Some((value, version))) => return vec![Step::Holds(value), Step::At(version)],
            (5, _) => return vec![Step::Present],
            (6, _) => return vec![Step::NotAt(self.version(number))],
            (7, _) => {
                self.cells[place] = None;
                return vec![Step::Delete];
            }
            (8, _) => {
                self.cells[place] = Some((new, self.version(number)));
                return vec![Step::Edit(new)];
            }
            (9, _) => (vec![Step::Write(new)], new, number + 1),
            (10..12, Some((value, _))) => (vec![Step::Add(new)], value + new, number + 1),
            (12, Some((_, version))) => {
                (vec![Step::At(version), Step::Write(new)], new, number + 1)
            }
            (_, Some((value, _))) => (vec![Step::Holds(value), Step::Write(new)], new, number + 1),
        };
        let version = self.version(number);
        self.cells[place] = Some((value, version));
        steps.extend([Step::Holds(value), Step::At(version)].into_iter().filter(|_| is_answered));
        steps
    }

    fn version(&mut self, number: u64) -> Version {
        format!("{number}-{:016x}", self.rng.u64(..)).parse().unwrap()
    }
}

/// Tries every order, with every choice of the calls in doubt.
fn is_legal(cells: Cells, left: &[&Operation]) -> bool {
    let can_go_first = |place: usize| {
        let mut rest = left.to_vec();
        let first = rest.remove(place);
        rest.iter().all(|other| other.ended.is_none_or(|ended| first.began < ended))
            && after(cells, &first.claim).is_some_and(|cells| is_legal(cells, &rest))
    };
    left.iter().all(|it| it.ended.is_none()) || (0..left.len()).any(can_go_first)
}

#[test]
fn the_search_agrees_with_brute_force() {
    let mut legal = 0;
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(!seed);
        let mut history = Simulation::history(seed, rng.usize(1..=CELLS), 8, rng.i64(2..50), 3);
        assert!(search(&history).impasse.is_none(), "seed {seed}");
        let (one, other) = (rng.usize(..history.len()), rng.usize(..history.len()));
        match rng.u8(..4) {
            0 => drop(history.remove(one)),
            1 => history[one].ended = Some(history[one].began + 1),
            2 if !history[other].claim.writes() => {
                history[one].claim = history[other].claim.clone()
            }
            _ => {
                let claim = history[one].claim.clone();
                history[one].claim = std::mem::replace(&mut history[other].claim, claim);
            }
        }
        let expected = is_legal(Cells::default(), &Vec::from_iter(&history));
        assert_eq!(search(&history).impasse.is_none(), expected, "seed {seed}: {history:#?}");
        legal += usize::from(expected);
    }
    assert!((600..2400).contains(&legal), "{legal} of the altered histories are legal");
}

/// As in a failover, about 20 calls are under way at any time, and about ten are left in doubt.
fn crowded_history(seed: u64) -> Vec<Operation> {
    Simulation::history(seed, CELLS, 175, 200, 10)
}

#[test]
fn crowded_histories_that_are_legal_are_soon_accepted() {
    for seed in 0..5 {
        let finding = search(&crowded_history(seed));
        println!("seed {seed}: {} states", finding.states);
        assert!(finding.impasse.is_none() && finding.states < 200_000, "seed {seed}");
    }
}

/// Only the last call is at fault, so every order of the others must be ruled out.
#[test]
fn crowded_histories_that_end_in_a_value_from_nowhere_are_soon_rejected() {
    for seed in 0..5 {
        let mut history = crowded_history(seed);
        let claim = Claim { steps: vec![(0, Step::Holds(-1))], message: None };
        history.push(Operation { claim, began: Time::MAX - 2, ended: Some(Time::MAX - 1) });
        let finding = search(&history);
        println!("seed {seed}: {} states", finding.states);
        let certain = history.iter().filter(|it| it.ended.is_some()).count();
        assert!(finding.impasse.is_some_and(|order| order.len() >= certain - 1), "seed {seed}");
        assert!(finding.states < 200_000, "seed {seed}");
    }
}
