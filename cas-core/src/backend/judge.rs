//! The rules for commits and turns, for a backend that holds its keys still while it decides.
//!
//! The Redis scripts have the same rules in Lua. A test gives both the same random requests.

use super::Failure;
use super::{Claim, Commit, CommitOutcome, Line, Refusal, Step, Turn};
use super::{TurnAction, TurnId, TurnOutcome, TurnRequest};
use crate::model::{Key, Record};

/// How long, in milliseconds, the next in line keeps its place without asking again.
const PLACE_KEPT: u64 = 100;
/// How long, in milliseconds, a line is kept after it last moved.
const LINE_KEPT: u64 = 2000;
/// A line moves on by up to so many tickets for each turn, or by more if it is far behind.
const LEAST_STEP: u64 = 4;

impl Commit {
    /// Decides this commit. `records` and `turns` have an item for each step, and `failures` are those
    /// of its checks.
    ///
    /// If the outcome [is applied](CommitOutcome::is_applied), the backend saves `turns`, and applies
    /// the steps and the writes.
    pub fn judge(
        &self,
        records: &[Record],
        failures: Vec<Failure>,
        turns: &mut [Turn],
        now: u64,
    ) -> CommitOutcome {
        let is_held = |(step, turn): (&Step, &Turn)| {
            step.action.writes() && turn.is_held_against(step.turn, now)
        };
        if let Some(step) = self.steps.iter().zip(&*turns).position(is_held) {
            return CommitOutcome::Held { step };
        }
        let found = || self.steps.iter().zip(records);
        if !found().all(|(step, record)| step.expected.holds(record)) {
            return CommitOutcome::Conflict(records.to_vec());
        }
        if !failures.is_empty() {
            return CommitOutcome::Failed(failures);
        }
        for (step, turn) in self.steps.iter().zip(turns) {
            if let Some(id) = step.turn.filter(|_| step.ends_turn) {
                turn.release(id);
            }
        }
        match found().any(|(step, record)| step.has_drifted(record)) {
            true => CommitOutcome::Drifted(records.to_vec()),
            false => CommitOutcome::Committed,
        }
    }
}

impl TurnRequest {
    /// The names of what decides this request: the turn of each key, and then the first key's line.
    pub fn names(&self) -> Vec<Key> {
        self.keys.iter().cloned().chain([Line::name(&self.keys[0])]).collect()
    }

    /// Decides this request. `stored` has an item for each of its [names](Self::names), and the backend
    /// saves them afterwards. A grant comes without records.
    pub fn judge(&self, stored: &mut [Turn], now: u64) -> TurnOutcome {
        let (stored_line, turns) = stored.split_last_mut().expect("a request has a line");
        let TurnAction::Claim(claim) = self.action else {
            turns.iter_mut().for_each(|turn| turn.release(self.id));
            return TurnOutcome::Released;
        };
        let mut line =
            if stored_line.lapses_at() > now { (*stored_line).into() } else { Line::default() };
        let outcome = claim.judge(self.id, turns, &mut line, now);
        *stored_line = line.into();
        outcome
    }
}

impl Claim {
    fn judge(&self, id: TurnId, turns: &mut [Turn], line: &mut Line, now: u64) -> TurnOutcome {
        let since = now.saturating_sub(self.waited.as_millis() as u64);
        let is_first = |turn: &Turn| turn.would_serve_next(id, since, now);
        // The holder may extend its turn whoever waits. A free turn goes to the longest wait.
        let may_take = |turn: &Turn| turn.holder(now).map_or_else(|| is_first(turn), |it| it == id);
        if turns.iter().all(may_take) {
            for turn in turns {
                (turn.holder, turn.held_until) = (id.get(), now + self.length.as_millis() as u64);
                turn.leave_line(id);
            }
            return TurnOutcome::Granted {
                behind: line.serve(self.ticket, now),
                records: Vec::new(),
            };
        }
        // A claim that kept its place on some keys while behind on others could deadlock.
        let is_next = turns.iter().all(is_first);
        for turn in turns.iter_mut() {
            if is_next { turn.join_line(id, since, now) } else { turn.leave_line(id) }
        }
        let (holder, ticket) =
            (turns.iter().find_map(|it| it.holder(now)), line.join(self.ticket, now));
        let ahead = ticket.saturating_sub(line.served + 1);
        TurnOutcome::Refused(Refusal { is_next, holder, ticket, ahead })
    }
}

impl Line {
    /// The ticket of a caller that has `ticket` so far. One from a line that has lapsed is replaced.
    fn join(&mut self, ticket: u64, now: u64) -> u64 {
        if (1..=self.issued).contains(&ticket) {
            return ticket;
        }
        (self.issued, self.kept_until) = (self.issued + 1, now + LINE_KEPT);
        self.issued
    }

    /// Notes that `ticket` has the turn, and says how many later ones there are.
    fn serve(&mut self, ticket: u64, now: u64) -> u64 {
        if (self.served + 1..=self.issued).contains(&ticket) {
            // A ticket from far back can find the turn free by chance. If the line followed it, all those
            // before it would think that they are next. Smaller steps still pass those who have left.
            let gap = ticket - self.served;
            self.served += gap.min(LEAST_STEP.max(gap / 16));
            self.kept_until = if self.served < self.issued { now + LINE_KEPT } else { 0 };
        }
        self.issued.saturating_sub(self.served)
    }
}

impl Turn {
    fn holder(&self, now: u64) -> Option<TurnId> {
        TurnId::new(self.holder).filter(|_| self.held_until > now)
    }

    fn is_held_against(&self, id: Option<TurnId>, now: u64) -> bool {
        self.holder(now).is_some_and(|holder| Some(holder) != id)
    }

    /// Whether nobody else is in line who began to wait before `since`.
    fn would_serve_next(&self, id: TurnId, since: u64, now: u64) -> bool {
        self.next_until <= now || self.next == id.get() || since < self.next_since
    }

    /// Leaves a place that is still good as it is, which spares the backend a write.
    fn join_line(&mut self, id: TurnId, since: u64, now: u64) {
        if self.next != id.get() || self.next_until < now + PLACE_KEPT / 2 {
            (self.next, self.next_until, self.next_since) = (id.get(), now + PLACE_KEPT, since);
        }
    }

    fn leave_line(&mut self, id: TurnId) {
        if self.next == id.get() {
            self.next_until = 0;
        }
    }

    fn release(&mut self, id: TurnId) {
        if self.holder == id.get() {
            self.held_until = 0;
        }
        self.leave_line(id);
    }
}
