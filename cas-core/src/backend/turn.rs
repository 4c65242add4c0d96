use std::fmt;
use std::num::NonZeroU64;
use std::time::Duration;

use super::Sending;
use crate::model::Key;

/// Claims or releases the turn on distinct keys of one slot: on all of them, or on none.
#[derive(Debug)]
pub struct TurnRequest {
    /// There is at least one.
    pub keys: Vec<Key>,
    /// Who asks.
    pub id: TurnId,
    /// What it asks for.
    pub action: TurnAction,
    /// Its deadline.
    pub sending: Sending,
}

/// What a [`TurnRequest`] asks for.
#[derive(Clone, Copy, Debug)]
pub enum TurnAction {
    /// Take the turn, or extend it.
    Claim {
        /// How long the turn lasts.
        length: Duration,
        /// How long the caller has been asking. The longest wait is served first.
        waited: Duration,
    },
    /// Give up the turn, or the wait for it.
    Release,
}

/// How a backend answered a [`TurnRequest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TurnOutcome {
    /// The turn was granted, or released.
    Done,
    /// Another caller holds the turn on one of the keys, or has waited longer for it.
    Refused {
        /// Whether this claim is now the next in line.
        is_next: bool,
        /// Who holds the turn on the first of the keys that are held.
        holder: Option<TurnId>,
    },
}

/// Names one claim to a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TurnId(NonZeroU64);

impl TurnId {
    /// The id with this number, if it is neither 0 nor too large for a double to hold exactly.
    pub fn new(number: u64) -> Option<Self> {
        NonZeroU64::new(number).filter(|number| number.get() <= 1 << 53).map(Self)
    }

    /// An id that depends on the low 52 bits of `bits`.
    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(bits % (1 << 52)))
    }

    /// The id as a number.
    pub fn get(self) -> u64 {
        self.0.get()
    }
}

/// Who may write one key, and who is next. Times are milliseconds on the backend's own clock.
///
/// Its text is the five numbers in order, with spaces between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    pub(super) holder: u64,
    pub(super) held_until: u64,
    pub(super) next: u64,
    pub(super) next_until: u64,
    /// When the next in line began to wait.
    pub(super) next_since: u64,
}

impl Turn {
    /// Reads the text form. Turns affect only progress, so garbled text is a free turn.
    pub fn parse(text: &str) -> Self {
        let numbers: Option<Vec<u64>> = text.split(' ').map(|part| part.parse().ok()).collect();
        match numbers.as_deref() {
            Some(&[holder, held_until, next, next_until, next_since]) => {
                Self { holder, held_until, next, next_until, next_since }
            }
            _ => Self::default(),
        }
    }

    /// The time from which this turn means nothing and can be dropped.
    pub fn lapses_at(&self) -> u64 {
        self.held_until.max(self.next_until)
    }
}

impl fmt::Display for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { holder, held_until, next, next_until, next_since } = self;
        write!(f, "{holder} {held_until} {next} {next_until} {next_since}")
    }
}
