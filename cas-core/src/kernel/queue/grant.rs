//! A turn that this store has, and the request that gives it back.

use tokio::time::Instant;

use crate::backend::{TurnId, TurnRequest};
use crate::kernel::merge::{KeyId, Tick};

/// A turn as the store that has it sees it. It pins its key.
#[derive(Clone, Copy)]
pub(crate) struct Grant {
    pub(super) id: TurnId,
    /// Until then, further calls may start to use it.
    pub(super) open_until: Instant,
    pub(super) expires: Instant,
    /// The call that counts on it and has yet to propose.
    pub(super) user: Option<Tick>,
    /// Whether a commit that releases it is in flight.
    pub(super) is_ending: bool,
    /// Whether the store wanted the key again as soon as its last turn was over. Its callers are then
    /// likely to be back after each commit, so the turn is kept for them.
    pub(super) is_steady: bool,
}

/// A turn, or a place in line, to give back.
pub(in crate::kernel) struct Release {
    pub request: TurnRequest,
    /// If this key is wanted again before the request is sent, the store keeps its turn.
    pub unless_wanted: Option<KeyId>,
}

impl Grant {
    pub fn new(id: TurnId, open_until: Instant, expires: Instant, is_steady: bool) -> Self {
        Self { id, open_until, expires, user: None, is_ending: false, is_steady }
    }
}
