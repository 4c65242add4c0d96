//! One seeded sequence of requests to one backend, and all that it showed.

use std::sync::Arc;
use std::time::Duration;

use cas_core::backend::{
    Backend, Claim, Commit, CommitOutcome, EntryFields, EntryId, Lookup, Mark, Operation, Owner,
    Predicate, Score, Sending, Sought, Span, Step, Streams, TurnAction, TurnId, TurnOutcome,
    TurnRequest, Write,
};
use cas_core::{Key, Record};
use tokio::time::{Instant, sleep};

use super::generator::{FIELDS, Generator, HOUR, MEMBERS};

#[derive(Debug, PartialEq)]
pub enum Observation {
    /// `None` is an error.
    Commit(Option<CommitOutcome>),
    Turn(TurnOutcome),
    Record {
        record: Record,
        expires: bool,
    },
    Values(Vec<Vec<u8>>),
    Entries(Vec<EntryFields>),
    Pending(u64),
}

#[derive(Default)]
pub struct Transcript {
    pub seen: Vec<Observation>,
    /// The kind of each check that was judged, and whether it held.
    pub checks_made: Vec<(String, bool)>,
    /// The kind of each write that was applied.
    pub writes_made: Vec<String>,
}

pub struct Session<'a> {
    backend: &'a dyn Backend,
    generator: Generator,
    transcript: Transcript,
}

fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

impl<'a> Session<'a> {
    /// Its keys have `name` as their hash tag.
    pub fn new(backend: &'a dyn Backend, name: &str, seed: u64) -> Self {
        Self { backend, generator: Generator::new(name, seed), transcript: Transcript::default() }
    }

    pub async fn make_commits(mut self) -> Transcript {
        self.streams().create_group(&self.generator.feed, false).await.unwrap();
        for round in 1..=40 {
            match self.generator.random.u8(..12) {
                0 | 1 => self.edit().await,
                2 => self.take_or_free_a_turn().await,
                3 => self.commit_a_batch().await,
                4 => self.write_to_another_type().await,
                _ => self.commit_anything().await,
            }
            if round % 5 == 0 {
                self.observe_contents().await;
            }
        }
        self.transcript
    }

    pub async fn take_turns(mut self) -> Transcript {
        let mut tickets = [0; 3];
        for _ in 0..12 {
            let (keys, id) = (self.generator.some_records(1), self.generator.turn_id());
            let (caller, random) = (id.get() as usize % 3, &mut self.generator.random);
            // Each id has a wait of its own, hours from the others, and a claim of no length only asks.
            let (length, waited) = (HOUR * random.u32(..4), HOUR * caller as u32);
            let claim = Claim { length, waited, ticket: tickets[caller], wants_records: false };
            let action =
                if random.u8(..3) == 0 { TurnAction::Release } else { TurnAction::Claim(claim) };
            if let TurnOutcome::Refused(refusal) = self.turn(keys, id, action).await {
                tickets[caller] = refusal.ticket;
            }
        }
        self.transcript
    }

    fn streams(&self) -> &'a dyn Streams {
        self.backend.streams().unwrap()
    }

    async fn read(&self, key: &Key) -> Record {
        self.backend.read(std::slice::from_ref(key)).await.remove(0).unwrap()
    }

    async fn turn(&mut self, keys: Vec<Key>, id: TurnId, action: TurnAction) -> TurnOutcome {
        let request = TurnRequest { keys, id, action, sending: Sending::until(deadline()) };
        let outcome = self.backend.turn(&[request]).await.remove(0).unwrap();
        self.transcript.seen.push(Observation::Turn(outcome.clone()));
        outcome
    }

    /// Nobody ever waits, so time plays no part.
    async fn take_or_free_a_turn(&mut self) {
        for caller in 0..3 {
            let id = TurnId::new((1 << 53) - caller).unwrap();
            self.turn(self.generator.records.to_vec(), id, TurnAction::Release).await;
        }
        if self.generator.random.bool() {
            let (key, id) = (self.generator.some_records(1).remove(0), self.generator.turn_id());
            self.turn(vec![key], id, TurnAction::Claim(Claim { length: HOUR, ..Claim::default() }))
                .await;
        }
    }

    async fn edit(&mut self) {
        let key = self.generator.some_records(1).remove(0);
        if !key.is_for_string() && !self.read(&key).await.is_absent() {
            let write = self.generator.edit(key);
            self.send(&[Commit { writes: vec![write], ..Commit::new([], deadline()) }]).await;
        }
    }

    async fn steps(&mut self, least: usize) -> Vec<Step> {
        let mut steps = Vec::new();
        for key in self.generator.some_records(least) {
            let stored = self.read(&key).await;
            steps.push(self.generator.step(key, stored));
        }
        steps
    }

    async fn commit_anything(&mut self) {
        let mut commit = Commit::new(self.steps(0).await, deadline());
        let generator = &mut self.generator;
        let write_count = generator.random.usize(usize::from(commit.steps.is_empty())..6);
        commit.writes.extend((0..write_count).map(|_| generator.write()));
        let check_count = generator.one_of([0, 0, 0, 1, 1, 3]);
        commit.checks.extend((0..check_count).map(|_| generator.check(true)));
        let shared = generator.check(false);
        // A shared check is made without regard to the writes of any one commit.
        if generator.random.u8(..4) == 0 && !matches!(shared.predicate, Predicate::SpanIsEmpty(_)) {
            commit.shared_checks.push(Arc::new(shared));
        }
        self.send(&[commit]).await;
    }

    /// Commits on different records, some of which share a check on a key that none of them writes.
    async fn commit_a_batch(&mut self) {
        let (check, mut commits) = (Arc::new(self.generator.check(false)), Vec::new());
        for step in self.steps(2).await {
            let mut commit = Commit::new([step], deadline());
            if self.generator.random.bool() && !self.generator.records.contains(&check.key) {
                commit.shared_checks.push(Arc::clone(&check));
            }
            commits.push(commit);
        }
        self.send(&commits).await;
    }

    /// The writes before the one that fails must not be applied.
    async fn write_to_another_type(&mut self) {
        let operation = Operation::AddMember { member: b"a".into(), score: Score::Zero };
        let wrong = Write { key: self.generator.feed.stream.clone(), operation };
        let writes = vec![self.generator.edit(self.generator.hash.clone()), wrong];
        self.send(&[Commit { writes, ..Commit::new([], deadline()) }]).await;
    }

    async fn send(&mut self, commits: &[Commit]) {
        for (commit, outcome) in commits.iter().zip(self.backend.commit(commits, 0).await) {
            let mut outcome = outcome.ok();
            match &mut outcome {
                // These records may be from after the commit.
                Some(CommitOutcome::Drifted(records)) => records.clear(),
                Some(CommitOutcome::Failed(failures)) => {
                    for failure in failures {
                        failure.found.sort();
                        let check = commit.all_checks().nth(failure.check).unwrap();
                        self.transcript.checks_made.push((format!("{:?}", check.predicate), false));
                    }
                }
                _ => {}
            }
            if outcome.as_ref().is_some_and(CommitOutcome::is_applied) {
                let Transcript { checks_made, writes_made, .. } = &mut self.transcript;
                checks_made
                    .extend(commit.all_checks().map(|it| (format!("{:?}", it.predicate), true)));
                writes_made.extend(commit.writes.iter().map(|it| format!("{:?}", it.operation)));
            }
            self.transcript.seen.push(Observation::Commit(outcome));
        }
        if commits.iter().any(|commit| !commit.writes.is_empty()) {
            // New entries become pending, and members without a delay become due.
            let given =
                self.streams().fetch(&self.generator.feed, Owner::named("reader"), 100).await;
            self.generator.entries.extend(given.unwrap().iter().map(|entry| entry.id));
            sleep(Duration::from_millis(3)).await;
        }
    }

    async fn observe_contents(&mut self) {
        let Generator { records, hash, ordered, timed, feed, .. } = &self.generator;
        let mut seen = Vec::new();
        for key in records {
            let expires = self.backend.time_to_live(key).await.unwrap().is_some();
            seen.push(Observation::Record { record: self.read(key).await, expires });
        }
        let span = &Span { from: Vec::new(), to: vec![0xff; 2] };
        let mut lookups = vec![
            Lookup { key: ordered, sought: Sought::Members { span, limit: 9, descending: false } },
            Lookup { key: ordered, sought: Sought::Members { span, limit: 2, descending: true } },
            Lookup { key: timed, sought: Sought::Due(0..9) },
            Lookup { key: &feed.schedule, sought: Sought::Due(0..99) },
            Lookup { key: ordered, sought: Sought::Presence },
        ];
        lookups.extend(
            FIELDS.map(|field| Lookup { key: hash, sought: Sought::Field(field.as_bytes()) }),
        );
        lookups.extend(MEMBERS.map(|member| Lookup { key: timed, sought: Sought::Member(member) }));
        for found in self.backend.look_up(&lookups).await {
            let found = found.unwrap();
            // Those of one commit may have one time.
            let mut due = Vec::from_iter(found.due.into_iter().map(|(member, _)| member));
            due.sort();
            seen.push(Observation::Values([found.values, due].concat()));
        }
        let mark = Mark { stream: feed.stream.clone(), after: EntryId::default() };
        let entries = self.streams().entries(&mark, 1000).await.unwrap();
        seen.push(Observation::Entries(entries.into_iter().map(|entry| entry.fields).collect()));
        seen.push(Observation::Pending(self.streams().survey(feed, 0).await.unwrap().pending));
        self.transcript.seen.extend(seen);
    }
}
