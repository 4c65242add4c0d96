//! Index entries: bytes whose order is that of the values in them.
//!
//! An entry is the entity's scope, a zero, the index's id, the values, the entity's name and the
//! length of that name. So all indexes of a type can share one sorted set.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, iter};

use super::value::MAX_KEYS;
use crate::backend::Span;
use crate::entity::{AnyEntity, Family, IndexId, KeyList, KeyParts};
use crate::model::{Error, ErrorKind, Key, Result};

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
    /// Is in a sorted set for as long as that has not been lost. It follows every entry.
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

    /// These, and then `others`.
    pub fn with<'a>(&self, others: impl Iterator<Item = IndexEntry<'a>>) -> Self {
        let mut all = self.clone();
        others.for_each(|entry| all.push(&[entry.0]));
        all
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
        Self::default().with(entries.into_iter())
    }
}

impl Span {
    /// Every member of a site's sorted set.
    pub(super) fn all() -> Self {
        Self { from: Vec::new(), to: vec![0xFF, 0xFF] }
    }

    /// The entries of the entities in `scope`, and not in a scope within it.
    pub(super) fn of_scope(scope: &str) -> Self {
        Self::of_prefix(&[scope.as_bytes(), &[0]].concat())
    }

    /// The members that begin with `prefix`.
    pub(super) fn of_prefix(prefix: &[u8]) -> Self {
        Self { from: prefix.to_vec(), to: Self::beyond(prefix) }
    }

    /// The lowest bytes above all that begin with `prefix`, which has a byte below 0xFF.
    pub(super) fn beyond(prefix: &[u8]) -> Vec<u8> {
        let last = prefix.iter().rposition(|&byte| byte < 0xFF).expect("a prefix has such a byte");
        [&prefix[..last], &[prefix[last] + 1]].concat()
    }

    pub(super) fn contains(&self, member: &[u8]) -> bool {
        (&self.from[..]..&self.to[..]).contains(&member)
    }

    /// Leaves only what comes after `member`, in the given direction.
    pub(super) fn pass(&mut self, member: &[u8], descending: bool) {
        match descending {
            true if member < &self.to[..] => self.to = member.to_vec(),
            false if member >= &self.from[..] => self.from = [member, &[0]].concat(),
            _ => {}
        }
    }
}

impl Family {
    /// The entries of `entity` in every index, whose `ids` are in the order of their declaration.
    ///
    /// It has none in an index that cannot hold its keys. The error says which that is, and why.
    pub(super) fn entries_of(
        &self,
        ids: &[IndexId],
        place: KeyParts<'_>,
        entity: &dyn AnyEntity,
    ) -> (Entries, Option<Error>) {
        let (mut entries, mut problem) = (Entries::default(), None);
        for (index, &id) in ids.iter().enumerate() {
            problem = self.add_entries(index, id, place, entity, &mut entries).err().or(problem);
        }
        (entries, problem)
    }

    /// Adds the entries of `entity` in one index, in their order.
    pub(super) fn add_entries(
        &self,
        index: usize,
        id: IndexId,
        place: KeyParts<'_>,
        entity: &dyn AnyEntity,
        entries: &mut Entries,
    ) -> Result<()> {
        let mut keys = KeyList::new();
        // Upkeep runs closures for other callers, whom a panic over one entity must not stop.
        let ran = catch_unwind(AssertUnwindSafe(|| entity.index_keys(index, &mut keys)));
        let problem = if ran.is_err() {
            "its closure panicked".into()
        } else if keys.len() > MAX_KEYS {
            format!("it has over {MAX_KEYS} keys")
        } else if keys.iter().any(|key| key.is_refused) {
            "a value is NaN or holds a `None`, so queries on its other values would miss it; write \
             `field?` in the index if such entities are to be left out"
                .into()
        } else if keys.iter().flat_map(|key| key.bytes()).any(|it| it.len() > MAX_VALUES_LEN) {
            format!("the values of a key are over {MAX_VALUES_LEN} bytes")
        } else {
            keys.sort_unstable_by(|left, right| left.bytes().cmp(&right.bytes()));
            keys.dedup_by(|left, right| left.bytes() == right.bytes());
            let name = &place.key.as_str()[place.prefix.len()..];
            let all = keys.iter().flat_map(|key| key.bytes());
            all.for_each(|values| entries.add(place.scope, id, values, name));
            return Ok(());
        };
        let name = self.indexes[index].name;
        let message = format!("the entity cannot be in index `{name}`: {problem}");
        Err(Error::at(place.key, ErrorKind::InvalidInput, message))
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
