//! What a commit does besides its steps: read under `WATCH`, and written between `MULTI` and `EXEC`.
//!
//! Only guards are watched, since those who write to one stream or sorted set would abort each other.

use std::collections::{BTreeSet, HashMap, HashSet};

use cas_core::Key;
use cas_core::backend::{
    Action, BELL_LIFETIME, Check, Commit, Failure, Guard, Lookup, Operation, Predicate, Score,
    Sought, Step, Ttl, Write,
};
use redis::Pipeline;

use super::series::Series;
use crate::client::entries::first_id;
use crate::client::lookup::{ask, score_in};
use crate::client::resp::{Commands, Reply};
use crate::client::topology::Topology;
use crate::commit::command::command_for;
use crate::commit::time::{millis, millis_left, millis_rounded_up};

/// What `PTTL` says of a key that never expires.
const NO_EXPIRY: i64 = -1;

/// The questions that a commit's checks and writes raise. Each is one command.
pub(super) struct Questions<'a> {
    commit: &'a Commit,
    /// With its number, each check that can be made in the commit's slot.
    checks: Vec<(usize, &'a Check)>,
    /// One write for each key. `EXEC` does not roll back, so a wrong type must be found beforehand.
    samples: Vec<&'a Write>,
    /// The keys whose expiry is a score.
    expiring: Vec<&'a Key>,
    /// Each sorted set that gets members at a given time, with that time.
    times: BTreeSet<(&'a Key, u64)>,
}

/// What the replies to them came to.
pub(super) struct Answers<'a> {
    pub failures: Vec<Failure>,
    /// The milliseconds that each expiring key has to live after the commit's steps.
    lifetimes: HashMap<&'a Key, Option<u64>>,
    /// The last member that each of those sets has at that time, if it has any.
    last_members: HashMap<(&'a Key, u64), Vec<u8>>,
}

impl<'a> Questions<'a> {
    pub fn of(commit: &'a Commit, topology: &Topology) -> Self {
        let slot = topology.slot_of(commit.key());
        let is_made = |(number, check): &(usize, &Check)| {
            *number < commit.checks.len() || topology.slot_of(&check.key) == slot
        };
        let mut sampled = HashSet::new();
        let has_type = |write: &&Write| !matches!(write.operation, Operation::Delete);
        let expiring = |write: &'a Write| match &write.operation {
            Operation::AddMember { score: Score::ExpiryOf(key), .. } => Some(key),
            _ => None,
        };
        let time = |write: &'a Write| match write.operation {
            Operation::AddMember { score: Score::At { millis, .. }, .. } => {
                Some((&write.key, millis))
            }
            _ => None,
        };
        Self {
            commit,
            checks: commit.all_checks().enumerate().filter(is_made).collect(),
            samples: commit
                .writes
                .iter()
                .filter(has_type)
                .filter(|it| sampled.insert(&it.key))
                .collect(),
            expiring: commit.writes.iter().filter_map(expiring).collect(),
            times: commit.writes.iter().filter_map(time).collect(),
        }
    }

    /// The key of each question.
    pub fn keys(&self) -> impl Iterator<Item = &'a Key> {
        let checked = self.checks.iter().map(|(_, check)| &check.key);
        checked
            .chain(self.samples.iter().map(|write| &write.key))
            .chain(self.expiring.iter().copied())
            .chain(self.times.iter().map(|(key, _)| *key))
    }

    pub fn needs_time(&self) -> bool {
        let is_timed = |write: &Write| matches!(&write.operation, Operation::AddMember { score, .. } if !matches!(score, Score::Zero));
        self.commit.writes.iter().any(is_timed)
            || self.commit.steps.iter().any(|step| matches!(step.action.ttl(), Ttl::At(_)))
            || self.checks.iter().any(|(_, check)| matches!(check.predicate, Predicate::IsDue(_)))
    }

    /// A script touches a token whole, so that is watched beside its part.
    pub fn add_guards(&self, watch: &mut Series<'_>) {
        for (_, check) in &self.checks {
            match &check.guard {
                Guard::OwnKey => watch.add(check.key.as_str()),
                Guard::Token { key, part: None } => watch.add(key.as_str()),
                Guard::Token { key, part } => watch.add((key.as_str(), token_part(key, *part))),
                Guard::None => {}
            }
        }
    }

    pub fn ask(&self, commands: &mut Commands) {
        // A span can hold all the members that the commit writes before it holds another.
        let members_needed = self.commit.writes.len() + 1;
        self.checks.iter().for_each(|(_, check)| ask_about(commands, check, members_needed));
        self.samples.iter().for_each(|write| try_type(commands, write));
        self.expiring.iter().for_each(|key| _ = commands.begin("PTTL", 1).text(key.as_str()));
        for (key, time) in &self.times {
            let time = &time.to_string();
            commands.begin("ZRANGE", 8).text(key.as_str()).text(time).text(time);
            commands.text("BYSCORE").text("REV").text("LIMIT").text("0").text("1");
        }
    }

    /// Reads the replies, none of which is an error. `now` is the server's time in milliseconds.
    pub fn answers(&self, replies: &[Reply<'_>], now: u64) -> Answers<'a> {
        let failures = self.commit.failures(|number, check| {
            let place = self.checks.binary_search_by_key(&number, |(number, _)| *number).ok()?;
            failure_of(check, self.commit, replies[place], now)
        });
        let lifetime = |reply: &Reply<'_>| match *reply {
            Reply::Integer(NO_EXPIRY) => None,
            reply => Some(reply.count().unwrap_or(0)),
        };
        let rest = &replies[self.checks.len() + self.samples.len()..];
        let (left, lasts) = rest.split_at(self.expiring.len());
        let last_member = |(time, reply): (&(&'a Key, u64), &Reply<'_>)| {
            Some((*time, reply.list()?.next()?.text()?.to_vec()))
        };
        let last_members = self.times.iter().zip(lasts).filter_map(last_member).collect();
        let left = left.iter().map(lifetime);
        let mut lifetimes: HashMap<_, _> = self.expiring.iter().copied().zip(left).collect();
        for Step { key, expected, action, .. } in &self.commit.steps {
            let Some(left) = lifetimes.get_mut(key) else { continue };
            *left = match (action, action.ttl()) {
                (Action::Delete, _) => Some(0),
                (_, ttl @ (Ttl::Set(_) | Ttl::At(_))) => millis_left(ttl, now),
                (_, Ttl::Remove) => None,
                (Action::Update(_), Ttl::Keep) if expected.record.is_absent() => None,
                (_, Ttl::Keep) => *left,
            };
        }
        Answers { failures, lifetimes, last_members }
    }
}

impl<'a> Answers<'a> {
    /// Adds the writes of `commit`, and touches its tokens.
    pub fn apply(&mut self, pipeline: &mut Pipeline, commit: &'a Commit, now: u64) {
        commit.writes.iter().for_each(|write| self.make(pipeline, write, now));
        for check in &commit.checks {
            if let Guard::Token { key, part } = &check.guard {
                let token = token_part(key, *part);
                pipeline.cmd("SET").arg((&token, "")).cmd("DEL").arg(&token);
            }
        }
    }

    fn make(&mut self, pipeline: &mut Pipeline, write: &'a Write, now: u64) {
        let (key, operation) = (write.key.as_str(), &write.operation);
        match operation {
            Operation::AddMember { member, score: Score::After { delay, bell } } => {
                // The clock is rounded down, and nothing may be early.
                pipeline.cmd("ZADD").arg((key, now + millis_rounded_up(*delay) + 1, member));
                bell.iter().for_each(|bell| ring(pipeline, bell));
            }
            // A commit that comes in between may take the same rank. Neither of the two came first.
            Operation::AddMember { member, score: Score::At { millis, bell } } => {
                let last = self.last_members.entry((&write.key, *millis)).or_default();
                *last = Score::raise(member, Some(last));
                ring(pipeline.cmd("ZADD").arg((key, millis, &*last)), bell);
            }
            Operation::AddMember { member, score: Score::ExpiryOf(other) } => {
                match self.lifetimes[other] {
                    Some(left) => pipeline.cmd("ZADD").arg((key, now + left, member)),
                    None => pipeline.cmd("ZREM").arg((key, member)),
                };
            }
            _ => {
                let (command, arguments) = command_for(operation);
                pipeline.cmd(command).arg(key);
                arguments.iter().for_each(|argument| _ = pipeline.arg(&argument[..]));
            }
        }
    }
}

/// Whether another member is due sooner may change before the `EXEC`, so a bell is always rung.
fn ring(pipeline: &mut Pipeline, bell: &Key) {
    pipeline.cmd("XADD").arg((bell.as_str(), "MAXLEN", 1, "*", "ring", ""));
    pipeline.cmd("PEXPIRE").arg((bell.as_str(), millis(BELL_LIFETIME)));
}

fn token_part(key: &Key, part: Option<u64>) -> String {
    part.map_or_else(|| key.as_str().to_owned(), |part| format!("{}:{part:016x}", key.as_str()))
}

fn ask_about(commands: &mut Commands, Check { key, predicate, .. }: &Check, members_needed: usize) {
    let sought = match predicate {
        Predicate::FieldIs { field, .. } => Sought::Field(field),
        Predicate::HasOnlyFields(_) => Sought::Record,
        Predicate::HasMember(member) | Predicate::IsDue(member) => Sought::Member(member),
        Predicate::SpanIsEmpty(span) => {
            Sought::Members { span, limit: members_needed, descending: false }
        }
        // Kvrocks leaves out the id at the end of a range.
        Predicate::IsPending { group, id } => {
            commands.begin("XPENDING", 5).text(key.as_str()).text(&**group);
            commands.text(id.to_string()).text("+").text("1");
            return;
        }
        Predicate::HasEntry(id) => {
            commands
                .begin("XRANGE", 3)
                .text(key.as_str())
                .text(id.to_string())
                .text(id.to_string());
            return;
        }
        Predicate::NeverExpires => {
            commands.begin("PTTL", 1).text(key.as_str());
            return;
        }
    };
    ask(commands, &Lookup { key, sought });
}

/// What `check` reports if it fails, given the reply to [`ask_about`].
fn failure_of(check: &Check, commit: &Commit, reply: Reply<'_>, now: u64) -> Option<Vec<Vec<u8>>> {
    let unless = |holds: bool| (!holds).then(Vec::new);
    let texts = || reply.list().into_iter().flatten().filter_map(Reply::text);
    match &check.predicate {
        Predicate::FieldIs { value, .. } => (reply.text() != value.as_deref())
            .then(|| reply.text().into_iter().map(Vec::from).collect()),
        Predicate::HasOnlyFields(known) => {
            let others =
                texts().step_by(2).filter(|name| !known.iter().any(|it| it.as_bytes() == *name));
            Some(others.map(Vec::from).collect()).filter(|others: &Vec<_>| !others.is_empty())
        }
        Predicate::HasMember(_) => unless(reply.text().is_some()),
        Predicate::IsDue(_) => {
            unless(reply.text().and_then(score_in).is_some_and(|at| at <= now as f64))
        }
        Predicate::SpanIsEmpty(_) => {
            texts().find(|it| !commit.writes_member(&check.key, it)).map(|it| vec![it.into()])
        }
        Predicate::IsPending { id, .. } | Predicate::HasEntry(id) => {
            unless(first_id(reply) == Some(*id))
        }
        Predicate::NeverExpires => unless(matches!(reply, Reply::Integer(..0))),
    }
}

/// A command that fails if the key of a write has another type. It is one that the ACL of each feature
/// with such a write allows.
fn try_type(commands: &mut Commands, Write { key, operation }: &Write) {
    match operation {
        Operation::SetField { .. } | Operation::RemoveField(_) => {
            ask(commands, &Lookup { key, sought: Sought::Field(b"") });
        }
        Operation::AddMember {
            score: Score::After { bell: Some(_), .. } | Score::At { .. },
            ..
        } => {
            commands.begin("ZCARD", 1).text(key.as_str());
        }
        Operation::AddMember { .. } | Operation::RemoveMember(_) => {
            ask(commands, &Lookup { key, sought: Sought::Member(b"") });
        }
        _ => _ = commands.begin("XLEN", 1).text(key.as_str()),
    }
}
