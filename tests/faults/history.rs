//! What calls claim to have found and done.

use cas_core::{Error, Version};

/// The entities in a round.
pub const CELLS: usize = 3;

/// A moment on a clock that all tasks share, and that ticks whenever it is read.
pub type Time = i64;

/// The ways to reach a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Get,
    Create,
    Put,
    Update,
    Publish,
    NoOp,
    Refusal,
    CompareAndSwap,
    Delete,
    DeleteIf,
    Increment,
    Async,
    LockFirst,
    Transaction,
    /// By an outsider, past the stores.
    Edit,
}

/// One thing that a call found true of a cell, or did to it.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Absent,
    Present,
    Holds(i64),
    AtLeast(i64),
    Below(i64),
    At(Version),
    NotAt(Version),
    Write(i64),
    /// Changes the value and leaves the stored version as it is.
    Edit(i64),
    /// If the cell is absent, the addition that follows starts from this.
    StartFrom(i64),
    Add(i64),
    Delete,
}

/// What must be true at one instant for a call to have taken effect.
///
/// For a call with a closure this is what its last run saw and returned. Every run writes new random
/// values, so an earlier run that was committed as well leaves a value that nothing accounts for.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// Each step with the place of its cell.
    pub steps: Vec<(usize, Step)>,
    pub message: Option<i64>,
}

impl Step {
    fn writes(self) -> bool {
        matches!(self, Self::Write(_) | Self::Edit(_) | Self::Add(_) | Self::Delete)
    }
}

impl Claim {
    pub fn writes(&self) -> bool {
        self.steps.iter().any(|(_, step)| step.writes())
    }

    /// Each value that the call found in a cell before it wrote there, with the cell's place.
    pub fn values_found(&self) -> impl Iterator<Item = (usize, i64)> {
        let mut is_written = [false; CELLS];
        self.steps.iter().filter_map(move |&(place, step)| {
            is_written[place] |= step.writes();
            match step {
                Step::Holds(value) if !is_written[place] => Some((place, value)),
                _ => None,
            }
        })
    }

    /// Each version that the call learned, with its cell's place and value.
    pub fn versions(&self) -> impl Iterator<Item = (Version, (usize, i64))> {
        self.steps.windows(2).filter_map(|pair| match *pair {
            [(place, Step::Holds(value)), (_, Step::At(version))] => {
                Some((version, (place, value)))
            }
            _ => None,
        })
    }
}

/// How a call ended.
#[derive(Clone, Debug)]
pub enum Ending {
    /// With a result, or with a refusal that tells something about a cell.
    Answered,
    Failed(Error),
    /// Its future was dropped on purpose.
    Dropped,
    /// It was still running well after its deadline.
    Overdue,
}

impl Ending {
    /// Whether the caller is left unsure that its change is stored for good.
    pub fn leaves_doubt(&self) -> bool {
        match self {
            Self::Answered => false,
            Self::Failed(error) => error.may_have_written(),
            Self::Dropped | Self::Overdue => true,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub kind: Kind,
    pub store: usize,
    pub began: Time,
    pub ended: Time,
    pub claim: Claim,
    pub ending: Ending,
}

/// All that happened to one set of cells, which no other round touches.
#[derive(Debug)]
pub struct History {
    pub calls: Vec<Call>,
    /// A read of every cell, made after all other calls had ended.
    pub audit: Call,
    /// The round's outbox, as it was both before and after that read.
    pub messages: Vec<i64>,
}
