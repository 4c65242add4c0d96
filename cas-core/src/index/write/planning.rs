//! The index layer's part in planning a write.

use std::any::Any;
use std::sync::Arc;

use foldhash::HashMap;

use super::reindex::{Move, Reindex};
use crate::backend::{Action, Ttl};
use crate::entity::{AnyEntity, Family, IndexSpec, KeyParts, Versioned};
use crate::index::entry::{Entries, IndexEntry};
use crate::index::indexes::Indexes;
use crate::index::view::SiteView;
use crate::kernel::{Derived, SharedCheck, Topic};
use crate::model::{Key, Record, Result};
use crate::store::{Context, Derivation, Deriver, Layer, PlannedWrite, StoreHandle};

/// It serves types without indexes too, whose writes must not go unnoticed by a build that has some.
pub(crate) struct IndexLayer;

impl Indexes {
    /// The indexes of `T`, as seen from the scope of `store`.
    pub fn of<T: Versioned>(store: &StoreHandle) -> Result<Self> {
        let entity_type = store.catalog.enter::<T>()?;
        let deriver = (&*entity_type.deriver as &dyn Any).downcast_ref::<Self>();
        let Self { family, shared, .. } = deriver.expect("a store has this layer");
        Ok(Self { context: store.context.clone(), family, shared: Arc::clone(shared) })
    }
}

impl Layer for IndexLayer {
    fn deriver(
        &self,
        context: &Context,
        family: &'static Family,
        topic: &Arc<Topic>,
    ) -> Box<dyn Deriver> {
        Box::new(Indexes::new(context, family, topic))
    }

    /// Fails if a transaction leaves two of its own entities with a value that one of them claims. The
    /// backend lets them pass, so that two entities can swap their values.
    fn verify(&self, derived: &[&dyn Derived]) -> Result<()> {
        let all = derived.iter().filter_map(|&it| (it as &dyn Any).downcast_ref::<Reindex>());
        let moves = all.filter_map(|it| Some((&*it.view, &it.key, it.change.as_ref()?)));
        let mut claimants = HashMap::default();
        for (view, key, Move { claims, .. }) in moves.clone() {
            claimants.extend(claims.iter().map(|it| ((view.family.name, it.up_to_name()), key)));
        }
        for (view, key, Move { after, .. }) in moves.filter(|_| !claimants.is_empty()) {
            for entry in after.iter() {
                match claimants.get(&(view.family.name, entry.up_to_name())) {
                    Some(&claimant) if claimant != key => {
                        return Err(view.duplicate(claimant, entry));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

impl Deriver for Indexes {
    fn sole_check(&self, key: &Key) -> Option<Arc<SharedCheck>> {
        self.with_view(
            || self.root_of(key),
            |view| (!view.roles.has_others()).then(|| Arc::clone(&view.checks.knows_all)),
        )
    }

    fn derives(&self) -> bool {
        !self.family.indexes.is_empty()
    }

    fn depends_on(&self, field: &str) -> bool {
        let reads = |index: &IndexSpec| index.fields.is_none_or(|fields| fields.contains(&field));
        self.family.indexes.iter().any(reads)
    }

    fn remember(&self, at: KeyParts<'_>, old: &dyn AnyEntity) -> Box<dyn Any + Send> {
        let view = self.view(self.root_of(at.key));
        let entries = self.family.entries_of(&view.roles.ids, at, old).0;
        Box::new((view, entries))
    }

    fn derive(&self, mut write: PlannedWrite<'_>) -> Result<Derivation> {
        let (key, is_arrival) = (write.at.key, write.old.is_absent());
        let remembered = write.remembered.take().and_then(|it| it.downcast().ok());
        let (view, before): (Arc<SiteView>, _) = match remembered.map(|it| *it) {
            Some((view, before)) => (view, Some(before)),
            None => (self.view(self.root_of(key)), None),
        };
        let (change, check) = (move_of(&view, before, &write)?, view.checks.knows_all.clone());
        if change.is_none() && !view.roles.has_others() {
            return Ok(Derivation { check, derived: None });
        }
        self.check_indexable(&view.site, key)?;
        self.sweep_if_due(&view.site.root, is_arrival);
        let reindex = Reindex { view, earlier_views: Vec::new(), key: key.clone(), change };
        Ok(Derivation { check, derived: Some(Box::new(reindex)) })
    }
}

/// How `write` changes the entity's entries or their expiry, if it does. `before` is what it had, if the
/// old entity was decoded.
fn move_of(
    view: &SiteView,
    before: Option<Entries>,
    write: &PlannedWrite<'_>,
) -> Result<Option<Move>> {
    let &PlannedWrite { call, at, old, action, new, is_patch, .. } = write;
    let (family, ids) = (view.family, &view.roles.ids);
    // Any build can take an entity out of every index.
    if is_patch || ids.is_empty() && !matches!(action, Action::Delete) {
        return Ok(None);
    }
    let entries_in = |record: &Record| {
        if record.is_absent() || ids.is_empty() {
            return Ok(Entries::default());
        }
        let (entries, problem) = family.entries_of(ids, at, &*(family.decode)(at, record)?);
        problem.map_or(Ok(entries), Err)
    };
    let retimes = action.ttl() != Ttl::Keep || old.is_absent();
    // Entries follow what is stored, which an adapter may have rounded. That is read back if they change.
    let after = match new.map(|new| family.entries_of(ids, at, new)) {
        Some((planned, None)) if Some(&planned) == before.as_ref() && !retimes => return Ok(None),
        Some((planned, None)) if Some(&planned) == before.as_ref() => planned,
        _ => entries_in(action.result().unwrap_or(old))?,
    };
    let before = before.unwrap_or_else(|| entries_in(old).unwrap_or_default());
    let is_claim = |entry: &IndexEntry<'_>| view.is_unique(*entry) && !before.contains(*entry);
    let claims = after.iter().filter(is_claim).collect();
    Ok(Some(Move { before, after, claims, claimed_by: call, retimes, is_mending: false }))
}
