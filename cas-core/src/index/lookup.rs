//! Reading entries, together with the status that says whether they can be trusted.

use super::entry::IndexEntry;
use super::indexes::Indexes;
use super::site::Site;
use super::status::Status;
use crate::backend::{Found, Lookup, Sought};
use crate::entity::IndexSpec;
use crate::model::Result;

/// Lookups on the keys of one site.
pub(super) struct Question<'a> {
    pub site: &'a Site,
    pub lookups: Vec<Lookup<'a>>,
}

pub(super) struct IndexAnswer {
    pub status: Status,
    /// One for each lookup.
    pub found: Vec<Found>,
}

impl<'a> Question<'a> {
    pub fn status(site: &'a Site) -> Self {
        Self { site, lookups: Vec::new() }
    }

    pub fn entries(site: &'a Site, sought: Sought<'a>) -> Self {
        Self { site, lookups: vec![Lookup { key: &site.entries, sought }] }
    }

    /// The record comes before the entries and the sentinels after them. So an index that seems built
    /// was complete while the entries were read.
    fn with_status(&self) -> impl Iterator<Item = Lookup<'a>> {
        let site = self.site;
        let sentinels = [
            Lookup { key: &site.entries, sought: Sought::Member(IndexEntry::SENTINEL.0) },
            Lookup { key: &site.owners, sought: Sought::Field(site.owner_of(&site.status)) },
        ];
        let record = Lookup { key: &site.status, sought: Sought::Record };
        [record].into_iter().chain(self.lookups.iter().cloned()).chain(sentinels)
    }

    fn answer(&self, all: &mut impl Iterator<Item = Result<Found>>) -> Result<IndexAnswer> {
        let mut next = || all.next().expect("a backend answers every lookup");
        let record = next()?.record;
        let found = self.lookups.iter().map(|_| next()).collect::<Result<_>>()?;
        let is_intact = !next()?.values.is_empty() & !next()?.values.is_empty();
        Ok(IndexAnswer { status: Status { record, is_intact }, found })
    }
}

impl Indexes {
    pub(super) async fn ask_once(&self, questions: &[Question<'_>]) -> Result<Vec<IndexAnswer>> {
        let lookups = Vec::from_iter(questions.iter().flat_map(Question::with_status));
        let mut found = self.context.kernel.backend.look_up(&lookups).await.into_iter();
        questions.iter().map(|question| question.answer(&mut found)).collect()
    }

    /// Asks until the backend answers.
    pub(super) async fn ask(&self, questions: &[Question<'_>]) -> Result<Vec<IndexAnswer>> {
        self.begin("find")?.query(|| self.ask_once(questions)).await
    }

    /// The same, but it fails if `index` is given and is not built at every site that is asked.
    pub(super) async fn ask_in(
        &self,
        index: Option<&IndexSpec>,
        questions: &[Question<'_>],
    ) -> Result<Vec<IndexAnswer>> {
        let unbuilt = |answers: &[IndexAnswer]| {
            index.filter(|index| !answers.iter().all(|it| it.status.has_built(index.id)))
        };
        let mut answers = self.ask(questions).await?;
        if unbuilt(&answers).is_some() {
            Box::pin(self.open()).await?;
            answers = self.ask(questions).await?;
        }
        unbuilt(&answers).map_or(Ok(answers), |index| Err(self.not_built(index)))
    }
}
