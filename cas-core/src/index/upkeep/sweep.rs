//! Clearing away the entries of entities that are gone, in the background.
//!
//! Expired entities are listed by their time. Nothing tells of an evicted one, so a sweep looks at a few
//! random entries, and at ever more for as long as a fair share of them have lost their entity.

use foldhash::HashMap;
use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::suspect::{Purpose, Suspect};
use crate::backend::{Lookup, Sought};
use crate::index::indexes::Indexes;
use crate::index::lookup::Question;
use crate::model::Result;

/// A sweep begins with a sample of this size, and goes on while one in so many is gone.
const FIRST_SAMPLE: usize = 16;
const GROWTH: usize = 8;
/// The most members in one round over all sites. A store creates fewer entities in as many round trips.
const LARGEST_ROUND: usize = 8192;
/// So many are mended by one request, which takes the server a few milliseconds.
const CHUNK: usize = 512;

impl Indexes {
    /// Called on each use of the site at `root`. `is_arrival` says whether that creates an entity.
    pub(in crate::index) fn sweep_if_due(&self, root: &str, is_arrival: bool) {
        if !self.shared.sweeps.begin_if_due(is_arrival) {
            return;
        }
        let (indexes, root, began) = (self.for_upkeep(), root.to_owned(), Instant::now());
        tokio::spawn(async move {
            let (swept, tended) = (indexes.sweep(&root).await, indexes.tend(&root).await);
            indexes.shared.sweeps.end(began, *swept.as_ref().unwrap_or(&0));
            if let Err(error) = swept.and(tended) {
                tracing::debug!(%error, "could not sweep an index");
            }
        });
    }

    /// If the site at `root` has something to sweep, the others are likely to. It gives how many were swept.
    async fn sweep(&self, root: &str) -> Result<usize> {
        if self.sweep_site(root, FIRST_SAMPLE).await? == 0 {
            return Ok(0);
        }
        let (mut roots, mut size) = (Vec::from_iter(self.roots()?), FIRST_SAMPLE);
        while !roots.is_empty() {
            size = (GROWTH * size).min(LARGEST_ROUND / roots.len()).max(FIRST_SAMPLE);
            let round = Vec::from_iter(roots.iter().map(|root| self.sweep_site(root, size)));
            let mut mended = try_join_all(round).await?.into_iter();
            roots.retain(|_| mended.next().is_some_and(|count| count * FIRST_SAMPLE >= size));
        }
        Ok(self.roots()?.len())
    }

    /// The work that goes with a sweep: building, catching up, and now and then a review of what is in use.
    async fn tend(&self, root: &str) -> Result<()> {
        if self.shared.sweeps.build_if_due() && !self.family.indexes.is_empty() {
            drop(self.builder());
        }
        self.catch_up_and_settle(&self.view(root)).await?;
        match self.shared.sweeps.review_if_due(self.context.settings().unused_index_lifetime) {
            true => self.retire_unused().await,
            false => Ok(()),
        }
    }

    /// Looks at up to `size` expired owners and as many random members, and gives how many it mended.
    async fn sweep_site(&self, root: &str, size: usize) -> Result<usize> {
        let view = &self.view(root);
        let lookups = vec![
            Lookup { key: &view.site.expiries, sought: Sought::Due(0..size) },
            Lookup { key: &view.site.entries, sought: Sought::Sample(size) },
        ];
        let mut answer = self.ask(&[Question { view, lookups }]).await?.remove(0);
        let (view, sample) = (&answer.view, answer.found.remove(1).values);
        let sample =
            Vec::from_iter(sample.into_iter().filter_map(|it| Some((view.subject_of(&it)?, it))));
        let exist = self.exist(&Vec::from_iter(sample.iter().map(|((_, key), _)| key))).await?;

        let expired = answer.found[0].due.iter().map(|(owner, _)| (view.key_of(owner), None));
        let mut gone = HashMap::from_iter(expired);
        for (((listing, key), member), exists) in sample.into_iter().zip(exist) {
            if !exists || view.is_abandoned(listing) {
                gone.insert(key, Some(member));
            }
        }
        self.mend_absent(gone.into_iter().map(|(key, stale)| Suspect::absent(key, stale)).collect())
            .await
    }

    /// Gives how many were mended.
    pub(in crate::index) async fn mend_absent(&self, suspects: Vec<Suspect>) -> Result<usize> {
        let chunks = suspects.chunks(CHUNK).map(|chunk| self.mend(chunk.to_vec(), Purpose::Repair));
        Ok(try_join_all(Vec::from_iter(chunks)).await?.iter().map(|it| it.applied).sum())
    }
}
