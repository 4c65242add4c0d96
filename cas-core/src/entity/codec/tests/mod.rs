//! Drives the codec as the kernel does, on records in memory.

#[cfg(feature = "bincode")]
mod bincode;
mod changes;
mod evolution;
mod flatten;
mod follow;
mod foreign;
mod golden;
mod keys;
mod patterns;
mod released;
mod spellings;
mod structs;
mod values;

use std::borrow::Borrow;
use std::fmt::Debug;

use super::{Draft, decode, key_of};
use crate::entity::{Rewrite, Versioned};
use crate::model::{Error, ErrorKind, Key, Patch, Record, Result};

/// A record under its key.
#[derive(Clone, Debug)]
struct Slot {
    key: Key,
    record: Record,
}

impl Slot {
    /// A hash as another client or build left it.
    fn holding(key: &str, fields: &[(&str, &str)]) -> Self {
        Self { key: key.into(), record: fields.iter().copied().collect() }
    }

    fn create<T: Versioned>(value: &T) -> Result<Self> {
        let key = key_of::<T>("", value.id().borrow())?;
        let mut slot = Self { key, record: Record::default() };
        let (draft, _) = Draft::open::<T>("", &slot.key, &slot.record, None)?;
        slot.commit(draft, value)?;
        Ok(slot)
    }

    fn read<T: Versioned>(&self) -> Result<T> {
        decode("", &self.key, &self.record)
    }

    /// Runs `change`, and returns the writes as `name=value` or `-name`. A no-op has none.
    fn modify<T: Versioned>(&mut self, change: impl FnOnce(&mut T)) -> Result<Vec<String>> {
        let (draft, value) = Draft::open::<T>("", &self.key, &self.record, None)?;
        let mut value = value.expect("the record is present");
        change(&mut value);
        self.commit(draft, &value)
    }

    fn commit<T: Versioned>(&mut self, mut draft: Draft<'_>, value: &T) -> Result<Vec<String>> {
        let Some(patch) =
            draft.patch("", &self.key, &self.record, value, Rewrite::IfChanged, usize::MAX)?
        else {
            return Ok(Vec::new());
        };
        assert_ne!(patch, Patch::default(), "a change writes something");
        self.record.apply(&patch);
        Ok(list(patch.changes()))
    }

    fn overwrite(&mut self, name: &str, bytes: &[u8]) {
        let mut patch = Patch::default();
        patch.set(name, bytes);
        self.record.apply(&patch);
    }

    /// Each field as `name=value`.
    fn fields(&self) -> Vec<String> {
        list(self.record.fields().map(|(name, value)| (name, Some(value))))
    }
}

fn list<'a>(fields: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>) -> Vec<String> {
    let show = |bytes: &[u8]| bytes.escape_ascii().to_string().replace("\\\"", "\"");
    let mut lines: Vec<_> = fields
        .map(|(name, value)| match value {
            Some(value) => format!("{}={}", show(name), show(value)),
            None => format!("-{}", show(name)),
        })
        .collect();
    lines.sort();
    lines
}

#[track_caller]
fn fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.message().contains(words), "{error}");
    error
}

#[derive(Versioned, Clone, Debug, PartialEq)]
struct Account {
    id: u64,
    owner: String,
    balance: i64,
    email: Option<String>,
    tags: Vec<String>,
}

fn ada() -> Account {
    let tags = vec!["a".into(), "b".into()];
    Account { id: 7, owner: "Ada".into(), balance: 120, email: None, tags }
}

/// An entity with the one field `v`, of any type.
#[derive(Versioned, Clone, Debug, PartialEq)]
struct One<V> {
    id: u8,
    v: V,
}

/// The same, packed as JSON.
#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(json)]
struct Doc<V> {
    id: u8,
    v: V,
}

/// What a test needs of a field's type.
trait Sample: super::Storable + Clone + Debug + PartialEq + Send + Sync + 'static {}

impl<V: super::Storable + Clone + Debug + PartialEq + Send + Sync + 'static> Sample for V {}

#[track_caller]
fn round_trip<T: Versioned + Debug + PartialEq>(entity: &T) -> Slot {
    let slot = Slot::create(entity).unwrap();
    assert_eq!(&slot.read::<T>().unwrap(), entity);
    slot
}
