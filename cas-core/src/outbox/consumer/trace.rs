//! How a message is recognised after it has been moved to another stream.

use crate::model::{Entry, EntryId};

/// The field that names a message whose entry was made by a move. The id of such an entry is not
/// stable, since a move that a failover takes back is made again.
pub(super) const FIRST_ID: &str = "_cas_id";

/// The field of a dead letter or a replay that has the id of its entry in the outbox, if `FIRST_ID` is
/// something else.
pub(super) const OUTBOX_ID: &str = "_cas_entry";

/// The id that the message of `entry` had in its outbox, or 0 if that is not known.
pub(super) fn id_in_outbox(entry: &Entry, is_replay: bool) -> EntryId {
    let id_in = |name| EntryId::parse(str::from_utf8(entry.get(name)?).ok()?);
    if is_replay {
        id_in(OUTBOX_ID).or_else(|| id_in(FIRST_ID)).unwrap_or_default()
    } else {
        entry.id
    }
}

/// What finds the dead letter of a message that was delivered.
#[derive(Clone)]
pub(super) struct Trace {
    /// The id of its entry, and the name that it has instead if it was moved there.
    pub id: EntryId,
    pub first_id: Option<String>,
    /// A time before that delivery, by the backend's clock in milliseconds.
    pub after: u64,
}

impl Trace {
    /// What names the message wherever it is moved.
    pub fn name(&self) -> String {
        self.first_id.clone().unwrap_or_else(|| self.id.to_string())
    }
}
