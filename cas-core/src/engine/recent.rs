use std::mem;
use std::sync::Arc;

use foldhash::HashMap;

use crate::{Key, Record};

/// Guesses are judged in rounds of this many.
const ROUND: u32 = 128;
/// After a round in which over a quarter were wrong, this many keys are read instead of guessed.
const REST: u32 = 16 * ROUND;
/// What remembering a record, and each of its fields, costs beyond their own bytes.
const RECORD_OVERHEAD: usize = 160;
const FIELD_OVERHEAD: usize = 64;

/// Records that this store wrote lately, as guesses at what is stored.
///
/// There are two generations of half the budget each. When the young one is full it becomes the
/// old one, so eviction needs no bookkeeping for each record.
pub(super) struct Recent {
    generation_bytes: usize,
    young_bytes: usize,
    young: HashMap<Key, Arc<Record>>,
    old: HashMap<Key, Arc<Record>>,
    guesses: u32,
    wrong: u32,
    resting: u32,
}

impl Recent {
    pub fn new(bytes: usize) -> Self {
        Self {
            generation_bytes: bytes / 2,
            young_bytes: 0,
            young: HashMap::default(),
            old: HashMap::default(),
            guesses: 0,
            wrong: 0,
            resting: 0,
        }
    }

    pub fn take(&mut self, key: &Key) -> Option<Arc<Record>> {
        if self.generation_bytes == 0 {
            return None;
        }
        let young = self.young.remove(key).inspect(|record| self.young_bytes -= cost(key, record));
        let record = young.or_else(|| self.old.remove(key));
        self.resting = self.resting.saturating_sub(1);
        record.filter(|_| self.resting == 0)
    }

    pub fn insert(&mut self, key: Key, record: Arc<Record>) {
        if self.generation_bytes == 0 {
            return;
        }
        let bytes = cost(&key, &record);
        if bytes > self.generation_bytes {
            return;
        }
        if self.young_bytes + bytes > self.generation_bytes {
            self.old = mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += bytes;
        if let Some(replaced) = self.young.insert(key.clone(), record) {
            self.young_bytes -= cost(&key, &replaced);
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

fn cost(key: &Key, record: &Record) -> usize {
    RECORD_OVERHEAD + key.as_str().len() + record.size() + FIELD_OVERHEAD * record.fields().len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u32) -> Key {
        Key::from(&*format!("k:{number:04}"))
    }

    #[test]
    fn keeps_the_latest_records_within_its_budget() {
        let mut recent = Recent::new(20 * cost(&key(0), &Record::default()));
        (0..1000).for_each(|number| recent.insert(key(number), Arc::default()));
        let kept: Vec<u32> = (0..1000).filter(|&n| recent.take(&key(n)).is_some()).collect();
        assert_eq!(kept, (980..1000).collect::<Vec<_>>());
    }

    #[test]
    fn rests_after_many_wrong_guesses_and_then_resumes() {
        let mut recent = Recent::new(1 << 20);
        (0..ROUND).for_each(|_| recent.count_guess(false));
        let guess = |_: &u32| {
            recent.insert(key(0), Arc::default());
            recent.take(&key(0)).is_some()
        };
        assert_eq!((1..=2 * REST).find(guess), Some(REST));
    }
}
