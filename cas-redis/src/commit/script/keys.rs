//! The keys of a call that follow its receipt and its turns.

use cas_core::Key;
use foldhash::HashMap;
use smallvec::SmallVec;

/// The keys that checks and writes name. They refer to each by its place in `KEYS`.
pub(in crate::commit) struct OtherKeys<'a> {
    /// How many keys come before these.
    offset: usize,
    pub(super) keys: SmallVec<[&'a Key; 2]>,
    places: HashMap<&'a Key, u64>,
}

impl<'a> OtherKeys<'a> {
    pub(super) fn after(offset: usize) -> Self {
        Self { offset, keys: SmallVec::new(), places: HashMap::default() }
    }

    /// Adds `key` even if it is there already, and gives its place.
    pub(super) fn push(&mut self, key: &'a Key) -> u64 {
        self.keys.push(key);
        (self.offset + self.keys.len()) as u64
    }

    pub(super) fn place_of(&mut self, key: &'a Key) -> u64 {
        *self.places.entry(key).or_insert_with(|| {
            self.keys.push(key);
            (self.offset + self.keys.len()) as u64
        })
    }
}
