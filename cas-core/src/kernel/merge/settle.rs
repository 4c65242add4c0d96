//! What the backend's answers do to keys, and to the groups that are pending behind them.

use tokio::time::Instant;

use super::group::{Member, Members};
use super::merger::{KeyState, Latest, MAX_BACKLOG};
use super::{KeyId, Merger, Ready, Tick};
use crate::backend::{Action, Commit, CommitOutcome, Step};
use crate::kernel::signal::{Event, Setback};
use crate::model::{ErrorKind, Record, Result};

impl Merger {
    /// Takes the answer to a read that was sent at `sent`.
    pub(in crate::kernel) fn settle_read(&mut self, id: KeyId, read: &Result<Record>, sent: Tick) {
        let key = &mut self.keys[id.0];
        match read {
            // A change was accepted meanwhile. Its commit will show whether it was right.
            Ok(_) if key.pending.is_some() => {}
            Ok(record) => self.install(id, record, sent),
            Err(error) => {
                if let Some(signal) = key.on_answer.take() {
                    self.wakeups.push(signal, Err(Setback::Failed(error.clone())).into(), 0);
                }
            }
        }
        self.end_request(id);
    }

    /// Takes a record that came with the answer to another request, which was sent at `sent`. Says
    /// whether it could be used, which it cannot if the store has heard or asked about the key since.
    pub(in crate::kernel) fn learn(&mut self, id: KeyId, record: &Record, sent: Tick) -> bool {
        let KeyState { latest, doubted, .. } = &self.keys[id.0];
        let is_news = *doubted < sent && latest.as_ref().is_none_or(|it| it.verified < sent);
        let is_usable = is_news && self.is_quiet(id);
        if is_usable {
            self.install(id, record, sent);
        }
        is_usable
    }

    /// Takes the answer to a group's commit that was sent at `sent`, and gives what its callers are
    /// told.
    pub(in crate::kernel) fn settle_commit(
        &mut self,
        commit: &Commit,
        members: &Members,
        outcome: &Result<CommitOutcome>,
        sent: Tick,
    ) -> Result<(), Setback> {
        let mut drift = Vec::new();
        let result = match outcome {
            Ok(CommitOutcome::Committed) => {
                for (member, step) in members.keys.iter().zip(&commit.steps) {
                    self.confirm(member, step, sent);
                }
                Ok(())
            }
            Ok(CommitOutcome::Drifted(records)) => {
                for ((member, step), found) in members.keys.iter().zip(&commit.steps).zip(records) {
                    let bits = drift_of(step, found);
                    // What is known of the key is now wrong in part, so it is only a guess.
                    self.confirm(member, step, if bits == 0 { sent } else { 0 });
                    drift.extend((bits != 0).then_some((member.id, bits)));
                }
                Ok(())
            }
            Ok(CommitOutcome::Conflict(records)) => {
                let guessed_wrong = self.judge_guesses(commit, members, records);
                let setback = if guessed_wrong { Setback::Overtaken } else { lost(false) };
                self.unwind(commit, members, &setback);
                for (member, record) in members.keys.iter().zip(records) {
                    self.install(member.id, record, sent);
                }
                Err(setback)
            }
            Ok(CommitOutcome::Held { .. }) => {
                let setback = lost(true);
                self.unwind(commit, members, &setback);
                Err(setback)
            }
            Ok(CommitOutcome::Failed(failures)) => {
                self.unwind(commit, members, &Setback::Overtaken);
                let checks = members.remedies.of(commit, failures).into();
                Err(Setback::ChecksFailed { checks, was_shared: members.proposals() > 1 })
            }
            Err(error) => {
                self.unwind(commit, members, &Setback::Overtaken);
                if error.kind() != ErrorKind::Unavailable {
                    members.keys.iter().for_each(|member| self.keys[member.id.0].latest = None);
                }
                let is_mixed =
                    members.proposals() > 1 && commit.steps.len() + commit.writes.len() > 1;
                let has_culprit =
                    !error.may_have_written() && error.kind() != ErrorKind::Unavailable;
                Err(match is_mixed && has_culprit && !error.is_final() {
                    true => Setback::FailedTogether(error.clone()),
                    false => Setback::Failed(error.clone()),
                })
            }
        };
        let resends = commit.sending.resends();
        self.tell(members, &Event { result: result.clone(), resends, drift });
        members.keys.iter().for_each(|member| self.end_request(member.id));
        result
    }

    /// Tells a group's callers how it ended.
    pub(super) fn tell(&mut self, members: &Members, event: &Event) {
        for (signal, calls) in &members.signals {
            self.wakeups.push(signal.clone(), event.clone(), *calls);
        }
        self.backlog -= members.bytes;
        if self.backlog < MAX_BACKLOG {
            self.wakeups.give(&mut self.on_room);
        }
    }

    #[inline]
    fn confirm(&mut self, member: &Member, step: &Step, verified: Tick) {
        if let Some(latest) = &mut self.keys[member.id.0].latest {
            if latest.verified == 0 {
                self.recent.count_guess(true);
            }
            (latest.stored, latest.verified) = (member.after, verified);
            latest.is_trusted =
                step.expected.is_of_version_alone() && !matches!(step.action, Action::Delete);
        }
    }

    /// Whether a conflict is down to wrong guesses alone, so that nobody raced with the commit.
    fn judge_guesses(&mut self, commit: &Commit, members: &Members, found: &[Record]) -> bool {
        let (mut wrong_guesses, mut races) = (0, 0);
        for ((member, step), found) in members.keys.iter().zip(&commit.steps).zip(found) {
            let latest = self.keys[member.id.0].latest.as_ref();
            let was_guess = latest.is_some_and(|latest| latest.verified == 0);
            let was_wrong = !step.expected.holds(found);
            if was_guess && !step.expected.record.is_absent() {
                self.recent.count_guess(!was_wrong);
            }
            *if was_guess { &mut wrong_guesses } else { &mut races } += usize::from(was_wrong);
        }
        wrong_guesses > 0 && races == 0
    }

    /// Takes back the changes of a failed group, and those of the groups that were built on them.
    fn unwind(&mut self, commit: &Commit, members: &Members, setback: &Setback) {
        for (member, step) in members.keys.iter().zip(&commit.steps) {
            if let Some((successor, _)) = self.keys[member.id.0].pending {
                self.cancel(successor, setback);
            }
            self.undo(member, step);
        }
    }

    /// Returns a key to the state that it had before a group, which is the last to have changed it.
    pub(super) fn undo(&mut self, member: &Member, step: &Step) {
        if let Some(latest) = &mut self.keys[member.id.0].latest {
            (latest.record, latest.state) = (step.expected.record.clone(), member.before);
        }
    }

    fn install(&mut self, id: KeyId, record: &Record, verified: Tick) {
        let tick = self.tick();
        let latest = &mut self.keys[id.0].latest;
        // An answer that shows nothing new must not overtake the closures that are running.
        let same = latest.as_ref().filter(|latest| latest.record == *record);
        let state = same.map_or(tick, |latest| latest.state);
        *latest = Some(Latest::new(record.clone(), state, verified));
    }

    pub(super) fn end_request(&mut self, id: KeyId) {
        let key = &mut self.keys[id.0];
        key.in_flight = None;
        self.wakeups.give(&mut key.on_answer);
        if let Some((pending, _)) = key.pending {
            let group = self.group_mut(pending);
            group.keys_in_flight -= 1;
            if group.keys_in_flight == 0 {
                self.ready.push(Ready::Commit(pending));
            }
        }
        self.advance(id);
    }
}

fn lost(held: bool) -> Setback {
    Setback::Lost { held, at: Instant::now(), jitter: fastrand::f32() }
}

/// The bits by which versions that were worked out from a step's expected record are off, given the
/// record that was `found`.
fn drift_of(step: &Step, found: &Record) -> u64 {
    let keeps_other_fields = match &step.action {
        Action::Keep | Action::Expire(_) => true,
        Action::Update(update) => !update.replace,
        Action::Delete => false,
    };
    let outside = |record: &Record| record.digest_outside(&step.expected.scope);
    if keeps_other_fields { outside(&step.expected.record) ^ outside(found) } else { 0 }
}
