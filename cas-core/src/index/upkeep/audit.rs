//! Going through a site's entries, to find those that no entity accounts for, and unique values that two have.

use super::suspect::{Purpose, Suspect};
use crate::backend::Span;
use crate::index::entry::IndexEntry;
use crate::index::indexes::Indexes;
use crate::index::status::Listing;
use crate::index::unread::{PORTION, Unread};
use crate::index::view::SiteView;
use crate::model::{Error, Key, Result};

impl Indexes {
    /// Goes through the entries of the caller's scope, and if `is_wide` of those within it too. It leaves the
    /// indexes of other builds alone. `on_duplicate` is given an error for each further holder of a unique value.
    pub async fn audit(
        &self,
        is_wide: bool,
        mut on_duplicate: impl FnMut(Error) + Send,
    ) -> Result<()> {
        let span = match self.context.namespace().scope() {
            "" => Span::all(),
            scope if is_wide => Span::of_prefix(scope.as_bytes()),
            scope => Span::of_scope(scope),
        };
        // Rivals share a partition, so each can be gone through by itself.
        for answer in self.statuses().await? {
            let (view, span) = (&answer.view, span.clone());
            let is_wanted = |listing| {
                view.is_abandoned(listing) || view.roles.own.iter().any(|it| it.listing == listing)
            };
            self.audit_site(view, span, is_wanted, &mut on_duplicate).await?;
        }
        Ok(())
    }

    /// Goes through the entries and marks in `span` whose listing `is_wanted`.
    pub(super) async fn audit_site(
        &self,
        view: &SiteView,
        mut span: Span,
        is_wanted: impl Fn(Listing) -> bool + Send,
        mut on_duplicate: impl FnMut(Error) + Send,
    ) -> Result<()> {
        let (mut unread, mut holder) = (Unread::new(), None::<(Key, Span)>);
        loop {
            let members = self.next_members(&view.site.entries, &mut span, PORTION).await?;
            if members.is_empty() {
                return Ok(());
            }
            for member in members {
                let subject = view.subject_of(&member).filter(|(listing, _)| is_wanted(*listing));
                unread.extend(subject.map(|(_, key)| (key, member)));
            }
            while let Some(read) = unread.next(self).await? {
                let mut suspects = Vec::new();
                for (key, member, record) in read {
                    let (entry, suspect) =
                        (IndexEntry(&member), Suspect { key, record, stale: None });
                    if !suspect.entries(view).is_ok_and(|(entries, _)| entries.contains(entry)) {
                        suspects.push(Suspect { stale: Some(member), ..suspect });
                    } else if let Some((first, _)) =
                        holder.as_ref().filter(|(_, rivals)| rivals.contains(&member))
                    {
                        on_duplicate(view.duplicate_of(&suspect.key, entry, first));
                    } else if view.is_unique(entry) {
                        holder = Some((suspect.key, entry.rivals()));
                    }
                }
                self.mend(suspects, Purpose::Repair).await?;
            }
        }
    }
}
