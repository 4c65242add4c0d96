//! Holding a history to the promises.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt::{self, Write};
use std::ops::Range;

use cas_core::ErrorKind;

use crate::history::{Call, Ending, History, Kind, Time};
use crate::order::{Operation, search};

/// How many calls to show before the point where a history stops making sense.
const CONTEXT: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    NotLinearizable,
    VersionRepeated,
    OutboxMismatch,
    MissedDeadline,
    UnexpectedError,
}

#[derive(Debug)]
pub struct Violation {
    pub breach: Breach,
    evidence: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.breach, self.evidence)
    }
}

/// What the promises say of a call's claim.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// It was true at some moment during the call.
    Certain,
    /// It came true at some moment after the call began, or never.
    Possible,
    /// It has no bearing on the cells.
    Void,
}

/// Judges the histories of one run.
#[derive(Debug, Default)]
pub struct Judge {
    /// In these, reads and refusals may be stale, and a write that no replica confirmed may be lost.
    pub failovers: Vec<Range<Time>>,
    /// The states that the search visited in the hardest history so far.
    pub most_states: Cell<usize>,
}

impl Judge {
    pub fn violations(&self, history: &History) -> impl Iterator<Item = Violation> {
        let endings = history.calls.iter().filter_map(check_ending);
        let whole =
            [check_versions(history), self.check_outbox(history), self.check_order(history)];
        endings.chain(whole.into_iter().flatten())
    }

    /// Whether `call` overlaps a failover.
    pub fn excuses(&self, call: &Call) -> bool {
        self.failovers.iter().any(|span| call.began < span.end && span.start < call.ended)
    }

    fn standing(&self, call: &Call) -> Standing {
        let (writes, excused) = (call.claim.writes(), self.excuses(call));
        match &call.ending {
            Ending::Answered if writes || !excused => Standing::Certain,
            Ending::Failed(error) if error.kind() == ErrorKind::NotReplicated && !excused => {
                Standing::Certain
            }
            ending if writes && ending.leaves_doubt() => Standing::Possible,
            _ => Standing::Void,
        }
    }

    /// A certain change has one message, a possible one at most one, and nothing else has any.
    fn check_outbox(&self, history: &History) -> Option<Violation> {
        let mismatch = |evidence| Some(Violation { breach: Breach::OutboxMismatch, evidence });
        let mut unclaimed = history.messages.clone();
        for call in &history.calls {
            let Some(message) = call.claim.message else { continue };
            match (self.standing(call), unclaimed.iter().position(|&other| other == message)) {
                (Standing::Certain, None) => return mismatch(format!("no message for {call:?}")),
                (Standing::Certain | Standing::Possible, Some(place)) => {
                    unclaimed.swap_remove(place);
                }
                _ => {}
            }
        }
        let extra = unclaimed.pop()?;
        let author = history.calls.iter().find(|call| call.claim.message == Some(extra));
        mismatch(format!("one message {extra} too many, from {author:?}"))
    }

    /// What `call` asks of an order, unless it certainly took no effect.
    fn operation(&self, call: &Call, history: &History) -> Option<Operation> {
        let ended = match (self.standing(call), call.claim.message) {
            (Standing::Certain, _) => Some(call.ended),
            (Standing::Possible, None) => None,
            // A change and its message are one commit, so the outbox settles the doubt.
            (Standing::Possible, Some(message)) if history.messages.contains(&message) => {
                Some(history.audit.began)
            }
            (Standing::Possible | Standing::Void, _) => return None,
        };
        Some(Operation { claim: call.claim.clone(), began: call.began, ended })
    }

    fn check_order(&self, history: &History) -> Option<Violation> {
        let (calls, operations): (Vec<_>, Vec<_>) = (history.calls.iter())
            .chain([&history.audit])
            .filter_map(|call| Some((call, self.operation(call, history)?)))
            .unzip();
        let finding = search(&operations);
        self.most_states.set(finding.states.max(self.most_states.get()));
        let evidence = impasse(&calls, &finding.impasse?);
        Some(Violation { breach: Breach::NotLinearizable, evidence })
    }
}

/// The end of the longest order that the search found, and the calls that could not follow it.
fn impasse(calls: &[&Call], longest: &[usize]) -> String {
    let mut rest: Vec<_> = (0..calls.len()).filter(|place| !longest.contains(place)).collect();
    rest.sort_by_key(|&place| calls[place].began);
    let mut text = String::new();
    for (title, places) in [
        ("the longest legal order ends with", &longest[longest.len().saturating_sub(CONTEXT)..]),
        ("and these do not all fit after it", &rest[..]),
    ] {
        write!(text, "\n{title}").unwrap();
        places.iter().for_each(|&place| write!(text, "\n  {:?}", calls[place]).unwrap());
    }
    text
}

/// No version stands for two states, not even one that a failover took back.
fn check_versions(history: &History) -> Option<Violation> {
    let mut known = HashMap::new();
    let calls = history.calls.iter().chain([&history.audit]);
    for call in calls.filter(|call| matches!(call.ending, Ending::Answered)) {
        for (version, state) in call.claim.versions() {
            let &mut (first_state, first) = known.entry(version).or_insert((state, call));
            if first_state != state {
                let evidence = format!("{version} in {first:?} and in {call:?}");
                return Some(Violation { breach: Breach::VersionRepeated, evidence });
            }
        }
    }
    None
}

fn check_ending(call: &Call) -> Option<Violation> {
    use ErrorKind::{Conflict, NotReplicated, OutcomeUnknown, Rejected, Timeout, Unavailable};
    let breach = match &call.ending {
        Ending::Answered | Ending::Dropped => return None,
        Ending::Overdue => Breach::MissedDeadline,
        Ending::Failed(error) => match error.kind() {
            Rejected | Timeout | Unavailable => return None,
            NotReplicated | OutcomeUnknown if call.claim.writes() => return None,
            // Its lease ran out.
            Conflict if call.kind == Kind::LockFirst => return None,
            _ => Breach::UnexpectedError,
        },
    };
    Some(Violation { breach, evidence: format!("{call:?}") })
}
