//! The checks that many writes at one site have in common.

use std::sync::Arc;

use super::entry::{Entries, IndexEntry};
use super::indexes::Indexes;
use super::remedy::{Cause, IndexRemedy};
use super::site::Site;
use super::status::Status;
use crate::backend::{Check, Guard, Predicate};
use crate::entity::{IndexId, IndexSpec};
use crate::kernel::{Remedy, SharedCheck};
use crate::model::{Key, Record};

pub(super) struct SiteChecks {
    pub indexes: Indexes,
    pub site: Site,
    /// The status has no index that this type lacks, and that a write would therefore miss.
    pub knows_all: Arc<SharedCheck>,
    /// Entities may be given entries.
    pub is_open: Arc<SharedCheck>,
    /// For each unique index, the checks that it has an entry for every entity.
    is_built: Vec<(IndexId, [Arc<SharedCheck>; 3])>,
    pub note_remedy: Arc<dyn Remedy>,
}

impl SiteChecks {
    pub fn new(indexes: &Indexes, root: &str) -> Self {
        let (site, declared) = (Site::new(root, indexes.family), indexes.family.indexes);
        let remedy = |cause| IndexRemedy::of(indexes, cause);
        let shared = |key: &Key, predicate, cause| {
            // Only a change to the status can make a difference. A sentinel goes with all that it guards.
            let guard = if *key == site.status { Guard::OwnKey } else { Guard::None };
            let check = Arc::new(Check { key: key.clone(), predicate, guard });
            Arc::new(SharedCheck { check, remedy: remedy(cause) })
        };
        let field_is = |field: &[u8], value: &[u8]| Predicate::FieldIs {
            field: field.into(),
            value: Some(value.into()),
        };
        let is_built = |index: &'static IndexSpec| {
            let (field, sentinel) =
                (Status::field(index.id), Entries::from_iter([IndexEntry::SENTINEL]));
            let checks = [
                (&site.status, field_is(field.as_bytes(), Status::BUILT.as_bytes())),
                (&site.entries, Predicate::HasMember(IndexEntry::SENTINEL.0.into())),
                (&site.owners, field_is(site.owner_of(&site.status), sentinel.as_bytes())),
            ];
            (
                index.id,
                checks.map(|(key, predicate)| shared(key, predicate, Cause::NotBuilt(index))),
            )
        };
        let known = [Record::VERSION_FIELD, Status::OPEN_FIELD].map(String::from).into_iter();
        let known = known.chain(declared.iter().map(|index| Status::field(index.id))).collect();
        let open = field_is(Status::OPEN_FIELD.as_bytes(), Status::OPEN.as_bytes());
        Self {
            indexes: indexes.clone(),
            knows_all: shared(&site.status, Predicate::HasOnlyFields(known), Cause::OtherIndexes),
            is_open: shared(&site.status, open, Cause::NotOpen),
            is_built: declared.iter().filter(|index| index.is_unique).map(is_built).collect(),
            note_remedy: remedy(Cause::OtherNote),
            site,
        }
    }

    pub fn is_built(&self, index: Option<IndexId>) -> impl Iterator<Item = &Arc<SharedCheck>> {
        self.is_built
            .iter()
            .filter(move |(id, _)| Some(*id) == index)
            .flat_map(|(_, checks)| checks)
    }
}
