use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cas_core::backend::{
    Backend, Commit, CommitOutcome, Found, IncrementOutcome, IncrementRequest, KeyPrefix, Lookup,
    Partitioning, ScanPage, Streams, Tracking, TurnOutcome, TurnRequest,
};
use cas_core::{Error, ErrorKind, Key, Record, Result};

use crate::client::errors::OTHER_HASHING;
use crate::client::listener::Listeners;
use crate::client::topology::Topology;
use crate::client::tracking::Trackers;
use crate::client::{lookup, read, scan};
use crate::commit::Committer;

/// [`Backend`] over Redis.
pub(crate) struct RedisBackend {
    pub topology: Arc<Topology>,
    pub committer: Committer,
    pub partitioning: Partitioning,
    pub listeners: Listeners,
    pub trackers: Trackers,
}

impl RedisBackend {
    /// Fails if the server would part the entities that have a hash tag from the keys that their
    /// commits need. A namespace that is in use is let through, since its other entities do work.
    pub async fn refuse_other_hashing(&self) -> Result<()> {
        if self.partitioning.puts_braces_in_keys()
            && self.committer.keyspace.heeds_later_braces(&self.topology).await
            && self.partitioning.is_unused(self).await
        {
            let message = format!(
                "with these settings a key can have two pairs of braces, and {OTHER_HASHING}"
            );
            return Err(Error::new(ErrorKind::Configuration, message));
        }
        Ok(())
    }
}

#[async_trait]
impl Backend for RedisBackend {
    async fn read(&self, keys: &[Key]) -> Vec<Result<Record>> {
        with_other_types(read::records(&self.topology, keys).await)
    }

    async fn read_large(&self, keys: &[Key]) -> Vec<Result<Record>> {
        with_other_types(read::large_records(&self.topology, keys).await)
    }

    async fn read_first(&self, keys: &[Key], bytes: usize) -> Vec<Result<Record>> {
        with_other_types(read::first_records(&self.topology, keys, bytes).await)
    }

    async fn commit(&self, commits: &[Commit], replicas: u32) -> Vec<Result<CommitOutcome>> {
        if let Some(commit) = commits.iter().find(|commit| commit.changes_anything())
            && let Err(error) = self.partitioning.admit_write(self, commit.key()).await
        {
            return vec![Err(error); commits.len()];
        }
        let outcomes = self.committer.commit(&self.topology, commits, replicas).await;
        self.trackers.notify(commits.iter().zip(&outcomes).flat_map(|(commit, outcome)| {
            // After a conflict, what is cached of a key may be just as old as what was expected.
            let is_as_expected = matches!(outcome, Ok(CommitOutcome::Committed));
            let steps = commit.steps.iter().filter(move |it| it.action.writes() || !is_as_expected);
            steps.map(|step| &step.key).chain(commit.writes.iter().map(|write| &write.key))
        }));
        outcomes
    }

    async fn increment(&self, requests: &[IncrementRequest]) -> Vec<Result<IncrementOutcome>> {
        if let Some(request) = requests.first()
            && let Err(error) = self.partitioning.admit_write(self, &request.key).await
        {
            return vec![Err(error); requests.len()];
        }
        let outcomes = self.committer.increment(&self.topology, requests).await;
        self.trackers.notify(requests.iter().map(|request| &request.key));
        outcomes
    }

    async fn turn(&self, requests: &[TurnRequest]) -> Vec<Result<TurnOutcome>> {
        self.committer.turn(&self.topology, requests).await
    }

    async fn look_up(&self, lookups: &[Lookup<'_>]) -> Vec<Result<Found>> {
        lookup::look_up(&self.topology, lookups).await
    }

    async fn process_of(&self, key: &Key) -> Result<Option<String>> {
        scan::process_of(&self.topology, key).await
    }

    async fn time_to_live(&self, key: &Key) -> Result<Option<Duration>> {
        read::time_to_live(&self.topology, key).await
    }

    async fn track(&self, key: &Key) -> Option<Tracking> {
        self.trackers.track(&self.topology, key).await
    }

    async fn scan(&self, prefix: &KeyPrefix, cursor: Option<&str>) -> Result<ScanPage> {
        scan::page(&self.topology, prefix, cursor).await
    }

    async fn check_health(&self, replicas: u32) -> Result<()> {
        self.committer.prove(&self.topology, replicas).await
    }

    fn streams(&self) -> Option<&dyn Streams> {
        Some(self)
    }

    async fn close(&self) {
        self.listeners.close();
        self.topology.close();
        self.trackers.close();
    }

    fn slot_of(&self, key: &Key) -> u16 {
        self.topology.slot_of(key)
    }

    fn shard_of(&self, key: &Key) -> u16 {
        self.topology.shard_of(self.topology.slot_of(key))
    }
}

/// A read is `Unreadable` only for `WRONGTYPE`.
fn with_other_types(records: Vec<Result<Record>>) -> Vec<Result<Record>> {
    let other_type = |error: Error| match error.kind() {
        ErrorKind::Unreadable => Ok(Record::other_type()),
        _ => Err(error),
    };
    records.into_iter().map(|record| record.or_else(other_type)).collect()
}
