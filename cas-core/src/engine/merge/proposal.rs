use smallvec::SmallVec;

use super::{KeyId, Tick, View};
use crate::backend::index::{Indexing, Reindex};
use crate::backend::{Action, Effect};
use crate::model::{Record, Scope};

/// What one attempt read and wants to write.
#[derive(Default)]
pub(crate) struct Proposal {
    /// One for each key that it read.
    pub edits: SmallVec<[Edit; 1]>,
    pub effects: Vec<Effect>,
    /// The least footing that it accepts in the proposals with which it shares a commit.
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
    pub indexing: Option<Indexing>,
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
        Self { key: view.key, seen: view.state, scope, action: Action::Keep, indexing: None, size }
    }

    /// Adds `action`, which was planned on the record as this edit has left it so far.
    #[inline]
    pub fn then(&mut self, action: Action, indexing: Option<Indexing>) {
        self.size = self.size.max(action.result().map_or(0, Record::size));
        self.action.then(action);
        Indexing::then(&mut self.indexing, indexing);
    }

    #[inline]
    pub fn reindex(&self) -> Option<&Reindex> {
        self.indexing.as_ref()?.reindex.as_deref()
    }

    pub fn size(&self) -> usize {
        self.size
    }
}

impl Proposal {
    #[inline]
    pub fn of(edit: Edit) -> Self {
        Self { edits: SmallVec::from_buf([edit]), effects: Vec::new(), needs: Footing::default() }
    }

    #[inline]
    pub fn writes(&self) -> bool {
        !self.effects.is_empty()
            || self.edits.iter().any(|edit| edit.indexing.is_some() || edit.action.writes())
    }

    /// Whether it claims a unique value. In a group, a later change could hide the claim from the backend.
    #[inline]
    pub fn claims(&self) -> bool {
        self.edits.iter().filter_map(Edit::reindex).any(|reindex| !reindex.claims.is_empty())
    }

    /// Roughly the bytes that it checks and writes.
    #[inline]
    pub fn size(&self) -> usize {
        self.edits.iter().map(Edit::size).chain(self.effects.iter().map(Effect::size)).sum()
    }

    /// Whether joining can make a group ever larger. Changes to one key only replace each other.
    #[inline]
    pub(super) fn accumulates(&self) -> bool {
        self.edits.len() > 1 || !self.effects.is_empty()
    }
}
