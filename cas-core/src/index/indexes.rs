//! The handle on the indexes of one type. They are the store's, and serve all its scopes.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::memory::IndexMemory;
use super::site::Site;
use super::upkeep::SweepSchedule;
use super::view::SiteView;
use crate::entity::{Family, IndexSpec};
use crate::kernel::{Call, Tick, Topic};
use crate::model::{Error, ErrorKind, Key, Result};
use crate::store::Context;

#[derive(Clone)]
pub(crate) struct Indexes {
    /// The caller's, with its scope and its deadline.
    pub(super) context: Context,
    pub(super) family: &'static Family,
    pub(super) shared: Arc<SharedIndexes>,
}

/// What all the handles of a store on one type's indexes have in common.
pub(super) struct SharedIndexes {
    /// For work that serves every caller.
    pub context: Context,
    pub family: &'static Family,
    pub topic: Arc<Topic>,
    /// The latest view of each site, by its root.
    pub views: RwLock<HashMap<Box<str>, Arc<SiteView>>>,
    /// Without partitions, the only view until a status has been learned. It can be had without a lock.
    pub first_view: OnceLock<Arc<SiteView>>,
    pub has_learned: AtomicBool,
    pub memory: Arc<IndexMemory>,
    pub builder: Mutex<Option<BuildResult>>,
    pub sweeps: SweepSchedule,
    roots: OnceLock<Result<Vec<Box<str>>>>,
}

/// Gets the result of a build, which is under way for as long as this has a sender.
pub(super) type BuildResult = watch::Receiver<Option<Result<()>>>;

impl Indexes {
    pub(super) fn new(context: &Context, family: &'static Family, topic: &Arc<Topic>) -> Self {
        Self::from(Arc::new(SharedIndexes {
            context: context.for_upkeep(),
            family,
            topic: Arc::clone(topic),
            views: RwLock::default(),
            first_view: OnceLock::new(),
            has_learned: false.into(),
            memory: Arc::default(),
            builder: Mutex::default(),
            sweeps: SweepSchedule::default(),
            roots: OnceLock::new(),
        }))
    }

    /// A copy for work that serves every caller.
    pub(super) fn for_upkeep(&self) -> Self {
        Self::from(Arc::clone(&self.shared))
    }

    /// The root of each site. It fails if the indexes cannot be kept where this store has put the entities.
    pub(super) fn roots(&self) -> Result<&[Box<str>]> {
        let roots = self.shared.roots.get_or_init(|| {
            let namespace = self.shared.context.namespace();
            let statuses = namespace.keys_everywhere(Site::new("", self.family).status.as_str());
            let site = Site::new(namespace.root_of(&statuses[0]), self.family);
            self.check_indexable(&site, &site.entries)?;
            Ok(statuses.iter().map(|status| namespace.root_of(status).into()).collect())
        });
        roots.as_deref().map_err(Error::clone)
    }

    pub(super) fn root_of<'k>(&self, key: &'k Key) -> &'k str {
        self.context.namespace().root_of(key)
    }

    pub(super) fn begin(&self, operation: &'static str) -> Result<Call<'_>> {
        Call::begin(&self.context, &self.shared.topic, operation, self.family.name.into())
    }

    /// A moment that is after the start of every call so far.
    pub(super) fn tick(&self) -> Result<Tick> {
        Ok(self.begin("index")?.info.id)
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

impl From<Arc<SharedIndexes>> for Indexes {
    fn from(shared: Arc<SharedIndexes>) -> Self {
        Self { context: shared.context.clone(), family: shared.family, shared }
    }
}
