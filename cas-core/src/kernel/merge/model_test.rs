//! Drives the merge rules with random calls, answers and faults, against a model in which proposals
//! are applied one at a time.

use std::mem;
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tokio::time::Instant;

use super::*;
use crate::backend::{Action, Commit, CommitOutcome, Operation, Turn, Update, Write};
use crate::kernel::signal::{Setback, Signal};
use crate::model::{Error, ErrorKind, Key, Patch, Record, Scope, Ttl, Version};

const KEYS: usize = 3;
const CALLS: usize = 4;
/// The field that attempts depend on, and one that they do not.
const MAPPED: &str = "mapped";
const UNMAPPED: &str = "unmapped";

#[derive(Clone, Copy, Debug)]
enum Move {
    View {
        call: usize,
        key: usize,
        guess: u8,
    },
    /// `writes` has two bits for each key that the call has viewed.
    Propose {
        call: usize,
        writes: u8,
        needs: Footing,
    },
    Leave {
        call: usize,
    },
    Doubt {
        call: usize,
    },
    /// Sends one request that is ready. The backend acts on it at once.
    Send {
        pick: usize,
        fate: Fate,
    },
    /// Delivers the answer to one request that is in flight.
    Answer {
        pick: usize,
    },
    Edit {
        key: usize,
        field: &'static str,
    },
}

#[derive(Clone, Copy, Debug)]
enum Fate {
    Judged,
    Held,
    Fails(ErrorKind),
    ReplyLost,
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let footing = prop::sample::select(&[Footing::Guessed, Footing::Read, Footing::Alone][..]);
    let kinds = [ErrorKind::Unavailable, ErrorKind::Rejected, ErrorKind::OutcomeUnknown];
    let fate = prop_oneof![
        10 => Just(Fate::Judged),
        1 => Just(Fate::Held),
        1 => Just(Fate::ReplyLost),
        2 => prop::sample::select(kinds.to_vec()).prop_map(Fate::Fails),
    ];
    let field = prop::sample::select(&[MAPPED, UNMAPPED][..]);
    let one = prop_oneof![
        8 => (0..CALLS, 0..KEYS, 0..3u8).prop_map(|(call, key, guess)| Move::View { call, key, guess }),
        5 => (0..CALLS, any::<u8>(), footing).prop_map(|(call, writes, needs)| Move::Propose { call, writes, needs }),
        1 => (0..CALLS).prop_map(|call| Move::Leave { call }),
        1 => (0..CALLS).prop_map(|call| Move::Doubt { call }),
        4 => (0..4usize, fate).prop_map(|(pick, fate)| Move::Send { pick, fate }),
        4 => (0..4usize).prop_map(|pick| Move::Answer { pick }),
        1 => (0..KEYS, field).prop_map(|(key, field)| Move::Edit { key, field }),
    ];
    vec(one, 1..200)
}

#[derive(Default)]
struct Caller {
    began: Tick,
    /// For each key, how many states it had had when the call began.
    states_before: [usize; KEYS],
    pins: Vec<(usize, KeyId)>,
    views: Vec<(usize, View)>,
    joined: Option<Joined>,
}

/// A proposal that was accepted.
struct Accepted {
    signal: Signal,
    /// Each key, the record that was seen, and the one that was to be left.
    edits: Vec<(usize, Record, Record)>,
    was_applied: bool,
    was_withdrawn: bool,
}

enum Request {
    Read(KeyId, crate::model::Result<Record>),
    Commit(Box<(Commit, Members)>, crate::model::Result<CommitOutcome>),
}

#[derive(Default)]
struct World {
    merger: Merger,
    /// Every state that each key has had in the backend.
    states: [Vec<Record>; KEYS],
    callers: [Caller; CALLS],
    accepted: Vec<Accepted>,
    in_flight: Vec<(Request, Vec<usize>, Tick)>,
    values: u64,
}

fn name(key: usize) -> Key {
    Key::from(&*key.to_string())
}

fn place(key: &Key) -> usize {
    key.as_str().parse().unwrap()
}

fn with(record: &Record, field: &str, value: u64) -> Record {
    let (mut record, mut patch) = (record.clone(), Patch::default());
    patch.set(field, value.to_string().as_bytes());
    record.apply(&patch);
    record
}

impl World {
    fn stored(&self, key: usize) -> Record {
        self.states[key].last().cloned().unwrap_or_default()
    }

    fn new_value(&mut self) -> u64 {
        self.values += 1;
        self.values
    }

    fn make(&mut self, next: Move) {
        match next {
            Move::View { call, key, guess } => self.view(call, key, guess),
            Move::Propose { call, writes, needs } => self.propose(call, writes, needs),
            Move::Leave { call } => self.leave(call),
            Move::Doubt { call } => {
                self.callers[call].pins.iter().for_each(|&(_, id)| self.merger.doubt(id));
            }
            Move::Send { pick, fate } => self.send(pick, fate),
            Move::Answer { pick } => self.answer(pick),
            Move::Edit { key, field } => {
                let edited = with(&self.stored(key), field, self.new_value());
                self.states[key].push(edited);
            }
        }
        drop(mem::take(&mut self.merger.wakeups));
    }

    fn view(&mut self, call: usize, key: usize, guess: u8) {
        if self.callers[call].joined.as_ref().is_some_and(|it| it.signal.initialized()) {
            self.leave(call);
        }
        let caller = &mut self.callers[call];
        if caller.joined.is_some() || caller.views.iter().any(|(viewed, _)| *viewed == key) {
            return;
        }
        if caller.began == 0 {
            caller.began = self.merger.tick();
            caller.states_before = self.states.each_ref().map(Vec::len);
        }
        let guess = [Guess::Nothing, Guess::Recent, Guess::Absent][usize::from(guess)];
        let (id, _) = self.merger.pin(&name(key), 0, guess);
        caller.pins.push((key, id));
        let Ok(view) = self.merger.view(id, caller.began, Need::Latest) else { return };
        let since_the_call = &self.states[key][caller.states_before[key] - 1..];
        assert!(
            !view.is_confirmed(false) || since_the_call.contains(&view.record),
            "confirmed, but not real"
        );
        caller.views.push((key, view));
    }

    fn propose(&mut self, call: usize, writes: u8, needs: Footing) {
        if self.callers[call].joined.is_some() || self.callers[call].views.is_empty() {
            return;
        }
        let (mut proposal, mut edits) = (Proposal { needs, ..Proposal::default() }, Vec::new());
        for (key, view) in mem::take(&mut self.callers[call].views) {
            let mut edit = Edit::of(&view, Scope::of([MAPPED]));
            let record = with(&view.record, MAPPED, self.new_value());
            let record = record.written(&Patch::default(), Version::new(self.new_value(), 0));
            let action = match writes >> (2 * key) & 3 {
                0 => Action::Keep,
                1 => Action::Delete,
                _ => Action::Update(Update { record, replace: false, ttl: Ttl::Keep }),
            };
            edit.then(action, None, None);
            edits.push((
                key,
                view.record.clone(),
                edit.action.result().unwrap_or(&view.record).clone(),
            ));
            proposal.edits.push(edit);
        }
        // The write names the proposal, so that a commit shows which ones it carries.
        let operation = Operation::RemoveField(self.accepted.len().to_string().into_bytes());
        proposal
            .extras
            .get_or_insert_default()
            .writes
            .push(Write { key: "other".into(), operation });
        if let Ok(joined) = self.merger.propose(&mut proposal, false, 0, Instant::now()) {
            assert!(needs != Footing::Alone || !joined.merged);
            let signal = Arc::clone(&joined.signal);
            self.accepted.push(Accepted {
                signal,
                edits,
                was_applied: false,
                was_withdrawn: false,
            });
            self.callers[call].joined = Some(joined);
        }
    }

    fn leave(&mut self, call: usize) {
        let caller = mem::take(&mut self.callers[call]);
        if let Some(joined) = caller.joined.filter(|joined| self.merger.withdraw(joined)) {
            let theirs =
                self.accepted.iter_mut().filter(|it| Arc::ptr_eq(&it.signal, &joined.signal));
            theirs.for_each(|it| it.was_withdrawn = true);
        }
        caller.pins.iter().for_each(|&(_, id)| self.merger.unpin(id));
    }

    fn send(&mut self, pick: usize, fate: Fate) {
        let Some(pick) = pick.checked_rem(self.merger.ready.len()) else { return };
        let (request, keys) = match self.merger.ready.remove(pick) {
            Ready::Read(id) if self.merger.keep_read(id) => {
                let key = place(self.merger.name(id).0);
                let read = match fate {
                    Fate::Fails(kind) => Err(Error::new(kind, "")),
                    _ => Ok(self.stored(key)),
                };
                (Request::Read(id, read), vec![key])
            }
            Ready::Commit(id) if let Some(group) = self.merger.take_group(id) => {
                let keys = group.0.steps.iter().map(|step| place(&step.key)).collect();
                let outcome = self.commit(&group.0, fate);
                (Request::Commit(Box::new(group), outcome), keys)
            }
            _ => return,
        };
        let mut others = self.in_flight.iter().flat_map(|(_, keys, _)| keys);
        assert!(!others.any(|key| keys.contains(key)), "two requests about one key are in flight");
        self.in_flight.push((request, keys, self.merger.tick()));
    }

    fn commit(&mut self, commit: &Commit, fate: Fate) -> crate::model::Result<CommitOutcome> {
        let found: Vec<_> = commit.steps.iter().map(|step| self.stored(place(&step.key))).collect();
        let outcome = match fate {
            Fate::Held => return Ok(CommitOutcome::Held { step: 0 }),
            Fate::Fails(kind) => return Err(Error::new(kind, "")),
            _ => commit.judge(&found, Vec::new(), &mut vec![Turn::default(); found.len()], 0),
        };
        if outcome.is_applied() {
            let one_by_one = self.apply_one_by_one(commit);
            for (step, found) in commit.steps.iter().zip(found) {
                let key = place(&step.key);
                self.states[key].push(step.apply_to(&found));
                assert_eq!(
                    self.stored(key),
                    one_by_one[key],
                    "the group differs from its proposals"
                );
            }
        }
        match fate {
            Fate::ReplyLost => Err(Error::new(ErrorKind::OutcomeUnknown, "")),
            _ => Ok(outcome),
        }
    }

    /// What is stored after the proposals of `commit`, each of which must find what it saw.
    fn apply_one_by_one(&mut self, commit: &Commit) -> [Record; KEYS] {
        let number = |write: &Write| match &write.operation {
            Operation::RemoveField(name) => str::from_utf8(name).unwrap().parse().unwrap(),
            other => unreachable!("{other:?}"),
        };
        let mut numbers: Vec<usize> = commit.writes.iter().map(number).collect();
        numbers.sort_unstable();
        let mut records = std::array::from_fn(|key| self.stored(key));
        for number in numbers {
            let proposal = &mut self.accepted[number];
            assert!(!mem::replace(&mut proposal.was_applied, true), "applied twice");
            for (key, seen, left) in &proposal.edits {
                let record = &mut records[*key];
                assert!(seen.agrees_with(record, &Scope::of([MAPPED])), "it saw another state");
                let unmapped = record.get(UNMAPPED).map(|it| str::from_utf8(it).unwrap().parse());
                if left.is_absent() || left != seen {
                    *record = match unmapped.filter(|_| !left.is_absent()) {
                        Some(value) => with(left, UNMAPPED, value.unwrap()),
                        None => left.clone(),
                    };
                }
            }
        }
        records
    }

    fn answer(&mut self, pick: usize) {
        let Some(pick) = pick.checked_rem(self.in_flight.len()) else { return };
        match self.in_flight.remove(pick) {
            (Request::Read(id, read), _, sent) => self.merger.settle_read(id, &read, sent),
            (Request::Commit(group, outcome), _, sent) => {
                drop(self.merger.settle_commit(&group.0, &group.1, &outcome, sent));
            }
        }
    }

    /// Answers everything, and checks that each caller was told the truth and that nothing is left.
    fn finish(mut self) {
        while !self.merger.ready.is_empty() || !self.in_flight.is_empty() {
            self.make(Move::Send { pick: 0, fate: Fate::Judged });
            self.make(Move::Answer { pick: 0 });
        }
        for proposal in &self.accepted {
            match &proposal.signal.get().expect("a caller was never told").result {
                Ok(()) => assert!(proposal.was_applied, "a success was not applied"),
                Err(Setback::Failed(error)) if error.may_have_written() => {}
                Err(_) => assert!(!proposal.was_applied, "a setback was applied"),
            }
            assert!(!proposal.was_withdrawn || !proposal.was_applied, "withdrawn, but applied");
        }
        (0..CALLS).for_each(|call| self.leave(call));
        let Merger { ids, keys, groups, backlog, .. } = &self.merger;
        assert_eq!((ids.len(), keys.len(), groups.len(), *backlog), (0, 0, 0, 0));
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 1500,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn merged_proposals_act_as_if_each_were_committed_by_itself(moves in moves()) {
        let states = std::array::from_fn(|_| vec![Record::default()]);
        let mut world = World { merger: Merger::new(1 << 20), states, ..World::default() };
        moves.into_iter().for_each(|next| world.make(next));
        world.finish();
    }
}
