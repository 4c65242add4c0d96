//! The last part of a migration: going through the entries, to find those that no entity accounts
//! for, and unique values that two have.

use super::migration::Tally;
use crate::attempt::index::{Hit, Indexes, Mends, Round, Suspect, Walk};
use crate::entity::index::Family;
use crate::model::{Entries, IndexEntry, Result, Span};

/// A round asks for about this many bytes, going by the records before, and so many records at most.
const ROUND_BYTES: usize = 8 << 20;
const LARGEST_ROUND: usize = 1024;

pub(super) async fn audit(
    indexes: &Indexes,
    family: &Family,
    span: Span,
    tally: &mut Tally<'_>,
) -> Result<()> {
    // Rivals share a partition, so each can be gone through by itself.
    for site in indexes.sites()? {
        let (mut walk, mut count) = (Walk::new(vec![site], None, span.clone(), false), 1);
        let mut holder: Option<Hit> = None;
        while !walk.is_over() {
            let hits = walk.read(indexes, Round::Ahead(count)).await?;
            let largest = hits.iter().map(|(_, record)| record.size()).max().unwrap_or_default();
            count = (ROUND_BYTES / largest.max(1)).clamp(1, LARGEST_ROUND.min(4 * count));

            let mut suspects = Vec::new();
            for (hit, record) in hits {
                let entry = IndexEntry(&hit.entry);
                if !indexes.entries_in(&hit.key, &record).is_ok_and(|it| it.contains(entry)) {
                    suspects.push(Suspect {
                        key: hit.key,
                        record,
                        stale: Entries::from_iter([entry]),
                    });
                } else if let Some(first) =
                    holder.as_ref().filter(|it| IndexEntry(&it.entry).rivals().contains(entry))
                {
                    tally.count_duplicate(family.duplicate(&hit.key, entry), &first.key);
                } else if family.index(entry.index()).is_some_and(|index| index.is_unique) {
                    holder = Some(hit);
                }
            }
            if !suspects.is_empty() {
                indexes.mend_patiently(suspects, Mends::Any).await?;
            }
        }
    }
    Ok(())
}
