//! Attempts on one entity.

use std::marker::PhantomData;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::after::After;
use super::entity_call::Subject;
use super::plan::Opened;
use super::{Change, EntityCall, Plan, Planner};
use crate::entity::{Expiry, Versioned, codec};
use crate::kernel::{Attempt, Body, Call, Edit, Extras, Guess, Holding, Keys, Need, Proposal, Run};
use crate::kernel::{Standing, View};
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
struct PlainUpdate<'a, T, F> {
    subject: Subject<'a>,
    plan: F,
    guess: Guess,
    expiry: Expiry,
    entity: PhantomData<fn() -> T>,
}

/// The body of a closure that awaits. It sees only committed states.
struct AwaitingUpdate<'a, 'd, 'f, T> {
    subject: Subject<'a>,
    decide: Decide<'d, 'f, T>,
    expiry: Expiry,
    /// Under a lease: what the closure saw, and what it decided.
    only_run: Option<(Record, Change<T>)>,
}

impl EntityCall<'_> {
    /// Commits what `plan` makes of the call's key. `expiry` is for a write that names none.
    #[inline]
    pub async fn update<T: Versioned>(
        &mut self,
        guess: Guess,
        expiry: Expiry,
        plan: impl FnMut(&mut Planner<'_>) -> Result<Plan<T>> + Send,
    ) -> Result<Option<Stored<T>>> {
        self.call.caller().refuse_if_enclosed()?;
        let (after, drift) =
            self.call.run(&mut self.subject.plain_update(guess, expiry, plan)).await?;
        after?.into_entity(self.subject.context.prefix_of(&self.call.key), &self.call.key, drift)
    }

    /// [`update`](Self::update) for a caller that has just read `record`, and needs no result.
    pub async fn update_from<T: Versioned>(
        &mut self,
        record: Record,
        mut plan: impl FnMut(&mut Planner<'_>) -> Result<Plan<T>> + Send,
    ) -> Result<()> {
        self.call.caller().refuse_if_enclosed()?;
        // The record was real, so a plan that stores nothing needs no commit to check it. A record of
        // an older schema is sure to be rewritten.
        if codec::is_current(&T::SCHEMA, &record)
            && !plan(&mut self.subject.planner(&self.call.key, &record, Expiry::Keep))?.writes()
        {
            return Ok(());
        }
        self.remember(&record);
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
            self.call.run(&mut self.subject.plain_update(guess, expiry, plan)).await?;
        after?.into_version(&self.call.key, drift)
    }

    pub async fn update_awaiting<T: Versioned>(
        &mut self,
        locking: Locking,
        expiry: Expiry,
        decide: Decide<'_, '_, T>,
    ) -> Result<Option<Stored<T>>> {
        self.call.caller().refuse_if_enclosed()?;
        self.call.info.awaits = true;
        if locking == Locking::First {
            self.subject
                .context
                .kernel
                .with(|state| self.call.pin(&mut state.keys, Guess::Nothing));
            Box::pin(self.call.prepare(Standing::Lease)).await?;
        }
        let (after, drift) = self
            .call
            .run(&mut AwaitingUpdate { subject: self.subject, decide, expiry, only_run: None })
            .await?;
        after?.into_entity(self.subject.context.prefix_of(&self.call.key), &self.call.key, drift)
    }
}

impl<'a> Subject<'a> {
    #[inline]
    fn plain_update<T, F>(self, guess: Guess, expiry: Expiry, plan: F) -> PlainUpdate<'a, T, F> {
        PlainUpdate { subject: self, plan, guess, expiry, entity: PhantomData }
    }

    /// Proposes the `plan` of a run that `began` with `view`, and depends on the fields in `scope`.
    #[inline(always)]
    fn conclude<T>(
        self,
        call: &mut Call<'_>,
        view: &View,
        scope: Scope,
        plan: Result<Plan<T>>,
        began: Instant,
    ) -> Result<Attempt<Result<After<T>>>> {
        let is_confirmed = view.is_confirmed(scope.trusts_version());
        let mut proposal = Proposal::of(Edit::of(view, scope));
        // An error may rest on a state that is never committed, so it is checked like any result.
        let output = plan.and_then(|Plan { action, shared_check, derived, attachments, after }| {
            if !attachments.is_empty() {
                let mut extras = Extras::default();
                self.context.add_attachments(attachments, &call.key, &mut extras)?;
                proposal.extras = Some(Box::new(extras));
            }
            proposal.edits[0].then(action, shared_check, derived);
            Ok(after)
        });
        if is_confirmed && !proposal.writes() {
            return Ok(Attempt::unproposed(output));
        }
        let ended = Instant::now();
        let run = Run { length: ended - began, reading: Duration::ZERO };
        Ok(Attempt { offer: Some(call.propose(&mut proposal, run, ended)?), output })
    }
}

impl<T, F> Body for PlainUpdate<'_, T, F>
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
        self.subject.refuse_twin::<T>(call, &view.record).await?;
        let mut planner = self.subject.planner(&call.key, &view.record, self.expiry);
        let plan = (self.plan)(&mut planner);
        let scope = planner.into_scope();
        self.subject.conclude(call, &view, scope, plan, began)
    }
}

impl<T: Versioned> Body for AwaitingUpdate<'_, '_, '_, T> {
    type Output = Result<After<T>>;

    async fn attempt(&mut self, call: &mut Call<'_>) -> Result<Attempt<Self::Output>> {
        let trusts_version = self.subject.entity_type.mapped_fields.trusts_version();
        let confirmed = |call: &Call<'_>, keys: &mut Keys, key, _| {
            keys.view_optimistic(key, call.info.id, Need::Confirmed { trusts_version })
        };
        let (view, began, has_lock) = call.view(Guess::Nothing, confirmed).await?;
        self.subject.refuse_twin::<T>(call, &view.record).await?;
        let mut planner = self.subject.planner(&call.key, &view.record, self.expiry);
        let plan = match planner.open() {
            Ok((opened, old)) => self.plan(call, &mut planner, opened, old, has_lock).await,
            Err(error) => Err(error),
        };
        let scope = planner.into_scope();
        let attempt = self.subject.conclude(call, &view, scope, plan, began)?;
        if attempt.offer.is_none() && call.progress.standing == Standing::Lease {
            Box::pin(call.end_lease()).await;
        }
        Ok(attempt)
    }
}

impl<T: Versioned> AwaitingUpdate<'_, '_, '_, T> {
    async fn plan(
        &mut self,
        call: &Call<'_>,
        planner: &mut Planner<'_>,
        opened: Opened<'_>,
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
            None => call.enclose(Holding::Record { key, has_lock }, run).await,
        };
        planner.plan(opened, change)
    }
}
