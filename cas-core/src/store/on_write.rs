//! Running a type's `on_write` function on a change that has been planned.

use std::borrow::Borrow;
use std::sync::Arc;

use super::limits::{check_commit_size, check_item_count};
use super::{Attachment, Context};
use crate::entity::{OnWrite, Versioned, Write, codec};
use crate::model::{Error, ErrorKind, Key, Record, Result};

/// The attachments of one change, each with its key.
#[derive(Default)]
pub(super) struct Attachments {
    pub list: Vec<(Key, Arc<dyn Attachment>)>,
    /// The size of the commit so far.
    pub bytes: usize,
}

/// A change from one record to another.
pub(super) struct Transition<'a, T: Versioned> {
    pub context: &'a Context,
    pub key: &'a Key,
    /// An error if the old record does not decode.
    pub before: Result<Option<T>>,
    pub after: &'a Record,
    /// The id that the caller named, for when neither record gives it.
    pub named_id: Option<&'a T::OwnedId>,
}

/// What a [`Write`] collects.
struct Additions {
    context: Context,
    attachments: Attachments,
}

impl Attachments {
    /// Adds `attachment`, if it can be in one commit with the others and the entity under `key`.
    pub fn admit(
        &mut self,
        context: &Context,
        key: &Key,
        attachment: Arc<dyn Attachment>,
    ) -> Result<()> {
        check_item_count(key, self.list.len() + 2)?;
        let own = attachment.key(context)?;
        context.check_attachable(&own, key)?;
        check_commit_size(key, self.bytes + attachment.size())?;
        self.bytes += attachment.size();
        self.list.push((own, attachment));
        Ok(())
    }
}

impl<T: Versioned> Transition<'_, T> {
    /// Shows the change to `on_write`, and gives `attachments` with what that has added.
    pub fn show_to(self, on_write: OnWrite<T>, attachments: Attachments) -> Result<Attachments> {
        let Self { context, key, before, after, named_id } = self;
        // The caller's own value may differ, where a field is skipped or an adapter rounds it.
        let decode = || codec::decode::<T>(context.prefix_of(key), key, after);
        let after = (!after.is_absent()).then(decode).transpose()?;
        let (was_unreadable, before) = (before.is_err(), before.unwrap_or_default());
        let own_id = after.as_ref().or(before.as_ref()).map(|it| T::__keep_id(it.id().borrow()));
        let mut additions = Additions { context: context.clone(), attachments };
        let mut write = Write {
            key,
            id: own_id.as_ref().or(named_id).expect("a delete that decodes nothing names its id"),
            before: before.as_ref(),
            after: after.as_ref(),
            was_unreadable,
            additions: &mut additions,
        };
        on_write(&mut write).map_err(|error| refusal(key, error, after.is_none()))?;
        Ok(additions.attachments)
    }
}

impl<T: Versioned> Write<'_, T> {
    /// Adds what `make` gives to the commit of this change.
    pub(crate) fn attach(
        &mut self,
        make: impl FnOnce(&Context) -> Result<Arc<dyn Attachment>>,
    ) -> Result<()> {
        let Additions { context, attachments } =
            self.additions.downcast_mut().expect("only a transition makes a `Write`");
        attachments.admit(context, self.key, make(context)?)
    }
}

/// The caller's error for the function's `error`. It keeps its kind, unless the caller would take that
/// to mean that something was written, or that there was nothing to delete.
fn refusal(key: &Key, error: Error, is_delete: bool) -> Error {
    if error.may_have_written() || is_delete && error.kind() == ErrorKind::NotFound {
        return Error::at(key, ErrorKind::InvalidInput, error.message()).caused_by(error);
    }
    error.or_at(key)
}
