//! Copies of the plain fields that were last written, so that the next update need not decode them.
//!
//! An update borrows a snapshot, and has the old value's plain fields in it while its closure runs. It
//! finds their changes with `==`, and leaves the new values there. If the next update starts from the
//! record that this one wrote, it clones those values. Otherwise it only reuses their memory.
//!
//! No other field is ever copied, so nothing that serde skips passes from one caller to the next.

use std::hash::BuildHasher;
use std::{array, fmt, mem};

use foldhash::fast::FixedState;
use parking_lot::Mutex;

use super::adapter::Adapter;
use super::copying::{Copying, FieldCopy};
use super::format::{FieldVisitor, Format};
use super::rules::Rules;
use crate::model::{Key, Record, Result};

/// A type keeps this many snapshots, each of a record of at most this many bytes.
const PLACES: usize = 64;
const LARGEST_RECORD: usize = 16 << 10;

/// The snapshots of one entity type. A key's hash picks its place.
pub(crate) struct Snapshots([Mutex<Contents>; PLACES]);

#[derive(Default)]
struct Contents {
    /// By the field's index.
    fields: Vec<FieldCopy>,
    /// The record that `fields` are known to be decoded from.
    record: Option<Record>,
}

/// A snapshot that one update has borrowed. It goes back to its place when this is dropped.
pub(super) struct Snapshot<'a> {
    place: &'a Mutex<Contents>,
    contents: Contents,
}

impl Default for Snapshots {
    fn default() -> Self {
        Self(array::from_fn(|_| Mutex::default()))
    }
}

impl Snapshots {
    /// A snapshot for an update of `record`, unless that is too large.
    #[inline]
    pub(super) fn borrow(&self, key: &Key, record: &Record) -> Option<Snapshot<'_>> {
        (record.size() <= LARGEST_RECORD).then(|| {
            let place = &self.0[FixedState::default().hash_one(key) as usize % PLACES];
            let mut contents = mem::take(&mut *place.lock());
            contents.record.take_if(|known| known != record);
            Snapshot { place, contents }
        })
    }
}

impl Snapshot<'_> {
    /// Whether it came with the fields of the record that it was borrowed for.
    #[inline]
    pub fn is_current(&self) -> bool {
        self.contents.record.is_some()
    }

    /// Makes it ready to visit an entity of so many `fields`.
    #[inline]
    pub fn reset(&mut self, fields: usize) {
        self.contents.record = None;
        self.contents.fields.resize_with(fields, || None);
    }

    /// Leaves its fields for the next update, if that starts from `record`.
    #[inline]
    pub fn leave_for(mut self, record: &Record) {
        self.contents.record = (record.size() <= LARGEST_RECORD).then(|| record.clone());
    }

    #[inline]
    pub fn field<V>(&self, index: usize, copying: &Copying<V>) -> Option<V> {
        (copying.load)(self.contents.fields.get(index)?)
    }

    #[inline]
    pub fn has<V>(&self, index: usize, copying: &Copying<V>, value: &V) -> bool {
        (copying.equals)(value, &self.contents.fields[index])
    }
}

impl FieldVisitor for Snapshot<'_> {
    #[inline]
    fn field<F: Format, A: Adapter>(
        &mut self,
        index: usize,
        value: &A::Value,
        rules: Rules<A::Value>,
    ) -> Result<()> {
        if let Some(copying) = rules.copying {
            (copying.store)(value, &mut self.contents.fields[index]);
        }
        Ok(())
    }
}

impl Drop for Snapshot<'_> {
    #[inline]
    fn drop(&mut self) {
        mem::swap(&mut *self.place.lock(), &mut self.contents);
    }
}

/// Stored values stay out of logs.
impl fmt::Debug for Snapshot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}
