//! Removing the indexes that no build has used for a long time.
//!
//! No build can tell an index that was removed from the source from one that another service still has.
//! So every store records the listings that it uses, and an index goes once nobody has done so for the
//! `unused_index_lifetime`. A build that needs it after all builds it again.

use std::time::Duration;

use foldhash::HashMap;

use super::edit::StatusEdit;
use crate::backend::{Commit, Lookup, Operation, Score, Sought, Span, Write};
use crate::index::indexes::Indexes;
use crate::index::lookup::IndexAnswer;
use crate::index::status::Listing;
use crate::index::unread::PORTION;
use crate::model::Result;

impl Indexes {
    /// Records this build's listings as used, and removes the unused ones of others with their entries.
    pub async fn retire_unused(&self) -> Result<()> {
        let is_unindexed = self.family.indexes.is_empty();
        if !self.are_kept().await? {
            return Ok(());
        }
        let answers = self.statuses().await?;
        let unused = self.record_uses(&answers).await?;
        for IndexAnswer { view, .. } in answers.iter().filter(|it| !it.view.status.0.is_absent()) {
            // An earlier removal may have been cut short.
            let is_bare = is_unindexed && view.status.listings().next().is_none();
            if is_bare || view.status.listings().any(|listing| unused.contains(&listing)) {
                self.retire(&view.site.root, &unused).await?;
            }
        }
        Ok(())
    }

    /// Whether this build or another has indexes on these entities.
    pub async fn are_kept(&self) -> Result<bool> {
        if !self.family.indexes.is_empty() {
            return Ok(true);
        }
        // A type without indexes may be where none could be kept, and its user may not run their commands.
        let Ok(roots) = self.roots() else { return Ok(false) };
        let statuses = Vec::from_iter(roots.iter().map(|root| self.view(root).site.status.clone()));
        Ok(self.begin("index")?.read_all(&statuses).await?.iter().any(|it| !it.is_absent()))
    }

    /// Gives the listings of other builds that have not been used for too long.
    async fn record_uses(&self, answers: &[IndexAnswer]) -> Result<Vec<Listing>> {
        let uses = &answers[0].view.site.uses;
        let recorded = Lookup { key: uses, sought: Sought::Due(0..PORTION) };
        let ages: HashMap<Vec<u8>, Duration> =
            self.look_up(&[recorded]).await?.remove(0).due.into_iter().collect();
        let (mut own, mut others) = (Vec::new(), Vec::new());
        for IndexAnswer { view, .. } in answers {
            own.extend(view.roles.own.iter().map(|it| it.listing));
            others.extend(view.status.listings());
        }
        for listings in [&mut own, &mut others] {
            listings.sort_unstable();
            listings.dedup();
        }
        others.retain(|listing| !own.contains(listing));
        let age_of = |listing: &Listing| ages.get(listing.field().as_bytes()).copied();
        let lifetime = self.context.settings().unused_index_lifetime;
        let (unused, in_use): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|it| age_of(it).unwrap_or_default() >= lifetime);

        // Release 0.2 records no use, so the time of its indexes runs from when they are first met.
        let used = own.iter().chain(in_use.iter().filter(|listing| age_of(listing).is_none()));
        let score = Score::After { delay: Duration::ZERO, bell: None };
        let mut operations =
            Vec::from_iter(used.map(|it| Operation::AddMember {
                member: it.field().into(),
                score: score.clone(),
            }));
        operations.extend(unused.iter().map(|it| Operation::RemoveMember(it.field().into())));
        let write =
            |operation: &Operation| Write { key: uses.clone(), operation: operation.clone() };
        if !operations.is_empty() {
            self.commit(|commit: &mut Commit| commit.writes.extend(operations.iter().map(write)))
                .await?;
        }
        Ok(unused)
    }

    async fn retire(&self, root: &str, unused: &[Listing]) -> Result<()> {
        let unlist = |IndexAnswer { view, .. }: &IndexAnswer, edit: &mut StatusEdit| {
            for listing in view.status.listings().filter(|listing| unused.contains(listing)) {
                edit.patch.remove(listing.field());
            }
        };
        let view = self.edit_status(root, unlist).await?;
        tracing::info!(
            entity = self.family.name,
            "removing an index that no build has used lately"
        );
        self.audit_site(&view, Span::all(), |listing| view.is_abandoned(listing), |_| {}).await?;
        let remove = |IndexAnswer { view, .. }: &IndexAnswer, edit: &mut StatusEdit| {
            edit.removes_site =
                view.roles.own.is_empty() && view.status.listings().next().is_none();
        };
        self.edit_status(root, remove).await.map(drop)
    }
}
