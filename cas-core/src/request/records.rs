//! Where the result of a request is kept.
//!
//! Every repeat must find it by the request key alone, so each request has a *home* record. Where one
//! commit can reach that, it holds the result. But on a Cluster the result must be in the slot of the
//! transaction's own keys, which a repeat need not share. The home is then made a *pointer* to that
//! *target*, before the commit.
//!
//! Two rules keep a request from committing in two slots:
//!
//! - A commit checks its target as it saw it before it wrote the pointer.
//! - A pointer is moved only if it is unchanged since before a *fence* was written at its target.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::lapse;
use super::repeats::Repeats;
use crate::backend::{Action, Update, slot};
use crate::entity::codec::{self, Storable};
use crate::kernel::Guess;
use crate::model::{
    Error, ErrorKind, HELPER_PREFIX, Key, Patch, Record, Result, RetryPolicy, Ttl, Version,
};
use crate::store::{Context, ReadSet, StoreHandle, run_upkeep_transaction};

const POINTER_FIELD: &str = "at";
/// A fence lasts for two deadlines and this, which no commit under way does. A pointer outlasts a result by as much.
const SPARE_LIFETIME: Duration = Duration::from_secs(60);
/// How long a rival in another slot is left to commit before it is fenced off. It doubles each time,
/// so that two do not keep stopping each other.
const FIRST_PATIENCE: Duration = Duration::from_millis(10);

pub(super) struct KeyedRequest<'a> {
    pub store: &'a StoreHandle,
    context: &'a Context,
    /// The request key, escaped.
    segment: String,
    pub home: Key,
    pub deadline: Instant,
}

/// What a home or a target holds.
pub(super) enum Content {
    /// It is absent, or a fence: a version and no field.
    Nothing,
    Pointer(Key),
    Result,
}

/// A new state of a home or a target.
struct NewState {
    record: Record,
    /// Without one, the record lapses when it would have.
    lifetime: Option<Duration>,
}

impl Content {
    pub fn of(key: &Key, record: &Record) -> Result<Self> {
        match record.get(POINTER_FIELD).map(str::from_utf8) {
            Some(Ok(target)) => Ok(Self::Pointer(target.into())),
            _ if codec::has_result(record) => Ok(Self::Result),
            _ if is_open(record) => Ok(Self::Nothing),
            _ => Err(not_a_request(key)),
        }
    }
}

impl<'a> KeyedRequest<'a> {
    pub fn new(store: &'a StoreHandle, segment: String) -> Self {
        let context = &store.context;
        let home = context.namespace().key(&[HELPER_PREFIX, ":request:", &segment].concat());
        Self { store, context, segment, home, deadline: Instant::now() + context.policy.deadline }
    }

    /// Where a commit on `place` keeps its result.
    pub fn target(&self, place: Option<&Key>, is_pointed: bool) -> Key {
        let (backend, place) = (&self.context.kernel.backend, place.unwrap_or(&self.home));
        let slot = backend.slot_of(place);
        if slot == backend.slot_of(&self.home) && !is_pointed {
            return self.home.clone();
        }
        let name = format!("{HELPER_PREFIX}:result:{{{}}}:{}", slot::tag_for(slot), self.segment);
        self.context.namespace().key_beside(place, &name)
    }

    /// Whether this store knows of anything in the home.
    pub fn seems_used(&self) -> bool {
        self.known(&self.home).is_some_and(|record| !record.is_absent())
    }

    /// Whether this store knows of a result under `key`.
    pub fn seems_answered(&self, key: &Key) -> bool {
        self.known(key).is_some_and(|record| codec::has_result(&record))
    }

    fn known(&self, key: &Key) -> Option<Record> {
        self.context.kernel.with(|state| state.keys.merger.peek(key, self.context.replicas))
    }

    /// Has an attempt put `result` in the place of what it `found` at `target`.
    pub fn keep_result(
        &self,
        read_set: &ReadSet,
        target: &Key,
        found: &Record,
        result: Patch,
    ) -> Result<()> {
        let settings = self.context.settings();
        let update = rewrite(found, &result, Some(settings.request_key_lifetime));
        let limit = settings.max_entity_size;
        if update.record.size() > limit {
            let message = format!("the result is over the `max_entity_size` of {limit} bytes");
            return Err(Error::at(&self.home, ErrorKind::InvalidInput, message));
        }
        self.write(read_set, target, found, update)
    }

    fn write(&self, read_set: &ReadSet, key: &Key, found: &Record, new: NewState) -> Result<()> {
        let NewState { record, lifetime } = new;
        let (ttl, listing) = match lifetime {
            None => (Ttl::Keep, None),
            Some(lifetime) if !self.context.kernel.backend.may_evict() => {
                (Ttl::Set(lifetime), None)
            }
            // Release 0.2 gives its records an expiry, which would end this one early.
            Some(lifetime) => {
                let ttl = if found.is_absent() { Ttl::Keep } else { Ttl::Remove };
                (ttl, Some(lapse::listing(self.context, key, lifetime)))
            }
        };
        read_set.write_helper(key, Action::Update(Update { record, replace: false, ttl }), listing)
    }

    /// The committed result that is under `key`, or that it points at.
    pub async fn result_at<R: Storable>(&self, mut key: Key) -> Result<Option<R>> {
        // The first commit may not have reached the replicas. A write that does follows it there.
        let confirm = |found: &Record| {
            let is_due = self.context.replicas > 0 && codec::has_result(found);
            is_due.then(|| rewrite(found, &Patch::default(), None))
        };
        loop {
            let found = self.update(&key, Guess::Nothing, confirm).await?;
            key = match Content::of(&key, &found)? {
                Content::Nothing => return Ok(None),
                Content::Pointer(target) if key == self.home && target != key => target,
                Content::Pointer(_) => return Err(not_a_request(&key)),
                Content::Result if self.remove_if_lapsed(&key).await => return Ok(None),
                Content::Result => {
                    self.context.state(Repeats::default).note();
                    return codec::decode_result(&self.home, &found).map(Some);
                }
            };
        }
    }

    /// Ends a result's lifetime on time, however far behind the sweepers are. In doubt it stands.
    async fn remove_if_lapsed(&self, key: &Key) -> bool {
        self.context.kernel.backend.may_evict() && {
            let list = lapse::list_of(self.context, key);
            let removal = lapse::remove(self.context, &list, vec![key.clone()], self.deadline);
            matches!(timeout_at(self.deadline, removal).await, Ok(Ok(1)))
        }
    }

    /// The committed result, or else a fence against any commit that is still on its way, so that a
    /// refusal is final. The result is also looked for at `target`, in case its pointer was lost.
    pub async fn result_or_fence<R: Storable>(&self, target: Option<Key>) -> Result<Option<R>> {
        let mut leads = Vec::from_iter(target.filter(|it| *it != self.home));
        leads.push(self.home.clone());
        while let Some(key) = leads.pop() {
            let found = match self.fence(&key, Guess::Absent).await {
                // A server that takes no writes takes none of that commit's either, for now.
                Err(error) if error.kind() == ErrorKind::Rejected => {
                    self.update(&key, Guess::Nothing, |_| None).await?
                }
                found => found?,
            };
            match Content::of(&key, &found)? {
                Content::Nothing => {}
                Content::Pointer(at) if key == self.home && at != key => {
                    leads.retain(|lead| *lead != at);
                    leads.push(at);
                }
                Content::Pointer(_) => return Err(not_a_request(&key)),
                Content::Result => match self.result_at(key.clone()).await? {
                    Some(result) => return Ok(Some(result)),
                    // It had lapsed, so its place is still to be fenced.
                    None => leads.push(self.time_left().map(|_| key)?),
                },
            }
        }
        Ok(None)
    }

    /// Makes the home point at `target`, or gives the key of a result that is in the way. `own` is a
    /// target that this call has given up.
    pub async fn point_at(&self, target: &Key, own: Option<&Key>) -> Result<Option<Key>> {
        let (mut fenced, mut patience) = (None, FIRST_PATIENCE);
        let mut pointer = Patch::default();
        pointer.set(POINTER_FIELD, target.as_str().as_bytes());
        loop {
            let is_free = |found: &Record| match Content::of(&self.home, found) {
                Ok(Content::Nothing) => true,
                Ok(Content::Pointer(at)) => at == *target || Some(found.version()) == fenced,
                Ok(Content::Result) | Err(_) => false,
            };
            let found = self.prepare(&self.home, Guess::Absent, &pointer, is_free).await?;
            let rival = match Content::of(&self.home, &found)? {
                _ if is_free(&found) => return Ok(None),
                Content::Pointer(rival) => rival,
                Content::Nothing | Content::Result => return Ok(Some(self.home.clone())),
            };
            if Some(&rival) != own {
                if codec::has_result(&self.update(&rival, Guess::Nothing, |_| None).await?) {
                    return Ok(Some(rival));
                }
                sleep(patience.mul_f32(1.0 + fastrand::f32()).min(self.time_left()?)).await;
                patience *= 2;
            }
            if !is_open(&self.fence(&rival, Guess::Nothing).await?) {
                return Ok(Some(rival));
            }
            fenced = Some(found.version());
        }
    }

    async fn fence(&self, key: &Key, guess: Guess) -> Result<Record> {
        self.prepare(key, guess, &Patch::default(), is_open).await
    }

    /// Writes a pointer or a fence, if the record that it gives `is_fit` for one.
    async fn prepare(
        &self,
        key: &Key,
        guess: Guess,
        patch: &Patch,
        is_fit: impl Fn(&Record) -> bool + Sync,
    ) -> Result<Record> {
        let spare = 2 * self.context.policy.deadline + SPARE_LIFETIME;
        let lifetime = match patch.changes().len() {
            0 => spare,
            _ => spare + self.context.settings().request_key_lifetime,
        };
        let write = |found: &Record| is_fit(found).then(|| rewrite(found, patch, Some(lifetime)));
        // Whatever became of it, nothing of the caller's has been written.
        self.update(key, guess, write).await.map_err(|error| match error.may_have_written() {
            true => {
                let message =
                    format!("the request key may not have been stored: {}", error.message());
                Error::at(&self.home, ErrorKind::Unavailable, message)
            }
            false => error,
        })
    }

    /// Commits what `decide` makes of a record, and gives the record that it saw.
    async fn update(
        &self,
        key: &Key,
        guess: Guess,
        decide: impl Fn(&Record) -> Option<NewState> + Sync,
    ) -> Result<Record> {
        let decide = &decide;
        let time = self.time_left().unwrap_or_default().max(self.context.policy.grace());
        let store = self.store.with_retry_policy(RetryPolicy::default().deadline(time));
        let transaction = run_upkeep_transaction(&store, |read_set| async move {
            let found = read_set.read_helper(key, guess).await?;
            if let Some(update) = decide(&found) {
                self.write(&read_set, key, &found, update)?;
            }
            Ok(found)
        });
        transaction.await
    }

    pub fn time_left(&self) -> Result<Duration> {
        let left = Some(self.deadline.duration_since(Instant::now())).filter(|it| !it.is_zero());
        left.ok_or_else(|| Error::at(&self.home, ErrorKind::Timeout, "the deadline passed"))
    }
}

fn is_open(found: &Record) -> bool {
    found.fields().len() == 0
}

fn rewrite(found: &Record, patch: &Patch, lifetime: Option<Duration>) -> NewState {
    let number = found.version().map_or(0, |version| version.number()).saturating_add(1);
    NewState { record: found.written(patch, Version::fresh(number)), lifetime }
}

fn not_a_request(key: &Key) -> Error {
    Error::at(key, ErrorKind::Unreadable, "the key holds something other than a request's record")
}
