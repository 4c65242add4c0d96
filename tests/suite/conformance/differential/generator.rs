//! Random steps, checks and writes on a few keys, with few enough values that they often meet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cas_core::backend::{
    Action, Check, EntryId, Expected, Feed, Guard, Operation, Predicate, Scope, Score, Span, Step,
    Ttl, TurnId, Update, Write, unix_millis,
};
use cas_core::{Key, Record};
use fastrand::Rng;

pub const HOUR: Duration = Duration::from_secs(3600);
pub const FIELDS: [&str; 4] = ["a", "b", "other", ""];
/// The fields that a step compares, unless it compares all.
const MAPPED: [&str; 2] = ["a", "b"];
pub const MEMBERS: [&[u8]; 4] = [b"a", b"a\0", b"b", b"\xff"];

pub struct Generator {
    pub random: Rng,
    /// Three hashes and two strings.
    pub records: [Key; 5],
    /// A hash that is no record.
    pub hash: Key,
    /// A sorted set in the order of its members.
    pub ordered: Key,
    /// A sorted set whose scores are times.
    pub timed: Key,
    pub feed: Feed,
    token: Key,
    /// A time that no test reaches, in milliseconds.
    later: u64,
    /// The entries that the stream has ever had.
    pub entries: Vec<EntryId>,
}

impl Generator {
    pub fn new(name: &str, seed: u64) -> Self {
        let key = |part: &str| Key::from(&*format!("{{{name}}}:{part}"));
        let feed = Feed {
            stream: key("stream"),
            group: "group".into(),
            schedule: key("schedule"),
            bell: key("bell"),
            own_streams: ["dead", "replays"].map(key),
            joins: key("joins"),
        };
        Self {
            random: Rng::with_seed(seed),
            records: [key("0"), key("1"), key("2"), key("3").for_string(), key("4").for_string()],
            hash: key("hash"),
            ordered: key("ordered"),
            timed: key("timed"),
            feed,
            token: key("token"),
            later: unix_millis(SystemTime::now() + HOUR),
            entries: Vec::new(),
        }
    }

    pub fn one_of<T>(
        &mut self,
        choices: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    ) -> T {
        self.random.choice(choices).expect("there is a choice")
    }

    pub fn some_records(&mut self, least: usize) -> Vec<Key> {
        let mut keys = self.records.to_vec();
        self.random.shuffle(&mut keys);
        keys.truncate(self.random.usize(least..=3));
        keys
    }

    pub fn turn_id(&mut self) -> TurnId {
        TurnId::new((1 << 53) - self.random.u64(..3)).unwrap()
    }

    /// Some are large enough for a backend to compare them in another way.
    fn value(&mut self) -> Vec<u8> {
        self.one_of(["", "0", "1", "1\0"]).repeat(self.one_of([1, 1, 1, 50_000])).into()
    }

    fn version(&mut self) -> String {
        format!("{}-{:016x}", self.random.u8(1..9), self.random.u64(..))
    }

    /// `record` with one of `names` set or removed, and with `version` if one is given.
    fn changed(&mut self, record: &Record, names: &[&str], version: Option<String>) -> Record {
        let version = version.or(record.version().map(|it| it.to_string()));
        let (name, value) = (self.one_of(names).as_bytes(), self.value());
        let mut fields = BTreeMap::from_iter(record.fields());
        fields.extend(version.iter().map(|it| (Record::VERSION_FIELD.as_bytes(), it.as_bytes())));
        match self.random.u8(..4) {
            0 => fields.remove(name),
            _ => fields.insert(name, &value),
        };
        Record::from_iter(fields)
    }

    pub fn step(&mut self, key: Key, stored: Record) -> Step {
        let version = Some(self.version());
        let record = match self.random.u8(..16) {
            0 => Record::default(),
            roll if key.is_for_string() && roll < 3 => Record::string(self.value()),
            _ if key.is_for_string() => stored,
            1 => self.changed(&stored, &FIELDS, version),
            2..5 => self.changed(&stored, &FIELDS, None),
            _ => stored,
        };
        let (ttl, replace) = (
            self.one_of([Ttl::Keep, Ttl::Keep, Ttl::Remove, Ttl::Set(HOUR), Ttl::At(self.later)]),
            self.random.u8(..6) == 0,
        );
        let action = match self.random.u8(..8) {
            0 => Action::Keep,
            1 => Action::Delete,
            2 if !record.is_absent() && ttl != Ttl::Keep => Action::Expire(ttl),
            _ if key.is_for_string() => {
                Action::Update(Update { record: Record::string(self.value()), replace, ttl })
            }
            _ => {
                let (base, version) =
                    (if replace { Record::default() } else { record.clone() }, self.version());
                Action::Update(Update {
                    record: self.changed(&base, &MAPPED, Some(version)),
                    replace,
                    ttl,
                })
            }
        };
        let scope = if self.random.u8(..4) == 0 { Scope::WHOLE } else { Scope::of(MAPPED) };
        let expected = Expected { record, scope: scope.trusting(self.random.u8(..4) == 0) };
        let turn = Some(self.turn_id()).filter(|_| self.random.bool());
        Step { turn, ends_turn: self.random.bool(), ..Step::new(key, expected, action) }
    }

    /// What another client's `HSET` does.
    pub fn edit(&mut self, key: Key) -> Write {
        let (field, value) = (self.one_of(FIELDS).into(), self.value());
        Write { key, operation: Operation::SetField { field, value } }
    }

    fn entry(&mut self) -> EntryId {
        let recent = self.entries.iter().rev().take(3).copied();
        self.one_of(Vec::from_iter(recent.chain([EntryId { millis: 0, sequence: u64::MAX >> 1 }])))
    }

    /// Without `may_have_token`, it is fit to be shared.
    pub fn check(&mut self, may_have_token: bool) -> Check {
        let (member, record) = (self.one_of(MEMBERS).to_vec(), self.one_of(self.records.clone()));
        let hashed = self.one_of(self.records[..3].to_vec());
        let (stream, group) = (self.feed.stream.clone(), self.feed.group.clone());
        let (key, predicate) = match self.random.u8(..8) {
            0 => {
                let (field, value) = (
                    self.one_of(FIELDS).into(),
                    self.one_of([None, Some(b"".into()), Some(b"1".into())]),
                );
                (self.one_of([self.hash.clone(), hashed]), Predicate::FieldIs { field, value })
            }
            1 => {
                (hashed, Predicate::HasOnlyFields(["_version", "a", "b"].map(String::from).into()))
            }
            2 => (self.ordered.clone(), Predicate::HasMember(member)),
            3 => (self.timed.clone(), Predicate::IsDue(member)),
            4 => (
                self.ordered.clone(),
                Predicate::SpanIsEmpty(Span { from: member, to: self.one_of(MEMBERS).into() }),
            ),
            5 => (stream, Predicate::IsPending { group, id: self.entry() }),
            6 => (stream, Predicate::HasEntry(self.entry())),
            _ => (record, Predicate::NeverExpires),
        };
        let guard = match self.random.u8(..if may_have_token { 4 } else { 2 }) {
            0 => Guard::None,
            1 => Guard::OwnKey,
            _ => Guard::Token { key: self.token.clone(), part: self.one_of([None, None, Some(7)]) },
        };
        Check { key, predicate, guard }
    }

    pub fn write(&mut self) -> Write {
        let (member, stream) = (self.one_of(MEMBERS).to_vec(), self.feed.stream.clone());
        let (key, operation) = match self.random.u8(..15) {
            0 => return self.edit(self.hash.clone()),
            1 => (self.hash.clone(), Operation::RemoveField(self.one_of(FIELDS).into())),
            2 | 3 => (self.ordered.clone(), Operation::AddMember { member, score: Score::Zero }),
            4..7 => {
                let bell = Some(self.feed.bell.clone()).filter(|_| self.random.bool());
                let score = Score::After {
                    delay: self.one_of([Duration::ZERO, Duration::ZERO, HOUR]),
                    bell,
                };
                (self.timed.clone(), Operation::AddMember { member, score })
            }
            7 => {
                let score = Score::ExpiryOf(self.one_of(self.records.clone()));
                (self.timed.clone(), Operation::AddMember { member, score })
            }
            8 => (
                self.one_of([self.ordered.clone(), self.timed.clone()]),
                Operation::RemoveMember(member),
            ),
            9 | 10 => {
                let fields =
                    Arc::new(vec![(b"value".into(), self.version().into()), (member, Vec::new())]);
                (stream, Operation::Append { fields, is_moved: self.random.bool() })
            }
            11 => (
                stream,
                Operation::Acknowledge { group: self.feed.group.clone(), id: self.entry() },
            ),
            12 => (stream, Operation::DeleteEntry(self.entry())),
            13 => {
                let score = Score::At { millis: self.one_of([1, 2]), bell: self.feed.bell.clone() };
                let member = format!("{:016x}", self.random.u64(..) / 2).into();
                (self.feed.schedule.clone(), Operation::AddMember { member, score })
            }
            _ => (self.one_of([self.hash.clone(), self.ordered.clone()]), Operation::Delete),
        };
        Write { key, operation }
    }
}
