//! The last part of a migration: going through the entries, to find those that no entity accounts
//! for, and unique values that two have.

use super::entry::{Entries, IndexEntry};
use super::indexes::Indexes;
use super::matches::LARGEST_ROUND;
use super::suspect::{Mends, Suspect};
use super::walk::{Hit, Round, Walk};
use crate::backend::Span;
use crate::model::{Error, Key, Result};
use crate::store::Pager;

impl Indexes {
    /// Goes through the entries of one `scope`, or of all. `on_duplicate` is given the error of each
    /// further holder of a unique value, and the key of the first.
    pub async fn audit(
        &self,
        scope: Option<&str>,
        mut on_duplicate: impl FnMut(Error, &Key) + Send,
    ) -> Result<()> {
        let span = scope.map_or_else(Span::all, Span::of_scope);
        // Rivals share a partition, so each can be gone through by itself.
        for site in self.sites()? {
            let (mut walk, mut pager) =
                (Walk::new(vec![site], None, span.clone(), false), Pager::new(LARGEST_ROUND));
            let mut holder: Option<Hit> = None;
            while !walk.is_over() {
                let hits = walk.read(self, Round::Ahead(pager.next_round())).await?;
                pager.note(hits.iter().map(|(_, record)| record));

                let mut suspects = Vec::new();
                for (hit, record) in hits {
                    let entry = IndexEntry(&hit.entry);
                    if !self.entries_in(&hit.key, &record).is_ok_and(|it| it.contains(entry)) {
                        suspects.push(Suspect {
                            key: hit.key,
                            record,
                            stale: Entries::from_iter([entry]),
                        });
                    } else if let Some(first) =
                        holder.as_ref().filter(|it| IndexEntry(&it.entry).rivals().contains(entry))
                    {
                        on_duplicate(self.family.duplicate(&hit.key, entry), &first.key);
                    } else if self.family.index(entry.index()).is_some_and(|index| index.is_unique)
                    {
                        holder = Some(hit);
                    }
                }
                if !suspects.is_empty() {
                    self.mend_patiently(suspects, Mends::Any).await?;
                }
            }
        }
        Ok(())
    }
}
