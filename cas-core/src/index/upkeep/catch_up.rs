//! Indexing the entities that other builds have marked.

use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::time::{Instant, timeout_at};

use super::edit::StatusEdit;
use super::suspect::{Purpose, Suspect};
use crate::backend::Span;
use crate::index::indexes::Indexes;
use crate::index::lookup::IndexAnswer;
use crate::index::status::{Listing, Status, Trust};
use crate::index::unread::{PORTION, Unread};
use crate::index::view::SiteView;
use crate::kernel::Tick;
use crate::model::{Error, ErrorKind, Result};

impl Indexes {
    /// Says whether `answers` can be trusted for the index at that place, within `scope`. If not, it does
    /// what they show to be needed, and the caller asks again.
    ///
    /// Only what was marked before the call `since` began is waited for, or a busy build without the index
    /// would keep every call waiting. If that is not set, it is set to now.
    pub(in crate::index) async fn vouch_for(
        &self,
        answers: &[IndexAnswer],
        index: usize,
        scope: &str,
        since: &mut Option<Tick>,
        deadline: Instant,
    ) -> Result<bool> {
        if !answers.iter().all(|answer| answer.is_complete(Some(index))) {
            return Box::pin(self.await_build_until(deadline)).await.map(|()| false);
        }
        let mut passes = Vec::new();
        for IndexAnswer { view, .. } in answers {
            for own in view.roles.of_index(index).filter(|own| own.trust == Trust::Lagging) {
                let since = *since.insert(since.map_or_else(|| self.tick(), Ok)?);
                let marks = own.listing.marks(Some(scope));
                if !view.memory.gate(&view.site.entries, &marks).is_passed(since) {
                    self.sweep_if_due(&view.site.root, false);
                    passes.push(Box::pin(self.catch_up(view, marks, since)));
                }
            }
        }
        if passes.is_empty() {
            return Ok(true);
        }
        let passed = timeout_at(deadline, try_join_all(passes)).await;
        passed.map_err(|_| self.too_far_behind(index))?.map(|_| false)
    }

    async fn catch_up(&self, view: &SiteView, marks: Span, since: Tick) -> Result<()> {
        let gate = view.memory.gate(&view.site.entries, &marks);
        let _passing = gate.passing.lock().await;
        if !gate.is_passed(since) {
            let began = self.tick()?;
            self.for_upkeep().clear(view, marks).await?;
            gate.note_pass(began);
        }
        Ok(())
    }

    /// Mends the entities that have `marks`, and says whether there were any.
    async fn clear(&self, view: &SiteView, mut marks: Span) -> Result<bool> {
        let (mut unread, mut found_any) = (Unread::new(), false);
        loop {
            let members = self.next_members(&view.site.entries, &mut marks, PORTION).await?;
            if members.is_empty() {
                return Ok(found_any);
            }
            found_any = true;
            unread.extend(members.into_iter().filter_map(|it| Some((view.subject_of(&it)?.1, it))));
            while let Some(read) = unread.next(self).await? {
                let suspect = |(key, mark, record)| Suspect { key, record, stale: Some(mark) };
                let suspects = read.into_iter().map(suspect).collect();
                self.report(self.mend(suspects, Purpose::CatchUp).await?).await?;
            }
        }
    }

    /// Catches up in every scope. If no build has marked anything since the last time, it also ends the lag.
    pub(super) async fn catch_up_and_settle(&self, view: &SiteView) -> Result<()> {
        let mut quiet = Vec::new();
        for own in view.roles.own.iter().filter(|own| own.trust == Trust::Lagging) {
            if !self.clear(view, own.listing.marks(None)).await? {
                quiet.push(own.listing);
            }
        }
        if quiet.is_empty() {
            return Ok(());
        }
        let announce = |IndexAnswer { view, .. }: &IndexAnswer, edit: &mut StatusEdit| {
            for listing in quiet.iter().filter(|&&it| view.status.trust(it) == Trust::Lagging) {
                edit.patch.set(listing.field(), Status::SETTLING);
            }
        };
        self.settle(&self.edit_status(&view.site.root, announce).await?).await
    }

    /// Makes the listings built that are settling in `announced`. A write that adds a mark changes the
    /// status, so if that is still the same after the marks have been cleared, there are none.
    pub(super) async fn settle(&self, announced: &Arc<SiteView>) -> Result<()> {
        let is_settling = |it: &Listing| announced.status.value(*it) == Some(Status::SETTLING);
        let own = announced.roles.own.iter().map(|own| own.listing);
        let settling = Vec::from_iter(own.filter(is_settling));
        for listing in &settling {
            self.clear(announced, listing.marks(None)).await?;
        }
        let settle = |IndexAnswer { view, .. }: &IndexAnswer, edit: &mut StatusEdit| {
            let is_unedited = view.status.0.version() == announced.status.0.version();
            for &listing in settling.iter().filter(|_| is_unedited) {
                if view.status.value(listing) == Some(Status::SETTLING) {
                    edit.patch.set(listing.field(), Status::BUILT);
                }
            }
        };
        self.edit_status(&announced.site.root, settle).await.map(drop)
    }

    fn too_far_behind(&self, index: usize) -> Error {
        let message = format!(
            "the deadline passed while index `{}` of `{}` caught up on what a build without it had \
             written; that goes on, and `prepare` waits for it",
            self.family.indexes[index].name, self.family.name,
        );
        Error::new(ErrorKind::Timeout, message)
    }
}
