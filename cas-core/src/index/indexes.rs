//! The handle on the indexes of one type. They are the store's, and serve all its scopes.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::entry::Entries;
use super::site::Site;
use crate::entity::{Family, IndexSpec};
use crate::kernel::{Call, Topic};
use crate::model::{Error, ErrorKind, Key, Record, Result};
use crate::store::Context;

#[derive(Clone)]
pub(crate) struct Indexes {
    pub(super) context: Context,
    pub(super) topic: Arc<Topic>,
    pub(super) family: &'static Family,
    pub(super) upkeep: Arc<Upkeep>,
}

/// What a store has under way for the indexes of one type.
#[derive(Default)]
pub(super) struct Upkeep {
    pub opening: Mutex<Option<Opening>>,
    /// When expired entries may next be swept. It is far off while they are.
    pub next_sweep: Mutex<Option<Instant>>,
    /// Notes that turned out not to follow from their entities, each until that entity's next commit.
    pub reported_notes: Mutex<HashMap<Key, Entries>>,
}

/// Gets the result of the first use of a type, which is under way for as long as it has a sender.
pub(super) type Opening = watch::Receiver<Option<Result<()>>>;

impl Indexes {
    /// Fails if the indexes cannot be kept, where this store has put the entities.
    pub(super) fn sites(&self) -> Result<Vec<Site>> {
        let namespace = self.context.namespace().outermost();
        let statuses = namespace.keys_everywhere(Site::new("", self.family).status.as_str());
        let sites =
            Vec::from_iter(statuses.iter().map(|it| Site::new(namespace.root_of(it), self.family)));
        self.check_indexable(&sites[0], &sites[0].entries)?;
        Ok(sites)
    }

    /// The record under each key.
    pub(super) async fn read(&self, keys: &[Key]) -> Result<Vec<Record>> {
        self.begin("find")?.read_all(keys).await
    }

    /// The records under the first keys, as many as fit in one read.
    pub(super) async fn read_ahead(&self, keys: &[Key]) -> Result<Vec<Record>> {
        self.begin("find")?.read_ahead(keys).await?.into_iter().collect()
    }

    /// A copy for work that serves every caller.
    pub(super) fn for_upkeep(&self) -> Self {
        Self { context: self.context.for_upkeep(), ..self.clone() }
    }

    pub(super) fn begin(&self, operation: &'static str) -> Result<Call<'_>> {
        Call::begin(&self.context, &self.topic, operation, self.family.name.into())
    }

    pub(super) fn not_built(&self, index: &IndexSpec) -> Error {
        let message = format!(
            "index `{}` of `{}` is not built, since it is new to these entities, a program without \
             it has written one, or it was evicted: run `migrate` once every writer has it",
            index.name, self.family.name,
        );
        Error::new(ErrorKind::Configuration, message)
    }

    /// Fails unless the indexes at `site` can commit with `key`, and can see every rival of a claim.
    pub(super) fn check_indexable(&self, site: &Site, key: &Key) -> Result<()> {
        let (backend, family, name) = (&self.context.kernel.backend, self.family, self.family.name);
        let is_spread = self.context.namespace().partitions().is_some_and(|count| count > 1);
        let is_untagged = |index: &&IndexSpec| index.is_unique && !index.is_within_tag;
        let untagged = || family.indexes.iter().find(is_untagged);
        let message = if is_spread && let Some(index) = untagged() {
            format!(
                "`{}` of `{name}` cannot be unique across partitions: put the `prefix` in braces, \
                 which keeps the type in one, or include a `hash_tag` field in the constraint",
                index.name,
            )
        } else if backend.slot_of(&site.status) == backend.slot_of(key) {
            return Ok(());
        } else if let Some(index) = untagged() {
            format!(
                "`{}` of `{name}` can be unique only in one Cluster slot: put the `prefix` or the \
                 namespace in braces, or use `Settings::partitions` and include a `hash_tag` field in \
                 the constraint",
                index.name,
            )
        } else {
            format!(
                "the indexes of `{name}` must be in the Cluster slot of its entities: use \
                 `Settings::partitions`, or put the `prefix` or the namespace in braces"
            )
        };
        Err(Error::new(ErrorKind::Configuration, message))
    }
}
