//! [`Backend`] over [`Data`], with the faults that a test has staged.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};

use super::{Data, Fault, Faults};
use crate::backend::{Backend, Commit, CommitOutcome, Found, Lookup, ScanPage, Streams, Tracking};
use crate::backend::{TurnOutcome, TurnRequest};
use crate::model::{Error, ErrorKind, Key, KeyPrefix, Record, Result, slot};

pub(crate) struct MemoryBackend {
    pub data: Arc<Mutex<Data>>,
    pub faults: Arc<Mutex<Faults>>,
    pub has_slots: bool,
}

impl MemoryBackend {
    /// The data as of now, if it can be reached.
    pub(super) fn reach(&self) -> Result<MutexGuard<'_, Data>> {
        if self.faults.lock().is_in_outage() {
            return Err(outage());
        }
        let mut data = self.data.lock();
        data.expire();
        Ok(data)
    }

    fn commit_one(&self, commit: &Commit) -> Result<CommitOutcome> {
        let mut data = self.reach()?;
        let mut faults = self.faults.lock();
        let due = faults.due_at(commit);
        let is_tried = matches!(
            due.map(|(_, fault)| fault),
            None | Some(
                Fault::UnknownOutcome { applied: true } | Fault::Error(ErrorKind::NotReplicated)
            )
        );
        // An attempt that loses is made again, and is not counted until then.
        let outcome = match is_tried.then(|| data.commit(commit)).transpose()? {
            Some(outcome) if !outcome.is_applied() => return Ok(outcome),
            outcome => outcome,
        };
        faults.count(commit);
        let Some((place, fault)) = due else { return Ok(outcome.expect("it was tried")) };
        faults.staged.remove(place);
        let failure = |kind, message| Err(Error::at(commit.key(), kind, message).into_final());
        match fault {
            Fault::Conflict => Ok(CommitOutcome::Conflict(data.records_of(commit))),
            Fault::UnknownOutcome { .. } => {
                failure(ErrorKind::OutcomeUnknown, "an injected fault lost the reply")
            }
            Fault::Error(kind) => failure(kind, "an injected fault struck this write"),
            Fault::Outage(length) => {
                faults.begin_outage(length);
                Err(outage())
            }
        }
    }
}

fn outage() -> Error {
    Error::new(ErrorKind::Unavailable, "the store is in an injected outage")
}

#[async_trait]
impl Backend for MemoryBackend {
    async fn read(&self, keys: &[Key]) -> Vec<Result<Record>> {
        let data = self.reach();
        let read =
            |key: &Key| Ok(data.as_ref().map_err(Error::clone)?.read_as(key, key.is_for_string()));
        keys.iter().map(read).collect()
    }

    async fn commit(&self, commits: &[Commit], _replicas: u32) -> Vec<Result<CommitOutcome>> {
        commits.iter().map(|commit| self.commit_one(commit)).collect()
    }

    async fn turn(&self, requests: &[TurnRequest]) -> Vec<Result<TurnOutcome>> {
        requests.iter().map(|request| Ok(self.reach()?.turn(request))).collect()
    }

    async fn look_up(&self, lookups: &[Lookup<'_>]) -> Vec<Result<Found>> {
        let data = self.reach();
        lookups.iter().map(|it| Ok(data.as_ref().map_err(Error::clone)?.look_up(it))).collect()
    }

    async fn time_to_live(&self, key: &Key) -> Result<Option<Duration>> {
        Ok(self.reach()?.time_to_live(key))
    }

    async fn track(&self, key: &Key) -> Option<Tracking> {
        Some(self.reach().ok()?.track(key))
    }

    async fn scan(&self, prefix: &KeyPrefix, cursor: Option<&str>) -> Result<ScanPage> {
        Ok(self.reach()?.page(prefix, cursor))
    }

    async fn check_health(&self, _replicas: u32) -> Result<()> {
        self.reach().map(drop)
    }

    fn streams(&self) -> Option<&dyn Streams> {
        Some(self)
    }

    fn may_evict(&self) -> bool {
        false
    }

    fn slot_of(&self, key: &Key) -> u16 {
        if self.has_slots { slot::slot_of(key.as_str()) } else { 0 }
    }
}
