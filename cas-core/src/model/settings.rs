use std::time::Duration;

use crate::model::{Error, ErrorKind, HELPER_PREFIX, Namespace, Result, RetryPolicy, Ttl};

/// The most entities and messages in one commit.
pub(crate) const MAX_COMMIT_ITEMS: usize = 4096;

/// The most bytes in one commit, well below the 512 MiB that Redis accepts in one argument.
pub(crate) const MAX_COMMIT_SIZE: usize = 256 << 20;

/// The `max_entity_size` of a store that sets none.
pub(crate) const DEFAULT_ENTITY_SIZE: usize = 16 << 20;

/// A query or a consumer asks every partition, so many more would only slow them.
const MAX_PARTITIONS: u32 = 1024;

/// The settings that every store has.
///
/// ```
/// use cas_core::{MemoryStore, Settings};
///
/// let store = MemoryStore::with_settings(Settings::default().namespace("shop"))?;
/// # Ok::<(), cas_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Settings {
    /// Empty, or the namespace and a colon.
    pub(crate) key_prefix: String,
    pub(crate) partitions: Option<u32>,
    pub(crate) policy: RetryPolicy,
    pub(crate) replicas: u32,
    pub(crate) max_entity_size: usize,
    pub(crate) max_waiting_calls: usize,
    pub(crate) recent_records: usize,
    pub(crate) cache_size: usize,
    pub(crate) request_key_lifetime: Duration,
    pub(crate) unused_index_lifetime: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            key_prefix: String::new(),
            partitions: None,
            policy: RetryPolicy::default(),
            replicas: 0,
            max_entity_size: DEFAULT_ENTITY_SIZE,
            max_waiting_calls: 100_000,
            recent_records: 64 << 20,
            cache_size: 64 << 20,
            request_key_lifetime: Duration::from_secs(24 * 60 * 60),
            unused_index_lifetime: Duration::from_secs(7 * 24 * 60 * 60),
        }
    }
}

impl Settings {
    /// Puts `namespace` and a colon before every key. Braces in it must form one Cluster hash tag.
    pub fn namespace(self, namespace: &str) -> Self {
        let colon = if namespace.is_empty() { "" } else { ":" };
        Self { key_prefix: format!("{namespace}{colon}"), ..self }
    }

    /// Deals the keys into `count` partitions, from 1 to 1,024, each of which is one Cluster slot.
    ///
    /// Every partition has its own indexes and outboxes, so on a Cluster they work for entities
    /// that have no hash tag. On every backend, the entities of one transaction then need the same
    /// hash tag, unless there is only one partition.
    ///
    /// The count is part of every key, so it cannot be changed later: opening a namespace with
    /// another is a [`Configuration`](ErrorKind::Configuration) error. Choose a few times as many as
    /// the Cluster will ever have primaries.
    pub fn partitions(self, count: u32) -> Self {
        Self { partitions: Some(count), ..self }
    }

    /// The policy of every call that is not given another.
    pub fn retry_policy(self, policy: RetryPolicy) -> Self {
        Self { policy, ..self }
    }

    /// Has every write wait until this many replicas confirm it. None by default.
    pub fn replicas(self, replicas: u32) -> Self {
        Self { replicas, ..self }
    }

    /// Refuses to write an entity or message of more bytes: 16 MiB by default, 256 MiB at most.
    pub fn max_entity_size(self, bytes: usize) -> Self {
        Self { max_entity_size: bytes, ..self }
    }

    /// Refuses calls with [`Overloaded`](ErrorKind::Overloaded) while this many are waiting:
    /// 100,000 by default.
    pub fn max_waiting_calls(self, calls: usize) -> Self {
        Self { max_waiting_calls: calls, ..self }
    }

    /// Remembers recently updated records in about this many bytes, so that the next update of one
    /// skips its read and takes one round trip: 64 MiB by default, and 0 to remember none.
    ///
    /// So are those that `get` has read, for a type that is written by `compare_and_swap`. A
    /// remembered record is only a guess, which the commit checks, and `get` always asks the
    /// server. Guessing pauses by itself while over a quarter of the guesses are wrong.
    pub fn recent_records(self, bytes: usize) -> Self {
        Self { recent_records: bytes, ..self }
    }

    /// The bytes that the store's [`cached`](crate::Repo::cached) repositories may take together:
    /// 64 MiB by default. An entity takes about 700 bytes beyond its own size, and one that is larger
    /// than a tenth of the cache may be left out.
    pub fn cache_size(self, bytes: usize) -> Self {
        Self { cache_size: bytes, ..self }
    }

    /// How long the result of a [`transaction_once`](crate::StoreHandle::transaction_once) is kept
    /// after its commit: 24 hours by default. After that, its request key counts as new.
    pub fn request_key_lifetime(self, lifetime: Duration) -> Self {
        Self { request_key_lifetime: lifetime, ..self }
    }

    /// How long this store keeps an index that its own struct lacks, after any store has last used it:
    /// 7 days by default. The index is then removed, and a build that needs it again must build it again.
    ///
    /// A store records its use of an index every ten minutes. So a shorter time, such as zero, is for a
    /// script that runs [`migrate`](crate::Repo::migrate) once no running build has the index.
    pub fn unused_index_lifetime(self, lifetime: Duration) -> Self {
        Self { unused_index_lifetime: lifetime, ..self }
    }

    /// What the keys that a backend keeps for itself begin with. No entity's key does.
    pub fn helper_prefix(&self) -> String {
        format!("{}{HELPER_PREFIX}:", self.key_prefix)
    }

    /// Where a store with these settings keeps its keys, unless the settings are wrong.
    pub fn root_namespace(&self) -> Result<Namespace> {
        self.validate()?;
        Ok(Namespace::new(&self.key_prefix, self.partitions.unwrap_or(0)))
    }

    fn validate(&self) -> Result<()> {
        let braces: String = self.key_prefix.matches(['{', '}']).collect();
        let problem = if !matches!(&*braces, "" | "{}") || self.key_prefix.contains("{}") {
            "braces in a namespace must form one hash tag that is not empty, as in `{shop}`"
        } else if self.partitions.is_some_and(|count| !(1..=MAX_PARTITIONS).contains(&count)) {
            "`partitions` must be from 1 to 1,024"
        } else if self.partitions.is_some() && !braces.is_empty() {
            "braces in a namespace would put all `partitions` in one slot: leave out one or the other"
        } else if self.max_entity_size > MAX_COMMIT_SIZE {
            "`max_entity_size` cannot be above 256 MiB"
        } else if !Ttl::RANGE.contains(&self.request_key_lifetime) {
            "`request_key_lifetime` must be between 1 ms and 100 years"
        } else if self.max_waiting_calls == 0 {
            "`max_waiting_calls` must be at least 1"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Configuration, problem))
    }
}
