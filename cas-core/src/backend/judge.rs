//! The rules for commits and turns, for a backend that holds its keys still while it decides.
//!
//! The Redis scripts have the same rules in Lua. A test gives both the same random requests.

use super::index::Findings;
use super::{Commit, CommitOutcome, Step, Turn, TurnAction, TurnId, TurnOutcome, TurnRequest};
use crate::model::Record;

/// How long, in milliseconds, the next in line keeps its place without asking again.
const PLACE_KEPT: u64 = 100;

impl Commit {
    /// Decides this commit. `records`, `findings` and `turns` have an item for each step.
    ///
    /// If the outcome [is applied](CommitOutcome::is_applied), the backend saves `turns`, and applies
    /// the steps and the effects.
    pub fn judge(
        &self,
        records: &[Record],
        findings: &[Findings],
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
        if !found().all(|(step, record)| step.check.holds(record)) {
            return CommitOutcome::Conflict(records.to_vec());
        }
        if let Some((step, objection)) = self.objection(findings) {
            return CommitOutcome::Objected { step, objection };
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
    /// Decides this request. `turns` has an item for each key, and the backend saves them afterwards.
    pub fn judge(&self, turns: &mut [Turn], now: u64) -> TurnOutcome {
        let id = self.id;
        let (length, waited) = match self.action {
            TurnAction::Claim { length, waited } => (length.as_millis(), waited.as_millis()),
            TurnAction::Release => {
                turns.iter_mut().for_each(|turn| turn.release(id));
                return TurnOutcome::Done;
            }
        };
        let since = now.saturating_sub(waited as u64);
        let is_first = |turn: &Turn| turn.would_serve_next(id, since, now);
        // The holder may extend its turn whoever waits. A free turn goes to the longest wait.
        let may_take = |turn: &Turn| turn.holder(now).map_or_else(|| is_first(turn), |it| it == id);
        if turns.iter().all(may_take) {
            for turn in turns {
                (turn.holder, turn.held_until) = (id.get(), now + length as u64);
                turn.leave_line(id);
            }
            return TurnOutcome::Done;
        }
        // A claim that kept its place on some keys while behind on others could deadlock.
        let is_next = turns.iter().all(is_first);
        for turn in turns.iter_mut() {
            if is_next { turn.join_line(id, since, now) } else { turn.leave_line(id) }
        }
        TurnOutcome::Refused { is_next, holder: turns.iter().find_map(|turn| turn.holder(now)) }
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
