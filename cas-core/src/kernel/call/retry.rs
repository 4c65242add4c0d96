//! What follows a setback, as a pure function of how the call has fared.

use std::time::Duration;

use tokio::time::Instant;

use super::line::FAR;
use crate::backend::outage_pause;
use crate::kernel::{Footing, Run, Setback};
use crate::model::{Error, ErrorKind, Key, RetryPolicy};

/// A call with cheap attempts that has been losing for this long takes a turn. Less would shorten the
/// slowest calls, and spend more of a hot key's time on passing it between stores.
pub(super) const PATIENCE: Duration = Duration::from_millis(80);
/// So does one that has lost this often, however quickly.
const MANY_SETBACKS: u32 = 32;
/// After so many losses on keys that its turn did not cover, a call claims all its keys. It then
/// shares its turn with nobody, so a crowd that did so would go one call to a turn.
const MANY_BESIDE_TURN: u32 = 2;
/// An attempt is costly if it runs for longer than this, and for far longer than its commit takes.
const CHEAP_RUN: Duration = Duration::from_millis(1);
/// A run of this length is too dear to lose twice, to anybody.
const DEAR_RUN: Duration = Duration::from_millis(100);
/// A turn is never over sooner, so there is no use in trying again sooner.
const LEAST_PAUSE_WHEN_HELD: Duration = Duration::from_millis(1);

/// How a call has fared so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct History {
    /// Attempts that were overtaken or lost.
    pub setbacks: u32,
    /// Those that another store beat. Only these count against the attempt limit.
    losses: u32,
    /// Losses under a turn, on keys of its own that the turn did not cover.
    losses_beside_turn: u32,
    /// Whether another store's turn has stopped it.
    was_held: bool,
    /// Whether the backend is so far away that a lost commit costs more than waiting in line.
    is_far: bool,
    /// Commits that could not reach the server.
    outages: u32,
    /// The time from its start to its latest setback.
    pub age: Duration,
    pub last_run: Run,
    /// The least work in any run. Stalls only add to it.
    least_work: Option<Duration>,
    longest_commit_wait: Duration,
    had_other_keys: bool,
    /// Whether a group has failed in a way that may be this call's fault.
    is_suspect: bool,
    has_no_limit: bool,
}

/// What a call does before its next attempt.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Next {
    pub pause: Pause,
    pub standing: Standing,
    pub needs: Footing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pause {
    None,
    Outage(Duration),
    /// Until then, or until this store wins the key and so knows its latest state.
    Backoff(Instant),
}

/// What a call takes before an attempt. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    #[default]
    Open,
    /// The locks on its keys, which hold back its own store's calls.
    Queue,
    /// The turn, which holds back other stores, at least on the keys that they are known to write.
    Turn,
    /// The turn on all of them.
    WholeTurn,
    /// A turn that is its own until its commit.
    Lease,
}

/// Why a call makes no further attempt.
#[derive(Debug)]
pub(super) enum Stop {
    Failed(Error),
    LostTooOften(u32),
}

/// `history` includes `setback`. `jitter` is between 0 and 1.
pub(super) fn next(
    policy: &RetryPolicy,
    history: &History,
    setback: &Setback,
    jitter: f32,
) -> Result<Next, Stop> {
    let pause = match *setback {
        Setback::Overtaken | Setback::ChecksFailed { .. } | Setback::FailedTogether(_) => {
            Pause::None
        }
        Setback::Failed(ref error)
            if error.kind() == ErrorKind::Unavailable && !error.is_final() =>
        {
            Pause::Outage(outage_pause(history.outages - 1, jitter))
        }
        Setback::Failed(ref error) => return Err(Stop::Failed(error.clone())),
        Setback::Lost { .. } if history.losses >= policy.max_attempts && !history.has_no_limit => {
            return Err(Stop::LostTooOften(history.losses));
        }
        Setback::Lost { .. } if history.is_queuing(policy) => Pause::None,
        Setback::Lost { held, at, jitter } => {
            let delay = policy.delay(if history.is_costly() { 1 } else { history.losses }, jitter);
            match delay.max(if held { LEAST_PAUSE_WHEN_HELD } else { Duration::ZERO }) {
                Duration::ZERO => Pause::None,
                delay => Pause::Backoff(at + delay),
            }
        }
    };
    let standing = history.standing(policy);
    let needs = match history.setbacks {
        _ if history.is_suspect => Footing::Alone,
        _ if matches!(standing, Standing::Turn | Standing::WholeTurn) => Footing::UnderTurn,
        2.. => Footing::Read,
        _ => Footing::Guessed,
    };
    Ok(Next { pause, standing, needs })
}

impl History {
    #[inline]
    pub fn note_run(&mut self, run: Run, had_other_keys: bool) {
        self.least_work = Some(self.least_work.map_or(run.work(), |least| least.min(run.work())));
        (self.last_run, self.had_other_keys) = (run, had_other_keys);
    }

    /// For an increment, which promises not to conflict even where the loop carries it out.
    pub fn lift_attempt_limit(&mut self) {
        self.has_no_limit = true;
    }

    /// Has the call commit alone from now on.
    pub fn suspect(&mut self) {
        self.is_suspect = true;
    }

    pub fn note_round_trip(&mut self, quickest: Duration) {
        self.is_far = quickest >= FAR;
    }

    pub fn note_commit_wait(&mut self, wait: Duration) {
        self.longest_commit_wait = self.longest_commit_wait.max(wait);
    }

    /// `is_ours` says whether the setback may be down to a key of this call, and not of another in its
    /// group: one that the error names, or that was lost beside a turn.
    pub fn note_setback(&mut self, setback: &Setback, is_ours: bool, had: Standing, age: Duration) {
        self.age = age;
        self.losses_beside_turn +=
            u32::from(is_ours && had >= Standing::Turn && matches!(setback, Setback::Lost { .. }));
        match setback {
            Setback::Overtaken | Setback::ChecksFailed { .. } => self.setbacks += 1,
            Setback::Lost { held, .. } => {
                (self.setbacks, self.losses) = (self.setbacks + 1, self.losses + 1);
                self.was_held |= held;
            }
            Setback::Failed(_) => self.outages += 1,
            Setback::FailedTogether(_) => self.is_suspect |= is_ours || self.had_other_keys,
        }
    }

    /// Whether it goes to the line instead of backing off. A policy with its own backoff never does.
    fn is_queuing(&self, policy: &RetryPolicy) -> bool {
        self.is_far
            && policy.prompt_retries > 0
            && (self.losses >= policy.prompt_retries || self.was_held)
    }

    fn is_costly(&self) -> bool {
        self.least_work > Some(CHEAP_RUN.max(4 * self.longest_commit_wait))
    }

    fn standing(&self, policy: &RetryPolicy) -> Standing {
        let is_last_chance = self.setbacks >= 2 && self.losses + 1 == policy.max_attempts;
        let is_starving =
            self.setbacks >= MANY_SETBACKS || self.setbacks >= 2 && self.age >= PATIENCE;
        let is_dear = self.setbacks > 0 && self.least_work > Some(DEAR_RUN);
        match self.losses {
            _ if is_dear || self.losses_beside_turn >= MANY_BESIDE_TURN => Standing::WholeTurn,
            1.. if is_last_chance => Standing::WholeTurn,
            1.. if is_starving || self.is_costly() || self.is_queuing(policy) => Standing::Turn,
            _ => Standing::Queue,
        }
    }
}

impl Stop {
    pub fn into_error(self, key: &Key) -> Error {
        match self {
            Self::Failed(error) => error,
            Self::LostTooOften(losses) => {
                Error::at(key, ErrorKind::Conflict, format!("lost to other writers {losses} times"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn lost() -> Setback {
        Setback::Lost { held: false, at: Instant::now(), jitter: 0.0 }
    }

    /// What follows the last of `setbacks`, for a call of this age whose runs each take `work`.
    fn after(work: Duration, age: Duration, setbacks: &[Setback]) -> Result<Next, Stop> {
        let mut history = History::default();
        for setback in setbacks {
            history.note_run(Run { length: work, reading: Duration::ZERO }, false);
            history.note_setback(setback, true, Standing::Queue, age);
        }
        next(&RetryPolicy::default().max_attempts(40), &history, setbacks.last().unwrap(), 0.0)
    }

    #[test]
    fn a_call_takes_a_turn_once_it_is_costly_or_starving() {
        let standing = |work, age, setbacks: &[_]| after(work, age, setbacks).unwrap().standing;
        let (quick, overtaken) = (Duration::ZERO, || Setback::Overtaken);
        assert_eq!(standing(quick, 79 * MS, &vec![lost(); 31]), Standing::Queue);
        assert_eq!(standing(quick, MS, &vec![lost(); 32]), Standing::Turn);
        assert_eq!(standing(quick, 80 * MS, &[lost(), overtaken()]), Standing::Turn);
        assert_eq!(standing(5 * MS, 5 * MS, &[lost()]), Standing::Turn);
        assert_eq!(standing(5 * MS, 900 * MS, &vec![overtaken(); 50]), Standing::Queue);
        assert_eq!(standing(300 * MS, 300 * MS, &[overtaken()]), Standing::WholeTurn);
    }

    #[test]
    fn far_from_its_backend_a_call_joins_the_line_instead_of_backing_off() {
        let after_three_losses = |round_trip, policy| {
            let mut history = History::default();
            history.note_round_trip(round_trip);
            (0..3).for_each(|_| history.note_setback(&lost(), true, Standing::Queue, MS));
            let Next { pause, standing, .. } = next(&policy, &history, &lost(), 0.0).unwrap();
            (pause == Pause::None, standing)
        };
        let policy = RetryPolicy::default();
        assert_eq!(after_three_losses(MS, policy), (true, Standing::Turn));
        assert_eq!(after_three_losses(MS / 10, policy), (false, Standing::Queue));
        assert_eq!(after_three_losses(MS, policy.backoff(MS, MS)), (false, Standing::Queue));
    }

    #[test]
    fn only_a_call_that_keeps_losing_its_own_keys_beside_a_turn_claims_them_all() {
        let standing = |losses, is_ours| {
            let mut history = History::default();
            (0..losses)
                .for_each(|_| history.note_setback(&lost(), is_ours, Standing::Turn, PATIENCE));
            history.standing(&RetryPolicy::default())
        };
        assert!(standing(1, true) < Standing::WholeTurn && standing(9, false) == Standing::Turn);
        assert_eq!(standing(2, true), Standing::WholeTurn);
    }

    #[test]
    fn only_losses_to_other_stores_count_against_the_attempt_limit() {
        assert!(matches!(after(MS, MS, &vec![lost(); 40]), Err(Stop::LostTooOften(40))));
        assert!(after(MS, MS, &[vec![Setback::Overtaken; 99], vec![lost()]].concat()).is_ok());
    }

    #[test]
    fn an_outage_is_waited_out_and_any_other_failure_ends_the_call() {
        let failed = |kind| Setback::Failed(Error::new(kind, ""));
        let outage = after(MS, MS, &vec![failed(ErrorKind::Unavailable); 4]).unwrap();
        assert!(matches!(outage.pause, Pause::Outage(it) if (7 * MS..9 * MS).contains(&it)));
        assert!(matches!(
            after(MS, MS, &[failed(ErrorKind::OutcomeUnknown)]),
            Err(Stop::Failed(_))
        ));
    }

    #[test]
    fn a_call_that_may_have_failed_its_group_goes_alone() {
        let together = Setback::FailedTogether(Error::new(ErrorKind::Rejected, ""));
        assert_eq!(after(MS, MS, &[together, lost()]).unwrap().needs, Footing::Alone);
    }
}
