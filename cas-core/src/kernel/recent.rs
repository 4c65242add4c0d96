//! Records that this store saw lately, as guesses at what is stored.

use std::mem;

use foldhash::HashMap;

use crate::model::{Key, Record};

/// Guesses are judged in rounds of this many.
const ROUND: u32 = 128;
/// After a round in which over a quarter were wrong, this many keys are read instead of guessed.
const REST: u32 = 16 * ROUND;
/// What the table takes for each key. It may be half empty.
const PLACE_BYTES: usize = 2 * size_of::<(Key, Record)>();

type Generation = HashMap<Key, Record>;

/// There are two generations of half the budget each. When the young one is full it becomes the old
/// one, so eviction needs no bookkeeping for each record.
#[derive(Default)]
pub(crate) struct Recent {
    generation_bytes: usize,
    young_bytes: usize,
    young: Generation,
    old: Generation,
    /// A generation to be freed once the kernel is unlocked.
    pub evicted: Option<Generation>,
    guesses: u32,
    wrong: u32,
    resting: u32,
}

impl Recent {
    pub fn new(bytes: usize) -> Self {
        Self { generation_bytes: bytes / 2, ..Self::default() }
    }

    /// The key keeps its place in the young generation, to which it is likely to come back.
    pub fn take(&mut self, key: &Key) -> Option<Record> {
        let record = match self.young.get_mut(key) {
            Some(place) => {
                self.young_bytes -= place.heap_size();
                Some(mem::take(place))
            }
            None => self.old.remove(key),
        };
        self.resting = self.resting.saturating_sub(1);
        record.filter(|record| self.resting == 0 && !record.is_absent())
    }

    pub fn peek(&self, key: &Key) -> Option<&Record> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    pub fn insert(&mut self, key: Key, record: Record) {
        let place_bytes = PLACE_BYTES + key.heap_size();
        let bytes = place_bytes + record.heap_size();
        if bytes > self.generation_bytes || record.is_absent() {
            return;
        }
        if self.young_bytes + bytes > self.generation_bytes {
            self.evicted = Some(mem::replace(&mut self.old, mem::take(&mut self.young)));
            self.young_bytes = 0;
        }
        self.young_bytes += bytes;
        if let Some(replaced) = self.young.insert(key, record) {
            self.young_bytes -= place_bytes + replaced.heap_size();
        }
    }

    /// Replaces what is remembered of `key`, if anything is.
    pub fn refresh(&mut self, key: &Key, record: &Record) {
        if self.young.contains_key(key) || self.old.contains_key(key) {
            self.insert(key.clone(), record.clone());
        }
    }

    /// A wrong guess costs a commit where a read would have done, so many of them pause guessing.
    pub fn count_guess(&mut self, right: bool) {
        self.guesses += 1;
        self.wrong += u32::from(!right);
        if self.guesses == ROUND {
            if self.wrong > ROUND / 4 {
                self.resting = REST;
            }
            (self.guesses, self.wrong) = (0, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u32) -> Key {
        Key::from(&*format!("k:{number:04}"))
    }

    fn record(value_length: usize) -> Record {
        Record::from_iter([("_version", "7-00000000000000ab"), ("a", &"x".repeat(value_length))])
    }

    #[test]
    fn gives_back_each_record_once() {
        let mut recent = Recent::new(1 << 20);
        recent.insert(key(0), record(50));
        assert_eq!([recent.take(&key(0)), recent.take(&key(0))], [Some(record(50)), None]);
        assert_eq!(recent.young_bytes, PLACE_BYTES);
    }

    #[test]
    fn keeps_the_latest_records_within_its_budget() {
        for record in [record(0), record(1000)] {
            let mut recent = Recent::new(20 * (PLACE_BYTES + record.heap_size()));
            (0..1000).for_each(|number| recent.insert(key(number), record.clone()));
            let kept: Vec<u32> = (0..1000).filter(|&n| recent.take(&key(n)).is_some()).collect();
            assert_eq!(kept, (980..1000).collect::<Vec<_>>());
        }
    }

    #[test]
    fn rests_after_many_wrong_guesses_and_then_resumes() {
        let mut recent = Recent::new(1 << 20);
        (0..ROUND).for_each(|_| recent.count_guess(false));
        let guess = |_: &u32| {
            recent.insert(key(0), record(0));
            recent.take(&key(0)).is_some()
        };
        assert_eq!((1..=2 * REST).find(guess), Some(REST));
    }
}
