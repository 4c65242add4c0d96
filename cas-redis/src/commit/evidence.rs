//! What can still be said about a request whose receipt is gone, once no copy of it can run.

use std::sync::Arc;

use cas_core::backend::{
    Action, Commit, CommitOutcome, IncrementOutcome, IncrementRequest, Step, TurnAction,
    TurnOutcome, TurnRequest, Write,
};
use cas_core::{Error, ErrorKind, Key, Record, Result};

use super::errors::{not_applied, unknown};
use super::script::ScriptRequest;
use crate::client::read;
use crate::client::topology::Topology;

/// What delivery needs to know of a request, beyond its script.
pub(super) trait Deliverable: ScriptRequest {
    /// Its outcome, as far as its keys show it. The outer error means that they could not be read
    /// just now.
    fn investigate(
        &self,
        topology: &Arc<Topology>,
    ) -> impl Future<Output = Result<Result<Self::Outcome>>> + Send;

    /// Whether `outcome` means that there is something for replicas to confirm.
    fn needs_replicas(&self, _outcome: &Self::Outcome) -> bool {
        false
    }

    /// Whether a full server would refuse it.
    fn needs_memory(&self) -> bool {
        true
    }

    /// The records that it compares.
    fn checked_steps(&self) -> &[Step] {
        &[]
    }
}

impl Deliverable for Commit {
    async fn investigate(&self, topology: &Arc<Topology>) -> Result<Result<CommitOutcome>> {
        if !self.changes_anything() {
            return Ok(Err(not_applied(self.key())));
        }
        let keys: Vec<Key> = self.steps.iter().map(|step| step.key.clone()).collect();
        let (mut applied, mut found) = (None, Vec::new());
        for (step, record) in self.steps.iter().zip(read::records(topology, &keys).await) {
            let record = match record {
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                record => record.unwrap_or_default(),
            };
            applied = applied.max(was_applied(step, &record));
            found.push(record);
        }
        Ok(match applied {
            // Whether the fields that it did not check were as expected is not known.
            Some(true) => Ok(CommitOutcome::Drifted(found)),
            Some(false) => Err(not_applied(self.key())),
            None => Err(no_receipt(self.key())),
        })
    }

    fn needs_replicas(&self, outcome: &CommitOutcome) -> bool {
        outcome.is_applied() && self.changes_anything()
    }

    fn needs_memory(&self) -> bool {
        let updates = |step: &Step| matches!(step.action, Action::Update(_));
        self.writes.iter().any(Write::needs_memory) || self.steps.iter().any(updates)
    }

    fn checked_steps(&self) -> &[Step] {
        &self.steps
    }
}

/// An increment expects no version and does not know its own, so its key shows nothing.
impl Deliverable for IncrementRequest {
    async fn investigate(&self, _: &Arc<Topology>) -> Result<Result<IncrementOutcome>> {
        Ok(Err(no_receipt(&self.key)))
    }
}

/// A turn request is safe to repeat.
impl Deliverable for TurnRequest {
    async fn investigate(&self, _: &Arc<Topology>) -> Result<Result<TurnOutcome>> {
        Ok(Err(not_applied(self.key())))
    }

    fn needs_memory(&self) -> bool {
        matches!(self.action, TurnAction::Claim(_))
    }
}

fn no_receipt(key: &Key) -> Error {
    unknown(key, "the reply was lost, and the server no longer has its receipt")
}

/// A version never repeats. So the step's own proves that it was applied, and the one that it would
/// have replaced proves that it was not. Absence proves nothing: it does repeat.
fn was_applied(step: &Step, record: &Record) -> Option<bool> {
    let found = record.version()?;
    let is_unreplaced = step.expected.record.version() == Some(found);
    match &step.action {
        Action::Update(update) if update.record.version() == Some(found) => Some(true),
        // Another client may have saved the old `_version` back, over some of the step's fields.
        Action::Update(update) => {
            let is_there = |(name, value)| {
                record.get(name) == value && step.expected.record.get(name) != value
            };
            (is_unreplaced && !step.changes(update).any(is_there)).then_some(false)
        }
        Action::Delete => is_unreplaced.then_some(false),
        Action::Keep | Action::Expire(_) => None,
    }
}
