//! From a typed [`Change`] to the untyped action that a backend can apply, with what layers add to it.

use std::any::Any;
use std::borrow::Borrow;
use std::convert::identity;
use std::sync::Arc;

use super::after::{After, version_in};
use super::change::Intent;
use super::on_write::{Attachments, Transition};
use super::{Attachment, Change, Condition, Context, Derivation, EntityType, PlannedWrite};
use crate::backend::{Action, Update};
use crate::entity::codec::{self, Draft, KeyKind};
use crate::entity::{AnyEntity, Expiry, KeyParts, Rewrite, Versioned};
use crate::kernel::{Derived, SharedCheck, Tick};
use crate::model::{Error, ErrorKind, Key, Patch, Record, Result, Scope, Stored, Ttl, Version};

/// What an attempt will do to one key, and what its caller gets if that is committed.
pub(crate) struct Plan<T> {
    pub(super) action: Action,
    pub(super) shared_check: Option<Arc<SharedCheck>>,
    pub(super) derived: Option<Box<dyn Derived>>,
    pub(super) attachments: Vec<(Key, Arc<dyn Attachment>)>,
    pub(super) after: After<T>,
}

impl<T> Plan<T> {
    /// Leaves a key alone, and gives no entity.
    pub fn nothing() -> Self {
        let (action, shared_check, derived, attachments) = Default::default();
        Self {
            action,
            shared_check,
            derived,
            attachments,
            after: After::InRecord(Record::default()),
        }
    }

    pub fn writes(&self) -> bool {
        self.action.writes()
    }
}

type Additions = (Option<Arc<SharedCheck>>, Option<Box<dyn Derived>>);

/// One entity as an attempt found it.
pub(crate) struct Planner<'a> {
    context: &'a Context,
    entity_type: &'a EntityType,
    /// The call that the attempt belongs to.
    call: Tick,
    key: &'a Key,
    record: &'a Record,
    /// For a write that names no expiry of its own.
    expiry: Expiry,
    /// What the attempt has come to depend on, if that is not just the fields that its type maps.
    scope: Option<Scope>,
    /// The `OwnedId` that the caller named, if the type's `on_write` may need it.
    named_id: Option<Box<dyn Any + Send + Sync>>,
}

/// What a planner keeps of the old entity while a closure has it.
pub(super) struct Opened<'a> {
    draft: Draft<'a>,
    version: Option<Version>,
    /// What the layer remembers of it.
    remembered: Option<Box<dyn Any + Send>>,
}

impl<'a> Planner<'a> {
    #[inline]
    pub(super) fn new(
        context: &'a Context,
        entity_type: &'a EntityType,
        call: Tick,
        key: &'a Key,
        record: &'a Record,
        expiry: Expiry,
    ) -> Self {
        Self { context, entity_type, call, key, record, expiry, scope: None, named_id: None }
    }

    /// Notes the entity's id, for a plan that may delete a record which does not decode.
    #[inline]
    pub fn of_id<T: Versioned>(&mut self, id: &T::Id<'_>) -> &mut Self {
        if T::ON_WRITE.is_some() {
            self.named_id = Some(Box::new(T::__keep_id(id)));
        }
        self
    }

    pub fn record(&self) -> &'a Record {
        self.record
    }

    /// The fields on which the plan depends, or the error that came in its place.
    #[inline]
    pub(super) fn into_scope(self) -> Scope {
        self.scope.unwrap_or_else(|| self.entity_type.mapped_fields.clone())
    }

    /// Whether a closure that saw `earlier` would see the same entity now.
    pub(super) fn is_unchanged_from(&self, earlier: &Record) -> bool {
        earlier.agrees_with(
            self.record,
            self.scope.as_ref().unwrap_or(&self.entity_type.mapped_fields),
        )
    }

    /// Decodes the entity, and plans the change that `decide` makes of it.
    #[inline]
    pub fn decide<T: Versioned>(
        &mut self,
        decide: impl FnOnce(Option<T>) -> Change<T>,
    ) -> Result<Plan<T>> {
        let (opened, old) = self.open()?;
        self.plan(opened, decide(old))
    }

    /// Plans a change that is known beforehand, to an entity that must decode. Its value is copied only
    /// once it is known to fit.
    pub fn apply<T: Versioned>(&mut self, change: &Change<T>) -> Result<Plan<T>> {
        let (opened, _) = self.open::<T>()?;
        self.plan_with(opened, change.lend(), T::clone)
    }

    #[inline]
    pub(super) fn open<T: Versioned>(&mut self) -> Result<(Opened<'a>, Option<T>)> {
        codec::refuse_sibling::<T>(self.context.prefix_of(self.key), self.key, self.record)?;
        let version = version_in::<T>(self.key, self.record)?;
        let (prefix, snapshots) = (self.context.prefix_of(self.key), &self.entity_type.snapshots);
        let (draft, old) = Draft::open::<T>(prefix, self.key, self.record, Some(snapshots))
            .inspect_err(|_| self.depend_on_every_field())?;
        if let names @ [_, ..] = draft.upgraded_fields() {
            let fields = self.entity_type.fields_with(names);
            self.scope.get_or_insert_with(|| fields.clone()).widen(&fields);
        }
        let remember = |old: &T| self.entity_type.deriver.remember(self.key_parts(), old);
        let remembered = old.as_ref().filter(|_| self.entity_type.derives).map(remember);
        Ok((Opened { draft, version, remembered }, old))
    }

    /// Decodes the entity for a caller that only reads it.
    pub(super) fn entity<T: Versioned>(&mut self) -> Result<Option<Stored<T>>> {
        let (Opened { version, .. }, value) = self.open()?;
        Ok(value.zip(version).map(|(value, version)| Stored { value, version }))
    }

    /// Whether the record, whose key a scan has found, is that of an entity.
    pub fn admits<T: Versioned>(&self, key_kind: KeyKind) -> Result<bool> {
        key_kind.admits::<T>(self.context.prefix_of(self.key), self.key, self.record)
    }

    /// An error of the codec may be down to a field that the type does not map.
    fn depend_on_every_field(&mut self) {
        self.scope = Some(Scope::WHOLE);
    }

    /// Plans a change that does not depend on the old value, so the old value need not decode.
    pub fn overwrite<T: Versioned>(&mut self, change: &Change<T>) -> Result<Plan<T>> {
        match self.apply(change) {
            Err(error) if error.kind() == ErrorKind::Unreadable => self.blindly(change),
            plan => plan,
        }
    }

    /// Plans to delete the entity, whatever its fields are. The version is still checked, so that a
    /// late copy of the commit cannot remove a newer entity.
    pub fn delete<T: Versioned>(&mut self) -> Result<Plan<T>> {
        let change = Change::delete().when(Condition::Present);
        // A layer and `on_write` go by its fields, and so may the fact that it is no such entity.
        if self.entity_type.derives
            || T::ON_WRITE.is_some()
            || codec::may_hold_another::<T>(self.context.prefix_of(self.key), self.key)
        {
            return self.overwrite(&change);
        }
        self.scope = Some(self.entity_type.mapped_fields.clone().trusting(true));
        self.blindly(&change)
    }

    /// Plans `change` without decoding the entity. A garbled version counts as number 0.
    pub fn blindly<T: Versioned>(&mut self, change: &Change<T>) -> Result<Plan<T>> {
        // What is kept is decoded for the caller, and that must not fail after a commit.
        if let Intent::Keep = change.intent {
            return self.apply(change);
        }
        codec::refuse_other_entity::<T>(self.context.prefix_of(self.key), self.key, self.record)?;
        let version = version_in::<T>(self.key, self.record);
        match change.condition {
            _ if change.is_delete() => {}
            // The key is another program's, so only a call that asks to remove it may change it.
            _ if codec::is_other_type::<T>(self.record) => _ = version.clone()?,
            // A create is refused anyway, and for a better reason.
            Some(Condition::Absent) => {}
            _ => codec::refuse_newer::<T>(self.key, self.record)?,
        }
        let version = version.unwrap_or_else(|_| Some(Version::fresh(0)));
        let opened = Opened { draft: Draft::blind(), version, remembered: None };
        self.plan_with(opened, change.lend(), T::clone)
    }

    /// Plans to apply `patch`, if there is one, to a record that is present. It must leave all
    /// that a layer derives from as it is.
    pub(super) fn patch<T: Versioned>(&mut self, patch: Option<Patch>) -> Result<Plan<T>> {
        let (action, record) = match patch {
            Some(patch) => {
                let (version, ttl) =
                    (self.record.version(), self.expiry.resolve::<T>(self.key, false)?);
                let update = self.update::<T>(patch, version, ttl)?.0;
                let record = update.record.clone();
                (Action::Update(update), record)
            }
            None => (Action::Keep, self.record.clone()),
        };
        let (shared_check, derived) = self.derive(&action, None, None, true)?;
        Ok(Plan {
            action,
            shared_check,
            derived,
            after: After::InRecord(record),
            ..Plan::nothing()
        })
    }

    /// What the layer adds to `action`. The other arguments are as in a [`PlannedWrite`].
    #[inline]
    fn derive(
        &self,
        action: &Action,
        remembered: Option<Box<dyn Any + Send>>,
        new: Option<&dyn AnyEntity>,
        is_patch: bool,
    ) -> Result<Additions> {
        let EntityType { deriver, derives, .. } = self.entity_type;
        if !action.writes() {
            return Ok((None, None));
        }
        if !derives && let Some(check) = deriver.sole_check(self.key) {
            return Ok((Some(check), None));
        }
        let (call, at, old) = (self.call, self.key_parts(), self.record);
        let write = PlannedWrite { call, at, old, remembered, action, new, is_patch };
        deriver.derive(write).map(|Derivation { check, derived }| (Some(check), derived))
    }

    fn key_parts(&self) -> KeyParts<'a> {
        let (key, namespace) = (self.key, self.context.namespace());
        KeyParts { key, prefix: namespace.prefix_of(key), scope: namespace.scope() }
    }

    #[inline]
    pub(super) fn plan<T: Versioned>(
        &mut self,
        opened: Opened<'_>,
        change: Change<T>,
    ) -> Result<Plan<T>> {
        self.plan_with(opened, change, identity)
    }

    /// `own` makes the caller's entity of the value that is written.
    #[inline]
    fn plan_with<T: Versioned, V: Borrow<T>>(
        &mut self,
        mut opened: Opened<'_>,
        change: Change<V>,
        own: impl FnOnce(V) -> T,
    ) -> Result<Plan<T>> {
        let (version, remembered) = (opened.version, opened.remembered.take());
        if let Some(condition) = change.condition {
            self.require(condition, version)?;
        }
        let (action, after) = match (change.intent, version) {
            (Intent::Write(value, rewrite), _) => {
                let expiry = change.expiry.unwrap_or(self.expiry);
                let (action, version) = self.write::<T>(opened, value.borrow(), rewrite, expiry)?;
                (action, After::Written(Stored { value: own(value), version }))
            }
            (Intent::Keep, Some(_)) => {
                let ttl = change.expiry.unwrap_or_default().resolve::<T>(self.key, false)?;
                (Action::expire(ttl), After::InRecord(self.record.clone()))
            }
            (Intent::Delete, Some(_)) => (Action::Delete, After::InRecord(Record::default())),
            (Intent::Keep | Intent::Delete, None) => {
                (Action::Keep, After::InRecord(Record::default()))
            }
        };
        let attachments = match change.attachments.is_empty() && T::ON_WRITE.is_none() {
            true => Vec::new(),
            false => self.attachments::<T>(change.attachments, &action)?.list,
        };
        let new = if let After::Written(it) = &after { Some(&it.value as _) } else { None };
        let (shared_check, derived) = self.derive(&action, remembered, new, false)?;
        Ok(Plan { action, shared_check, derived, attachments, after })
    }

    fn require(&mut self, condition: Condition, version: Option<Version>) -> Result<()> {
        // A version follows every field, which matters unless the numbers differ already.
        if let (Condition::At(expected), Some(found)) = (condition, version)
            && expected.number() == found.number()
        {
            // Another state with the same number shows that `_version` cannot be trusted here.
            let trusts_version =
                expected == found && self.entity_type.mapped_fields.trusts_version();
            self.scope = Some(Scope::WHOLE.trusting(trusts_version));
            self.entity_type.note_versioned_write();
        }
        let (kind, message) = match (condition, version) {
            (Condition::Absent, Some(_)) => (ErrorKind::AlreadyExists, "exists already".into()),
            (Condition::Present, None) => (ErrorKind::NotFound, "not found".into()),
            (Condition::At(expected), None) => {
                (ErrorKind::Conflict, format!("expected version {expected}, found no entity"))
            }
            (Condition::At(expected), Some(found)) if expected != found => {
                (ErrorKind::Conflict, format!("expected version {expected}, found {found}"))
            }
            _ => return Ok(()),
        };
        Err(Error::at(self.key, kind, message))
    }

    /// What is committed along with `action`: the change's `own` attachments, and those of `on_write`.
    fn attachments<T: Versioned>(
        &mut self,
        own: Vec<Result<Arc<dyn Attachment>>>,
        action: &Action,
    ) -> Result<Attachments> {
        let (context, key) = (self.context, self.key);
        let bytes = action.result().unwrap_or(self.record).size();
        let mut attachments = Attachments { list: Vec::with_capacity(own.len()), bytes };
        own.into_iter().try_for_each(|it| attachments.admit(context, key, it?))?;
        let Some((on_write, after)) = T::ON_WRITE.zip(action.result()) else {
            return Ok(attachments);
        };
        let before = self.open::<T>().map(|(_, old)| old);
        let named_id = self.named_id.as_ref().and_then(|id| id.downcast_ref());
        Transition { context, key, before, after, named_id }.show_to(on_write, attachments)
    }

    #[inline]
    fn write<T: Versioned>(
        &mut self,
        Opened { mut draft, version, .. }: Opened<'_>,
        value: &T,
        rewrite: Rewrite,
        expiry: Expiry,
    ) -> Result<(Action, Version)> {
        let ttl = expiry.resolve::<T>(self.key, version.is_none())?;
        let patch = draft
            .patch(
                self.context.prefix_of(self.key),
                self.key,
                self.record,
                value,
                rewrite,
                self.size_limit(),
            )
            .inspect_err(|_| self.depend_on_every_field())?;
        Ok(match (patch, version) {
            (None, Some(version)) => (Action::expire(ttl), version),
            (patch, _) => {
                let (update, version) =
                    self.update::<T>(patch.unwrap_or_default(), version, ttl)?;
                draft.leave_snapshot(value, &update.record);
                (Action::Update(update), version)
            }
        })
    }

    /// An entity that is over `max_entity_size` already can still shrink.
    #[inline]
    fn size_limit(&self) -> usize {
        self.context.settings().max_entity_size.max(self.record.size())
    }

    /// The update that applies `patch` to an entity at `version`, and the version that it leaves.
    #[inline]
    fn update<T: Versioned>(
        &self,
        mut patch: Patch,
        version: Option<Version>,
        ttl: Ttl,
    ) -> Result<(Update, Version)> {
        let number =
            version.map_or(0, |version| version.number()).checked_add(1).ok_or_else(|| {
                Error::at(self.key, ErrorKind::Unreadable, "the version number cannot be raised")
            })?;
        if let Some(counter) = T::SCHEMA.counter {
            // Other clients raise it with `HINCRBY`, which knows no higher number.
            if i64::try_from(number).is_err() {
                let message = format!("the counter in field `{counter}` is at its maximum");
                return Err(Error::at(self.key, ErrorKind::OutOfBounds, message));
            }
            patch.set(counter, itoa::Buffer::new().format(number).as_bytes());
        }
        let record = match T::SCHEMA.is_string {
            true => codec::packed_string(&T::SCHEMA, &patch, Version::fresh(number)),
            false => self.record.written(&patch, Version::fresh(number)),
        };
        let (size, limit) = (record.size(), self.context.settings().max_entity_size);
        if size > self.size_limit() {
            let message = format!("the entity would be {size} bytes; `max_entity_size` is {limit}");
            return Err(Error::at(self.key, ErrorKind::InvalidInput, message));
        }
        let version = match T::SCHEMA.counter {
            Some(_) => record.state_version().numbered(number),
            None => record.state_version(),
        };
        Ok((Update { record, replace: false, ttl }, version))
    }
}
