//! Keeping a store's views of its sites.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::remedy::IndexRemedy;
use crate::backend::{Check, Guard, Predicate};
use crate::index::entry::{Entries, IndexEntry};
use crate::index::indexes::Indexes;
use crate::index::roles::Roles;
use crate::index::site::Site;
use crate::index::status::{Listing, Status};
use crate::index::view::{Cause, SiteChecks, SiteView};
use crate::kernel::{Remedy, SharedCheck};
use crate::model::{Key, Record};

impl Indexes {
    pub(in crate::index) fn view(&self, root: &str) -> Arc<SiteView> {
        self.with_view(|| root, Arc::clone)
    }

    /// What `pick` takes from the view of the site at `root`.
    #[inline]
    pub(super) fn with_view<'r, T>(
        &self,
        root: impl Fn() -> &'r str,
        pick: impl FnOnce(&Arc<SiteView>) -> T,
    ) -> T {
        let (shared, unseen) = (&*self.shared, || self.view_of(root(), Status::default()));
        if shared.context.namespace().partitions().is_none()
            && !shared.has_learned.load(Ordering::Acquire)
        {
            return pick(shared.first_view.get_or_init(unseen));
        }
        if let Some(known) = shared.views.read().get(root()) {
            return pick(known);
        }
        pick(shared.views.write().entry(root().into()).or_insert_with(unseen))
    }

    /// The view that follows `earlier`, now that its status has been found to be `record`.
    pub(in crate::index) fn learn(&self, earlier: &Arc<SiteView>, record: Record) -> Arc<SiteView> {
        let root = &*earlier.site.root;
        let latest = self.view(root);
        if latest.status.0 == record {
            return latest;
        }
        let view = self.view_of(root, Status(record));
        self.shared.views.write().insert(root.into(), Arc::clone(&view));
        self.shared.has_learned.store(true, Ordering::Release);
        view
    }

    fn view_of(&self, root: &str, status: Status) -> Arc<SiteView> {
        let (family, site) = (self.family, Site::new(root, self.family));
        let roles = Roles::new(family, &status);
        let (checks, memory) = (self.checks_of(&site, &status, &roles), self.shared.memory.clone());
        Arc::new(SiteView { family, site, status, roles, memory, checks })
    }

    fn checks_of(&self, site: &Site, status: &Status, roles: &Roles) -> SiteChecks {
        // The store has its views, so they must not keep it alive.
        let indexes = Arc::downgrade(&self.shared);
        let remedy = move |cause| Arc::new(IndexRemedy { indexes: indexes.clone(), cause }) as _;
        let shared = |key: &Key, predicate, cause| {
            // Only a change to the status can make a difference. A sentinel goes with all that it guards.
            let guard = if *key == site.status { Guard::OwnKey } else { Guard::None };
            let check = Arc::new(Check { key: key.clone(), predicate, guard });
            Arc::new(SharedCheck { check, remedy: remedy(cause) })
        };
        let as_seen = |&listing: &Listing| {
            let (field, value) = (listing.field().into(), status.value(listing).map(Vec::from));
            (listing, shared(&site.status, Predicate::FieldIs { field, value }, Cause::OtherStatus))
        };
        let seen = status.0.fields().map(|(field, _)| String::from_utf8_lossy(field).into());
        let known = [Record::VERSION_FIELD, Status::OPEN_FIELD].map(String::from).into_iter();
        let mut known = Vec::from_iter(known.chain(seen));
        known.extend(roles.own.iter().map(|own| own.listing.field()));
        known.sort_unstable();
        known.dedup();
        let owns_sentinel = Predicate::FieldIs {
            field: site.owner_of(&site.status).into(),
            value: Some(Entries::from_iter([IndexEntry::SENTINEL]).as_bytes().into()),
        };
        let has_sentinel = Predicate::HasMember(IndexEntry::SENTINEL.0.into());
        let note_remedy: Arc<dyn Remedy> = remedy(Cause::OtherNote);
        SiteChecks {
            knows_all: shared(&site.status, Predicate::HasOnlyFields(known), Cause::OtherStatus),
            others: roles.foreign.iter().chain(&roles.newer).map(as_seen).collect(),
            sentinels: [(&site.entries, has_sentinel), (&site.owners, owns_sentinel)]
                .map(|(key, predicate)| shared(key, predicate, Cause::NotIntact)),
            note_remedy,
            remedy: Box::new(remedy),
        }
    }
}
