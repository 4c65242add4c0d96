//! The index layer's part in planning a write.

use std::any::Any;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;

use super::checks::SiteChecks;
use super::entry::{Entries, IndexEntry};
use super::indexes::Indexes;
use super::reindex::Reindex;
use crate::backend::Ttl;
use crate::entity::{AnyEntity, Family, KeyParts, Versioned};
use crate::kernel::{Derived, SharedCheck, Topic};
use crate::model::{Key, Result};
use crate::store::{Context, Layer, PlannedWrite, StoreHandle, WriteHook};

pub(crate) struct IndexLayer;

/// It serves types without indexes too, whose writes must not go unnoticed by a build that has some.
struct IndexHook {
    indexes: Indexes,
    /// The only site, unless there are partitions.
    only: Option<Arc<SiteChecks>>,
    by_root: RwLock<HashMap<Box<str>, Arc<SiteChecks>>>,
}

impl Indexes {
    /// The indexes of `T`, as seen from the scope of `store`.
    pub fn of<T: Versioned>(store: &StoreHandle) -> Result<Self> {
        let entity_type = store.catalog.enter::<T>()?;
        let hook = (&*entity_type.hook as &dyn Any).downcast_ref::<IndexHook>();
        let Self { topic, family, upkeep, .. } = &hook.expect("a store has this layer").indexes;
        Ok(Self {
            context: store.context.clone(),
            topic: topic.clone(),
            family,
            upkeep: upkeep.clone(),
        })
    }
}

impl Layer for IndexLayer {
    fn hook(
        &self,
        context: &Context,
        family: &'static Family,
        topic: &Arc<Topic>,
    ) -> Box<dyn WriteHook> {
        let (context, topic) = (context.for_upkeep(), Arc::clone(topic));
        let indexes = Indexes { context, topic, family, upkeep: Arc::default() };
        let namespace = indexes.context.namespace();
        let only =
            namespace.partitions().is_none().then(|| SiteChecks::new(&indexes, namespace.root()));
        Box::new(IndexHook { only: only.map(Arc::new), indexes, by_root: RwLock::default() })
    }

    /// Fails if a transaction leaves two of its own entities with a value that one of them claims. The
    /// backend lets them pass, so that two entities can swap their values.
    fn verify(&self, derived: &[&dyn Derived]) -> Result<()> {
        let all = || derived.iter().filter_map(|&it| (it as &dyn Any).downcast_ref::<Reindex>());
        let mut claimants = HashMap::default();
        for Reindex { checks, key, claims, .. } in all() {
            let family = checks.indexes.family.name;
            claimants.extend(claims.iter().map(|claim| ((family, claim.up_to_name()), key)));
        }
        for Reindex { checks, key, after, .. } in all().filter(|_| !claimants.is_empty()) {
            let family = checks.indexes.family;
            for entry in after.iter() {
                match claimants.get(&(family.name, entry.up_to_name())) {
                    Some(&claimant) if claimant != key => {
                        return Err(family.duplicate(claimant, entry));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

impl IndexHook {
    /// What `pick` takes from the checks of the site of `key`.
    #[inline]
    fn at_site<T>(&self, key: &Key, pick: impl FnOnce(&Arc<SiteChecks>) -> T) -> T {
        if let Some(only) = &self.only {
            return pick(only);
        }
        let root = self.indexes.context.namespace().root_of(key);
        if let Some(known) = self.by_root.read().get(root) {
            return pick(known);
        }
        let new = || Arc::new(SiteChecks::new(&self.indexes, root));
        pick(self.by_root.write().entry(root.into()).or_insert_with(new))
    }
}

impl WriteHook for IndexHook {
    fn shared_check(&self, key: &Key) -> Arc<SharedCheck> {
        self.at_site(key, |checks| Arc::clone(&checks.knows_all))
    }

    fn derives(&self) -> bool {
        !self.indexes.family.indexes.is_empty()
    }

    fn depends_on(&self, field: &str) -> bool {
        self.indexes.family.indexes.iter().any(|index| index.fields.contains(&field))
    }

    fn remember(&self, at: KeyParts<'_>, old: &dyn AnyEntity) -> Option<Box<dyn Any + Send>> {
        Some(Box::new(self.indexes.family.entries_of(at, old).ok()?))
    }

    fn derive(&self, write: PlannedWrite<'_>) -> Result<Option<Box<dyn Derived>>> {
        let PlannedWrite { at, old, remembered, action, new, is_refresh } = write;
        let (family, before) =
            (self.indexes.family, remembered.and_then(|it| it.downcast::<Entries>().ok()));
        let retimes = is_refresh || action.ttl() != Ttl::Keep || old.is_absent();
        let planned = new.and_then(|new| family.entries_of(at, new).ok());
        let after = match planned.filter(|planned| Some(planned) == before.as_deref()) {
            Some(_) if !retimes => return Ok(None),
            Some(same) => same,
            None => family.entries_in(at, action.result().unwrap_or(old))?,
        };
        let before =
            before.map_or_else(|| family.entries_in(at, old).unwrap_or_default(), |it| *it);
        // A refresh claims nothing, so that entities which share a unique value are all found.
        let is_claim = |entry: &IndexEntry<'_>| {
            let is_unique = family.index(entry.index()).is_some_and(|index| index.is_unique);
            is_unique && !is_refresh && !before.contains(*entry)
        };
        let (claims, checks) =
            (after.iter().filter(is_claim).collect(), self.at_site(at.key, Arc::clone));
        self.indexes.check_indexable(&checks.site, at.key)?;
        if let Ttl::Set(_) = action.ttl() {
            self.indexes.sweep_if_due();
        }
        let key = at.key.clone();
        Ok(Some(Box::new(Reindex { checks, key, before, after, claims, retimes, is_refresh })))
    }
}
