//! The consumer groups that a store is still creating.

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Context;
use crate::model::Key;

/// How many there are, by the first stream of their outbox.
#[derive(Default)]
pub(crate) struct Joins(Mutex<HashMap<Key, usize>>);

/// Counts as one of them until it is dropped.
pub(crate) struct Joining {
    context: Context,
    outbox: Key,
}

impl Context {
    pub fn begin_join(&self, outbox: &Key) -> Joining {
        *self.joins.0.lock().entry(outbox.clone()).or_default() += 1;
        Joining { context: self.clone(), outbox: outbox.clone() }
    }

    pub fn is_joining(&self, outbox: &Key) -> bool {
        self.joins.0.lock().contains_key(outbox)
    }
}

impl Drop for Joining {
    fn drop(&mut self) {
        let mut joins = self.context.joins.0.lock();
        match joins.get_mut(&self.outbox) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = joins.remove(&self.outbox),
        }
    }
}
