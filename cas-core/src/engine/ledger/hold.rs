//! Which call makes the next change to a head. None of this bears on safety.

use std::time::Duration;

use tokio::time::Instant;

use super::{Ledger, View, Wait};
use crate::engine::head::{Freshness, HeadId, Hold, SharedTurn, Tick, listen};
use crate::store::TurnId;

/// How long other calls stand back for a closure before they run theirs regardless.
const COURTESY: Duration = Duration::from_millis(2);

impl Ledger {
    /// Like [`view`](Self::view), for a closure that will run and propose without yielding. Closures
    /// on one head take turns, because of two that overlap only one could be accepted.
    pub fn view_and_hold(
        &mut self,
        id: HeadId,
        call: Tick,
        freshness: Freshness,
        now: Instant,
    ) -> Result<View, Wait> {
        if let Some(hold) = self.heads[id.0].hold_against(call) {
            return Err(self.wait_for(id, hold));
        }
        let view = self.view(id, call, freshness)?;
        let hold = &mut self.heads[id.0].hold;
        if hold.is_none_or(|hold| hold.call != call) {
            *hold = Some(Hold { call, until: now + COURTESY, firm: false });
        }
        Ok(view)
    }

    /// Keeps every other call from changing `id` before `until`.
    pub fn hold_firmly(&mut self, id: HeadId, call: Tick, until: Instant) -> Result<(), Wait> {
        self.yield_to_firm_hold(id, call)?;
        self.heads[id.0].hold = Some(Hold { call, until, firm: true });
        Ok(())
    }

    pub(super) fn yield_to_firm_hold(&mut self, id: HeadId, call: Tick) -> Result<(), Wait> {
        match self.heads[id.0].hold_against(call) {
            Some(hold) if hold.firm => Err(self.wait_for(id, hold)),
            _ => Ok(()),
        }
    }

    fn wait_for(&mut self, id: HeadId, hold: Hold) -> Wait {
        let signal = listen(&mut self.heads[id.0].on_hold_ended);
        Wait { signal, until: Some(hold.until) }
    }

    pub fn end_hold(&mut self, id: HeadId, call: Tick) {
        let head = &mut self.heads[id.0];
        if head.hold.take_if(|hold| hold.call == call).is_some()
            && let Some(signal) = head.on_hold_ended.take()
        {
            self.events.push((signal, Ok(()).into()));
        }
    }

    /// Commits the groups of `id` under `turn` from now on.
    pub fn share_turn(&mut self, id: HeadId, call: Tick, turn: TurnId, until: Instant) {
        self.heads[id.0].turn = Some(SharedTurn { id: turn, until, keeper: call });
    }

    /// Makes `call` the keeper of the turns on `heads`, if this store has them all until `needed`.
    pub fn inherit_turns(&mut self, heads: &[HeadId], call: Tick, needed: Instant) -> bool {
        let lasts = |id: &HeadId| self.heads[id.0].turn.is_some_and(|turn| turn.until >= needed);
        let inherits = heads.iter().all(lasts);
        for id in heads.iter().filter(|_| inherits) {
            self.heads[id.0].turn.iter_mut().for_each(|turn| turn.keeper = call);
        }
        inherits
    }

    /// Ends the turn on `id` if `call` is its keeper, which must then release it.
    pub fn leave_turn(&mut self, id: HeadId, call: Tick) -> Option<TurnId> {
        self.heads[id.0].turn.take_if(|turn| turn.keeper == call).map(|turn| turn.id)
    }
}
