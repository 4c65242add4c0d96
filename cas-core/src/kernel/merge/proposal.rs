//! What one attempt has read and wants to write.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{KeyId, Tick, View};
use crate::backend::Action;
use crate::kernel::{Derived, Extras, SharedCheck};
use crate::model::{Record, Scope};

/// What one attempt read and wants to write.
#[derive(Default)]
pub(crate) struct Proposal {
    /// One for each key that it read.
    pub edits: SmallVec<[Edit; 1]>,
    pub extras: Option<Box<Extras>>,
    /// As in a [`Commit`](crate::backend::Commit::is_upkeep).
    pub is_upkeep: bool,
    /// It is not merged with proposals that are likelier to fail than this.
    pub needs: Footing,
}

/// What an attempt does to one key that it has viewed.
pub(crate) struct Edit {
    pub key: KeyId,
    /// The state on which the action rests.
    pub seen: Tick,
    /// The fields on which it rests.
    pub scope: Scope,
    pub action: Action,
    pub shared_checks: SmallVec<[Arc<SharedCheck>; 1]>,
    pub derived: Option<Box<dyn Derived>>,
    /// The size of the record, before the action or after it, whichever is larger.
    size: usize,
}

/// How likely a proposal is to be committed. A group fails as a whole, so a call that has been
/// unlucky keeps away from proposals that are on a worse footing than it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Footing {
    /// Some record was only guessed.
    #[default]
    Guessed,
    /// Every record came from the backend.
    Read,
    /// The store also has the turn on every key.
    UnderTurn,
    /// No proposal has this footing, so one that needs it is committed alone.
    Alone,
}

impl Edit {
    /// An edit that only checks `view`.
    #[inline]
    pub fn of(view: &View, scope: Scope) -> Self {
        let size = view.record.size();
        let (action, shared_checks, derived) = Default::default();
        Self { key: view.key, seen: view.state, scope, action, shared_checks, derived, size }
    }

    /// Adds `action`, which was planned on the record as this edit has left it so far.
    #[inline]
    pub fn then(
        &mut self,
        action: Action,
        shared_check: Option<Arc<SharedCheck>>,
        derived: Option<Box<dyn Derived>>,
    ) {
        self.size = self.size.max(action.result().map_or(0, Record::size));
        self.action.then(action);
        if let Some(check) = shared_check {
            self.shared_checks.push(check);
        }
        derive_further(&mut self.derived, derived);
    }

    /// Leaves only the check of the record.
    pub fn discard_writes(&mut self) {
        (self.action, self.shared_checks, self.derived) = Default::default();
    }

    pub fn size(&self) -> usize {
        self.size
    }
}

impl Proposal {
    #[inline]
    pub fn of(edit: Edit) -> Self {
        let (extras, is_upkeep, needs) = Default::default();
        Self { edits: SmallVec::from_buf([edit]), extras, is_upkeep, needs }
    }

    #[inline]
    pub fn writes(&self) -> bool {
        self.extras.is_some()
            || self.edits.iter().any(|it| it.action.writes() || it.derived.is_some())
    }

    /// Whether it checks or writes anything beside its records and the shared checks.
    #[inline]
    pub fn has_other_keys(&self) -> bool {
        self.extras.is_some() || self.edits.iter().any(|edit| edit.derived.is_some())
    }

    #[inline]
    pub(super) fn must_go_alone(&self) -> bool {
        self.edits.iter().flat_map(|edit| &edit.derived).any(|derived| derived.must_go_alone())
    }

    /// Roughly the bytes that it checks and writes.
    #[inline]
    pub fn size(&self) -> usize {
        self.edits.iter().map(Edit::size).chain(self.extras.iter().map(|it| it.size())).sum()
    }

    /// Whether joining can make a group ever larger. Changes to one key only replace each other.
    #[inline]
    pub(super) fn accumulates(&self) -> bool {
        self.edits.len() > 1 || self.extras.is_some()
    }
}

/// Makes `earlier` what follows from its own change and then from a `later` one.
#[inline]
pub(super) fn derive_further(
    earlier: &mut Option<Box<dyn Derived>>,
    later: Option<Box<dyn Derived>>,
) {
    match (earlier, later) {
        (Some(earlier), Some(later)) => earlier.then(later),
        (earlier @ None, later) => *earlier = later,
        (Some(_), None) => {}
    }
}
