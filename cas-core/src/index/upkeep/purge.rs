//! Removing what a site has of a scope whose entities have been erased. It knows no entity type.

use foldhash::HashMap;

use crate::backend::{Action, Check, Commit, Expected, Guard, Lookup, Operation, Predicate};
use crate::backend::{Sought, Span, Step, Write};
use crate::index::entry::{Entries, IndexEntry};
use crate::index::site::Site;
use crate::index::status::Listing;
use crate::model::{Key, Record, Result, Scope};
use crate::store::Upkeep;

const PAGE: usize = 512;

/// An entity that is thought to be gone, and what the site has of it.
struct Remains {
    key: Key,
    note: Option<Vec<u8>>,
    /// Its entries and marks that were found, which its note may lack.
    members: Vec<Vec<u8>>,
}

/// Removes the entries and marks of the scope of `upkeep`, if `key` is that of a site's entries. Those of
/// an entity that exists stay.
pub(crate) async fn purge_site(upkeep: Upkeep<'_>, key: &Key) -> Result<()> {
    let namespace = upkeep.context.namespace();
    let Some(site) = &Site::of_entries(namespace.root_of(key), key) else { return Ok(()) };
    let entries = Span::of_prefix(namespace.scope().as_bytes());
    purge_span(upkeep, site, entries, |entry| IndexEntry(entry).key_in(&site.root)).await?;

    // Marks are in the order of their listings, and only then of their scopes.
    let mut unseen = Listing::all_marks();
    while let Some(mark) = members(upkeep, site, &unseen, 1).await?.pop() {
        unseen.pass(&mark, false);
        if let Some((listing, _)) = Listing::of_mark(&mark, &site.root) {
            let key_of = |mark: &[u8]| Some(Listing::of_mark(mark, &site.root)?.1);
            purge_span(upkeep, site, listing.marks_within(namespace.scope()), key_of).await?;
            unseen.from = listing.marks(None).to;
        }
    }
    Ok(())
}

async fn purge_span(
    upkeep: Upkeep<'_>,
    site: &Site,
    mut span: Span,
    key_of: impl Fn(&[u8]) -> Option<Key>,
) -> Result<()> {
    loop {
        let page = members(upkeep, site, &span, PAGE).await?;
        let Some(last) = page.last() else { return Ok(()) };
        span.pass(last, false);
        let mut by_key = HashMap::<Key, Vec<_>>::default();
        for (key, member) in page.into_iter().filter_map(|it| Some((key_of(&it)?, it))) {
            by_key.entry(key).or_default().push(member);
        }
        let found = Vec::from_iter(by_key);
        let note_of = |key| Lookup { key: &site.owners, sought: Sought::Field(site.owner_of(key)) };
        let lookups = Vec::from_iter(found.iter().map(|(key, _)| note_of(key)));
        let notes = upkeep.look_up(&lookups).await?.into_iter().map(|mut it| it.values.pop());
        let remains = |((key, members), note)| Remains { key, note, members };
        let all = Vec::from_iter(found.into_iter().zip(notes).map(remains));
        // A commit that does not hold has met a write, which has seen to the entity's entries.
        upkeep.commit(&site.entries, &all, |remains, commit| remains.remove(site, commit)).await?;
    }
}

async fn members(
    upkeep: Upkeep<'_>,
    site: &Site,
    span: &Span,
    limit: usize,
) -> Result<Vec<Vec<u8>>> {
    let sought = Sought::Members { span, limit, descending: false };
    Ok(upkeep.look_up(&[Lookup { key: &site.entries, sought }]).await?.remove(0).values)
}

impl Remains {
    fn remove(&self, site: &Site, commit: &mut Commit) {
        let absent = Expected { record: Record::default(), scope: Scope::WHOLE };
        commit.steps.push(Step::new(self.key.clone(), absent, Action::Keep));
        let owner = site.owner_of(&self.key);
        let predicate = Predicate::FieldIs { field: owner.into(), value: self.note.clone() };
        commit.checks.push(Check { key: site.owners.clone(), predicate, guard: Guard::None });

        let noted = Entries::from_bytes(self.note.as_deref().unwrap_or_default());
        let unnoted =
            self.members.iter().map(|it| IndexEntry(it)).filter(|it| !noted.contains(*it));
        let members = noted.iter().chain(unnoted);
        let removals = members.map(|it| (&site.entries, Operation::RemoveMember(it.0.into())));
        let removals = removals.chain([
            (&site.owners, Operation::RemoveField(owner.into())),
            (&site.expiries, Operation::RemoveMember(owner.into())),
        ]);
        commit
            .writes
            .extend(removals.map(|(key, operation)| Write { key: key.clone(), operation }));
    }
}
