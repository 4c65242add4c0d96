//! Index entries: bytes whose order is that of the values in them.
//!
//! An entry is the entity's scope, a zero, the index's id, the values, the entity's name and the
//! length of that name. So all indexes of a type can share one sorted set.

use std::fmt;
use std::iter;

use crate::backend::Span;
use crate::entity::{AnyEntity, Family, IndexId, IndexSpec, KeyParts, Values};
use crate::model::{Error, ErrorKind, Key, Record, Result};

/// The most bytes that the values of one entry can take.
const MAX_VALUES_LEN: usize = 1024;

/// One index entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct IndexEntry<'a>(pub &'a [u8]);

/// The entries of one entity, each after its length in two bytes. They are stored like this.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Entries(Vec<u8>);

impl IndexId {
    /// What the entries of this index in `scope` begin with.
    pub(super) fn start_in(self, scope: &str) -> Vec<u8> {
        [scope.as_bytes(), &[0], &self.0.to_be_bytes()].concat()
    }
}

impl<'a> IndexEntry<'a> {
    /// Is in a sorted set for as long as that has not been lost. It follows every other entry.
    pub const SENTINEL: IndexEntry<'static> = IndexEntry(&[0xFF]);

    /// The index that it belongs to.
    pub fn index(self) -> Option<IndexId> {
        let id = self.0.get(self.scope()?.len() + 1..)?.first_chunk()?;
        Some(IndexId(u32::from_be_bytes(*id)))
    }

    /// The entries of its index and scope that have the same values.
    pub fn rivals(self) -> Span {
        Span::of_prefix(self.up_to_name())
    }

    /// The same for all its [rivals](Self::rivals), in every process.
    pub fn values_hash(self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.up_to_name())
    }

    /// The key of its entity, in the partition whose keys begin with `root`.
    pub(super) fn key_in(self, root: &str) -> Option<Key> {
        let parts = [root, self.scope()?, str::from_utf8(self.split()?.1).ok()?];
        Some(Key::new(compact_str::CompactString::from_iter(parts)))
    }

    pub(super) fn up_to_name(self) -> &'a [u8] {
        self.split().map_or(self.0, |(start, _)| start)
    }

    fn scope(self) -> Option<&'a str> {
        str::from_utf8(&self.0[..self.0.iter().position(|&byte| byte == 0)?]).ok()
    }

    fn split(self) -> Option<(&'a [u8], &'a [u8])> {
        let (rest, name_len) = self.0.split_last_chunk()?;
        Some(rest.split_at(rest.len().checked_sub(u16::from_be_bytes(*name_len).into())?))
    }
}

impl Entries {
    /// Entries as [`as_bytes`](Self::as_bytes) gave them.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }

    /// Their stored form, which is empty if there are none.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each entry. Garbled bytes end the list.
    pub fn iter(&self) -> impl Iterator<Item = IndexEntry<'_>> + Clone {
        let mut rest = &self.0[..];
        iter::from_fn(move || {
            let (len, after) = rest.split_first_chunk()?;
            let entry;
            (entry, rest) = after.split_at_checked(u16::from_be_bytes(*len).into())?;
            Some(IndexEntry(entry))
        })
    }

    /// Whether `entry` is one of them.
    pub fn contains(&self, entry: IndexEntry<'_>) -> bool {
        self.iter().any(|own| own == entry)
    }

    /// Adds the entry of the entity `name` in `scope`. Keys and values have limits, so lengths fit.
    pub(super) fn add(&mut self, scope: &str, index: IndexId, values: &[u8], name: &str) {
        let (id, name_len) = (index.0.to_be_bytes(), (name.len() as u16).to_be_bytes());
        self.push(&[scope.as_bytes(), &[0], &id, values, name.as_bytes(), &name_len]);
    }

    fn push(&mut self, parts: &[&[u8]]) {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        self.0.reserve(2 + len);
        self.0.extend((len as u16).to_be_bytes());
        parts.iter().for_each(|part| self.0.extend_from_slice(part));
    }
}

impl<'a> FromIterator<IndexEntry<'a>> for Entries {
    fn from_iter<I: IntoIterator<Item = IndexEntry<'a>>>(entries: I) -> Self {
        let mut all = Self::default();
        entries.into_iter().for_each(|entry| all.push(&[entry.0]));
        all
    }
}

impl Span {
    /// Every entry of an entity.
    pub(super) fn all() -> Self {
        Self { from: Vec::new(), to: IndexEntry::SENTINEL.0.to_vec() }
    }

    /// The entries of the entities in `scope`, and not in a scope within it.
    pub(super) fn of_scope(scope: &str) -> Self {
        Self::of_prefix(&[scope.as_bytes(), &[0]].concat())
    }

    /// The entries that begin with `prefix`.
    fn of_prefix(prefix: &[u8]) -> Self {
        Self { from: prefix.to_vec(), to: Self::beyond(prefix) }
    }

    /// The lowest bytes above all that begin with `prefix`.
    pub(super) fn beyond(prefix: &[u8]) -> Vec<u8> {
        match prefix.iter().rposition(|&byte| byte < 0xFF) {
            Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat(),
            None => IndexEntry::SENTINEL.0.to_vec(),
        }
    }

    /// Whether `entry` is in it.
    pub(super) fn contains(&self, entry: IndexEntry<'_>) -> bool {
        (&self.from[..]..&self.to[..]).contains(&entry.0)
    }

    /// Leaves only what comes after `entry`, in the given direction.
    pub(super) fn pass(&mut self, entry: IndexEntry<'_>, descending: bool) {
        match descending {
            true => self.to = entry.0.to_vec(),
            false => self.from = [entry.0, &[0]].concat(),
        }
    }
}

impl Family {
    pub(super) fn index(&self, id: Option<IndexId>) -> Option<&'static IndexSpec> {
        self.indexes.iter().find(|index| Some(index.id) == id)
    }

    /// The entries of the entity in `record`. They follow what is stored, which an adapter may have rounded.
    pub(super) fn entries_in(&self, place: KeyParts<'_>, record: &Record) -> Result<Entries> {
        if self.indexes.is_empty() || record.is_absent() {
            return Ok(Entries::default());
        }
        self.entries_of(place, &*(self.decode)(place, record)?)
    }

    pub(super) fn entries_of(
        &self,
        place: KeyParts<'_>,
        entity: &dyn AnyEntity,
    ) -> Result<Entries> {
        let (mut entries, name) = (Entries::default(), &place.key.as_str()[place.prefix.len()..]);
        for (number, index) in self.indexes.iter().enumerate() {
            let mut values = Values::new();
            entity.index_values(number, &mut values);
            match values.bytes() {
                Some(values) if values.len() > MAX_VALUES_LEN => {
                    let name = index.name;
                    let message =
                        format!("the values for index `{name}` are over {MAX_VALUES_LEN} bytes");
                    return Err(Error::at(place.key, ErrorKind::InvalidInput, message));
                }
                Some(values) => entries.add(place.scope, index.id, values, name),
                None => {}
            }
        }
        Ok(entries)
    }

    /// The other entity is not named, since its id may be as private as the value.
    pub(super) fn duplicate(&self, key: &Key, entry: IndexEntry<'_>) -> Error {
        let name = self.index(entry.index()).map_or("", |index| index.name);
        let message = format!("`{name}` is unique, and another entity has the same value");
        Error::at(key, ErrorKind::Duplicate, message).with_constraint(name)
    }
}

// Entries hold stored values, which stay out of logs.

impl fmt::Debug for IndexEntry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IndexEntry").field("owner", &self.key_in("")).finish_non_exhaustive()
    }
}

impl fmt::Debug for Entries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
