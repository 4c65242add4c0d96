//! The keys and arguments that `statuses.lua` and `indexes.lua` describe.

use std::ptr;

use cas_core::Key;
use cas_core::backend::index::{Entries, IndexEntry, IndexKeys, Indexing, Objection, Status};
use cas_core::backend::{Action, Step};
use smallvec::SmallVec;

use super::notes::Note;
use super::packer::Packer;
use crate::client::lookup::bounds;

const NOT_OPEN: i64 = 11;
const NOT_BUILT: i64 = 12;
const VALUE_TAKEN: i64 = 13;

/// The keys of indexes that one call declares.
pub(super) struct Sites<'a> {
    sites: SmallVec<[Site<'a>; 1]>,
    pub keys: SmallVec<[Key; 1]>,
}

/// One type in one partition.
struct Site<'a> {
    root: &'a str,
    indexing: &'a Indexing,
    /// Whether a step changes its entries.
    is_reindexed: bool,
    /// The place of its status in `KEYS`, unless that is in another slot, where it can have no indexes.
    place: Option<usize>,
}

impl<'a> Sites<'a> {
    pub const MOST_KEYS_OF_ONE: usize = 5;

    /// The sites of `writes`, whose keys come after `keys_before` others.
    pub fn of(
        writes: impl Iterator<Item = (&'a Key, &'a Indexing)>,
        keys_before: usize,
        is_in_slot: impl Fn(&Key) -> bool,
    ) -> Self {
        let (mut sites, mut keys) = (SmallVec::<[Site<'a>; 1]>::new(), SmallVec::new());
        for (key, indexing) in writes {
            let (root, is_reindexed) = (indexing.split(key).0, indexing.reindex.is_some());
            match sites.iter_mut().find(|site| site.is_of(root, indexing)) {
                Some(site) => site.is_reindexed |= is_reindexed,
                None => sites.push(Site { root, indexing, is_reindexed, place: None }),
            }
        }
        for Site { root, indexing, is_reindexed, place } in &mut sites {
            let status = IndexKeys::status_key(root, indexing.family);
            if *is_reindexed || is_in_slot(&status) {
                keys.push(status);
                *place = Some(keys_before + keys.len());
            }
            if *is_reindexed {
                let IndexKeys { entries, owners, expiries, claims, .. } =
                    IndexKeys::new(root, indexing.family);
                keys.extend([entries, owners, expiries, claims]);
            }
        }
        Self { sites, keys }
    }

    /// Writes `packed_writers`.
    pub fn pack_writers(&self, packer: &mut Packer) {
        let writers = self.sites.iter().filter_map(|it| it.place.zip(it.indexing.kept()));
        packer.array(writers.clone().count());
        for (place, kept) in writers {
            let fields: String = kept.iter().map(|index| Status::field(index.id)).collect();
            packer.array(2).integer(place as u64).text(fields);
        }
    }

    /// Writes the `reindex` option of a step that has one.
    pub fn pack_reindex(&self, packer: &mut Packer, step: &Step) {
        let Some((indexing, reindex)) = step.indexing.as_ref().zip(step.reindex()) else { return };
        let root = indexing.split(&step.key).0;
        let site =
            self.sites.iter().find(|site| site.is_of(root, indexing)).and_then(|it| it.place);
        // Where the record changes, its owner's note is read in the same moment and has them all.
        let stale =
            if let Action::Update(_) = step.action { &[] } else { reindex.stale.as_bytes() };
        packer.array(6 + reindex.claims.iter().count());
        packer.integer(site.expect("the sites are those of the steps") as u64);
        packer.integer(root.len() as u64 + 1).text(reindex.entries.as_bytes());
        packer.boolean(step.needs_open_indexes()).boolean(reindex.retimes).text(stale);
        for claim in reindex.claims.iter() {
            let (field, [from, to]) = (claim.index().map(Status::field), bounds(&claim.rivals()));
            packer.array(4).text(claim.0).text(field.unwrap_or_default()).text(from).text(to);
        }
    }
}

impl Site<'_> {
    #[inline]
    fn is_of(&self, root: &str, indexing: &Indexing) -> bool {
        ptr::eq(self.indexing.family, indexing.family)
            && self.indexing.kept().map(<[_]>::len) == indexing.kept().map(<[_]>::len)
            && self.root == root
    }
}

/// The objection that a note with `code` stands for, if it stands for one.
pub(super) fn objection(code: i64, note: &mut Note<'_, '_>) -> Option<Objection> {
    let entry = Entries::from_iter([IndexEntry(note.text()?)]);
    match code {
        NOT_OPEN => Some(Objection::NotOpen),
        NOT_BUILT => Some(Objection::NotBuilt(entry)),
        VALUE_TAKEN => Some(Objection::Taken(entry)),
        _ => None,
    }
}
