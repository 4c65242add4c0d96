use std::cmp::Ordering;
use std::{fmt, iter};

use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::fields::{Fields, Pair, order, same};
use super::{Patch, Scope, Version, split_version, version};

/// The fields of an ordinary record, while it is being built.
type Pairs<'a> = SmallVec<[Pair<'a>; 16]>;

/// What a store holds under one key: the named fields of a hash, or a string. An absent key is an empty
/// record.
///
/// Clones share their bytes, so they are cheap at any size.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Record {
    /// The `_version` field. One that does not parse stays among `fields`.
    version: Option<Version>,
    /// The [`hash`] of each field, combined by XOR, so that a write rehashes only what it changes.
    digest: u64,
    fields: Fields,
    /// A string has one field, without a name. Any version is also among its bytes.
    is_string: bool,
}

impl Record {
    /// The name of the field that holds the version.
    pub const VERSION_FIELD: &str = version::VERSION_FIELD;

    const OTHER_TYPE: &str = "WRONGTYPE";

    /// What is under an absent key.
    pub(crate) fn absent() -> &'static Self {
        static ABSENT: Record =
            Record { version: None, digest: 0, fields: Fields::NONE, is_string: false };
        &ABSENT
    }

    /// A Redis string.
    #[inline]
    pub fn string(bytes: impl AsRef<[u8]>) -> Self {
        let version = split_version(bytes.as_ref()).map(|(version, _)| version);
        Self { is_string: true, ..Self::sorted(version, &[(b"", bytes.as_ref())]) }
    }

    /// Its bytes, if it is a string.
    #[inline]
    pub fn as_string(&self) -> Option<&[u8]> {
        self.is_string.then(|| self.value_at(0)).flatten()
    }

    /// Whether this is a string.
    #[inline]
    pub fn is_string(&self) -> bool {
        self.is_string
    }

    /// What a backend gives for a key that holds another type than it was read as, such as a stream.
    ///
    /// It is a record whose version is garbled, so it cannot be read. A step that expects it only
    /// ever keeps the key or deletes it.
    pub fn other_type() -> Self {
        Self::from_iter([(Self::VERSION_FIELD, Self::OTHER_TYPE)])
    }

    /// Whether this is [`other_type`](Self::other_type).
    #[inline]
    pub fn is_other_type(&self) -> bool {
        self.version.is_none()
            && self.fields.len() == 1
            && self.get(Self::VERSION_FIELD) == Some(Self::OTHER_TYPE.as_bytes())
    }

    /// A record in which no name is special. Of fields with the same name, the last counts.
    pub(crate) fn unversioned<'a>(fields: impl DoubleEndedIterator<Item = Pair<'a>>) -> Self {
        let mut fields: Pairs<'_> = fields.rev().collect();
        fields.sort_by(|(left, _), (right, _)| order(left, right));
        fields.dedup_by(|(left, _), (right, _)| left == right);
        Self::sorted(None, &fields)
    }

    fn sorted(version: Option<Version>, fields: &[Pair<'_>]) -> Self {
        let digest = fields.iter().fold(0, |digest, &(name, value)| digest ^ hash(name, value));
        Self { version, digest, fields: Fields::new(fields), is_string: false }
    }

    /// Whether the key is absent.
    #[inline]
    pub fn is_absent(&self) -> bool {
        self.version.is_none() && self.fields.len() == 0
    }

    /// The `_version` field, if there is a well-formed one.
    ///
    /// This is not the entity's version, which also follows the other fields. That one is
    /// [`Inspection::version`](crate::Inspection::version).
    #[inline]
    pub fn version(&self) -> Option<Version> {
        self.version
    }

    /// The version that names this state: `_version`, or number 0 without one, mixed with every
    /// other field. An edit that leaves `_version` alone therefore changes it too.
    #[inline]
    pub(crate) fn state_version(&self) -> Version {
        self.version.unwrap_or(Version::new(0, 0)).mixed_with(self.digest)
    }

    /// The bytes of the field called `name`.
    #[inline]
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.fields.find(name.as_ref()).map(|(_, value)| value)
    }

    /// The place of each of `names`, for [`value_at`](Self::value_at). They are quickest to find in
    /// the order of [`fields`](Self::fields).
    #[inline]
    pub(crate) fn places_of<'n>(
        &self,
        names: impl Iterator<Item = &'n str>,
    ) -> impl Iterator<Item = Option<usize>> {
        let mut seek = self.fields.seeker();
        names.map(move |name| seek(name.as_bytes()).map(|(place, _)| place))
    }

    /// The bytes of the field at `place`, if there is one.
    #[inline]
    pub(crate) fn value_at(&self, place: usize) -> Option<&[u8]> {
        self.fields.get(place).map(|(_, value)| value)
    }

    /// Whether these are just the fields of this record, `_version` among them, in any order.
    pub fn consists_of<'a>(&self, mut fields: impl ExactSizeIterator<Item = Pair<'a>>) -> bool {
        let mut seek = self.fields.seeker();
        fields.len() == self.fields.len() + usize::from(self.version.is_some())
            && fields.all(|(name, value)| match self.version {
                Some(version) if name == Self::VERSION_FIELD.as_bytes() => {
                    Version::parse(value) == Some(version)
                }
                _ => seek(name).is_some_and(|(_, ours)| same(ours, value)),
            })
    }

    /// Names and values of every field but the version, in an order that depends only on names.
    #[inline]
    pub fn fields(&self) -> impl ExactSizeIterator<Item = (&[u8], &[u8])> + Clone {
        self.fields.iter()
    }

    /// Whether `other` has fields of just the same names, the version among them.
    #[inline]
    pub fn has_same_names(&self, other: &Self) -> bool {
        (self.version.is_some(), self.fields.len()) == (other.version.is_some(), other.fields.len())
            && self.fields().zip(other.fields()).all(|((ours, _), (theirs, _))| same(ours, theirs))
    }

    /// The bytes in all names and values but the version.
    #[inline]
    pub fn size(&self) -> usize {
        self.fields.size()
    }

    /// Roughly the memory that this record and its clones take together.
    pub(crate) fn heap_size(&self) -> usize {
        self.fields.heap_size()
    }

    /// This record with `patch` applied, at `version`.
    pub(crate) fn written(&self, patch: &Patch, version: Version) -> Self {
        let mut written = self.patched(patch);
        if written.version.replace(version).is_none() && self.get(Self::VERSION_FIELD).is_some() {
            let mut garbled = Patch::default();
            garbled.remove(Self::VERSION_FIELD);
            written.apply(&garbled);
        }
        written
    }

    /// Applies `patch` and leaves the version alone.
    pub(crate) fn apply(&mut self, patch: &Patch) {
        *self = self.patched(patch);
    }

    #[inline]
    fn patched(&self, patch: &Patch) -> Self {
        self.overwritten(patch).unwrap_or_else(|| self.rebuilt(patch))
    }

    /// Most writes change a number and leave its length, which takes only a copy.
    #[inline]
    fn overwritten(&self, patch: &Patch) -> Option<Self> {
        let (mut values, mut digest) = (SmallVec::<[_; 4]>::new(), self.digest);
        for (name, new) in patch.changes() {
            let ((place, old), new) = self.fields.find(name).zip(new)?;
            values.push((new.len() == old.len()).then_some((place, new))?);
            digest ^= hash(name, old) ^ hash(name, new);
        }
        let fields =
            Some(&values).filter(|it| !it.is_empty()).map(|it| self.fields.overwritten(it))?;
        Some(Self { digest, fields, ..*self })
    }

    fn rebuilt(&self, patch: &Patch) -> Self {
        let (mut fields, mut digest) = (Pairs::new(), self.digest);
        for (name, old, change) in side_by_side(self.fields(), patch.changes()) {
            if let Some(new) = change {
                digest ^= hash_if_any(name, old) ^ hash_if_any(name, new);
            }
            if let Some(value) = change.unwrap_or(old) {
                fields.push((name, value));
            }
        }
        Self { digest, fields: Fields::new(&fields), ..*self }
    }

    /// The fields in which `later` differs: each name, and its value in `later` if it has one.
    #[inline]
    pub(crate) fn changes_to<'a>(
        &'a self,
        later: &'a Self,
    ) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone {
        side_by_side(self.fields(), later.fields())
            .filter(|(_, old, new)| !old.zip(*new).is_some_and(|(old, new)| same(old, new)))
            .map(|(name, _, new)| (name, new))
    }

    /// Whether `other` is this record, but for fields that are outside `scope`. A string is compared whole.
    pub(crate) fn agrees_with(&self, other: &Self, scope: &Scope) -> bool {
        if self.is_string || other.is_string {
            return self == other;
        }
        (self.version, self.is_absent()) == (other.version, other.is_absent())
            && !self.changes_to(other).any(|(name, _)| scope.covers(name))
    }

    /// The share of the fields outside `scope` in the [state version](Self::state_version).
    pub(crate) fn digest_outside(&self, scope: &Scope) -> u64 {
        let outside = self.fields().filter(|(name, _)| !scope.covers(name));
        outside.fold(0, |digest, (name, value)| digest ^ hash(name, value))
    }
}

/// Must never change: versions made from it are compared across processes and releases.
#[inline]
fn hash(name: &[u8], value: &[u8]) -> u64 {
    xxh3_64_with_seed(value, xxh3_64(name))
}

#[inline]
fn hash_if_any(name: &[u8], value: Option<&[u8]>) -> u64 {
    value.map_or(0, |value| hash(name, value))
}

/// Walks two lists that are sorted by name, and gives each name with what either has for it.
#[inline]
fn side_by_side<'a, L: Clone, R: Clone>(
    left: impl Iterator<Item = (&'a [u8], L)> + Clone,
    right: impl Iterator<Item = (&'a [u8], R)> + Clone,
) -> impl Iterator<Item = (&'a [u8], Option<L>, Option<R>)> + Clone {
    let (mut left, mut right) = (left.peekable(), right.peekable());
    iter::from_fn(move || {
        let (name, first) = match (left.peek(), right.peek()) {
            (Some(&(left, _)), Some(&(right, _))) => match order(left, right) {
                Ordering::Greater => (right, Ordering::Greater),
                first => (left, first),
            },
            (Some(&(name, _)), None) => (name, Ordering::Less),
            (None, Some(&(name, _))) => (name, Ordering::Greater),
            (None, None) => return None,
        };
        let left = if first.is_le() { left.next() } else { None };
        let right = if first.is_ge() { right.next() } else { None };
        Some((name, left.map(|(_, value)| value), right.map(|(_, value)| value)))
    })
}

/// Collects the fields of a hash, `_version` among them. Names must be distinct.
impl<N: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(N, V)> for Record {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let pairs: SmallVec<[(N, V); 16]> = pairs.into_iter().collect();
        let (mut version, mut fields) = (None, Pairs::with_capacity(pairs.len()));
        for (name, value) in &pairs {
            let (name, value) = (name.as_ref(), value.as_ref());
            if name == Self::VERSION_FIELD.as_bytes()
                && let Some(parsed) = Version::parse(value)
            {
                version = Some(parsed);
            } else {
                fields.push((name, value));
            }
        }
        fields.sort_unstable_by(|(left, _), (right, _)| order(left, right));
        Self::sorted(version, &fields)
    }
}

/// Shows names and sizes: values do not belong in logs.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = self.fields().map(|(name, value)| (String::from_utf8_lossy(name), value.len()));
        f.debug_struct("Record")
            .field("version", &self.version)
            .field("sizes", &sizes.collect::<Vec<_>>())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    type Hash = BTreeMap<Vec<u8>, Vec<u8>>;

    /// Up to 40 fields, so that some records have a hash table, and few enough names that they recur.
    fn any_hash(random: &mut fastrand::Rng) -> Hash {
        let names = random.u8(1..40);
        let mut text = |most: u8| random.u8(..most).to_string().into_bytes();
        (0..names).map(|_| (text(names), text(2))).collect()
    }

    #[test]
    fn records_are_compared_as_maps_are() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let (old, new) = (any_hash(&mut random), any_hash(&mut random));
            let (before, after) = (Record::from_iter(&old), Record::from_iter(&new));
            let differing = old.keys().chain(new.keys()).filter(|it| old.get(*it) != new.get(*it));
            let expected: BTreeMap<_, _> =
                differing.map(|name| (&name[..], new.get(name).map(Vec::as_slice))).collect();
            assert_eq!(before.changes_to(&after).count(), expected.len());
            assert_eq!(before.changes_to(&after).collect::<BTreeMap<_, _>>(), expected);

            let mut fields: Vec<_> = after.fields().collect();
            random.shuffle(&mut fields);
            assert!(after.consists_of(fields.iter().copied()));
            assert_eq!(before.consists_of(fields.into_iter()), old == new);
        }
    }

    #[test]
    fn a_record_consists_of_its_version_too() {
        let fields = |version: &'static str| {
            [(&b"_version"[..], version.as_bytes()), (b"a", b"1")].into_iter()
        };
        let record = Record::from_iter(fields("7-00000000000000ab"));
        assert!(record.consists_of(fields("7-00000000000000ab")));
        assert!(!record.consists_of(fields("7-00000000000000ac")));
        assert!(!record.consists_of(fields("7-00000000000000ab").skip(1)));
    }
}
