//! Asking about the entries of one index in one scope, once the index can be trusted.
//!
//! A query knows an index by its id in schema 1, so that cursors are good in every build. A site may store
//! it under another id, and this is where the one is exchanged for the other.

use std::borrow::Cow;
use std::sync::Arc;

use tokio::time::Instant;

use crate::backend::{Lookup, Sought, Span};
use crate::entity::{IndexId, IndexSpec};
use crate::index::indexes::Indexes;
use crate::index::lookup::{IndexAnswer, Question};
use crate::index::view::SiteView;
use crate::kernel::Tick;
use crate::model::{Error, ErrorKind, Key, Result};

pub(super) struct IndexReading {
    pub indexes: Indexes,
    /// The place of the index among the declared ones.
    pub index: usize,
    pub deadline: Instant,
    /// What was marked before this must be caught up.
    since: Option<Tick>,
}

/// What to look up at one site.
pub(super) enum Ask<'a> {
    Members {
        span: &'a Span,
        limit: usize,
        descending: bool,
    },
    Count(&'a Span),
    /// The first so many owners that have expired.
    Expired(usize),
    NoteOf(&'a Key),
}

impl IndexReading {
    pub fn new(indexes: Indexes, index: usize) -> Self {
        let deadline = Instant::now() + indexes.context.policy.deadline;
        Self { indexes, index, deadline, since: None }
    }

    pub fn spec(&self) -> &'static IndexSpec {
        &self.indexes.family.indexes[self.index]
    }

    pub fn scope(&self) -> &str {
        self.indexes.context.namespace().scope()
    }

    pub fn check_deadline(&self) -> Result<()> {
        if Instant::now() < self.deadline {
            return Ok(());
        }
        let name = self.spec().name;
        let message =
            format!("the deadline passed while entries of index `{name}` were being read");
        Err(Error::new(ErrorKind::Timeout, message))
    }

    /// `asks` has the place of each site among the roots, and what to look up there.
    pub async fn ask(&mut self, asks: &[(usize, Vec<Ask<'_>>)]) -> Result<Vec<IndexAnswer>> {
        loop {
            self.check_deadline()?;
            let (indexes, roots) = (&self.indexes, self.indexes.roots()?);
            let views = Vec::from_iter(asks.iter().map(|(site, _)| indexes.view(&roots[*site])));
            let mut answers = self.ask_once(&views, asks).await?;
            let is_as_asked = |(view, answer): (&Arc<SiteView>, &IndexAnswer)| {
                self.stored_id(view) == self.stored_id(&answer.view)
            };
            let (scope, index) = (indexes.context.namespace().scope(), self.index);
            if views.iter().zip(&answers).all(is_as_asked)
                && indexes.vouch_for(&answers, index, scope, &mut self.since, self.deadline).await?
            {
                for (IndexAnswer { view, found, .. }, (_, asks)) in answers.iter_mut().zip(asks) {
                    let of_members =
                        found.iter_mut().zip(asks).filter(|it| matches!(it.1, Ask::Members { .. }));
                    of_members.flat_map(|(found, _)| &mut found.values).for_each(|entry| {
                        self.exchange_id(entry, self.stored_id(view), self.spec().id);
                    });
                }
                indexes.sweep_if_due(&views[fastrand::usize(..views.len())].site.root, false);
                return Ok(answers);
            }
        }
    }

    async fn ask_once(
        &self,
        views: &[Arc<SiteView>],
        asks: &[(usize, Vec<Ask<'_>>)],
    ) -> Result<Vec<IndexAnswer>> {
        let each_site = || views.iter().zip(asks.iter().map(|(_, asks)| asks));
        let mut spans = Vec::new();
        for (view, asks) in each_site() {
            spans.extend(asks.iter().filter_map(|ask| match ask {
                Ask::Members { span, .. } | Ask::Count(span) => Some(self.as_stored(view, span)),
                Ask::Expired(_) | Ask::NoteOf(_) => None,
            }));
        }
        let (mut spans, mut questions) = (spans.iter(), Vec::with_capacity(views.len()));
        let mut span = || &**spans.next().expect("each span has been exchanged");
        for (view, asks) in each_site() {
            let site = &view.site;
            let lookups = asks.iter().map(|ask| match *ask {
                Ask::Members { limit, descending, .. } => {
                    (&site.entries, Sought::Members { span: span(), limit, descending })
                }
                Ask::Count(_) => (&site.entries, Sought::Count(span())),
                Ask::Expired(count) => (&site.expiries, Sought::Due(0..count)),
                Ask::NoteOf(key) => (&site.owners, Sought::Field(site.owner_of(key))),
            });
            let lookups = lookups.map(|(key, sought)| Lookup { key, sought }).collect();
            questions.push(Question { view, lookups });
        }
        self.indexes.ask(&questions).await
    }

    pub fn stored_id(&self, view: &SiteView) -> IndexId {
        view.roles.ids[self.index]
    }

    fn as_stored<'s>(&self, view: &SiteView, span: &'s Span) -> Cow<'s, Span> {
        let (known, stored, mut span) = (self.spec().id, self.stored_id(view), Cow::Borrowed(span));
        if known != stored {
            let Span { from, to } = span.to_mut();
            self.exchange_id(from, known, stored);
            if !self.exchange_id(to, known, stored) {
                *to = Span::beyond(&stored.start_in(self.scope()));
            }
        }
        span
    }

    /// Says whether `entry` was in the index `from`.
    pub fn exchange_id(&self, entry: &mut [u8], from: IndexId, to: IndexId) -> bool {
        let id = entry.get_mut(self.scope().len() + 1..).and_then(|it| it.first_chunk_mut());
        let id = id.filter(|id| **id == from.0.to_be_bytes());
        id.map(|id| *id = to.0.to_be_bytes()).is_some()
    }
}
