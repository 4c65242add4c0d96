use crate::api::repository::migration::Reach;
use crate::api::repository::{Migration, Repo, Repository};
use crate::entity::Versioned;
use crate::index::Preparation;
use crate::model::Result;

/// # Deploying
impl<T: Versioned> Repo<T> {
    /// Builds the indexes that this type needs, and returns once its queries and unique values are ready.
    ///
    /// Call it when a service starts, before it reports ready. It rewrites no record, runs beside builds that
    /// have other indexes or another schema, and takes a few round trips if there is nothing to do. Without
    /// it, the first call that needs an index starts the same work, and waits for it until its deadline.
    ///
    /// It has no deadline of its own. The work goes on if it is cancelled, and its progress is stored, so
    /// one process does it for all, and another takes over if that one dies.
    ///
    /// ```
    /// # use cas_core::{MemoryStore, Record, Versioned};
    /// #[derive(Versioned, Clone)]
    /// struct User { id: u64, #[versioned(unique)] email: String }
    ///
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// let store = MemoryStore::new();
    /// store.set_record(&"user:7".into(), Record::from_iter([("email", "ada@example.org")]));
    /// let found = store.repository::<User>().prepare().await?;
    /// assert_eq!((found.indexed, found.failed, found.duplicates), (1, 0, 0));
    /// # Ok(()) }
    /// ```
    pub async fn prepare(&self) -> Result<Preparation> {
        Repository::prepare(self).await
    }

    /// Rewrites every record that is behind: one of an older schema, one that holds an alias, and one
    /// that lacks a field which has a default. The upgrade, alias or default can then be retired.
    ///
    /// It also [prepares](Self::prepare) the type's indexes, repairs their entries after other clients, and
    /// reports unique values that two entities have. It switches off no index that another build uses.
    ///
    /// Each rewrite is an update like any other, and keeps the time to live and unknown fields. So
    /// this is safe beside live traffic and in several processes, and can be cancelled and run again.
    ///
    /// ```
    /// # use cas_core::{MemoryStore, Record, Versioned};
    /// #[derive(Versioned, Clone)]
    /// struct User { id: u64, #[versioned(alias = "name")] full_name: String }
    ///
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// let store = MemoryStore::new();
    /// store.set_record(&"user:7".into(), Record::from_iter([("name", "Ada")]));
    /// let report = store.repository::<User>().migrate().await?;
    /// assert_eq!((report.rewritten, report.failed), (1, 0));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// A record that cannot be read or written is in the report. A failure of the store ends the
    /// call, and the records that were rewritten before it stay so.
    pub async fn migrate(&self) -> Result<Migration> {
        Repository::migrate(self).await
    }

    /// [`migrate`](Self::migrate) that shows `progress` its report every 1,000 records, and at the end.
    pub async fn migrate_with(
        &self,
        progress: &mut (dyn for<'m> FnMut(&'m Migration) + Send),
    ) -> Result<Migration> {
        Repository::migrate_with(self, progress).await
    }

    /// [`migrate`](Self::migrate) for these entities and for those of every
    /// [scope](crate::StoreHandle::scoped) within, with one scan of the server for them all.
    pub async fn migrate_all_scopes(&self) -> Result<Migration> {
        self.counting(self.migrate_in(Reach::ScopesWithin, &mut |_| {}).await)
    }
}
