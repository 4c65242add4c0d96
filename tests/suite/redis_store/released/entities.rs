//! Entities that release 0.2.0 stored, in each layout.

use std::fmt::Debug;
use std::time::Duration;

use cas_core::{StoreHandle, Versioned};
use futures_util::TryStreamExt;

use super::layouts::{Bincode, EXPIRING, Json, LASTING, LIFETIME, Plain};
use super::program::{Released, beside_released};
use super::shop::Site;
use crate::redis_store::rig::Mode;

in_both_modes!(its_entities_open_whole, both_builds_read_the_same_values_and_versions);

/// What the types of all layouts have in common. Each is made from an id and a number of visits.
trait Customer:
    for<'a> Versioned<Id<'a> = str> + From<(&'static str, i64)> + Debug + PartialEq
{
}

impl Customer for Plain {}
impl Customer for Json {}
impl Customer for Bincode {}

/// Checks what `fill.rs` stored: it is found and read, and an update keeps its count and its expiry.
pub async fn check_every_layout(store: &StoreHandle) {
    check_layout::<Plain>(store).await;
    check_layout::<Json>(store).await;
    check_layout::<Bincode>(store).await;
}

async fn check_layout<T: Customer>(store: &StoreHandle) {
    let customers = store.repository::<T>();
    let scanned: Vec<T> = customers.scan().map_ok(|it| it.value).try_collect().await.unwrap();
    assert_eq!(scanned.len(), 2);
    for id in [LASTING, EXPIRING] {
        let stored = customers.get(id).await.unwrap().expect("the key is the same");
        assert_eq!((&stored.value, stored.version.number()), (&(id, 2).into(), 2));
        assert!(scanned.contains(&stored.value));

        let saved = customers.update_with(id, |_| (id, 3).into()).await.unwrap();
        assert_eq!(saved.version.number(), 3);
        let left = customers.inspect(id).await.unwrap().unwrap().time_to_live;
        let nearly_all = LIFETIME - Duration::from_secs(300)..=LIFETIME;
        assert_eq!(left.map(|it| nearly_all.contains(&it)), (id == EXPIRING).then_some(true));
    }
}

async fn its_entities_open_whole(mode: Mode) {
    for site in Site::ALL {
        let (_server, mut old, store) = beside_released(mode, site).await;
        old.run("fill");
        check_every_layout(&store).await;
    }
}

/// So a client can take an ETag from one build to the other, and a deploy can be rolled back.
async fn both_builds_read_the_same_values_and_versions(mode: Mode) {
    async fn check<T: Customer>(old: &mut Released, store: &StoreHandle, layout: &str) {
        let (customers, show) = (store.repository::<T>(), format!("show {layout} {LASTING}"));
        let version = old.ask(&show).split(' ').next().unwrap().parse().unwrap();
        let saved = customers.compare_and_swap(&version, (LASTING, 9).into()).await.unwrap();
        assert_eq!(old.ask(&show), format!("{} {:?}", saved.version, T::from((LASTING, 9))));
    }
    let (_server, mut old, store) = beside_released(mode, Site::Root).await;
    old.run("fill");
    check::<Plain>(&mut old, &store, "plain").await;
    check::<Json>(&mut old, &store, "json").await;
    check::<Bincode>(&mut old, &store, "bincode").await;
}
