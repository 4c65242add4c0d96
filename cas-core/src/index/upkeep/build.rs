//! How an index comes to be trusted.
//!
//! A build *begins* by putting a token in the status, from when on every write keeps the index or leaves
//! a mark. One scan then mends every entity, and the build *finishes* if the token is still there. An index
//! that an earlier schema has made is checked by the same scan, which then writes nothing.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::edit::StatusEdit;
use super::progress::BuildProgress;
use super::suspect::new_token;
use crate::backend::Span;
use crate::index::indexes::{BuildResult, Indexes};
use crate::index::lookup::IndexAnswer;
use crate::index::memory::Preparation;
use crate::index::status::{Listing, Status, Trust};
use crate::index::unread::Unread;
use crate::index::view::SiteView;
use crate::model::{Error, ErrorKind, Result};
use crate::store::KeyPage;

/// A build that has been spoilt this often in a row is given up.
const MOST_SCANS: usize = 4;
const PAUSE_WHEN_SPOILT: Duration = Duration::from_millis(50);

/// How a site was when a build began.
struct Beginning {
    view: Arc<SiteView>,
    /// Another process may have the token, and lack the entries that were written after it.
    process: Option<String>,
}

impl Beginning {
    /// The listings that are being built, each with its token.
    fn tokens(&self) -> impl Iterator<Item = (Listing, &[u8])> {
        let building = self.view.roles.own.iter().filter(|own| own.trust == Trust::Building);
        building.filter_map(|own| Some((own.listing, self.view.status.value(own.listing)?)))
    }
}

impl Indexes {
    /// Builds the indexes and catches up on them, however long that takes.
    pub async fn prepare(&self) -> Result<Preparation> {
        if !self.family.indexes.is_empty() {
            let indexes = self.for_upkeep();
            loop {
                indexes.await_build().await?;
                let answers = indexes.statuses().await?;
                try_join_all(answers.iter().map(|it| indexes.catch_up_and_settle(&it.view)))
                    .await?;
                // Catching up may show that this build needs an index of its own.
                if indexes.statuses().await?.iter().all(|it| it.is_complete(None)) {
                    break;
                }
            }
            indexes.sweep_if_due(&indexes.roots()?[0], false);
        }
        Ok(self.shared.memory.findings.lock().clone())
    }

    pub(in crate::index) async fn await_build_until(&self, deadline: Instant) -> Result<()> {
        timeout_at(deadline, self.await_build()).await.unwrap_or_else(|_| {
            let message = format!(
                "the deadline passed while the indexes of `{}` were being built; that goes on, and \
                 `prepare` waits for it",
                self.family.name,
            );
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }

    /// A build may outlast any caller, so one task does it for all.
    async fn await_build(&self) -> Result<()> {
        loop {
            // Without a result, the task has ended with its runtime.
            if let Ok(result) = self.builder().wait_for(Option::is_some).await {
                return result.clone().unwrap_or(Ok(()));
            }
        }
    }

    pub(super) fn builder(&self) -> BuildResult {
        let mut builder = self.shared.builder.lock();
        let is_under_way = |it: &&BuildResult| it.has_changed().is_ok() && it.borrow().is_none();
        if let Some(under_way) = builder.as_ref().filter(is_under_way) {
            return under_way.clone();
        }
        let ((sender, result), indexes) = (watch::channel(None), self.for_upkeep());
        tokio::spawn(async move { sender.send_replace(Some(indexes.build().await)) });
        builder.insert(result).clone()
    }

    async fn build(&self) -> Result<()> {
        let mut scans = 0;
        while !self.statuses().await?.iter().all(|it| it.is_complete(None)) {
            match scans {
                0 => {}
                MOST_SCANS => return Err(self.spoilt()),
                _ => sleep(PAUSE_WHEN_SPOILT).await,
            }
            let begun = Vec::from_iter(self.roots()?.iter().map(|root| self.begin_build(root)));
            let begun = try_join_all(begun).await?;
            let Some(name) = name_of(&begun) else { continue };
            let Some(mut progress) =
                BuildProgress::take_on(self, &begun[0].view.site, name).await?
            else {
                continue;
            };
            self.scan(&begun, &mut progress).await?;
            try_join_all(Vec::from_iter(begun.iter().map(|it| self.finish_build(it)))).await?;
            progress.end().await?;
            scans += 1;
        }
        Ok(())
    }

    /// Joins the builds that are under way at a site, and begins the others.
    async fn begin_build(&self, root: &str) -> Result<Beginning> {
        let (process, token) = (self.process_of(&self.view(root)).await?, new_token());
        let begin = |IndexAnswer { view, is_intact, .. }: &IndexAnswer, edit: &mut StatusEdit| {
            let is_own = |listing| view.roles.own.iter().any(|own| own.listing == listing);
            for listing in view.status.listings().filter(|&it| !is_intact && !is_own(it)) {
                edit.patch.remove(listing.field());
            }
            for own in view.roles.own.iter().filter(|own| !is_intact || own.trust == Trust::Missing)
            {
                edit.patch.set(own.listing.field(), &token[..]);
            }
            edit.restores_sentinels = !is_intact;
        };
        Ok(Beginning { view: self.edit_status(root, begin).await?, process })
    }

    async fn process_of(&self, view: &SiteView) -> Result<Option<String>> {
        let backend = &self.context.kernel.backend;
        self.begin("index")?.query(|| backend.process_of(&view.site.status)).await
    }

    /// Mends every entity in every scope, from where `progress` has come to.
    async fn scan(&self, begun: &[Beginning], progress: &mut BuildProgress<'_>) -> Result<()> {
        // An index that was given up before may have entries of entities that are gone.
        for site in begun.iter().filter(|_| progress.cursor.is_none()) {
            let is_new = |listing| site.tokens().any(|(new, _)| new == listing);
            if site.tokens().any(|(listing, _)| matches!(listing, Listing::Index(_))) {
                self.audit_site(&site.view, Span::all(), is_new, |_| {}).await?;
            }
        }
        let family = self.family;
        let prefix = self.context.namespace().keys_within(&(family.names_begin)());
        let mut unread = Unread::new();
        loop {
            let (topic, cursor) = (&self.shared.topic, progress.cursor.as_deref());
            let KeyPage { keys, next } =
                self.context.key_page(topic, family, &prefix, cursor).await?;
            unread.extend(keys);
            while let Some(read) = unread.next(self).await? {
                self.report(self.refresh(read).await?).await?;
                progress.report().await?;
            }
            let Some(next) = next else { return Ok(()) };
            progress.cursor = Some(next);
            progress.report().await?;
        }
    }

    /// Has the listings trusted that nothing has spoilt since they began.
    async fn finish_build(&self, begun: &Beginning) -> Result<()> {
        if self.process_of(&begun.view).await? != begun.process {
            return Ok(());
        }
        let finish = |IndexAnswer { view, is_intact, .. }: &IndexAnswer, edit: &mut StatusEdit| {
            for (listing, token) in begun.tokens() {
                if *is_intact && view.status.value(listing) == Some(token) {
                    edit.patch.set(listing.field(), Status::SETTLING);
                }
            }
            if view.status.0.get(Status::OPEN_FIELD).is_none() {
                edit.patch.set(Status::OPEN_FIELD, &b"1"[..]);
            }
        };
        self.settle(&self.edit_status(&begun.view.site.root, finish).await?).await
    }

    fn spoilt(&self) -> Error {
        let message = format!(
            "an index of `{}` was spoilt {MOST_SCANS} times while it was being built, by eviction, by \
             failovers, or by a program on release 0.2 of this library that writes these entities \
             without the index: upgrade that program first",
            self.family.name,
        );
        Error::new(ErrorKind::Configuration, message)
    }
}

/// What all the stores that do the same build call it, unless there is nothing to build.
fn name_of(begun: &[Beginning]) -> Option<u64> {
    begun.iter().find(|site| site.tokens().next().is_some())?;
    let mut name = 0;
    for site in begun {
        name = xxh3_64_with_seed(site.process.as_deref().unwrap_or_default().as_bytes(), name);
        for (listing, token) in site.tokens() {
            name = xxh3_64_with_seed(token, xxh3_64_with_seed(listing.field().as_bytes(), name));
        }
    }
    Some(name)
}
