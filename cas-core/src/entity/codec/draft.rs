//! Finds what a closure changed, and turns that into a patch.

use std::borrow::Borrow;

use super::baseline::Baseline;
use super::decode::id_fields;
use super::flatten::{Parts, Transition};
use super::reader::{FieldLengths, Reader};
use super::room::room_for;
use super::snapshot::Snapshots;
use super::unpacked::Unpacked;
use super::writer::{Origin, Writer};
use super::{SCHEMA_FIELD, SHAPE_FIELD, key_of};
use crate::entity::{Layout, Schema, Versioned};
use crate::model::{Error, ErrorKind, Key, Patch, Record, Result};

/// When a write stores anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rewrite {
    IfChanged,
    /// Also if the record has an older schema, holds an alias, or lacks a field that has a default.
    IfBehind,
}

/// Remembers the old value while a closure runs.
///
/// The new value is compared with the old *value*, never with the stored bytes: another client's
/// spelling of a field, or another order of a map, is no change.
#[derive(Debug)]
pub(crate) struct Draft<'a> {
    origin: Origin,
    baseline: Baseline<'a>,
    unpacked: Option<Box<Unpacked>>,
    /// Whether a field may be in another client's spelling.
    foreign: bool,
    plain_is_foreign: bool,
    /// The members of the old value's flattened fields.
    parts: Option<Box<Parts>>,
    lengths: FieldLengths,
}

impl<'a> Draft<'a> {
    /// Starts from `record`, and returns the entity in it.
    pub(crate) fn open<T: Versioned>(
        namespace: &str,
        key: &Key,
        record: &Record,
        snapshots: Option<&'a Snapshots>,
    ) -> Result<(Self, Option<T>)> {
        if record.is_absent() {
            return Ok((Self { origin: Origin::Absent, ..Self::blind() }, None));
        }
        let unpacked = Unpacked::open(&T::SCHEMA, key, record)?;
        let fields = unpacked.as_ref().map_or(record, |unpacked| &unpacked.fields);
        let snapshot = snapshots.and_then(|all| all.borrow(key, record));
        let mut reader = Reader::new(&T::SCHEMA, namespace, key, fields)?;
        reader.snapshot = snapshot.as_ref().filter(|it| it.is_current());
        let old: T = reader.read()?;
        let origin = if reader.filled_gaps() { Origin::Incomplete } else { Origin::Complete };
        let Reader { foreign, plain_is_foreign, lengths, .. } = reader;
        // Without its members, the old value can still be replaced.
        let parts = const { T::SCHEMA.flattens() }
            .then(|| Parts::of(key, &old, usize::MAX).ok().map(Box::new));
        let (parts, baseline) = (parts.flatten(), Baseline::of(&old, snapshot)?);
        let draft = Self { origin, baseline, unpacked, foreign, plain_is_foreign, parts, lengths };
        Ok((draft, Some(old)))
    }

    /// Starts from nothing, to replace a record that does not decode.
    pub(crate) fn blind() -> Self {
        let (origin, baseline, lengths) =
            (Origin::Unknown, Baseline::default(), FieldLengths::new());
        let (foreign, plain_is_foreign) = (false, false);
        Self { origin, baseline, unpacked: None, foreign, plain_is_foreign, parts: None, lengths }
    }

    /// The hash fields that an upgrade function has read or written.
    #[inline]
    pub(crate) fn upgraded_fields(&self) -> &[String] {
        self.unpacked.as_ref().map_or(&[], |unpacked| &unpacked.touched)
    }

    /// The patch that turns `record` into `new`, or `None` if there is nothing to store.
    ///
    /// It leaves the version and the counter to the caller, and gives up soon after `limit` bytes.
    pub(crate) fn patch<T: Versioned>(
        &mut self,
        namespace: &str,
        key: &Key,
        record: &Record,
        new: &T,
        rewrite: Rewrite,
        limit: usize,
    ) -> Result<Option<Patch>> {
        let (schema, renew) = (&T::SCHEMA, rewrite == Rewrite::IfBehind);
        if let Origin::Absent | Origin::Unknown = self.origin {
            self.unpacked = Unpacked::salvage(schema, record);
        }
        let stored = self.unpacked.as_ref().map_or(record, |unpacked| &unpacked.fields);
        let mut writer =
            Writer::new(schema, key, self.origin, stored, &mut self.baseline, room_for(limit));
        (writer.foreign, writer.renew) = (self.foreign, renew);
        if let Layout::Bincode { .. } = schema.layout {
            writer.reuse_sequence(&self.lengths);
        }
        new.__visit(&mut writer)?;
        if writer.id_changed && key_of::<T>(namespace, new.id().borrow())? != *key {
            let message = format!("the id in {} must stay the id in the key", id_fields(schema));
            return Err(Error::at(key, ErrorKind::InvalidInput, message));
        }
        let mut changed = writer.changed;
        let mut patch = writer.finish();
        if const { T::SCHEMA.flattens() } {
            let parts = Parts::of(key, new, room_for(limit))?;
            changed |= self.add_members::<T>(namespace, key, stored, &parts, renew, &mut patch)?;
        }
        if !(changed || renew && self.unpacked.as_ref().is_some_and(|it| it.upgraded)) {
            return Ok(None);
        }
        if let Some(unpacked) = self.unpacked.take() {
            patch = unpacked.close(schema, patch);
        }
        if !schema.is_string {
            stamp_schema(schema, self.origin, record, &mut patch);
        }
        Ok(Some(patch))
    }

    /// Spares the next update of `record`, which the patch for `new` has made, the decoding of plain fields.
    #[inline]
    pub(crate) fn leave_snapshot<T: Versioned>(&mut self, new: &T, record: &Record) {
        // Decoding also finds gaps, foreign spellings, flattened members and the bounds of bincode's fields.
        let is_named = !matches!(T::SCHEMA.layout, Layout::Bincode { .. }) && !T::SCHEMA.flattens();
        if self.origin == Origin::Complete && !self.plain_is_foreign && is_named {
            self.baseline.leave_snapshot(new, record);
        }
    }

    /// Adds to `patch` what the members in `new` need, and tells whether they need any.
    fn add_members<T: Versioned>(
        &self,
        namespace: &str,
        key: &Key,
        stored: &Record,
        new: &Parts,
        renew: bool,
        patch: &mut Patch,
    ) -> Result<bool> {
        let (schema, old) = (&T::SCHEMA, self.parts.as_deref());
        if old.is_some_and(|old| old.equals(new)) && !(renew && new.has_gaps(stored)) {
            return Ok(false);
        }
        let mut stored = stored.clone();
        stored.apply(patch);
        let read_back = &|fields: &Record| {
            Parts::of(key, &Reader::new(schema, namespace, key, fields)?.read::<T>()?, usize::MAX)
        };
        let transition =
            Transition { schema, key, stored: &stored, old, new, complete: renew, read_back };
        patch.extend(transition.patch()?);
        Ok(true)
    }
}

#[inline]
fn stamp_schema(schema: &Schema, origin: Origin, record: &Record, patch: &mut Patch) {
    if schema.number > 1 {
        let mut digits = itoa::Buffer::new();
        set_if_different(SCHEMA_FIELD, digits.format(schema.number), origin, record, patch);
    } else if origin == Origin::Unknown {
        patch.remove(SCHEMA_FIELD);
    }
    if let Layout::Bincode { fingerprint } = schema.layout {
        set_if_different(SHAPE_FIELD, fingerprint, origin, record, patch);
    }
}

fn set_if_different(name: &str, text: &str, origin: Origin, record: &Record, patch: &mut Patch) {
    if origin == Origin::Unknown || record.get(name) != Some(text.as_bytes()) {
        patch.set(name, text.as_bytes());
    }
}
