//! What each listing of a status is to one build.
//!
//! An index is stored under an id that hashes its definition and a schema number. A build uses the
//! index of an earlier schema for as long as its upgrade changes no value in it, and has a
//! [`Listing::Schema`] to say so. Otherwise it has the index to itself, under its own number.

use smallvec::SmallVec;

use super::status::{Listing, Status, Trust};
use crate::entity::{Family, IndexId, IndexSpec};

/// An id cannot be taken apart, so a build tries this many of the schemas before its own.
const SCHEMAS_TRIED: usize = 1024;

pub(super) struct Roles {
    /// The id under which each declared index is stored.
    pub ids: SmallVec<[IndexId; 4]>,
    /// What the build relies on, each with the place of its index among the declared ones.
    pub own: Vec<Reliance>,
    /// Indexes that it lacks. Whatever it writes is marked for them.
    pub foreign: Vec<Listing>,
    /// Later schemas that share its indexes. Whatever it writes or mends is marked for them.
    pub newer: Vec<Listing>,
}

#[derive(Clone, Copy)]
pub(super) struct Reliance {
    pub index: usize,
    pub listing: Listing,
    pub trust: Trust,
}

impl Roles {
    pub fn new(family: &Family, status: &Status) -> Self {
        let listed = Vec::from_iter(status.listings());
        let ids: SmallVec<[IndexId; 4]> =
            family.indexes.iter().map(|index| stored_id(index, family.schema, &listed)).collect();
        let mut own = Vec::new();
        for (index, &id) in ids.iter().enumerate() {
            let is_borrowed = id != family.indexes[index].id_in(family.schema);
            let schema = is_borrowed.then_some(Listing::Schema(id, family.schema));
            let reliance = |listing| Reliance { index, listing, trust: status.trust(listing) };
            own.extend([Listing::Index(id)].into_iter().chain(schema).map(reliance));
        }
        let (mut foreign, mut newer) = (Vec::new(), Vec::new());
        for listing in listed {
            match listing {
                Listing::Index(id) if !ids.contains(&id) => foreign.push(listing),
                Listing::Schema(id, schema) if ids.contains(&id) && schema > family.schema => {
                    newer.push(listing);
                }
                _ => {}
            }
        }
        Self { ids, own, foreign, newer }
    }

    /// The place among the declared indexes of the one that is stored under `id`.
    pub fn place_of(&self, id: Option<IndexId>) -> Option<usize> {
        self.ids.iter().position(|own| Some(*own) == id)
    }

    /// What the index at that place relies on.
    pub fn of_index(&self, index: usize) -> impl Iterator<Item = &Reliance> + Clone {
        self.own.iter().filter(move |it| it.index == index)
    }

    pub fn is_foreign(&self, id: Option<IndexId>) -> bool {
        id.is_some_and(|id| self.foreign.contains(&Listing::Index(id)))
    }

    /// Whether another build relies on something that this one's writes can make untrue.
    pub fn has_others(&self) -> bool {
        !self.foreign.is_empty() || !self.newer.is_empty()
    }
}

/// A new index gets the id of schema 1, so that builds of every schema find it.
fn stored_id(index: &IndexSpec, schema: u32, listed: &[Listing]) -> IndexId {
    let tried = if listed.is_empty() { 0 } else { SCHEMAS_TRIED };
    let ids = (1..=schema).rev().take(tried).map(|schema| index.id_in(schema));
    let found = Vec::from_iter(ids.filter(|id| listed.contains(&Listing::Index(*id))));
    let is_chosen = |id: &&IndexId| {
        **id == index.id_in(schema) || listed.contains(&Listing::Schema(**id, schema))
    };
    *found.iter().find(is_chosen).or(found.first()).unwrap_or(&index.id)
}
