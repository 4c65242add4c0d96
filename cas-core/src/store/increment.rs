//! Increments: by the backend where it can, and through the retry loop where it cannot.

use std::sync::Arc;

use smallvec::smallvec;
use tokio::sync::oneshot;
use tokio::time::timeout_at;

use super::{Change, Condition, EntityCall, EntityType, Plan, Planner};
use crate::backend::{Action, IncrementOutcome, IncrementRequest, Sending};
use crate::entity::{Expiry, Increment, Versioned, codec};
use crate::kernel::{Guess, IncrementJob, Incremented};
use crate::model::{Error, ErrorKind, Patch, Record, Result, Stored, Version};

/// An increment that has been judged: the field's value before it, and its version if it was within
/// bounds.
type Judged = (i128, Option<Version>);

impl EntityCall<'_> {
    pub async fn increment<T: Versioned>(
        &mut self,
        increment: &Increment<T>,
        expiry: Expiry,
    ) -> Result<Stored<i128>> {
        self.call.caller().refuse_if_enclosed()?;
        let by_backend = match self.request(increment, expiry)? {
            Some(request) => self.ask_backend(request).await?,
            None => None,
        };
        let (before, version) = match by_backend {
            Some(judged) => judged,
            None => Box::pin(self.add_in_loop(increment, expiry)).await?,
        };
        match increment.addition.apply(before).zip(version) {
            Some((value, version)) => Ok(Stored { value, version }),
            None => {
                let field = increment.field;
                let message = format!("the increment would take field `{field}` out of bounds");
                Err(Error::at(&self.call.key, ErrorKind::OutOfBounds, message)
                    .with_current_value(before))
            }
        }
    }

    /// The increment as a backend takes it, unless only the loop can do it.
    fn request<T: Versioned>(
        &self,
        increment: &Increment<T>,
        expiry: Expiry,
    ) -> Result<Option<Box<IncrementRequest>>> {
        let (entity_type, key) = (self.subject.entity_type, &self.call.key);
        // One request carries many callers' additions. If too few replicas confirmed it, those that
        // were out of bounds would be told that they are committed.
        let is_unfit = self.subject.context.replicas > 0 || matches!(expiry, Expiry::At(_));
        if is_unfit || !is_plain(entity_type, increment, expiry) {
            return Ok(None);
        }
        let Some(check) = entity_type.deriver.sole_check(key) else { return Ok(None) };
        let mut initial = None;
        let mut planner = self.subject.planner(key, Record::absent(), expiry);
        // Only the loop derives from an entity, and looks under its unescaped key before it creates one.
        if let Some(value) = increment.initial.as_ref().filter(|_| !entity_type.derives)
            && codec::unescaped_key::<T>(
                self.subject.context.prefix_of(&self.call.key),
                &self.call.key,
            )
            .is_none()
            && let Action::Update(update) = planner.decide(|_| Change::write(value.clone()))?.action
        {
            initial = Some((update.record, update.ttl));
        }
        Ok(Some(Box::new(IncrementRequest {
            key: self.call.key.clone(),
            field: increment.field,
            range: increment.range,
            schema: T::SCHEMA.number,
            initial,
            ttl: expiry.resolve::<T>(&self.call.key, false)?,
            shared_check: Some(Arc::clone(&check.check)),
            additions: smallvec![increment.addition],
            sending: Sending::until(self.call.info.deadline),
        })))
    }

    /// `None` if nothing was written, and the loop can take over.
    async fn ask_backend(&mut self, request: Box<IncrementRequest>) -> Result<Option<Judged>> {
        let (kernel, (reply, answer)) = (&self.subject.context.kernel, oneshot::channel());
        let addition = request.additions[0];
        kernel.while_open(|state| kernel.increment(state, IncrementJob { request, reply }))?;
        let Ok(Ok(Incremented { outcome, resends, merged })) =
            timeout_at(self.call.info.deadline, answer).await
        else {
            return Err(self.call.unanswered());
        };
        let judged = outcome.map(|outcome| match outcome {
            IncrementOutcome::Judged { value, number, record } => {
                let version = record.state_version().numbered(number + 1);
                Some((value, addition.apply(value).map(|_| version)))
            }
            IncrementOutcome::Declined => None,
        });
        let write = match &judged {
            Ok(Some((_, Some(_)))) => Some(Ok(())),
            Ok(Some((_, None)) | None) => None,
            Err(error) => Some(Err(error)),
        };
        self.call.count(write, merged, resends);
        judged.or_else(
            |error| if error.kind() == ErrorKind::Unavailable { Ok(None) } else { Err(error) },
        )
    }

    async fn add_in_loop<T: Versioned>(
        &mut self,
        increment: &Increment<T>,
        expiry: Expiry,
    ) -> Result<Judged> {
        let (mut before, is_plain) = (0, is_plain(self.subject.entity_type, increment, expiry));
        let plan = |planner: &mut Planner<'_>| match plain_value(increment, planner.record())
            .filter(|_| is_plain)
        {
            Some(value) => {
                before = value;
                add_to_record(increment, value, planner)
            }
            None => planner.decide(|old| add_to_entity(increment, old, &mut before)),
        };
        self.call.progress.history.lift_attempt_limit();
        let version = self.update_version(Guess::Recent, expiry, plan).await?;
        Ok((before, version))
    }
}

/// Whether the sum can be done on the stored text, without decoding the entity.
fn is_plain<T: Versioned>(
    entity_type: &EntityType,
    increment: &Increment<T>,
    expiry: Expiry,
) -> bool {
    let keeps_expiry = matches!(expiry, Expiry::Keep | Expiry::OnCreate(_));
    // Adding 0 is a no-op, which must keep the version.
    increment.plain
        && T::ON_WRITE.is_none()
        && T::SCHEMA.counter.is_none()
        && increment.addition.amount != 0
        && (!entity_type.derives
            || keeps_expiry && !entity_type.deriver.depends_on(increment.field))
}

/// The field's value, if the record is one that a backend could add to. The loop then decodes no
/// other field either, so an increment means the same wherever it is done.
fn plain_value<T: Versioned>(increment: &Increment<T>, record: &Record) -> Option<i128> {
    let is_current = record.version().is_some() && codec::is_current(&T::SCHEMA, record);
    let text = record.get(increment.field).filter(|_| is_current)?;
    codec::canonical(text).filter(|value| (increment.range.0..=increment.range.1).contains(value))
}

fn add_to_record<T: Versioned>(
    increment: &Increment<T>,
    value: i128,
    planner: &mut Planner<'_>,
) -> Result<Plan<T>> {
    let patch = increment.addition.apply(value).map(|sum| {
        let mut patch = Patch::default();
        patch.set(increment.field, itoa::Buffer::new().format(sum).as_bytes());
        patch
    });
    planner.patch(patch)
}

fn add_to_entity<T: Versioned>(
    increment: &Increment<T>,
    old: Option<T>,
    before: &mut i128,
) -> Change<T> {
    let Some(mut entity) = old.or_else(|| increment.initial.clone()) else {
        return Change::keep().when(Condition::Present);
    };
    let field = (increment.access)(&mut entity);
    *before = field.get();
    let Some(sum) = increment.addition.apply(*before) else { return Change::keep() };
    field.set(sum);
    Change::write(entity)
}
