//! The trait that a backend implements.

use std::time::Duration;

use async_trait::async_trait;

use super::{Commit, CommitOutcome, Found, IncrementOutcome, IncrementRequest, Lookup};
use super::{Streams, Tracking, TurnOutcome, TurnRequest};
use crate::model::{Key, KeyPrefix, Record, Result};

/// Where records are kept.
///
/// Every method returns within a bounded time. An error of kind
/// [`Unavailable`](crate::ErrorKind::Unavailable) means that nothing was written and that trying
/// again may help; the caller does so until its deadline.
///
/// The requests of one batch are independent: one's failure is not another's. Their outcomes are
/// given in their order.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// The current record under each key.
    ///
    /// Each is read as a hash, or [as a string](Key::is_for_string). One that holds anything else gives
    /// [`Record::other_type`].
    async fn read(&self, keys: &[Key]) -> Vec<Result<Record>>;

    /// Like [`read`](Self::read), for records that are expected to be large. Their transfer should
    /// hold up no other request.
    async fn read_large(&self, keys: &[Key]) -> Vec<Result<Record>> {
        self.read(keys).await
    }

    /// Like [`read`](Self::read), for many keys of one shard, but it may stop once it has one record
    /// and should stop once it has `bytes` of them. A long transfer should hold up no other request.
    async fn read_first(&self, keys: &[Key], _bytes: usize) -> Vec<Result<Record>> {
        self.read(keys).await
    }

    /// Applies each commit at most once, and all or nothing.
    ///
    /// If the fate of one cannot be learned by its deadline, its error is
    /// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown). If fewer than `replicas` replicas
    /// confirm one that wrote, its error is [`NotReplicated`](crate::ErrorKind::NotReplicated).
    async fn commit(&self, commits: &[Commit], replicas: u32) -> Vec<Result<CommitOutcome>>;

    /// Applies each increment at most once, or declines it.
    async fn increment(&self, requests: &[IncrementRequest]) -> Vec<Result<IncrementOutcome>> {
        requests.iter().map(|_| Ok(IncrementOutcome::Declined)).collect()
    }

    /// Claims and releases turns. A request is safe to repeat, so it may be left in doubt.
    async fn turn(&self, requests: &[TurnRequest]) -> Vec<Result<TurnOutcome>>;

    /// Answers each lookup. They need not share a slot, and those that do are made in their order.
    async fn look_up(&self, lookups: &[Lookup<'_>]) -> Vec<Result<Found>>;

    /// Names the process that holds `key`, if that can be known. When it changes, as in a failover,
    /// writes that were acknowledged may have been lost.
    async fn process_of(&self, _key: &Key) -> Result<Option<String>> {
        Ok(None)
    }

    /// The time until `key` expires, or `None` if it is absent or never does.
    async fn time_to_live(&self, key: &Key) -> Result<Option<Duration>>;

    /// Promises notice of the next change to `key`, by anyone. With `None`, the caller must poll.
    ///
    /// Notice of this backend's own write is given before its outcome is.
    async fn track(&self, _key: &Key) -> Option<Tracking> {
        None
    }

    /// One page of the keys that begin with `prefix`.
    ///
    /// `cursor` is `None` for the first page, and after that the `next` of the page before.
    async fn scan(&self, prefix: &KeyPrefix, cursor: Option<&str>) -> Result<ScanPage>;

    /// Checks that commits can be made everywhere, and be confirmed by `replicas` replicas.
    async fn check_health(&self, replicas: u32) -> Result<()>;

    /// Its consumer groups, if it has any.
    fn streams(&self) -> Option<&dyn Streams> {
        None
    }

    /// Whether it may remove a key that has an expiry before its time, to make room.
    fn may_evict(&self) -> bool {
        true
    }

    /// Lets go of connections. Nothing is in flight, and no request follows.
    async fn close(&self) {}

    /// One request can hold only keys that have the same slot.
    fn slot_of(&self, _key: &Key) -> u16 {
        0
    }

    /// Keys are batched by shard, so that a slow shard delays no other.
    fn shard_of(&self, _key: &Key) -> u16 {
        0
    }
}

/// Part of a scan.
#[derive(Debug, Default)]
pub struct ScanPage {
    /// The keys found, possibly none.
    pub keys: Vec<Key>,
    /// Where to go on, unless the scan is complete.
    pub next: Option<String>,
}
