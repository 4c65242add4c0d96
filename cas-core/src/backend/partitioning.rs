//! The stored count of a namespace's partitions.
//!
//! A store with another count would look for every record under another key, and find nothing. So the
//! first store with partitions records its count, and every store compares its own when it opens.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::Instant;

use super::{Action, Backend, Commit, CommitOutcome, Expected, Step, Update};
use crate::model::{
    Error, ErrorKind, Key, KeyPrefix, Namespace, Patch, Record, Result, Scope, Settings, Ttl,
    Version,
};

const COUNT_FIELD: &str = "count";
/// How long opening waits for the count to be stored. After that, the first write does.
const PATIENCE: Duration = Duration::from_secs(1);
/// The search for records without a partition is a sample, so that it is brief on a large server.
const SAMPLED_PAGES: usize = 64;
const SAMPLED_KEYS_OF_PAGE: usize = 16;

/// Holds a store to the count of partitions that its namespace has.
#[derive(Debug)]
pub struct Partitioning {
    namespace: Namespace,
    key: Key,
    /// Whether nothing is left to do before a write.
    is_settled: AtomicBool,
}

impl Partitioning {
    /// Fails if the settings are wrong.
    pub fn new(settings: &Settings) -> Result<Self> {
        let namespace = settings.root_namespace()?;
        let key = Key::from(&*format!("{}partitions", settings.helper_prefix()));
        Ok(Self { is_settled: false.into(), namespace, key })
    }

    /// Fails if the namespace is laid out otherwise. A backend that takes no writes just now can
    /// still be read, so then the count is stored before the first write.
    pub async fn open(&self, backend: &dyn Backend) -> Result<()> {
        let is_partitioned = self.namespace.partitions().is_some();
        match self.check(backend).await {
            Ok(true) if is_partitioned => {}
            // A store without partitions starts beside a shard that is down, and asks before it writes.
            Err(error) if !is_partitioned && error.kind() == ErrorKind::Unavailable => {
                return Ok(());
            }
            checked => return checked.map(drop),
        }
        match self.find_stray(backend).await {
            Ok(Some(key)) => {
                let message = "this key is in the namespace, but in none of these partitions: open \
                    the namespace as it was written, or copy it into a new one";
                return Err(Error::at(&key, ErrorKind::Configuration, message));
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            // The user may not scan.
            Ok(None) | Err(_) => {}
        }
        self.store(backend).await.map_or(Ok(()), |stored| self.compare(&stored))
    }

    /// Call this before writing `key`. It fails if the count is not stored yet, and cannot be.
    pub async fn admit_write(&self, backend: &dyn Backend, key: &Key) -> Result<()> {
        if self.is_settled.load(Ordering::Relaxed) || *key == self.key {
            return Ok(());
        }
        if self.namespace.partitions().is_none() {
            return Box::pin(self.check(backend)).await.map(drop);
        }
        match Box::pin(self.store(backend)).await {
            Ok(stored) => self.compare(&stored),
            // The write will be refused likewise, unless it is a delete on a full server.
            Err(error) if error.kind() == ErrorKind::Rejected => Ok(()),
            Err(error) if error.kind() == ErrorKind::Configuration => Err(error),
            Err(error) => {
                let message = format!("the count of partitions is not stored: {}", error.message());
                Err(Error::new(ErrorKind::Unavailable, message))
            }
        }
    }

    /// Whether every key begins with a hash tag: its partition's, or one in the namespace.
    pub fn puts_braces_in_keys(&self) -> bool {
        self.namespace.partitions().is_some() || self.namespace.root().contains('{')
    }

    /// Whether the namespace is known to be new: it has no stored count or, if it needs none, no
    /// record.
    pub async fn is_unused(&self, backend: &dyn Backend) -> bool {
        if self.namespace.partitions().is_some() {
            return self.check(backend).await.unwrap_or(false);
        }
        let (root, mut cursor) = (KeyPrefix::from(self.namespace.root()), None);
        for _ in 0..SAMPLED_PAGES {
            match backend.scan(&root, cursor.as_deref()).await {
                Ok(page) if page.keys.is_empty() => cursor = page.next,
                _ => return false,
            }
            if cursor.is_none() {
                return true;
            }
        }
        false
    }

    /// Compares the stored count if there is one, and says whether there is known to be none.
    async fn check(&self, backend: &dyn Backend) -> Result<bool> {
        let is_absent = match backend.read(std::slice::from_ref(&self.key)).await.remove(0) {
            Ok(record) if !record.is_absent() => return self.compare(&record).map(|()| false),
            Ok(_) => true,
            Err(error) if error.kind() == ErrorKind::Rejected => false,
            Err(error) => return Err(error),
        };
        self.is_settled.store(self.namespace.partitions().is_none(), Ordering::Relaxed);
        Ok(is_absent)
    }

    /// Stores the count unless there is one, and gives the record that stands.
    async fn store(&self, backend: &dyn Backend) -> Result<Record> {
        let mut patch = Patch::default();
        patch.set(COUNT_FIELD, self.namespace.partitions().unwrap_or(0).to_string().as_bytes());
        let record = Record::absent().written(&patch, Version::fresh(1));
        let expected = Expected { record: Record::default(), scope: Scope::WHOLE };
        let update = Update { record: record.clone(), replace: false, ttl: Ttl::Keep };
        let step = Step::new(self.key.clone(), expected, Action::Update(update));
        let commit = Commit::new([step], Instant::now() + PATIENCE);
        match backend.commit(&[commit], 0).await.remove(0)? {
            CommitOutcome::Conflict(mut records) => Ok(records.remove(0)),
            outcome if outcome.is_applied() => Ok(record),
            _ => Err(Error::at(&self.key, ErrorKind::Unavailable, "another client holds the key")),
        }
    }

    fn compare(&self, stored: &Record) -> Result<()> {
        let count: Option<usize> =
            stored.get(COUNT_FIELD).and_then(|text| str::from_utf8(text).ok()?.parse().ok());
        let message = match (count, self.namespace.partitions()) {
            (Some(count), Some(ours)) if count == ours => {
                self.is_settled.store(true, Ordering::Relaxed);
                return Ok(());
            }
            (Some(count), ours) => format!(
                "the namespace has {count} partitions, and this store has {}: open it with \
                 `Settings::partitions({count})`, or copy it into a new namespace; if it holds \
                 nothing yet, delete this key",
                ours.map_or("none".into(), |ours| ours.to_string())
            ),
            (None, _) => "the key does not hold the count of the namespace's partitions".into(),
        };
        Err(Error::at(&self.key, ErrorKind::Configuration, message))
    }

    /// A record that this library wrote in the namespace with other partitions, or none.
    async fn find_stray(&self, backend: &dyn Backend) -> Result<Option<Key>> {
        let (root, mut cursor) = (KeyPrefix::from(self.namespace.root()), None);
        for _ in 0..SAMPLED_PAGES {
            let mut page = backend.scan(&root, cursor.as_deref()).await?;
            page.keys.retain(|key| *key != self.key && !self.namespace.has_partition_of(key));
            page.keys.truncate(SAMPLED_KEYS_OF_PAGE);
            let strings = Vec::from_iter(page.keys.iter().cloned().map(Key::for_string));
            for mut keys in [page.keys, strings].into_iter().filter(|keys| !keys.is_empty()) {
                let records = backend.read_first(&keys, 1 << 20).await;
                let is_ours =
                    |read: &Result<Record>| read.as_ref().is_ok_and(|it| it.version().is_some());
                if let Some(at) = records.iter().position(is_ours) {
                    return Ok(Some(keys.swap_remove(at)));
                }
            }
            let Some(next) = page.next else { break };
            cursor = Some(next);
        }
        Ok(None)
    }
}
