//! Removing what a site has of a scope that is being erased. It knows no entity type.

use foldhash::HashMap;

use crate::backend::{Action, Check, Commit, Expected, Guard, Lookup, Operation, Predicate};
use crate::backend::{Sought, Span, Step, Write};
use crate::index::entry::{Entries, IndexEntry};
use crate::index::site::Site;
use crate::index::status::Listing;
use crate::model::{Key, Record, Result, Scope};
use crate::store::Upkeep;

const PAGE: usize = 512;

/// What becomes of an entity that a site has entries or marks of, if it exists.
#[derive(Clone, Copy)]
pub(crate) enum Survivors {
    /// It is deleted in one commit with them.
    Erase,
    /// It stays, and so do they.
    Keep,
}

/// An entity, and what the site has of it.
struct Remains {
    key: Key,
    note: Option<Vec<u8>>,
    /// Its entries and marks that were found, which its note may lack.
    members: Vec<Vec<u8>>,
}

/// Removes the entries and marks of the scope of `upkeep`, if `key` is that of a site's entries.
pub(crate) async fn purge_site(upkeep: Upkeep<'_>, key: &Key, survivors: Survivors) -> Result<()> {
    let namespace = upkeep.context.namespace();
    let Some(site) = &Site::of_entries(namespace.root_of(key), key) else { return Ok(()) };

    // Marks are in the order of their listings, and only then of their scopes.
    let mut unseen = Listing::all_marks();
    while let Some(mark) = members(upkeep, site, &unseen, 1).await?.pop() {
        unseen.pass(&mark, false);
        if let Some((listing, _)) = Listing::of_mark(&mark, &site.root) {
            let key_of = |mark: &[u8]| Some(Listing::of_mark(mark, &site.root)?.1);
            let marks = listing.marks_within(namespace.scope());
            purge_span(upkeep, site, marks, key_of, survivors).await?;
            unseen.from = listing.marks(None).to;
        }
    }
    let entries = Span::of_prefix(namespace.scope().as_bytes());
    purge_span(upkeep, site, entries, |entry| IndexEntry(entry).key_in(&site.root), survivors).await
}

async fn purge_span(
    upkeep: Upkeep<'_>,
    site: &Site,
    mut span: Span,
    key_of: impl Fn(&[u8]) -> Option<Key>,
    survivors: Survivors,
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
        let remove =
            |remains: &Remains, commit: &mut Commit| remains.remove(site, survivors, commit);
        upkeep.commit(&site.entries, &all, remove).await?;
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
    fn remove(&self, site: &Site, survivors: Survivors, commit: &mut Commit) {
        let key = self.key.clone();
        match survivors {
            Survivors::Erase => commit.writes.push(Write { key, operation: Operation::Delete }),
            Survivors::Keep => {
                let absent = Expected { record: Record::default(), scope: Scope::WHOLE };
                commit.steps.push(Step::new(key, absent, Action::Keep));
            }
        }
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
