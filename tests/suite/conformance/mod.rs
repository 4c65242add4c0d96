//! The test suite that every backend passes: `memory` and `redis` each run it on a [`Fixture`].
//!
//! Each case keeps to a random namespace, and leaves its data behind.

mod cases;
mod differential;
mod entities;
mod list;
mod memory;
mod orders;
mod redis;
mod scene;
mod tap;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};

use cas_core::{Key, Result, Settings, StoreHandle};
use scene::Scene;

/// Only a case that hangs takes this long, even on a busy machine.
const CASE_TIMEOUT: Duration = Duration::from_secs(120);
const CASES_AT_ONCE: usize = 4;

/// One deployment of a backend, and a way to reach its data without this library.
///
/// A method that cannot do its job panics.
#[async_trait]
pub trait Fixture: Send + Sync + 'static {
    /// A store that shares nothing but the data with any other, like one in another process.
    async fn open(&self, settings: Settings) -> StoreHandle;

    /// Sets fields of the record under `key` in one step, as `HSET` would: the record is created if
    /// need be, and keeps its other fields and its expiry.
    async fn set_fields(&self, key: &Key, fields: &[(&str, &str)]);

    /// Stores a string under `key`, as `SET` would.
    async fn set_string(&self, key: &Key, bytes: &[u8]);

    /// The bodies of the messages in the stream under `key`, oldest first.
    async fn messages(&self, key: &Key) -> Vec<Vec<u8>>;

    /// Returns once the backend's clock has moved on by `duration`.
    async fn elapse(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    /// Whether the backend gives notice of changes, without which nothing is cached.
    fn tracks(&self) -> bool {
        true
    }

    /// The settings that cases start from. They replace the namespace and the retry policy.
    fn settings(&self) -> Settings {
        Settings::default()
    }
}

struct Case {
    /// `group::promise`.
    name: &'static str,
    body: for<'a> fn(&'a Scene) -> BoxFuture<'a, Result<()>>,
}

/// Runs every case whose name, `group::promise`, begins with `prefix`, a few at a time.
///
/// # Panics
///
/// If no case matches, or once all have run if any failed. The message names each that did.
pub async fn run(fixture: impl Fixture, prefix: &str) {
    let fixture: Arc<dyn Fixture> = Arc::new(fixture);
    let cases: Vec<_> = list::cases().filter(|case| case.name.starts_with(prefix)).collect();
    assert!(!cases.is_empty(), "no case begins with `{prefix}`");
    let outcomes = stream::iter(cases).map(|case| case.run(Arc::clone(&fixture)));
    let outcomes: Vec<_> = outcomes.buffer_unordered(CASES_AT_ONCE).collect().await;
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert!(failures.is_empty(), "failed cases:\n{}", failures.join("\n"));
}

impl Case {
    async fn run(self, fixture: Arc<dyn Fixture>) -> Result<(), String> {
        let Self { name, body } = self;
        let case = async move { body(&Scene::new(fixture).await).await };
        match tokio::spawn(tokio::time::timeout(CASE_TIMEOUT, case)).await {
            Ok(Ok(result)) => result.map_err(|error| format!("{name}: {error:?}")),
            Ok(Err(_)) => Err(format!("{name}: did not finish")),
            Err(panic) => Err(format!("{name}: {panic}")),
        }
    }
}
