//! The life of a key, from when a call first wants it until the store is done with it.

use foldhash::HashMap;
use slab::Slab;

use super::group::{Group, GroupId};
use super::{Guess, KeyId, Need, Tick, View};
use crate::kernel::recent::Recent;
use crate::kernel::signal::{Signal, Wakeups};
use crate::model::{Key, Record};

/// Tables with room for more than this give their memory back when the store falls idle.
const IDLE_CAPACITY: usize = 1024;

/// While uncommitted groups hold this many bytes, no closure starts.
pub(super) const MAX_BACKLOG: usize = 256 << 20;

#[derive(Default)]
pub(crate) struct Merger {
    pub(super) clock: Tick,
    /// Calls that wait for replicas have key states of their own, so that they stall no others.
    pub(super) ids: HashMap<(Key, u32), KeyId>,
    pub(super) keys: Slab<KeyState>,
    pub(super) groups: Slab<Group>,
    /// The bytes in groups that are pending or in flight.
    pub(super) backlog: usize,
    pub(super) on_room: Option<Signal>,
    pub(in crate::kernel) recent: Recent,
    /// Requests that can be sent. The kernel takes them after each operation.
    pub(in crate::kernel) ready: Vec<Ready>,
    pub(in crate::kernel) wakeups: Wakeups,
}

/// A request that can be sent.
#[derive(Clone, Copy, Debug)]
pub(in crate::kernel) enum Ready {
    Read(KeyId),
    Commit(GroupId),
}

/// What the store knows about a key that is in use.
pub(super) struct KeyState {
    pub key: Key,
    pub replicas: u32,
    /// How many hold its id.
    pub pins: u32,
    pub latest: Option<Latest>,
    /// Views wait for an answer to a request that was sent since then.
    pub doubted: Tick,
    pub in_flight: Option<InFlight>,
    /// The group that collects this key's changes, and the key's place in it.
    pub pending: Option<(GroupId, usize)>,
    /// Present while calls wait for the next answer about this key. If none is due, it is read.
    pub on_answer: Option<Signal>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum InFlight {
    Read,
    Commit,
}

/// The last known record, with the changes accepted since.
pub(super) struct Latest {
    pub record: Record,
    /// Names this state. A proposal is accepted only on the state that it viewed.
    pub state: Tick,
    /// The last state that the backend is believed to hold.
    pub stored: Tick,
    /// When the request was sent that showed it to, or 0 if that is only a guess.
    pub verified: Tick,
    /// Whether that request compared only the version, so that a field may differ after all.
    pub is_trusted: bool,
}

impl Latest {
    pub fn new(record: Record, state: Tick, verified: Tick) -> Self {
        Self { record, state, stored: state, verified, is_trusted: false }
    }
}

impl Merger {
    pub fn new(recent_bytes: usize) -> Self {
        Self { recent: Recent::new(recent_bytes), ..Self::default() }
    }

    #[inline]
    pub fn tick(&mut self) -> Tick {
        self.clock += 1;
        self.clock
    }

    /// The key and the replica count that `id` stands for.
    pub fn name(&self, id: KeyId) -> (&Key, u32) {
        (&self.keys[id.0].key, self.keys[id.0].replicas)
    }

    /// How many have pinned `id`. One that is out of date may have none.
    #[inline]
    pub fn pins(&self, id: KeyId) -> u32 {
        self.keys.get(id.0).map_or(0, |key| key.pins)
    }

    /// The id of `key`, and whether the key has only now come into use.
    #[inline]
    pub(in crate::kernel) fn pin(
        &mut self,
        key: &Key,
        replicas: u32,
        guess: Guess,
    ) -> (KeyId, bool) {
        let (state, mut is_new) = (self.tick(), false);
        let id = *self.ids.entry((key.clone(), replicas)).or_insert_with(|| {
            is_new = true;
            let record = match (guess, self.recent.take(key)) {
                (Guess::Nothing, _) => None,
                (Guess::Recent, recent) => recent,
                (Guess::Absent, _) => Some(Record::default()),
            };
            KeyId(self.keys.insert(KeyState {
                key: key.clone(),
                replicas,
                pins: 0,
                latest: record.map(|record| Latest::new(record, state, 0)),
                doubted: 0,
                in_flight: None,
                pending: None,
                on_answer: None,
            }))
        });
        self.pin_again(id);
        (id, is_new)
    }

    #[inline]
    pub fn pin_again(&mut self, id: KeyId) {
        self.keys[id.0].pins += 1;
    }

    #[inline]
    pub(in crate::kernel) fn unpin(&mut self, id: KeyId) {
        self.keys[id.0].pins -= 1;
        self.advance(id);
    }

    /// The latest state of `id` for the call that began at `call`, or else what to wait for.
    #[inline]
    pub fn view(&mut self, id: KeyId, call: Tick, need: Need) -> Result<View, Signal> {
        if self.backlog >= MAX_BACKLOG {
            return Err(self.on_room.get_or_insert_default().clone());
        }
        let key = &self.keys[id.0];
        if let Some(&Latest { ref record, state, stored, verified, is_trusted }) =
            key.latest.as_ref()
            && verified >= key.doubted
        {
            let is_verified = state == stored && verified > call;
            let is_guess = is_trusted || verified == 0 || verified < call && self.is_quiet(id);
            let view =
                View { key: id, record: record.clone(), state, is_verified, is_trusted, is_guess };
            match need {
                Need::Confirmed { trusts_version } if !view.is_confirmed(trusts_version) => {}
                Need::Confirmed { .. } | Need::Latest => return Ok(view),
            }
        }
        Err(self.next_answer(id))
    }

    /// What the store knows or remembers of `key`. It is no more than a hint.
    pub fn peek(&self, key: &Key, replicas: u32) -> Option<Record> {
        match self.ids.get(&(key.clone(), replicas)) {
            Some(id) => self.keys[id.0].latest.as_ref().map(|latest| latest.record.clone()),
            None => self.recent.peek(key).cloned(),
        }
    }

    /// Takes `record` as the guess for the next write of `key`, unless that is in use.
    pub fn remember(&mut self, key: &Key, replicas: u32, record: &Record) {
        if !self.ids.contains_key(&(key.clone(), replicas)) {
            self.recent.insert(key.clone(), record.clone());
        }
    }

    /// Whether `state` is still the latest one of `id`.
    #[inline]
    pub fn is_at(&self, id: KeyId, state: Tick) -> bool {
        self.keys[id.0].latest.as_ref().is_some_and(|latest| latest.state == state)
    }

    /// The size that the record of `id` is thought to have.
    pub fn size(&self, id: KeyId) -> usize {
        self.keys[id.0].latest.as_ref().map_or(0, |latest| latest.record.size())
    }

    /// Whether `id` is thought to have a record.
    pub fn is_present(&self, id: KeyId) -> bool {
        self.keys[id.0].latest.as_ref().is_some_and(|latest| !latest.record.is_absent())
    }

    /// Whether `id` has changes that the backend has not confirmed.
    pub fn is_changing(&self, id: KeyId) -> bool {
        self.keys[id.0].latest.as_ref().is_some_and(|latest| latest.state != latest.stored)
    }

    /// Whether a commit of `id` is in flight or pending.
    pub fn is_committing(&self, id: KeyId) -> bool {
        self.keys[id.0].in_flight == Some(InFlight::Commit) || self.keys[id.0].pending.is_some()
    }

    /// Whether no request about `id` is in flight or pending.
    #[inline]
    pub fn is_quiet(&self, id: KeyId) -> bool {
        self.keys[id.0].in_flight.is_none() && self.keys[id.0].pending.is_none()
    }

    /// Has `id` read before it is viewed again, unless a commit shows its state first.
    pub fn doubt(&mut self, id: KeyId) {
        self.keys[id.0].doubted = self.tick();
        self.next_answer(id);
    }

    /// Signals the next answer about `id`.
    pub fn next_answer(&mut self, id: KeyId) -> Signal {
        let signal = self.keys[id.0].on_answer.get_or_insert_default().clone();
        self.advance(id);
        signal
    }

    /// Calls off the read of a key that nobody uses any more, and says whether it is still wanted.
    pub(in crate::kernel) fn keep_read(&mut self, id: KeyId) -> bool {
        let is_wanted = self.keys[id.0].pins > 0;
        if !is_wanted {
            self.end_request(id);
        }
        is_wanted
    }

    /// Once a key is quiet: reads it if calls wait for an answer, and forgets it if none is left.
    #[inline]
    pub(super) fn advance(&mut self, id: KeyId) {
        if !self.is_quiet(id) {
            return;
        }
        let key = &mut self.keys[id.0];
        if key.pins == 0 {
            self.remove(id);
        } else if key.on_answer.is_some() {
            key.in_flight = Some(InFlight::Read);
            self.ready.push(Ready::Read(id));
        }
    }

    fn remove(&mut self, id: KeyId) {
        let KeyState { key, replicas, latest, .. } = self.keys.remove(id.0);
        let name = (key, replicas);
        self.ids.remove(&name);
        if let Some(latest) = latest.filter(|latest| latest.verified > 0) {
            self.recent.insert(name.0, latest.record);
        }
        if self.keys.is_empty() && self.keys.capacity() > IDLE_CAPACITY {
            self.keys.shrink_to_fit();
            self.groups.shrink_to_fit();
            self.ids.shrink_to_fit();
        }
    }

    /// Whether no key is in use, and the tables have given their memory back.
    pub(in crate::kernel) fn has_shrunk(&self) -> bool {
        self.keys.capacity() == 0
    }
}
