//! The sequential specification that histories are held to.

use cas_core::Version;

use crate::history::{CELLS, Claim, Step};

/// A round's cells, changed by one call at a time.
pub type Cells = [Option<Cell>; CELLS];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cell {
    pub value: i64,
    number: u64,
    /// Its random part is unknown from a write until some call reports it.
    version: Option<Version>,
    /// What it went by before an outsider's edit, which has the same number.
    stale: Option<Version>,
}

/// The cells after a call that makes `claim`, if that can be true of them.
pub fn after(mut cells: Cells, claim: &Claim) -> Option<Cells> {
    claim.steps.iter().all(|&(place, step)| take(step, &mut cells[place])).then_some(cells)
}

/// Takes `step`, and says whether that was possible.
fn take(step: Step, cell: &mut Option<Cell>) -> bool {
    let number = cell.map_or(0, |cell| cell.number) + 1;
    let written = |value| Some(Cell { value, number, version: None, stale: None });
    *cell = match (step, *cell) {
        (Step::Write(value), _) => written(value),
        (Step::Edit(value), Some(old)) => {
            Some(Cell { value, version: None, stale: old.version.or(old.stale), ..old })
        }
        (Step::Add(amount), Some(old)) => written(old.value + amount),
        (Step::StartFrom(value), None) => written(value).map(|new| Cell { number: 0, ..new }),
        (Step::Delete, Some(_)) => None,
        (Step::At(version), Some(old @ Cell { version: None, .. }))
            if old.number == version.number() && old.stale != Some(version) =>
        {
            Some(Cell { version: Some(version), ..old })
        }
        (fact, cell) => return holds(fact, cell),
    };
    true
}

fn holds(fact: Step, cell: Option<Cell>) -> bool {
    let Some(cell) = cell else { return matches!(fact, Step::Absent | Step::NotAt(_)) };
    match fact {
        Step::Present | Step::StartFrom(_) => true,
        Step::Holds(value) => cell.value == value,
        Step::AtLeast(bound) => cell.value >= bound,
        Step::Below(bound) => cell.value < bound,
        Step::At(version) => cell.version == Some(version),
        Step::NotAt(version) => cell.version != Some(version),
        Step::Absent | Step::Write(_) | Step::Edit(_) | Step::Add(_) | Step::Delete => false,
    }
}
