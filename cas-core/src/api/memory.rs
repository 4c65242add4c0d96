use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::AimedFault;
use crate::backend::Partitioning;
use crate::backend::memory::{Data, Faults, MemoryBackend};
use crate::entity::codec::MESSAGE_FIELD;
use crate::model::{Key, Record, Result, Settings};
use crate::outbox::{Delayed, Outbox};
use crate::store::StoreHandle;

/// A store in this process's memory, for tests and for programs that need no server.
///
/// It holds the same encoded records as Redis would, and keeps the same promises. Its clock starts at
/// the real time and then follows Tokio's, so a test can pause and advance it. The next call of any kind
/// frees the memory of entities that have expired.
///
/// ```
/// # use cas_core::{Fault, MemoryStore, Versioned};
/// # #[derive(Versioned, Clone)]
/// # struct Account { id: u64, balance: i64 }
/// # #[tokio::main] async fn main() -> cas_core::Result<()> {
/// let store = MemoryStore::new();
/// let accounts = store.repository::<Account>();
/// accounts.create(Account { id: 7, balance: 0 }).await?;
///
/// store.inject(Fault::Conflict);
/// let mut runs = 0;
/// accounts.modify(&7, |account| { runs += 1; account.balance += 1 }).await?;
/// assert_eq!(runs, 2);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct MemoryStore {
    handle: StoreHandle,
    pub(crate) data: Arc<Mutex<Data>>,
    faults: Arc<Mutex<Faults>>,
    has_slots: bool,
}

impl MemoryStore {
    /// An empty store with default settings.
    pub fn new() -> Self {
        Self::with_settings(Settings::default()).expect("the default settings are valid")
    }

    /// An empty store. It has no replicas, and confirms any number at once.
    pub fn with_settings(settings: Settings) -> Result<Self> {
        Self::over(Arc::default(), false, settings)
    }

    /// An empty store that has slots, as a Cluster does. It refuses a commit whose entities and
    /// outboxes do not share one, so that a test notices a missing or wrong hash tag.
    pub fn with_slots(settings: Settings) -> Result<Self> {
        Self::over(Arc::default(), true, settings)
    }

    /// Another store on the same data that shares nothing else with this one, like a second process
    /// on one server. Its calls are not merged with this store's, so they can conflict.
    #[must_use]
    pub fn independent(&self) -> Self {
        self.independent_with(self.context.settings().clone())
            .expect("the settings were valid before")
    }

    /// Like [`independent`](Self::independent), with other settings.
    pub fn independent_with(&self, settings: Settings) -> Result<Self> {
        Self::over(Arc::clone(&self.data), self.has_slots, settings)
    }

    fn over(data: Arc<Mutex<Data>>, has_slots: bool, settings: Settings) -> Result<Self> {
        let faults = Arc::<Mutex<Faults>>::default();
        let backend =
            MemoryBackend { data: Arc::clone(&data), faults: Arc::clone(&faults), has_slots };
        let partitioning = Partitioning::new(&settings)?;
        partitioning.open(&backend).now_or_never().expect("this backend never waits")?;
        Ok(Self { handle: StoreHandle::new(backend, settings)?, data, faults, has_slots })
    }

    /// Stages a [`Fault`](crate::Fault). Faults that are due at the same write strike one after the other, in
    /// the order of their injection.
    pub fn inject(&self, fault: impl Into<AimedFault>) {
        fault.into().stage(&mut self.faults.lock(), self.context.namespace());
    }

    /// Replaces what is under `key` as another client might, to test how old or foreign data reads.
    pub fn set_record(&self, key: &Key, record: Record) {
        let mut data = self.data.lock();
        data.expire();
        data.set_record(key, record);
    }

    /// Sets fields of the record under `key` in one step, as another client's `HSET` would.
    #[doc(hidden)]
    pub fn set_fields(&self, key: &Key, fields: &[(&str, &str)]) {
        let mut data = self.data.lock();
        data.expire();
        let old = data.read(key);
        let version = old.version().map(|version| version.to_string());
        let version = version.as_deref().map(|text| (Record::VERSION_FIELD, text));
        let mut all = BTreeMap::from_iter(old.fields());
        for (name, value) in version.iter().chain(fields) {
            all.insert(name.as_bytes(), value.as_bytes());
        }
        data.set_record(key, Record::from_iter(all));
    }

    /// Removes and returns the messages of `outbox` that are due, oldest first. With partitions, those of one
    /// partition come before those of the next.
    pub fn take_messages<M: Serialize + DeserializeOwned>(
        &self,
        outbox: &Outbox<M>,
    ) -> Result<Vec<M>> {
        self.take_messages_in(self, outbox)
    }

    /// [`take_messages`](Self::take_messages) for a [scope](StoreHandle::scoped) of this store.
    pub fn take_messages_in<M: Serialize + DeserializeOwned>(
        &self,
        scope: &StoreHandle,
        outbox: &Outbox<M>,
    ) -> Result<Vec<M>> {
        let keys = scope.outbox_keys(outbox);
        let mut data = self.data.lock();
        keys.iter().for_each(|key| release_due(&mut data, &scope.context.schedule_of(key), key));
        let streams = &mut data.streams;
        let messages =
            keys.iter().flat_map(|key| streams.owed_bodies(key)).map(|it| outbox.decode(&it));
        messages.collect::<Result<_>>().inspect(|_| keys.iter().for_each(|key| streams.clear(key)))
    }
}

/// Moves the messages whose time has come from `schedule` to `stream`, as a consumer would.
fn release_due(data: &mut Data, schedule: &Key, stream: &Key) {
    let due = Vec::from_iter(data.due(schedule, data.clock()).map(|(_, it)| Delayed(it.to_vec())));
    for message in due {
        data.streams
            .append(stream, vec![(MESSAGE_FIELD.into(), message.token_and_body().1.into())]);
        data.remove_member(schedule, &message.0);
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for MemoryStore {
    type Target = StoreHandle;

    fn deref(&self) -> &StoreHandle {
        &self.handle
    }
}

impl From<MemoryStore> for StoreHandle {
    fn from(store: MemoryStore) -> Self {
        store.handle
    }
}
