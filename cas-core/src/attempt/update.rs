//! Attempts on one entity: a read set of one key, held inline.

use std::marker::PhantomData;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::after::After;
use super::call::Pinned;
use super::nesting::Holding;
use super::plan::Opened;
use super::retry::Standing;
use super::{Attempt, Body, Call, Plan, Planner};
use crate::engine::{Edit, Guess, KeyId, Keys, Need, Obstacle, Proposal, Run, View};
use crate::entity::{Change, Expiry, Versioned, codec};
use crate::model::{Error, ErrorKind, Record, Result, Scope, Stored, Version};

/// When [`Repository::apply_async`](crate::Repository::apply_async) takes the entity's turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locking {
    /// Only if it loses. The closure may run several times.
    Optimistic,
    /// Before it reads. The closure runs once at most.
    First,
}

type Decide<'d, 'f, T> = &'d mut (dyn FnMut(Option<T>) -> BoxFuture<'f, Change<T>> + Send);

/// The body of a closure that does not await.
struct PlainUpdate<T, F> {
    plan: F,
    guess: Guess,
    expiry: Expiry,
    entity: PhantomData<fn() -> T>,
}

/// The body of a closure that awaits. It sees only committed states.
struct AwaitingUpdate<'d, 'f, T> {
    decide: Decide<'d, 'f, T>,
    expiry: Expiry,
    /// Under a lease: what the closure saw, and what it decided.
    only_run: Option<(Record, Change<T>)>,
}

impl Call<'_> {
    /// Commits what `plan` makes of the call's key. `expiry` is for a write that names none.
    #[inline]
    pub async fn update<T: Versioned>(
        &mut self,
        guess: Guess,
        expiry: Expiry,
        plan: impl FnMut(&mut Planner<'_>) -> Result<Plan<T>> + Send,
    ) -> Result<Option<Stored<T>>> {
        self.caller().refuse_if_enclosed()?;
        let (after, drift) =
            self.run(&mut PlainUpdate { plan, guess, expiry, entity: PhantomData }).await?;
        after?.into_entity(self.context.prefix_of(&self.key), &self.key, drift)
    }

    /// [`update`](Self::update) for a caller that has just read `record`, and needs no result.
    pub async fn update_from<T: Versioned>(
        &mut self,
        record: Record,
        mut plan: impl FnMut(&mut Planner<'_>) -> Result<Plan<T>> + Send,
    ) -> Result<()> {
        self.caller().refuse_if_enclosed()?;
        // The record was real, so a plan that stores nothing needs no commit to check it. A record of
        // an older schema is sure to be rewritten, and an indexed one to have its entries stored.
        if T::SCHEMA.indexes.is_empty()
            && codec::is_current(&T::SCHEMA, &record)
            && !plan(&mut self.planner(&record, Expiry::Keep))?.writes()
        {
            return Ok(());
        }
        let replicas = self.context.replicas;
        self.context.engine.with(|state| state.keys.merger.remember(&self.key, replicas, &record));
        drop(record);
        self.update_version(Guess::Recent, Expiry::Keep, plan).await.map(drop)
    }

    /// [`update`](Self::update) for a caller that needs only the version.
    pub(super) async fn update_version<T: Versioned>(
        &mut self,
        guess: Guess,
        expiry: Expiry,
        plan: impl FnMut(&mut Planner<'_>) -> Result<Plan<T>> + Send,
    ) -> Result<Option<Version>> {
        let (after, drift) =
            self.run(&mut PlainUpdate { plan, guess, expiry, entity: PhantomData }).await?;
        after?.into_version(&self.key, drift)
    }

    pub async fn update_awaiting<T: Versioned>(
        &mut self,
        locking: Locking,
        expiry: Expiry,
        decide: Decide<'_, '_, T>,
    ) -> Result<Option<Stored<T>>> {
        self.caller().refuse_if_enclosed()?;
        self.ticket.awaits = true;
        if locking == Locking::First {
            self.context.engine.with(|state| self.pin(&mut state.keys, Guess::Nothing));
            Box::pin(self.prepare(Standing::Lease)).await?;
        }
        let (after, drift) =
            self.run(&mut AwaitingUpdate { decide, expiry, only_run: None }).await?;
        after?.into_entity(self.context.prefix_of(&self.key), &self.key, drift)
    }

    /// The id of the call's own key.
    #[inline]
    fn pin(&mut self, keys: &mut Keys, guess: Guess) -> KeyId {
        if self.pinned.is_empty() {
            let id = keys.pin(&self.key, self.context.replicas, guess);
            // An attempt that counts against a limit must not be lost to a write from before the call.
            let is_limited = self.context.policy.max_attempts < u32::MAX;
            if is_limited && keys.merger.pins(id) > 1 && keys.merger.is_quiet(id) {
                keys.merger.doubt(id);
            }
            self.pinned.push(Pinned { is_contended: true, ..Pinned::new(id) });
        }
        self.pinned[0].id
    }

    /// A view of the call's own key, when it was had, and whether the call has queued for the key.
    #[inline]
    async fn view(
        &mut self,
        guess: Guess,
        try_view: impl Fn(&Self, &mut Keys, KeyId, Instant) -> Result<View, Obstacle>,
    ) -> Result<(View, Instant, bool)> {
        let is_first = self.progress.standing == Standing::Open;
        let mut now = if is_first { self.ticket.started } else { Instant::now() };
        let (key, first) = self.context.engine.while_open(|state| {
            let key = self.pin(&mut state.keys, guess);
            (key, try_view(self, &mut state.keys, key, now))
        })?;
        let (view, has_queued) = match first {
            Ok(view) => (view, false),
            Err(obstacle) => {
                let try_again = |keys: &mut Keys| {
                    now = Instant::now();
                    try_view(self, keys, key, now)
                };
                let (view, taken) =
                    Box::pin(self.caller().view_after(obstacle, key, try_again)).await?;
                self.progress.renews |= taken.renews;
                (view, taken.has_lock)
            }
        };
        Ok((view, now, has_queued || !is_first))
    }

    fn planner<'p>(&'p self, record: &'p Record, expiry: Expiry) -> Planner<'p> {
        Planner::new(self.context, self.topic, &self.key, record, expiry)
    }

    /// Proposes the `plan` of a run that `began` with `view`, and depends on the fields in `scope`.
    #[inline(always)]
    fn conclude<T>(
        &mut self,
        view: &View,
        scope: Scope,
        plan: Result<Plan<T>>,
        began: Instant,
    ) -> Result<Attempt<Result<After<T>>>> {
        let is_confirmed = view.is_confirmed(scope.trusts_version());
        let mut proposal = Proposal::of(Edit::of(view, scope));
        // An error may rest on a state that is never committed, so it is checked like any result.
        let output = plan.map(|Plan { action, indexing, effects, after }| {
            proposal.edits[0].then(action, indexing);
            proposal.effects = effects;
            after
        });
        if is_confirmed && !proposal.writes() {
            return Ok(Attempt::unproposed(output));
        }
        let ended = Instant::now();
        let run = Run { length: ended - began, reading: Duration::ZERO };
        Ok(Attempt { offer: Some(self.propose(&mut proposal, run, ended)?), output })
    }
}

impl<T, F> Body for PlainUpdate<T, F>
where
    T: Versioned,
    F: FnMut(&mut Planner<'_>) -> Result<Plan<T>> + Send,
{
    type Output = Result<After<T>>;

    #[inline]
    async fn attempt(&mut self, call: &mut Call<'_>) -> Result<Attempt<Self::Output>> {
        let locked = |call: &Call<'_>, keys: &mut Keys, key, now| {
            let lock = call.caller().lock(now, keys.last_run(key).length, Standing::Queue);
            keys.view_locked(key, lock, call.caller().manner())
        };
        let (view, began, _) = call.view(self.guess, locked).await?;
        call.caller().refuse_twin::<T>(&view.record).await?;
        let mut planner = call.planner(&view.record, self.expiry);
        let plan = (self.plan)(&mut planner);
        call.conclude(&view, planner.into_scope(), plan, began)
    }
}

impl<T: Versioned> Body for AwaitingUpdate<'_, '_, T> {
    type Output = Result<After<T>>;

    async fn attempt(&mut self, call: &mut Call<'_>) -> Result<Attempt<Self::Output>> {
        let confirmed = |call: &Call<'_>, keys: &mut Keys, key, _| {
            let trusts_version = call.topic.mapped_fields.trusts_version();
            keys.view_optimistic(key, call.ticket.id, Need::Confirmed { trusts_version })
        };
        let (view, began, has_lock) = call.view(Guess::Nothing, confirmed).await?;
        call.caller().refuse_twin::<T>(&view.record).await?;
        let mut planner = call.planner(&view.record, self.expiry);
        let plan = match planner.open() {
            Ok((opened, old)) => self.plan(call, &mut planner, opened, old, has_lock).await,
            Err(error) => Err(error),
        };
        let attempt = call.conclude(&view, planner.into_scope(), plan, began)?;
        if attempt.offer.is_none() && call.progress.standing == Standing::Lease {
            Box::pin(call.end_lease()).await;
        }
        Ok(attempt)
    }
}

impl<T: Versioned> AwaitingUpdate<'_, '_, T> {
    async fn plan(
        &mut self,
        call: &Call<'_>,
        planner: &mut Planner<'_>,
        opened: Opened,
        old: Option<T>,
        has_lock: bool,
    ) -> Result<Plan<T>> {
        let (key, decide) = (call.key.clone(), &mut self.decide);
        let run = async { decide(old).await };
        let change = match &self.only_run {
            Some((seen, change)) if planner.is_unchanged_from(seen) => change.clone(),
            Some(_) => {
                let message = "the entity changed while its lease was thought to be held";
                return Err(Error::at(&key, ErrorKind::Conflict, message));
            }
            None if call.progress.standing == Standing::Lease => {
                let change = call.enclose(Holding::Lease(key), run).await;
                self.only_run.insert((planner.record().clone(), change)).1.clone()
            }
            None => call.enclose(Holding::Entity { key, has_lock }, run).await,
        };
        planner.plan(opened, change)
    }
}
