//! A site as a store last saw it.

use std::sync::Arc;

use super::entry::IndexEntry;
use super::memory::IndexMemory;
use super::roles::Roles;
use super::site::Site;
use super::status::{Listing, Status};
use crate::entity::{Family, IndexSpec, KeyParts};
use crate::kernel::{Remedy, SharedCheck};
use crate::model::{Error, ErrorKind, Key};

/// Until the status has been read, a view takes it to be empty. A view can be out of date, so every
/// commit checks what it took from one, and every query reads the status along with its entries.
pub(super) struct SiteView {
    pub family: &'static Family,
    pub site: Site,
    pub status: Status,
    pub roles: Roles,
    pub memory: Arc<IndexMemory>,
    pub checks: SiteChecks,
}

/// The checks and remedies that many writes have in common.
pub(super) struct SiteChecks {
    /// The status has no listing that the view does not know of.
    pub knows_all: Arc<SharedCheck>,
    /// For each listing of another build, that it is as the view has it.
    pub others: Vec<(Listing, Arc<SharedCheck>)>,
    /// Neither the entries nor the owners have been evicted.
    pub sentinels: [Arc<SharedCheck>; 2],
    pub remedy: Box<dyn Fn(Cause) -> Arc<dyn Remedy> + Send + Sync>,
    pub note_remedy: Arc<dyn Remedy>,
}

/// What the failure of a check means.
pub(super) enum Cause {
    /// The view is out of date.
    OtherStatus,
    /// A sentinel is gone, or was never there.
    NotIntact,
    /// The index at this place must be built, or must catch up, before `claimant` can have a value in it.
    NotReady { index: usize, claimant: Key },
    /// The entity has other entries than were expected. It expired, or another program wrote it.
    OtherNote,
    /// Another entity has an entry with the unique value that this one claims.
    Rival { claimant: Key },
}

impl SiteView {
    pub fn parts_of<'k>(&self, key: &'k Key) -> KeyParts<'k> {
        KeyParts::of(key, &self.site.root)
    }

    /// The key that `owner` stands for.
    pub fn key_of(&self, owner: &[u8]) -> Key {
        let key = Key::new([&*self.site.root, &String::from_utf8_lossy(owner)].concat());
        key.of_form(self.family.form)
    }

    /// The declared index that `entry` is in.
    pub fn index_of(&self, entry: IndexEntry<'_>) -> Option<&'static IndexSpec> {
        self.roles.place_of(entry.index()).map(|place| &self.family.indexes[place])
    }

    pub fn is_unique(&self, entry: IndexEntry<'_>) -> bool {
        self.index_of(entry).is_some_and(|index| index.is_unique)
    }

    /// The listing that an entry or a mark belongs to, and the key of its entity.
    pub fn subject_of(&self, member: &[u8]) -> Option<(Listing, Key)> {
        let (entry, root) = (IndexEntry(member), &self.site.root);
        let of_entry = || Some((Listing::Index(entry.index()?), entry.key_in(root)?));
        let (listing, key) = of_entry().or_else(|| Listing::of_mark(member, root))?;
        Some((listing, key.of_form(self.family.form)))
    }

    /// Whether the members of `listing` are of no use to any build.
    pub fn is_abandoned(&self, listing: Listing) -> bool {
        !self.roles.own.iter().any(|own| own.listing == listing)
            && self.status.value(listing).is_none()
    }

    /// The other entity is not named, since its id may be as private as the value.
    pub fn duplicate(&self, key: &Key, entry: IndexEntry<'_>) -> Error {
        let name = self.index_of(entry).map_or("", |index| index.name);
        let message = format!("`{name}` is unique, and another entity has the same value");
        Error::at(key, ErrorKind::Duplicate, message).with_constraint(name)
    }

    /// The same for a report to whoever runs the service, which names the `holder`.
    pub fn duplicate_of(&self, key: &Key, entry: IndexEntry<'_>, holder: &Key) -> Error {
        let error = self.duplicate(key, entry);
        let message = format!("{} as {}", error.message(), holder.abridged());
        error.with_message(message)
    }
}
