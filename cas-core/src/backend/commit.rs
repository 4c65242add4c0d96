use smallvec::SmallVec;
use tokio::time::Instant;

use super::index::Objection;
use super::{Effect, Sending, Step};
use crate::model::{Key, Record};

/// Checked steps on distinct keys of one slot, and effects, applied all or nothing.
#[derive(Debug)]
pub struct Commit {
    /// One for each key.
    pub steps: SmallVec<[Step; 1]>,
    /// In the order in which they are applied.
    pub effects: Vec<Effect>,
    /// Its deadline and its resends.
    pub sending: Sending,
}

/// How a backend answered a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CommitOutcome {
    /// Every key held what was expected, as far as its check looks, and the commit was applied.
    Committed,
    /// The commit was applied, but fields outside a check's scope were not as expected. These are
    /// the records, one for each step, from just before the commit or from any time since.
    Drifted(Vec<Record>),
    /// A check failed. These are the current records, one for each step.
    Conflict(Vec<Record>),
    /// Another caller holds the turn on a key that the commit would write.
    Held {
        /// The place of that key's step.
        step: usize,
    },
    /// Every check held, but the indexes do not allow a step.
    Objected {
        /// The place of that step.
        step: usize,
        /// Why not.
        objection: Objection,
    },
}

impl Commit {
    /// A commit without effects. It needs a step or an effect before it is sent.
    pub fn new(steps: impl IntoIterator<Item = Step>, deadline: Instant) -> Self {
        let steps = steps.into_iter().collect();
        Self { steps, effects: Vec::new(), sending: Sending::until(deadline) }
    }

    /// The keys of the steps, then those of the effects.
    pub fn keys(&self) -> impl Iterator<Item = &Key> + Clone {
        self.steps.iter().map(|step| &step.key).chain(self.effects.iter().map(Effect::key))
    }

    /// The key that stands for this commit in routing and in errors.
    pub fn key(&self) -> &Key {
        self.keys().next().expect("a commit has a step or an effect")
    }

    /// Whether this commit changes records, indexes or streams, as opposed to only checking records.
    #[inline]
    pub fn writes(&self) -> bool {
        !self.effects.is_empty() || self.steps.iter().any(Step::writes)
    }
}

impl CommitOutcome {
    /// Whether the commit was applied.
    pub fn is_applied(&self) -> bool {
        match self {
            Self::Committed | Self::Drifted(_) => true,
            Self::Conflict(_) | Self::Held { .. } | Self::Objected { .. } => false,
        }
    }
}
