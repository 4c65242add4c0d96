//! How the peers keep contention down. Without this they are up to ten times slower.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::Mutex;

use crate::workload::Workload;

const FIRST_BACKOFF: Duration = Duration::from_millis(1);
const LONGEST_BACKOFF: Duration = Duration::from_millis(32);

/// One queue for each key, so that the tasks of a store never conflict with each other.
///
/// The ids are known in advance, which spares the peers the map that real code would need.
pub(super) struct Queues(Vec<Mutex<()>>);

impl Queues {
    pub(super) fn new(workload: &Workload) -> Self {
        Self((0..workload.keys.count()).map(|_| Mutex::new(())).collect())
    }

    /// Waits to be first in the queue of `id`, then repeats `attempt` until it commits.
    pub(super) async fn retry<F>(&self, id: u64, attempt: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<bool>>,
    {
        let _first = self.0[id as usize].lock().await;
        let mut backoff = FIRST_BACKOFF;
        while !attempt().await? {
            tokio::time::sleep(backoff.mul_f64(fastrand::f64())).await;
            backoff = LONGEST_BACKOFF.min(backoff * 2);
        }
        Ok(())
    }

    /// The same for two keys. Their queues are joined in order, so that no two calls deadlock.
    pub(super) async fn retry_pair<F>(&self, a: u64, b: u64, attempt: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<bool>>,
    {
        let _first = self.0[a.min(b) as usize].lock().await;
        self.retry(a.max(b), attempt).await
    }
}
