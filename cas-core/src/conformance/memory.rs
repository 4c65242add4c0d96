//! `MemoryStore` as a subject of the conformance suite.

use std::collections::BTreeMap;

use async_trait::async_trait;

use crate::MemoryStore;
use crate::api::StoreHandle;
use crate::conformance::Fixture;
use crate::model::{Key, Record, Settings};

/// The cases run on this store's data, and start from its settings.
#[async_trait]
impl Fixture for MemoryStore {
    async fn open(&self, settings: Settings) -> StoreHandle {
        self.independent_with(settings).expect("the settings are valid").into()
    }

    async fn set_fields(&self, key: &Key, fields: &[(&str, &str)]) {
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

    async fn messages(&self, key: &Key) -> Vec<Vec<u8>> {
        self.data.lock().streams.bodies(key, Default::default())
    }

    fn settings(&self) -> Settings {
        self.context.settings.clone()
    }
}
