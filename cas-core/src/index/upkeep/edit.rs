//! Changing a site's status.

use std::sync::Arc;

use crate::backend::{Action, Commit, Expected, Operation, Score, Step, Update, Write};
use crate::index::entry::{Entries, IndexEntry};
use crate::index::indexes::Indexes;
use crate::index::lookup::IndexAnswer;
use crate::index::site::Site;
use crate::index::view::SiteView;
use crate::model::{Error, ErrorKind, Patch, Record, Result, Scope, Ttl, Version};

/// What to do to a status.
#[derive(Default)]
pub(super) struct StatusEdit {
    pub patch: Patch,
    /// Whether the sentinels are put back. Every listing that stays must then be built again.
    pub restores_sentinels: bool,
    /// Whether the status goes, and with it all else that the site has when it has no entries.
    pub removes_site: bool,
}

impl Indexes {
    /// Applies what `edit` makes of the status at `root`, and gives the view that this leaves.
    pub(super) async fn edit_status(
        &self,
        root: &str,
        edit: impl Fn(&IndexAnswer, &mut StatusEdit) + Sync,
    ) -> Result<Arc<SiteView>> {
        let call = self.begin("index")?;
        let write = || async {
            let (answer, mut edited) = (self.status_at(root).await?, StatusEdit::default());
            edit(&answer, &mut edited);
            let SiteView { site, status, .. } = &*answer.view;
            let action = edited.action_on(&status.0);
            let Some(record) = action.result().cloned() else { return Ok(answer.view) };
            let expected = Expected { record: status.0.clone(), scope: Scope::WHOLE };
            let step = Step::new(site.status.clone(), expected, action);
            let writes = edited.other_writes(site);
            let commit = Commit { writes, ..Commit::new([step], call.info.deadline) };
            match self.context.commit_upkeep(vec![commit]).await.remove(0).1?.is_applied() {
                true => Ok(self.learn(&answer.view, record)),
                false => Err(Error::at(&site.status, ErrorKind::Unavailable, "kept changing")),
            }
        };
        call.query(write).await
    }

    /// Sends a commit that is safe to repeat until it is answered, and says whether it was applied.
    pub(super) async fn commit(&self, fill: impl Fn(&mut Commit) + Sync) -> Result<bool> {
        let call = self.begin("index")?;
        let send = || async {
            let mut commit = Commit::new([], call.info.deadline);
            fill(&mut commit);
            Ok(self.context.commit_upkeep(vec![commit]).await.remove(0).1?.is_applied())
        };
        call.query(send).await
    }
}

impl StatusEdit {
    fn action_on(&self, status: &Record) -> Action {
        let number = status.version().map_or(0, |version| version.number());
        let record = status.written(&self.patch, Version::fresh(number.wrapping_add(1)));
        match self.patch.changes().len() {
            _ if self.removes_site => Action::Delete,
            0 => Action::Keep,
            _ => Action::Update(Update { record, replace: false, ttl: Ttl::Keep }),
        }
    }

    fn other_writes(&self, site: &Site) -> Vec<Write> {
        let (member, field) = (IndexEntry::SENTINEL.0.into(), site.owner_of(&site.status).into());
        let writes = if self.removes_site {
            vec![
                (&site.entries, Operation::RemoveMember(member)),
                (&site.owners, Operation::RemoveField(field)),
                (&site.builds, Operation::Delete),
                (&site.uses, Operation::Delete),
            ]
        } else if self.restores_sentinels {
            let value = Entries::from_iter([IndexEntry::SENTINEL]).as_bytes().into();
            vec![
                (&site.entries, Operation::AddMember { member, score: Score::Zero }),
                (&site.owners, Operation::SetField { field, value }),
            ]
        } else {
            Vec::new()
        };
        writes.into_iter().map(|(key, operation)| Write { key: key.clone(), operation }).collect()
    }
}
