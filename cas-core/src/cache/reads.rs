//! A store's cache, and how a read hits or fills it.

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use quick_cache::sync::{self, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use tokio::time::timeout;

use super::entry::CacheEntry;
use crate::entity::Versioned;
use crate::model::{Key, Result, Stored};
use crate::store::{Context, EntityCall, entity_in};

/// Each has an equal part of the cache's size, which one entry must fit into.
const SHARDS: usize = 8;
/// The cache sizes its history of evicted keys by the number of entries that it expects.
const USUAL_ENTRY_BYTES: usize = 1024;
/// How long a miss waits for another caller's read, or for its key to be tracked, before it reads
/// without the cache.
const PATIENCE: Duration = Duration::from_secs(1);

/// Keeping a key costs a second round trip, which is wasted if the key is pushed out before its next read.
/// So a full cache takes a new key at one miss in this many. A key that is read often soon gets in.
const MISSES_FOR_A_PLACE: u8 = 16;

/// Two structs can share a key.
type Place = (TypeId, Key);

pub(crate) struct Cache {
    entries: sync::Cache<Place, Arc<CacheEntry>, ByBytes, RandomState>,
    /// By topic.
    hits: Mutex<HashMap<usize, Arc<AtomicU64>>>,
}

/// The cache as one repository uses it.
#[derive(Clone)]
pub(crate) struct CachedReads {
    cache: Arc<Cache>,
    hits: Arc<AtomicU64>,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Place, Arc<CacheEntry>> for ByBytes {
    fn weight(&self, _: &Place, entry: &Arc<CacheEntry>) -> u64 {
        entry.bytes as u64
    }
}

impl Cache {
    pub fn of(context: &Context) -> Arc<Self> {
        context.state(|| Self::new(context.settings().cache_size))
    }

    fn new(bytes: usize) -> Self {
        let options = OptionsBuilder::new()
            .shards(SHARDS)
            .estimated_items_capacity(bytes.min(u32::MAX as usize) / USUAL_ENTRY_BYTES + 1)
            .weight_capacity(bytes as u64)
            .build()
            .expect("both capacities are given");
        let (hasher, lifecycle) = (RandomState::default(), DefaultLifecycle::default());
        let entries = sync::Cache::with_options(options, ByBytes, hasher, lifecycle);
        Self { entries, hits: Mutex::default() }
    }

    /// Its shards fill unevenly, so they begin to evict before the whole is full.
    fn is_full(&self) -> bool {
        self.entries.weight() >= self.entries.capacity() / 16 * 15
    }

    pub fn reads_of(self: Arc<Self>, topic: usize) -> CachedReads {
        let hits = Arc::clone(self.hits.lock().entry(topic).or_default());
        CachedReads { cache: self, hits }
    }

    pub fn total_hits(&self) -> u64 {
        self.hits.lock().values().map(|hits| hits.load(Ordering::Relaxed)).sum()
    }
}

impl CachedReads {
    pub fn hits(&self) -> u64 {
        self.hits.load(Ordering::Relaxed)
    }

    /// The entity under `key`, if a fresh entry has it. This begins no call, and takes no lock of the kernel.
    #[inline]
    pub fn hit<T: Versioned>(
        &self,
        context: &Context,
        key: Key,
    ) -> Option<Result<Option<Stored<T>>>> {
        let place = (TypeId::of::<T>(), key);
        let entry = self.cache.entries.get(&place)?;
        (entry.is_fresh() && !context.kernel.closed.initialized()).then(|| {
            self.hits.fetch_add(1, Ordering::Relaxed);
            entry.entity(context, &place.1)
        })
    }

    /// Reads the call's key and keeps it, or waits for a caller that is doing so.
    pub async fn miss<T: Versioned>(
        &self,
        context: &Context,
        call: &EntityCall<'_>,
    ) -> Result<Option<Stored<T>>> {
        let (entries, key) = (&self.cache.entries, call.call.key());
        let place = (TypeId::of::<T>(), key.clone());
        let had_place = entries.remove_if(&place, |entry| !entry.is_fresh()).is_some();
        if !had_place && self.cache.is_full() && fastrand::u8(..MISSES_FOR_A_PLACE) != 0 {
            return call.entity().await;
        }
        let claim = async {
            match entries.get_value_or_guard_async(&place).await {
                Ok(entry) => Some(Err(entry)),
                // Tracking comes first, so that a change is either in the read or given notice of.
                Err(vacancy) => Some(Ok((vacancy, context.kernel.backend.track(key).await?))),
            }
        };
        match timeout(PATIENCE.min(context.policy.deadline / 4), claim).await {
            Ok(Some(Ok((vacancy, tracking)))) => {
                let record = call.read::<T>().await?;
                let entity = entity_in::<T>(context.prefix_of(key), key, &record);
                let decoded = entity.as_ref().ok().and_then(Option::as_ref);
                drop(vacancy.insert(Arc::new(CacheEntry::new(key, tracking, record, decoded))));
                entity
            }
            // The other caller's read may have begun before this caller's last write.
            Ok(Some(Err(entry))) if entry.is_fresh() => entry.entity(context, key),
            _ => call.entity().await,
        }
    }
}
