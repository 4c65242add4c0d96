//! A record's names and values, in one allocation that never changes once it is shared.

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hasher};
use std::iter;
use std::sync::{Arc, LazyLock};

use foldhash::fast::RandomState;

/// A field's name and value.
pub(super) type Pair<'a> = (&'a [u8], &'a [u8]);

/// A `u32` in the allocation.
type Word = [u8; 4];

/// Among this many fields a scan is quicker than an index, since it rules most out by length.
const FEW: usize = 16;

/// The allocation has three parts:
///
/// 1. the offset of every name and value, and of the end of the last;
/// 2. each name and its value, sorted by [`order`];
/// 3. for more than a [few](FEW) fields, a hash table of their places, counted from 1.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Fields(Option<Arc<[u8]>>);

impl Fields {
    pub const NONE: Self = Self(None);

    /// `pairs` are sorted, and far below 4 GiB together.
    pub fn new(pairs: &[Pair<'_>]) -> Self {
        if pairs.is_empty() {
            return Self::NONE;
        }
        let offsets_size = (2 * pairs.len() + 1) * size_of::<Word>();
        let text_size: usize = pairs.iter().map(|(name, value)| name.len() + value.len()).sum();
        let end =
            u32::try_from(offsets_size + text_size).expect("no reply or entity is this large");
        let buckets = if pairs.len() > FEW { (2 * pairs.len()).next_power_of_two() } else { 0 };
        let size = end as usize + buckets * size_of::<Word>();
        let mut shared: Arc<[u8]> = iter::repeat_n(0, size).collect();
        let bytes = Arc::get_mut(&mut shared).expect("it has no clone yet");
        let (offsets, rest) = bytes.split_at_mut(offsets_size);
        let (mut text, index) = rest.split_at_mut(text_size);

        let (rows, last) = offsets.as_chunks_mut().0.as_chunks_mut::<2>();
        let mut append = |part: &[u8]| {
            let start = end - text.len() as u32;
            text.split_off_mut(..part.len()).expect("it was counted").copy_from_slice(part);
            start.to_ne_bytes()
        };
        for (row, (name, value)) in rows.iter_mut().zip(pairs) {
            *row = [append(name), append(value)];
        }
        last[0] = end.to_ne_bytes();

        let index: &mut [Word] = index.as_chunks_mut().0;
        for (place, (name, _)) in (1u32..).zip(pairs).take(buckets) {
            let free = probes(name, buckets).find(|&bucket| number(index[bucket]) == 0);
            index[free.expect("half the buckets are free")] = place.to_ne_bytes();
        }
        Self(Some(shared))
    }

    /// A copy with new values of the same lengths, for the fields at these places.
    #[inline]
    pub fn overwritten(&self, values: &[(usize, &[u8])]) -> Self {
        let Table { offsets, bytes } = self.table();
        let mut shared: Arc<[u8]> = bytes.into();
        let bytes = Arc::get_mut(&mut shared).expect("it has no clone yet");
        for &(place, value) in values {
            bytes[number(offsets[2 * place + 1])..][..value.len()].copy_from_slice(value);
        }
        Self(Some(shared))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.table().offsets.len() / 2
    }

    /// The bytes in all names and values.
    #[inline]
    pub fn size(&self) -> usize {
        let offsets = self.table().offsets;
        offsets.last().map_or(0, |&end| number(end) - size_of_val(offsets))
    }

    pub fn heap_size(&self) -> usize {
        self.0.as_ref().map_or(0, |bytes| bytes.len() + 2 * size_of::<usize>())
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Pair<'_>> + Clone {
        let table = self.table();
        (0..self.len()).map(move |place| table.get(place).unwrap_or_default())
    }

    /// The place and the value of the field called `name`.
    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<(usize, &[u8])> {
        self.table().find(name)
    }

    /// The field at `place`, if there are that many.
    #[inline]
    pub fn get(&self, place: usize) -> Option<Pair<'_>> {
        self.table().get(place)
    }

    /// Finds the place of one name after another. That takes no search while they come in order.
    #[inline]
    pub fn seeker<'a>(&'a self) -> impl FnMut(&[u8]) -> Option<(usize, &'a [u8])> {
        let (table, mut next) = (self.table(), 0);
        move |name| {
            let (place, value) = match table.get(next) {
                Some((found, value)) if same(found, name) => (next, value),
                _ => table.find(name)?,
            };
            next = place + 1;
            Some((place, value))
        }
    }

    #[inline(always)]
    fn table(&self) -> Table<'_> {
        let bytes = self.0.as_deref().unwrap_or_default();
        // The first offset is also the size of them all.
        let offsets_size = bytes.first_chunk().map_or(0, |&first| number(first));
        Table { offsets: bytes[..offsets_size].as_chunks().0, bytes }
    }
}

/// The offsets of [`Fields`], and the bytes that they point into.
#[derive(Clone, Copy)]
struct Table<'a> {
    offsets: &'a [Word],
    bytes: &'a [u8],
}

impl<'a> Table<'a> {
    #[inline(always)]
    fn get(self, place: usize) -> Option<Pair<'a>> {
        let &[name, value, end] = self.offsets.get(2 * place..)?.first_chunk()?;
        Some(self.bytes[number(name)..number(end)].split_at(number(value) - number(name)))
    }

    fn find(self, name: &[u8]) -> Option<(usize, &'a [u8])> {
        let rows = self.offsets.as_chunks::<2>().0;
        if rows.len() > FEW {
            return self.look_up(name);
        }
        for (place, &[start, end]) in rows.iter().enumerate() {
            if number(end) - number(start) == name.len()
                && let Some((found, value)) = self.get(place)
                && same(found, name)
            {
                return Some((place, value));
            }
        }
        None
    }

    #[inline(never)]
    fn look_up(self, name: &[u8]) -> Option<(usize, &'a [u8])> {
        let index: &[Word] = self.bytes[number(*self.offsets.last()?)..].as_chunks().0;
        for bucket in probes(name, index.len()) {
            let place = number(index[bucket]).checked_sub(1)?;
            let (found, value) = self.get(place)?;
            if same(found, name) {
                return Some((place, value));
            }
        }
        None
    }
}

#[inline]
fn number(word: Word) -> usize {
    u32::from_ne_bytes(word) as usize
}

/// Where to look for `name` among `buckets`, which is a power of two.
#[inline]
fn probes(name: &[u8], buckets: usize) -> impl Iterator<Item = usize> {
    // One seed for the process, so that equal records have equal bytes.
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    let mut hasher = SEED.build_hasher();
    hasher.write(name);
    let first = hasher.finish() as usize;
    (0..buckets).map(move |step| first.wrapping_add(step) & (buckets - 1))
}

/// Shorter names first, so that most comparisons never read the bytes. The rest read too few to be
/// worth a call to `memcmp`.
#[inline(always)]
pub(super) fn order(left: &[u8], right: &[u8]) -> Ordering {
    if same(left, right) {
        return Ordering::Equal;
    }
    left.len().cmp(&right.len()).then_with(|| left.iter().cmp(right))
}

/// `==`, without the call to `memcmp` for the short texts that most names and values are.
#[inline(always)]
pub(crate) fn same(left: &[u8], right: &[u8]) -> bool {
    fn at_both_ends<const N: usize>(left: &[u8], right: &[u8]) -> bool {
        left.first_chunk::<N>() == right.first_chunk()
            && left.last_chunk::<N>() == right.last_chunk()
    }
    left.len() == right.len()
        && match left.len() {
            0..2 => left.first() == right.first(),
            2..4 => at_both_ends::<2>(left, right),
            4..8 => at_both_ends::<4>(left, right),
            8..=16 => at_both_ends::<8>(left, right),
            _ => left == right,
        }
}

#[cfg(test)]
mod tests {
    use super::same;

    #[test]
    fn texts_that_differ_in_any_one_byte_are_not_the_same() {
        for length in 0..20 {
            let text = vec![b'a'; length];
            assert!(same(&text, &text.clone()) && !same(&text, &vec![b'a'; length + 1]));
            for place in 0..length {
                let mut other = text.clone();
                other[place] = b'b';
                assert!(!same(&text, &other), "{length} {place}");
            }
        }
    }
}
