//! Reading a site's keys, together with the status that says whether they can be trusted.

use std::sync::Arc;

use super::entry::IndexEntry;
use super::indexes::Indexes;
use super::view::SiteView;
use crate::backend::{Found, Lookup, Sought, Span};
use crate::model::{Key, Result};

/// Lookups on the keys of one site.
pub(super) struct Question<'a> {
    pub view: &'a Arc<SiteView>,
    pub lookups: Vec<Lookup<'a>>,
}

pub(super) struct IndexAnswer {
    /// The site as it was found.
    pub view: Arc<SiteView>,
    /// Whether the entries and the owners both have their sentinel, and so were never evicted.
    pub is_intact: bool,
    /// One for each lookup.
    pub found: Vec<Found>,
}

impl<'a> Question<'a> {
    pub fn status(view: &'a Arc<SiteView>) -> Self {
        Self { view, lookups: Vec::new() }
    }

    /// The status comes before the entries and the sentinels after them. So an index that seems built
    /// was complete while the entries were read.
    fn with_status(&self) -> impl Iterator<Item = Lookup<'a>> {
        let site = &self.view.site;
        let sentinels = [
            Lookup { key: &site.entries, sought: Sought::Member(IndexEntry::SENTINEL.0) },
            Lookup { key: &site.owners, sought: Sought::Field(site.owner_of(&site.status)) },
        ];
        let record = Lookup { key: &site.status, sought: Sought::Record };
        [record].into_iter().chain(self.lookups.iter().cloned()).chain(sentinels)
    }
}

impl IndexAnswer {
    /// Whether the index at that place, or every declared one, needs no build.
    pub fn is_complete(&self, index: Option<usize>) -> bool {
        let mut own = self.view.roles.own.iter().filter(|it| index.is_none_or(|at| at == it.index));
        own.all(|it| self.is_intact && it.trust.is_complete())
    }
}

impl Indexes {
    /// Asks until the backend answers every lookup.
    pub(super) async fn look_up(&self, lookups: &[Lookup<'_>]) -> Result<Vec<Found>> {
        if lookups.is_empty() {
            return Ok(Vec::new());
        }
        let backend = &self.context.kernel.backend;
        let ask = || async { backend.look_up(lookups).await.into_iter().collect() };
        self.begin("find")?.query(ask).await
    }

    pub(super) async fn ask(&self, questions: &[Question<'_>]) -> Result<Vec<IndexAnswer>> {
        let lookups = Vec::from_iter(questions.iter().flat_map(Question::with_status));
        let mut all = self.look_up(&lookups).await?.into_iter();
        let mut next = || all.next().expect("a backend answers every lookup");
        let answer = |question: &Question<'_>| {
            let view = self.learn(question.view, next().record);
            let found = question.lookups.iter().map(|_| next()).collect();
            let is_intact = !next().values.is_empty() & !next().values.is_empty();
            IndexAnswer { view, is_intact, found }
        };
        Ok(questions.iter().map(answer).collect())
    }

    pub(super) async fn status_at(&self, root: &str) -> Result<IndexAnswer> {
        Ok(self.ask(&[Question::status(&self.view(root))]).await?.remove(0))
    }

    pub(super) async fn statuses(&self) -> Result<Vec<IndexAnswer>> {
        let views = Vec::from_iter(self.roots()?.iter().map(|root| self.view(root)));
        self.ask(&Vec::from_iter(views.iter().map(Question::status))).await
    }

    /// Up to `limit` members from the start of `span`, which is left with what follows them.
    pub(super) async fn next_members(
        &self,
        entries: &Key,
        span: &mut Span,
        limit: usize,
    ) -> Result<Vec<Vec<u8>>> {
        if span.from >= span.to {
            return Ok(Vec::new());
        }
        let sought = Sought::Members { span, limit, descending: false };
        let members = self.look_up(&[Lookup { key: entries, sought }]).await?.remove(0).values;
        match members.get(limit - 1) {
            Some(last) => span.pass(last, false),
            None => *span = Span::default(),
        }
        Ok(members)
    }

    /// Whether each key holds anything.
    pub(super) async fn exist(&self, keys: &[&Key]) -> Result<Vec<bool>> {
        let lookups =
            Vec::from_iter(keys.iter().map(|key| Lookup { key, sought: Sought::Presence }));
        Ok(self.look_up(&lookups).await?.iter().map(|found| found.count > 0).collect())
    }
}
