//! How a transaction's attempt reads and writes entities.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::fast::FixedState;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, timeout_at};

use crate::entity::{Expiry, Versioned, codec};
use crate::kernel::{Call, Caller, Edit, Extras, Guess, Holder, KeyId, Keys, Need, Obstacle};
use crate::kernel::{CallInfo, Standing, View};
use crate::model::{Error, ErrorKind, Key, Record, Result, Scope, Stored};
use crate::store::limits::{check_commit_size, check_item_count};
use crate::store::place::Place;
use crate::store::{Anchor, Attachment, Context, Plan, Planner, StoreHandle, entity_in};

pub(crate) struct ReadSet {
    pub(super) store: StoreHandle,
    pub(super) info: CallInfo,
    pub(super) began: Instant,
    /// Whether a closure that succeeds may have its writes thrown away, without an error.
    pub may_be_discarded: bool,
    /// Whether it has a lock, waits for one, or was given its locks before it began. It then waits for no other, which could deadlock.
    has_lock: AtomicBool,
    /// A gate that is shut while it waits in a queue. What its other reads saw meanwhile would be stale afterwards.
    in_queue: tokio::sync::Mutex<()>,
    /// The closure can use its `Transaction` from several futures at once, or keep it for too long.
    pub(super) work: Mutex<Work>,
}

#[derive(Default)]
pub(super) struct Work {
    pub place: Place,
    /// Its order decides which locks are passed on first. With a fixed one, a seeded test runs alike each time.
    pub reads: HashMap<Key, Read, FixedState>,
    /// Each with its key, which may yet have to move to the commit's partition.
    pub attachments: Vec<(Key, Arc<dyn Attachment>)>,
    /// The checks and writes whose keys are final.
    pub extras: Extras,
    /// The size of the commit so far, with the entities that it only checks.
    pub bytes: usize,
    /// A read that failed, so that the closure's result rests on something that cannot be checked.
    pub unread: Option<Error>,
    /// The latest error that the closure was given. If the closure fails, that is taken for the cause.
    pub failure: Option<ErrorKind>,
    pub has_viewed: bool,
    pub queuing: Duration,
    pub reading: Duration,
    /// Waits that overlap count once.
    pub waited_until: Option<Instant>,
    pub is_over: bool,
}

pub(super) struct Read {
    pub id: KeyId,
    pub viewed: Option<Viewed>,
}

pub(super) struct Viewed {
    /// Its record has this attempt's own writes.
    pub view: View,
    pub edit: Edit,
}

/// An entity as a transaction has it so far.
pub(crate) struct Seen {
    pub key: Key,
    pub record: Record,
}

impl ReadSet {
    pub fn new(store: &StoreHandle, call: &Call<'_>) -> Self {
        let has_lock = AtomicBool::new(call.progress.standing > Standing::Open);
        Self {
            store: store.clone(),
            info: call.info.clone(),
            may_be_discarded: false,
            began: Instant::now(),
            has_lock,
            in_queue: Default::default(),
            work: Mutex::default(),
        }
    }

    pub fn context(&self) -> &Context {
        &self.store.context
    }

    /// Adds an entity to the read set. If its key is not in use, `guess` may stand in for a read.
    pub async fn read<T: Versioned>(&self, id: &T::Id<'_>, guess: Guess) -> Result<Seen> {
        let seen = self.noting(self.view::<T>(id, guess).await)?;
        if let Some(twin) = self.context().twin_of::<T>(&seen.key, &seen.record) {
            let caller = Caller::new(self.context(), &self.info, &twin);
            let topic = self.store.catalog.enter::<T>()?.topic.index;
            self.noting(Box::pin(self.context().refuse_twin::<T>(caller, topic)).await)?;
        }
        Ok(seen)
    }

    /// Decodes an entity. An upgrade or an error adds to the fields that the commit checks.
    pub fn entity<T: Versioned>(&self, Seen { key, record }: &Seen) -> Result<Option<Stored<T>>> {
        if codec::is_current(&T::SCHEMA, record)
            && let Ok(entity) = entity_in(self.context().prefix_of(key), key, record)
        {
            return Ok(entity);
        }
        let entity_type = self.store.catalog.enter::<T>()?;
        let mut planner = Planner::new(
            self.context(),
            &entity_type,
            self.info.id,
            key,
            record,
            Expiry::default(),
        );
        let entity = planner.entity();
        if let Some(Read { viewed: Some(viewed), .. }) = self.work()?.reads.get_mut(key) {
            viewed.edit.scope.widen(&planner.into_scope());
        }
        entity
    }

    pub fn key_of<T: Versioned>(&self, id: &T::Id<'_>) -> Result<Key> {
        codec::key_in::<T>(self.context().namespace(), id)
    }

    async fn view<T: Versioned>(&self, id: &T::Id<'_>, guess: Guess) -> Result<Seen> {
        let entity_type = self.store.catalog.enter::<T>()?;
        let key = self.key_of::<T>(id)?;
        let admit = |work: &mut Work, key: &Key| {
            work.make_room(key, 1, 0)?;
            work.place.admit(self.context(), key)
        };
        self.view_key(key, &entity_type.mapped_fields, guess, admit).await
    }

    /// Adds `key` to the read set, if `admit` lets it in, and has the commit check `fields`.
    pub(super) async fn view_key(
        &self,
        key: Key,
        fields: &Scope,
        guess: Guess,
        admit: impl FnOnce(&mut Work, &Key) -> Result<()>,
    ) -> Result<Seen> {
        if self.has_lock() && self.in_queue.try_lock().is_err() {
            drop(Box::pin(timeout_at(self.info.deadline, self.in_queue.lock())).await);
        }
        let first = {
            let mut work = self.work()?;
            if work.reads.get(&key).is_some_and(|read| read.viewed.is_some()) {
                None
            } else {
                Some(self.pin_and_view(&mut work, &key, guess, admit)?)
            }
        };
        let view = match first {
            Some((_, Ok(view))) => Some(view),
            Some((id, Err(obstacle))) => Some(Box::pin(self.view_after(obstacle, &key, id)).await?),
            None => None,
        };
        let work = &mut *self.work()?;
        work.has_viewed = true;
        let read = work.reads.get_mut(&key).expect("a read stays until the attempt is dropped");
        if let (None, Some(view)) = (&read.viewed, view) {
            // The closure sees versions, so a guess must be right in every field.
            let scope = if view.is_guess { Scope::WHOLE } else { fields.clone() };
            let scope = scope.trusting(fields.trusts_version());
            work.bytes += view.record.size();
            read.viewed = Some(Viewed { edit: Edit::of(&view, scope), view });
            check_commit_size(&key, work.bytes)?;
        }
        let viewed = read.viewed.as_mut().ok_or_else(used_too_late)?;
        viewed.edit.scope.widen(fields);
        Ok(Seen { record: viewed.view.record.clone(), key })
    }

    fn pin_and_view(
        &self,
        work: &mut Work,
        key: &Key,
        guess: Guess,
        admit: impl FnOnce(&mut Work, &Key) -> Result<()>,
    ) -> Result<(KeyId, Result<View, Obstacle>)> {
        let pinned = work.reads.get(key).map(|read| read.id);
        if pinned.is_none() {
            admit(work, key)?;
        }
        let (id, view) = self.context().kernel.while_open(|state| {
            let id = pinned.unwrap_or_else(|| state.keys.pin(key, self.context().replicas, guess));
            (id, self.try_view(&mut state.keys, id))
        })?;
        if pinned.is_none() {
            work.reads.insert(key.clone(), Read { id, viewed: None });
        }
        Ok((id, view))
    }

    fn try_view(&self, keys: &mut Keys, id: KeyId) -> Result<View, Obstacle> {
        if self.has_lock() || self.info.enclosure.is_some() {
            return keys.merger.view(id, self.info.id, Need::Latest).map_err(Obstacle::Wait);
        }
        let view = keys.view_optimistic(id, self.info.id, Need::Latest);
        self.has_lock.store(matches!(view, Err(Obstacle::Queue)), Ordering::Relaxed);
        view
    }

    async fn view_after(&self, obstacle: Obstacle, key: &Key, id: KeyId) -> Result<View> {
        let (mut caller, since) = (Caller::new(self.context(), &self.info, key), Instant::now());
        {
            // A run that has started in time may finish, like any closure.
            let (work, policy) = (self.work()?, &self.context().policy);
            if work.has_viewed && work.unread.is_none() {
                let last = self.began + work.queuing + policy.deadline;
                caller.deadline = caller.deadline.max(last.min(since + policy.grace()));
            }
        }
        let _in_queue = matches!(obstacle, Obstacle::Queue).then(|| self.in_queue.try_lock());
        let try_view = |keys: &mut Keys| self.try_view(keys, id);
        let view = caller.view_after(obstacle, id, try_view).await;
        let (mut work, now) = (self.work()?, Instant::now());
        let (view, taken) = view.inspect_err(|error| work.unread = Some(error.clone()))?;
        let waited = now - work.waited_until.replace(now).map_or(since, |until| until.max(since));
        *if taken.has_lock { &mut work.queuing } else { &mut work.reading } += waited;
        Ok(view)
    }

    /// Takes on the plan that `plan` makes of an entity, and gives the entity as it will be.
    pub fn write<T: Versioned>(
        &self,
        Seen { key, record }: &Seen,
        plan: impl FnOnce(&mut Planner<'_>) -> Result<Plan<T>>,
    ) -> Result<Option<Stored<T>>> {
        let entity_type = self.store.catalog.enter::<T>()?;
        let mut planner = Planner::new(
            self.context(),
            &entity_type,
            self.info.id,
            key,
            record,
            Expiry::default(),
        );
        let plan = plan(&mut planner);
        if plan.as_ref().is_ok_and(|plan| plan.action.writes()) {
            Caller::new(self.context(), &self.info, key).refuse_if_enclosed()?;
        }
        let mut work = self.work()?;
        let (items, bytes) = plan.as_ref().map_or((0, 0), |plan| work.growth(key, plan));
        work.make_room(key, items, bytes)?;
        let viewed = work.reads.get_mut(key).and_then(|read| read.viewed.as_mut());
        let Some(viewed) =
            viewed.filter(|viewed| viewed.view.record.state_version() == record.state_version())
        else {
            let message = "two threads changed this entity at once within one transaction";
            return Err(Error::at(key, ErrorKind::InvalidInput, message));
        };
        viewed.edit.scope.widen(&planner.into_scope());
        let Plan { action, shared_check, derived, attachments, after } = plan?;
        if let Some(result) = action.result() {
            viewed.view.record = result.clone();
        }
        viewed.edit.then(action, shared_check, derived);
        work.attachments.extend(attachments);
        work.bytes += bytes;
        drop(work);
        after.into_entity(self.context().prefix_of(key), key, 0)
    }

    /// Has `attachment` committed with the attempt, in whichever partition that is.
    pub fn attach(&self, attachment: Arc<dyn Attachment>) -> Result<()> {
        let (key, mut work) = (attachment.key(self.context())?, self.work()?);
        work.make_room(&key, 1, attachment.size())?;
        work.place.admit_attachment(self.context(), &key)?;
        work.bytes += attachment.size();
        work.attachments.push((key, attachment));
        Ok(())
    }

    /// Adds the checks and writes of one item, which tie the commit to where `anchor` is. It does nothing
    /// if the attempt has a check with `token` already.
    pub fn attach_at(
        &self,
        anchor: Anchor,
        token: &Key,
        add: impl FnOnce(&mut Extras),
    ) -> Result<()> {
        let mut work = self.work()?;
        if !work.extras.has_token(token) {
            work.make_room(&anchor.key, 1, 0)?;
            work.place.admit_anchor(self.context(), anchor)?;
            add(&mut work.extras);
        }
        Ok(())
    }

    /// Takes note of the error of `result`, which the closure is about to be given.
    #[inline]
    pub fn noting<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.work.lock().failure = Some(error.kind()))
    }

    pub fn failure(&self) -> Option<ErrorKind> {
        self.work.lock().failure
    }

    pub(super) fn work(&self) -> Result<MutexGuard<'_, Work>> {
        let work = self.work.lock();
        if work.is_over { Err(used_too_late()) } else { Ok(work) }
    }
}

impl Holder for ReadSet {
    fn has_lock(&self) -> bool {
        self.has_lock.load(Ordering::Relaxed)
    }

    fn touches(&self, key: &Key) -> bool {
        self.work.lock().reads.contains_key(key)
    }
}

impl Work {
    /// A key that is where the commit will be, unless the attempt has touched none. If it has only
    /// attachments, the first of those decides.
    pub fn settle_place(&mut self) -> Option<Key> {
        if let Some((key, _)) = self.attachments.first() {
            self.place.assume(key);
        }
        self.place.key().cloned()
    }

    /// Checks that the transaction can take `items` more entities or messages, and `bytes` more.
    fn make_room(&self, key: &Key, items: usize, bytes: usize) -> Result<()> {
        check_item_count(
            key,
            self.reads.len() + self.attachments.len() + self.extras.writes.len() + items,
        )?;
        check_commit_size(key, self.bytes + bytes)
    }

    /// The items and the bytes that `plan` would add. An entity counts at its largest.
    fn growth<T>(&self, key: &Key, plan: &Plan<T>) -> (usize, usize) {
        let viewed = self.reads.get(key).and_then(|read| read.viewed.as_ref());
        let before = viewed.map_or(0, |viewed| viewed.edit.size());
        let grown = plan.action.result().map_or(0, Record::size).saturating_sub(before);
        (
            plan.attachments.len(),
            grown + plan.attachments.iter().map(|it| it.1.size()).sum::<usize>(),
        )
    }
}

pub(super) fn used_too_late() -> Error {
    Error::new(ErrorKind::InvalidInput, "a `Transaction` was used after its closure had returned")
}

impl Drop for ReadSet {
    fn drop(&mut self) {
        let reads = std::mem::take(&mut self.work.get_mut().reads);
        self.context().kernel.with(|state| {
            for read in reads.values() {
                state.keys.unpin(read.id);
            }
        });
    }
}
