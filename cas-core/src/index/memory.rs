//! What a store remembers about the indexes of one type. Forgetting any of it only costs time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::entry::Entries;
use crate::backend::Span;
use crate::kernel::Tick;
use crate::model::{Error, ErrorKind, Key};

/// Notes are all forgotten once there are so many, and so are the gates that nobody is at.
const MOST_NOTES: usize = 1 << 16;
const MOST_GATES: usize = 1 << 12;

/// The key of a site's entries, and the start of a span of marks.
type GatePlace = (Key, Vec<u8>);

#[derive(Default)]
pub(super) struct IndexMemory {
    notes: Mutex<HashMap<Key, KnownNote>>,
    gates: Mutex<HashMap<GatePlace, Arc<Gate>>>,
    pub findings: Mutex<Preparation>,
}

/// What is known of a note that does not follow from its entity alone.
pub(super) enum KnownNote {
    /// A check has just found it to be this.
    Whole(Entries),
    /// It also has these entries, which are in the indexes of other builds.
    Foreign(Entries),
}

/// Lets the calls that need the same marks caught up share one pass over them.
#[derive(Default)]
pub(super) struct Gate {
    pub passing: tokio::sync::Mutex<()>,
    /// When the latest pass that came to its end began.
    began: AtomicU64,
}

/// What a store has found while it built the indexes of a type, or caught up on them.
///
/// [`Repo::prepare`](crate::Repo::prepare) gives it. It has nothing that another process
/// found, whereas [`migrate`](crate::Repo::migrate) looks at every entity itself.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Preparation {
    /// How often it gave an entity other entries.
    pub indexed: u64,
    /// How often an entity could not be indexed, since it cannot be read or its keys are too large.
    pub failed: u64,
    /// How often it found a unique value with a further holder. Both keep it until one is changed.
    pub duplicates: u64,
    /// The first [`MAX_ERRORS`](Self::MAX_ERRORS) failures and duplicates. Each error has its key.
    pub errors: Vec<Error>,
}

impl IndexMemory {
    pub fn keep_note(&self, key: Key, note: KnownNote) {
        let mut notes = self.notes.lock();
        if notes.len() >= MOST_NOTES {
            notes.clear();
        }
        notes.insert(key, note);
    }

    pub fn take_note(&self, key: &Key) -> Option<KnownNote> {
        self.notes.lock().remove(key)
    }

    pub fn gate(&self, entries: &Key, marks: &Span) -> Arc<Gate> {
        let mut gates = self.gates.lock();
        if gates.len() >= MOST_GATES {
            gates.retain(|_, gate| Arc::strong_count(gate) > 1);
        }
        Arc::clone(gates.entry((entries.clone(), marks.from.clone())).or_default())
    }
}

impl Gate {
    /// Whether all that was marked before the call `since` began has been caught up.
    pub fn is_passed(&self, since: Tick) -> bool {
        self.began.load(Ordering::Acquire) > since
    }

    pub fn note_pass(&self, began: Tick) {
        self.began.store(began, Ordering::Release);
    }
}

impl Preparation {
    /// The most errors that are kept.
    pub const MAX_ERRORS: usize = 100;

    pub(super) fn count(&mut self, error: Error) {
        let is_duplicate = error.kind() == ErrorKind::Duplicate;
        *if is_duplicate { &mut self.duplicates } else { &mut self.failed } += 1;
        if self.errors.len() < Self::MAX_ERRORS {
            self.errors.push(error);
        }
    }
}
