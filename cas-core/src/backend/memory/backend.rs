//! [`Backend`] over [`Data`], with the faults that a test has staged.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::Data;
use crate::backend::{Backend, Commit, CommitOutcome, Found, Lookup, ScanPage, Streams, Tracking};
use crate::backend::{TurnOutcome, TurnRequest};
use crate::model::{Error, ErrorKind, Key, KeyPrefix, Record, Result, slot};

/// A mishap for [`MemoryStore::inject`](crate::MemoryStore::inject) to stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The next write loses as if to another process, so its closure runs again.
    Conflict,
    /// The next write ends in [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
    UnknownOutcome {
        /// Whether it is in fact applied.
        applied: bool,
    },
    /// The store cannot be reached for this long, starting now.
    Outage(Duration),
}

pub(crate) struct MemoryBackend {
    pub data: Arc<Mutex<Data>>,
    pub faults: Arc<Mutex<Faults>>,
    pub has_slots: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Faults {
    for_writes: VecDeque<Fault>,
    outage: Option<(Instant, Duration)>,
}

impl Faults {
    pub fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::Outage(length) => self.outage = Some((Instant::now(), length)),
            fault => self.for_writes.push_back(fault),
        }
    }
}

impl MemoryBackend {
    /// The data as of now, if it can be reached.
    pub(super) fn reach(&self) -> Result<MutexGuard<'_, Data>> {
        if self.faults.lock().outage.is_some_and(|(began, length)| began.elapsed() < length) {
            return Err(Error::new(ErrorKind::Unavailable, "the store is in an injected outage"));
        }
        let mut data = self.data.lock();
        data.expire();
        Ok(data)
    }

    fn commit_one(&self, commit: &Commit) -> Result<CommitOutcome> {
        let mut data = self.reach()?;
        let mut faults = self.faults.lock();
        let outcome = match faults
            .for_writes
            .front()
            .filter(|_| commit.changes_anything() && !commit.is_upkeep)
        {
            None | Some(Fault::Outage(_)) => return data.commit(commit),
            Some(Fault::Conflict) => Ok(CommitOutcome::Conflict(data.records_of(commit))),
            Some(&Fault::UnknownOutcome { applied }) => {
                if applied
                    && let outcome = data.commit(commit)?
                    && !outcome.is_applied()
                {
                    return Ok(outcome);
                }
                let message = "an injected fault lost the reply";
                Err(Error::at(commit.key(), ErrorKind::OutcomeUnknown, message))
            }
        };
        faults.for_writes.pop_front();
        outcome
    }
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
