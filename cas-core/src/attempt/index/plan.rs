//! What a planned write does to indexes.

use super::Indexes;
use crate::attempt::{Plan, Planner};
use crate::backend::index::{Entries, Family, IndexEntry, Indexing, Keeps, Reindex};
use crate::backend::{Action, Ttl};
use crate::entity::Versioned;
use crate::entity::index::{KeyParts, entries_in, entries_of};
use crate::model::Result;

impl Planner<'_> {
    /// The entries of an entity that was just decoded, unless they cannot be made.
    #[inline]
    pub(in crate::attempt) fn entries_before<T: Versioned>(
        &self,
        old: Option<&T>,
    ) -> Option<Entries> {
        match old {
            Some(old) if const { !T::SCHEMA.indexes.is_empty() } => {
                entries_of(self.place(), old).ok()
            }
            _ => Some(Entries::default()),
        }
    }

    /// For a write of `T` that leaves its entries as they are.
    #[inline]
    pub(in crate::attempt) fn same_entries<T: Versioned>(&self) -> Indexing {
        Indexing::new(Family::of::<T>(), self.context.namespace().root_of(self.key), Keeps::Own)
    }

    /// `before` has the entries of the old entity, if they are known. `value` is what `action` writes.
    #[inline]
    pub(in crate::attempt) fn indexing<T: Versioned>(
        &self,
        before: Option<Entries>,
        action: &Action,
        value: Option<&T>,
    ) -> Result<Option<Indexing>> {
        if !action.writes() {
            return Ok(None);
        }
        if const { T::SCHEMA.indexes.is_empty() } {
            return Ok(Some(self.same_entries::<T>()));
        }
        let retimes = action.ttl() != Ttl::Keep || self.record.is_absent();
        let after = value.and_then(|value| entries_of(self.place(), value).ok());
        let entries = match after.filter(|after| Some(after) == before.as_ref()) {
            Some(_) if !retimes => return Ok(Some(self.same_entries::<T>())),
            Some(same) => same,
            None => entries_in::<T>(self.place(), action.result().unwrap_or(self.record))?,
        };
        let (family, stale) = (Family::of::<T>(), before.unwrap_or_default());
        let is_unique =
            |entry: IndexEntry<'_>| family.index(entry.index()).is_some_and(|it| it.is_unique);
        let claims = entries.iter().filter(|&it| is_unique(it) && !stale.contains(it)).collect();
        if let Ttl::Set(_) = action.ttl() {
            Indexes::sweep_if_due(self.context, self.topic, family);
        }
        self.reindexing::<T>(Reindex { entries, claims, stale, retimes }).map(Some)
    }

    /// Has `plan` store the entity's entries, whatever the index is thought to have. It claims none, so
    /// that entities which share a unique value are all found.
    pub fn with_entries<T: Versioned>(&mut self, plan: Plan<T>) -> Result<Plan<T>> {
        self.entity::<T>()?;
        let entries = entries_in::<T>(self.place(), plan.action.result().unwrap_or(self.record))?;
        let reindex = Reindex { entries, retimes: true, ..Reindex::default() };
        Ok(Plan { indexing: Some(self.reindexing::<T>(reindex)?), ..plan })
    }

    fn reindexing<T: Versioned>(&self, reindex: Reindex) -> Result<Indexing> {
        self.context.check_indexable(Family::of::<T>(), self.key)?;
        Ok(self.same_entries::<T>().with(reindex))
    }

    fn place(&self) -> KeyParts<'_> {
        let (key, namespace) = (self.key, self.context.namespace());
        KeyParts { key, prefix: namespace.prefix_of(key), scope: namespace.scope() }
    }
}
