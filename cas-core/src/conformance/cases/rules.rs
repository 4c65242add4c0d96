//! Gives a backend random requests, and expects what the rules in Rust make of them.

use std::time::Instant;

use fastrand::Rng;

use super::*;
use crate::backend::{
    Action, Backend, Check, Commit, CommitOutcome, Effect, Message, Scope, Sending, Step, Ttl,
    Turn, TurnAction, TurnId, TurnRequest, Update,
};
use crate::model::Patch;
use crate::{Key, Record};

const KEYS: usize = 3;
const FIELDS: [&str; 4] = ["a", "b", "other", ""];
/// The fields that a check covers, unless it covers all.
const MAPPED: [&str; 2] = ["a", "b"];
/// The model's clock stands still, so a sequence that took longer than this proves nothing: a place
/// in line may have lapsed.
const STILL: Duration = Duration::from_millis(45);
const NOW: u64 = 1 << 40;

/// What the backend should hold under a few keys of one slot.
struct Model<'a> {
    scene: &'a Scene,
    random: Rng,
    keys: [Key; KEYS],
    stream: Key,
    records: [Record; KEYS],
    expires: [bool; KEYS],
    turns: [Turn; KEYS],
    messages: Vec<Vec<u8>>,
}

pub async fn commits_are_judged_as_in_rust(scene: &Scene) -> Result<()> {
    let mut outcomes = std::collections::HashSet::new();
    for seed in 0..12 {
        let mut model = Model::new(scene, seed);
        for _ in 0..25 {
            match model.random.u8(..8) {
                0 | 1 => model.edit().await,
                // Nobody else is in line, so time plays no part.
                2 => assert!(model.take_a_free_turn().await?, "seed {seed}"),
                _ => _ = outcomes.insert(std::mem::discriminant(&model.commit(seed).await?)),
            }
        }
        model.compare_contents(seed).await?;
    }
    assert_eq!(outcomes.len(), 4, "some outcome never came up");
    Ok(())
}

pub async fn turn_requests_are_judged_as_in_rust(scene: &Scene) -> Result<()> {
    let mut judged = 0;
    for seed in 1000.. {
        let (mut model, began) = (Model::new(scene, seed), Instant::now());
        let mut agrees = true;
        while agrees && began.elapsed() < STILL && model.random.u8(..16) > 0 {
            let request = model.turn_request();
            agrees = model.ask(request).await?;
            judged += u32::from(agrees);
        }
        assert!(agrees || began.elapsed() >= STILL, "seed {seed}");
        if judged >= 400 {
            break;
        }
    }
    Ok(())
}

fn sending() -> Sending {
    Sending::until(tokio::time::Instant::now() + Duration::from_secs(60))
}

impl<'a> Model<'a> {
    fn new(scene: &'a Scene, seed: u64) -> Self {
        let key = |name: usize| scene.key(&format!("rules:{{{seed}}}:{name}"));
        Self {
            scene,
            random: Rng::with_seed(seed),
            keys: std::array::from_fn(key),
            stream: key(KEYS),
            records: Default::default(),
            expires: [false; KEYS],
            turns: Default::default(),
            messages: Vec::new(),
        }
    }

    fn backend(&self) -> &dyn Backend {
        &self.scene.ours.tap
    }

    fn some_keys(&mut self) -> Vec<usize> {
        let mut places = Vec::from_iter(0..KEYS);
        self.random.shuffle(&mut places);
        places.truncate(self.random.usize(1..=KEYS));
        places
    }

    fn turn_id(&mut self) -> TurnId {
        TurnId::from_bits(u64::MAX - self.random.u64(..3))
    }

    /// Some are large enough for a backend to compare them in another way.
    fn value(&mut self) -> String {
        ["", "0", "1", "1\0"][self.random.usize(..4)]
            .repeat([1, 1, 1, 50_000][self.random.usize(..4)])
    }

    /// `record` with one of `fields` set or removed.
    fn changed(&mut self, record: &Record, fields: &[&str]) -> Record {
        let (mut record, mut patch) = (record.clone(), Patch::default());
        match (fields[self.random.usize(..fields.len())], self.random.u8(..4)) {
            (field, 0) => patch.remove(field),
            (field, _) => patch.set(field, self.value().as_bytes()),
        }
        record.apply(&patch);
        record
    }

    async fn edit(&mut self) {
        let (place, field, value) =
            (self.some_keys()[0], FIELDS[self.random.usize(..4)], self.value());
        self.scene.fixture.set_fields(&self.keys[place], &[(field, &value)]).await;
        let mut patch = Patch::default();
        patch.set(field, value.as_bytes());
        self.records[place].apply(&patch);
    }

    fn step(&mut self, place: usize) -> Step {
        let stored = self.records[place].clone();
        let expected = match self.random.u8(..12) {
            0 => Record::default(),
            1 => stored.written(&Patch::default(), Version::fresh(1)),
            2..5 => self.changed(&stored, &FIELDS),
            _ => stored,
        };
        let ttl = [Ttl::Keep, Ttl::Keep, Ttl::Remove, Ttl::Set(HOUR)][self.random.usize(..4)];
        let replace = self.random.u8(..6) == 0;
        let action = match self.random.u8(..8) {
            0 => Action::Keep,
            1 => Action::Delete,
            2 if !expected.is_absent() => Action::expire(ttl),
            _ => {
                let record =
                    self.changed(if replace { Record::absent() } else { &expected }, &MAPPED);
                let record =
                    record.written(&Patch::default(), Version::fresh(self.random.u64(1..9)));
                Action::Update(Update { record, replace, ttl })
            }
        };
        let scope = if self.random.u8(..4) == 0 { Scope::WHOLE } else { Scope::of(MAPPED) };
        let scope = scope.trusting(self.random.u8(..4) == 0);
        let (key, turn) =
            (self.keys[place].clone(), Some(self.turn_id()).filter(|_| self.random.bool()));
        Step {
            turn,
            ends_turn: self.random.bool(),
            ..Step::new(key, Check { expected, scope }, action)
        }
    }

    async fn commit(&mut self, seed: u64) -> Result<CommitOutcome> {
        let places = self.some_keys();
        let mut commit =
            Commit::new(places.iter().map(|&place| self.step(place)), sending().deadline);
        let body = self.random.u64(..).to_string().into_bytes();
        let message = Message { stream: self.stream.clone(), body: body.clone() };
        commit.effects.extend(self.random.bool().then_some(Effect::Append(message)));

        let records = Vec::from_iter(places.iter().map(|&place| self.records[place].clone()));
        let mut turns = Vec::from_iter(places.iter().map(|&place| self.turns[place]));
        let expected = commit.judge(&records, &[], &mut turns, NOW);
        let outcome = self.backend().commit(std::slice::from_ref(&commit), 0).await.remove(0)?;
        match (&outcome, &expected) {
            // These records may be from after the commit.
            (CommitOutcome::Drifted(_), CommitOutcome::Drifted(_)) => {}
            _ => assert_eq!(outcome, expected, "seed {seed}: {commit:?}"),
        }
        if outcome.is_applied() {
            self.messages.extend(commit.effects.first().map(|_| body));
            for ((place, step), turn) in places.into_iter().zip(&commit.steps).zip(turns) {
                (self.records[place], self.turns[place]) =
                    (step.apply_to(&self.records[place]), turn);
                self.expires[place] = match step.action.ttl() {
                    _ if self.records[place].is_absent() => false,
                    Ttl::Keep => self.expires[place],
                    ttl => ttl != Ttl::Remove,
                };
            }
        }
        Ok(outcome)
    }

    fn turn_request(&mut self) -> (Vec<usize>, TurnId, TurnAction) {
        let id = self.turn_id();
        // Each id has a wait of its own, hours from the others, and a claim of no length only asks.
        let waited = HOUR * (id.get() % 3) as u32;
        let length = HOUR * self.random.u32(..4);
        let claim = TurnAction::Claim { length, waited };
        (self.some_keys(), id, if self.random.u8(..3) == 0 { TurnAction::Release } else { claim })
    }

    async fn take_a_free_turn(&mut self) -> Result<bool> {
        let free = (0..KEYS).find(|&place| self.turns[place].lapses_at() <= NOW);
        let (id, claim) =
            (self.turn_id(), TurnAction::Claim { length: HOUR, waited: Duration::ZERO });
        let request = free.filter(|_| self.random.bool()).map(|place| (vec![place], id, claim));
        self.ask(request.unwrap_or((Vec::from_iter(0..KEYS), id, TurnAction::Release))).await
    }

    /// Says whether the backend's answer was the model's.
    async fn ask(
        &mut self,
        (places, id, action): (Vec<usize>, TurnId, TurnAction),
    ) -> Result<bool> {
        let keys = places.iter().map(|&place| self.keys[place].clone()).collect();
        let request = TurnRequest { keys, id, action, sending: sending() };
        let mut turns = Vec::from_iter(places.iter().map(|&place| self.turns[place]));
        let expected = request.judge(&mut turns, NOW);
        places.into_iter().zip(turns).for_each(|(place, turn)| self.turns[place] = turn);
        Ok(self.backend().turn(&[request]).await.remove(0)? == expected)
    }

    async fn compare_contents(&self, seed: u64) -> Result<()> {
        let records =
            self.backend().read(&self.keys).await.into_iter().collect::<Result<Vec<_>>>()?;
        assert_eq!(records, self.records, "seed {seed}");
        for (key, expires) in self.keys.iter().zip(self.expires) {
            assert_eq!(self.backend().time_to_live(key).await?.is_some(), expires, "seed {seed}");
        }
        assert_eq!(self.scene.fixture.messages(&self.stream).await, self.messages, "seed {seed}");
        Ok(())
    }
}
