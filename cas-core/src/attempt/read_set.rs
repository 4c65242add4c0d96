//! What one run of a transaction's closure has read and written.

mod finish;
mod helper;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, timeout_at};

use super::caller::{Caller, Ticket};
use super::limits::{check_commit_size, check_item_count};
use super::place::Place;
use super::retry::Standing;
use super::transaction::Inquiry;
use super::{Call, Context, Origin, Plan, Planner, entity_in};
use crate::backend::{Effect, Take};
use crate::engine::{Edit, Guess, KeyId, Keys, Need, Obstacle, View};
use crate::entity::{Expiry, Outgoing, Versioned, codec};
use crate::model::{Error, ErrorKind, Key, Record, Result, Scope, Stored};

pub(crate) struct ReadSet {
    context: Context,
    ticket: Ticket,
    began: Instant,
    /// Whether it has a lock, waits for one, or was given its locks before it began. It then waits for no other, which could deadlock.
    has_lock: AtomicBool,
    /// A gate that is shut while it waits in a queue. What its other reads saw meanwhile would be stale afterwards.
    in_queue: tokio::sync::Mutex<()>,
    /// The closure can use its `Transaction` from several futures at once, or keep it for too long.
    work: Mutex<Work>,
}

#[derive(Default)]
struct Work {
    place: Place,
    reads: HashMap<Key, Read>,
    effects: Vec<Effect>,
    /// One for each message that the attempt acknowledges.
    inquiries: Vec<Inquiry>,
    /// The size of the commit so far, with the entities that it only checks.
    bytes: usize,
    /// A read that failed, so that the closure's result rests on something that cannot be checked.
    unread: Option<Error>,
    /// The latest error that the closure was given. If the closure fails, that is taken for the cause.
    failure: Option<ErrorKind>,
    has_viewed: bool,
    queuing: Duration,
    reading: Duration,
    /// Waits that overlap count once.
    waited_until: Option<Instant>,
    is_over: bool,
}

struct Read {
    id: KeyId,
    viewed: Option<Viewed>,
}

struct Viewed {
    /// Its record has this attempt's own writes.
    view: View,
    edit: Edit,
}

/// An entity as a transaction has it so far.
pub(crate) struct Seen {
    pub key: Key,
    pub record: Record,
}

impl ReadSet {
    pub(super) fn new(call: &Call<'_>) -> Self {
        let has_lock = AtomicBool::new(call.progress.standing > Standing::Open);
        let (context, ticket) = (call.context.clone(), call.ticket.clone());
        Self {
            context,
            ticket,
            began: Instant::now(),
            has_lock,
            in_queue: Default::default(),
            work: Mutex::default(),
        }
    }

    /// Adds an entity to the read set. If its key is not in use, `guess` may stand in for a read.
    pub async fn read<T: Versioned>(&self, id: &T::Id<'_>, guess: Guess) -> Result<Seen> {
        let seen = self.noting(self.view::<T>(id, guess).await)?;
        let caller = Caller::new(&self.context, &self.ticket, &seen.key);
        self.noting(caller.refuse_twin::<T>(&seen.record).await)?;
        Ok(seen)
    }

    /// Decodes an entity. An upgrade or an error adds to the fields that the commit checks.
    pub fn entity<T: Versioned>(&self, Seen { key, record }: &Seen) -> Result<Option<Stored<T>>> {
        if codec::is_current(&T::SCHEMA, record)
            && let Ok(entity) = entity_in(self.context.prefix_of(key), key, record)
        {
            return Ok(entity);
        }
        let topic = self.context.catalog.enter::<T>()?;
        let mut planner = Planner::new(&self.context, &topic, key, record, Expiry::default());
        let entity = planner.entity();
        if let Some(Read { viewed: Some(viewed), .. }) = self.work()?.reads.get_mut(key) {
            viewed.edit.scope.widen(&planner.into_scope());
        }
        entity
    }

    pub fn key_of<T: Versioned>(&self, id: &T::Id<'_>) -> Result<Key> {
        codec::key_in::<T>(self.context.namespace(), id)
    }

    async fn view<T: Versioned>(&self, id: &T::Id<'_>, guess: Guess) -> Result<Seen> {
        let topic = self.context.catalog.enter::<T>()?;
        let key = self.key_of::<T>(id)?;
        let admit = |work: &mut Work, key: &Key| {
            work.make_room(key, 1, 0)?;
            work.place.admit(&self.context, key)
        };
        self.view_key(key, &topic.mapped_fields, guess, admit).await
    }

    /// Adds `key` to the read set, if `admit` lets it in, and has the commit check `fields`.
    async fn view_key(
        &self,
        key: Key,
        fields: &Scope,
        guess: Guess,
        admit: impl FnOnce(&mut Work, &Key) -> Result<()>,
    ) -> Result<Seen> {
        if self.has_lock() && self.in_queue.try_lock().is_err() {
            drop(Box::pin(timeout_at(self.ticket.deadline, self.in_queue.lock())).await);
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
        let (id, view) = self.context.engine.while_open(|state| {
            let id = pinned.unwrap_or_else(|| state.keys.pin(key, self.context.replicas, guess));
            (id, self.try_view(&mut state.keys, id))
        })?;
        if pinned.is_none() {
            work.reads.insert(key.clone(), Read { id, viewed: None });
        }
        Ok((id, view))
    }

    fn try_view(&self, keys: &mut Keys, id: KeyId) -> Result<View, Obstacle> {
        if self.has_lock() || self.ticket.enclosure.is_some() {
            return keys.merger.view(id, self.ticket.id, Need::Latest).map_err(Obstacle::Wait);
        }
        let view = keys.view_optimistic(id, self.ticket.id, Need::Latest);
        self.has_lock.store(matches!(view, Err(Obstacle::Queue)), Ordering::Relaxed);
        view
    }

    async fn view_after(&self, obstacle: Obstacle, key: &Key, id: KeyId) -> Result<View> {
        let (mut caller, since) = (Caller::new(&self.context, &self.ticket, key), Instant::now());
        {
            // A run that has started in time may finish, like any closure.
            let (work, policy) = (self.work()?, &self.context.policy);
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
        let topic = self.context.catalog.enter::<T>()?;
        let mut planner = Planner::new(&self.context, &topic, key, record, Expiry::default());
        let plan = plan(&mut planner);
        if plan.as_ref().is_ok_and(|plan| plan.action.writes()) {
            Caller::new(&self.context, &self.ticket, key).refuse_if_enclosed()?;
        }
        let mut work = self.work()?;
        let (items, bytes) = plan.as_ref().map_or((0, 0), |plan| work.growth(key, plan));
        work.make_room(key, items, bytes)?;
        let viewed = work.reads.get_mut(key).and_then(|read| read.viewed.as_mut());
        let Some(viewed) = viewed.filter(|viewed| viewed.view.record.version() == record.version())
        else {
            let message = "two threads changed this entity at once within one transaction";
            return Err(Error::at(key, ErrorKind::InvalidInput, message));
        };
        viewed.edit.scope.widen(&planner.into_scope());
        let Plan { action, indexing, effects, after } = plan?;
        if let Some(result) = action.result() {
            viewed.view.record = result.clone();
        }
        viewed.edit.then(action, indexing);
        work.effects.extend(effects);
        work.bytes += bytes;
        drop(work);
        after.into_entity(self.context.prefix_of(key), key, 0)
    }

    /// Adds the message that `encode` makes, which is told the most bytes that one may have.
    pub fn publish(&self, encode: impl FnOnce(usize) -> Result<Outgoing>) -> Result<()> {
        let message = encode(self.context.settings.max_entity_size)?;
        let (stream, effect) = self.context.effect_of(message)?;
        let mut work = self.work()?;
        work.make_room(&stream, 1, effect.size())?;
        work.place.admit_stream(&self.context, &stream)?;
        work.bytes += effect.size();
        work.effects.push(effect);
        Ok(())
    }

    /// Refuses a message of `stream` whose consumer is in another scope. A worker that forgot its
    /// tenant would otherwise use up the message, and do its job on another's entities.
    pub fn refuse_other_scope(&self, consumer: &Context, stream: &Key) -> Result<()> {
        if consumer.namespace().untagged() == self.context.namespace().untagged() {
            return Ok(());
        }
        let message = "the message is from another scope or namespace than the transaction: run that \
                       on the consumer's, or make the change with \
                       `transaction_once(&delivery.id(), ..)` and then call `delivery.ack()`";
        Err(Error::at(stream, ErrorKind::InvalidInput, message))
    }

    /// Adds the acknowledgement of a message from `origin`, unless the attempt has it already.
    pub fn ack(&self, origin: Origin, ack: Take, inquiry: Inquiry) -> Result<()> {
        if self.ticket.has_request_key {
            let message = "a repeat of `transaction_once` commits nothing, so it would not acknowledge: \
                           call `delivery.ack()` after it, or use `transaction`";
            return Err(Error::at(&origin.stream, ErrorKind::InvalidInput, message));
        }
        let mut work = self.work()?;
        if work.effects.iter().filter_map(Effect::take).all(|it| it.guard != ack.guard) {
            work.make_room(&origin.stream, 1, 0)?;
            work.place.admit_origin(&self.context, origin)?;
            work.effects.push(Effect::Take(Box::new(ack)));
            work.inquiries.push(inquiry);
        }
        Ok(())
    }

    pub(super) fn take_inquiries(&self) -> Vec<Inquiry> {
        std::mem::take(&mut self.work.lock().inquiries)
    }

    /// Takes note of the error of `result`, which the closure is about to be given.
    #[inline]
    pub fn noting<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.work.lock().failure = Some(error.kind()))
    }

    pub fn failure(&self) -> Option<ErrorKind> {
        self.work.lock().failure
    }

    pub fn has_lock(&self) -> bool {
        self.has_lock.load(Ordering::Relaxed)
    }

    pub(super) fn touches(&self, key: &Key) -> bool {
        self.work.lock().reads.contains_key(key)
    }

    fn work(&self) -> Result<MutexGuard<'_, Work>> {
        let work = self.work.lock();
        if work.is_over { Err(used_too_late()) } else { Ok(work) }
    }
}

impl Work {
    /// Checks that the transaction can take `items` more entities or messages, and `bytes` more.
    fn make_room(&self, key: &Key, items: usize, bytes: usize) -> Result<()> {
        check_item_count(key, self.reads.len() + self.effects.len() + items)?;
        check_commit_size(key, self.bytes + bytes)
    }

    /// The items and the bytes that `plan` would add. An entity counts at its largest.
    fn growth<T>(&self, key: &Key, plan: &Plan<T>) -> (usize, usize) {
        let viewed = self.reads.get(key).and_then(|read| read.viewed.as_ref());
        let before = viewed.map_or(0, |viewed| viewed.edit.size());
        let grown = plan.action.result().map_or(0, Record::size).saturating_sub(before);
        (plan.effects.len(), grown + plan.effects.iter().map(Effect::size).sum::<usize>())
    }
}

fn used_too_late() -> Error {
    Error::new(ErrorKind::InvalidInput, "a `Transaction` was used after its closure had returned")
}

impl Drop for ReadSet {
    fn drop(&mut self) {
        let reads = &self.work.get_mut().reads;
        self.context.engine.with(|state| {
            for read in reads.values() {
                state.keys.unpin(read.id);
            }
        });
    }
}
