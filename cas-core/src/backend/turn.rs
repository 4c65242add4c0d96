use std::fmt;
use std::num::NonZeroU64;
use std::time::Duration;

use super::Sending;
use crate::model::{Key, Record};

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
    Claim(Claim),
    /// Give up the turn, or the wait for it.
    Release,
}

/// A request to take a turn.
#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    /// How long the turn lasts.
    pub length: Duration,
    /// How long the caller has been asking. The longest wait is served first.
    pub waited: Duration,
    /// The ticket that an earlier refusal gave the caller, or 0.
    pub ticket: u64,
    /// Whether the caller would like the records along with the turn.
    pub wants_records: bool,
}

/// How a backend answered a [`TurnRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TurnOutcome {
    /// The turn is the caller's.
    Granted {
        /// About how many callers wait for it.
        behind: u64,
        /// The record under each key since the grant. A backend may leave them all out.
        records: Vec<Record>,
    },
    /// Another caller holds the turn on one of the keys, or has waited longer for it.
    Refused(Refusal),
    /// The caller no longer has the turn, or waits for it.
    Released,
}

/// Where a claim stands that was refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Refusal {
    /// Whether it is the next to be served.
    pub is_next: bool,
    /// Who holds the turn on the first of the keys that are held.
    pub holder: Option<TurnId>,
    /// Its ticket in the [`Line`] of its first key.
    pub ticket: u64,
    /// About how many callers are before it.
    pub ahead: u64,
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

/// Counts the callers that wait for one key, so that each knows how long it can sleep.
///
/// A caller takes a ticket when it is first refused. Tickets decide nothing, so a caller that dies or
/// oversleeps holds up nobody: the turn goes to the longest wait among those that ask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Line {
    /// The latest ticket that was given out.
    pub(super) issued: u64,
    /// About how many tickets have had the turn, or have left.
    pub(super) served: u64,
    pub(super) kept_until: u64,
}

impl Line {
    /// The name under which the line of `key` is stored among the turns.
    pub fn name(key: &Key) -> Key {
        Key::from(&*format!("_cas:line:{key}"))
    }
}

/// A line is stored in the form of a turn, so that whoever clears away old turns clears it away too.
impl From<Line> for Turn {
    fn from(Line { issued, served, kept_until }: Line) -> Self {
        Self { holder: served, held_until: kept_until, next: issued, ..Self::default() }
    }
}

impl From<Turn> for Line {
    fn from(turn: Turn) -> Self {
        Self { issued: turn.next, served: turn.holder, kept_until: turn.held_until }
    }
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
