//! Request keys that one build has used, and the other is sent again.

use std::collections::BTreeSet;

use cas_core::StoreHandle;
use cas_tests::{Cluster, Server};

use super::program::{Released, beside_released, tallies};
use super::shop::{Site, Tally, count_once};
use crate::redis_store::rig::{Mode, keys};

in_both_modes!(a_repeat_gets_the_result_of_the_other_build_and_changes_nothing);

/// JSON has no infinity, so such a result is stored in bincode.
const RESULTS: [f64; 4] = [1.5, f64::INFINITY, -2.0, f64::NEG_INFINITY];

/// Has each build repeat the other's requests, and gives the fields in which 0.2.0 kept its own.
async fn exchange(old: &mut Released, store: &StoreHandle, servers: &[Server]) -> Vec<String> {
    for (id, result) in (0..).zip(RESULTS) {
        let version = async || store.repository::<Tally>().get(&id).await.unwrap().unwrap().version;
        let key = format!("old:{{{id}}}");
        assert_eq!(old.ask(&format!("once {key} {id} {result}")), result.to_string());
        let before = version().await;
        assert_eq!(count_once(store, &key, id, 0.0).await.unwrap(), result);
        assert_eq!(version().await, before);

        assert_eq!(count_once(store, &format!("new:{id}"), id, result).await.unwrap(), result);
        assert_eq!(old.ask(&format!("once new:{id} {id} 0")), result.to_string());
    }
    assert_eq!(tallies(store).await, (0..4).map(|id| (id, 2)).collect());

    let mut fields = BTreeSet::new();
    for server in servers {
        for key in keys(server, "*_cas:*:old%3A*").await {
            fields.extend(server.query::<Vec<String>>(&["HKEYS", &key]).await);
        }
    }
    Vec::from_iter(fields)
}

async fn a_repeat_gets_the_result_of_the_other_build_and_changes_nothing(mode: Mode) {
    for site in Site::ALL {
        let (server, mut old, store) = beside_released(mode, site).await;
        assert_eq!(exchange(&mut old, &store, &[server]).await, ["_version", "packed", "result"]);
    }
}

#[tokio::test]
async fn on_a_cluster_a_repeat_follows_the_pointer_of_the_other_build() {
    let cluster = Cluster::start().await;
    for site in [Site::Root, Site::Partitions] {
        let mut old = Released::start(&cluster.url(), Mode::Script, site);
        let store = site.connect(Mode::Script.builder(&cluster.url())).await.unwrap();
        let fields = exchange(&mut old, &store, &cluster.nodes()).await;
        assert_eq!(fields, ["_version", "at", "packed", "result"]);
    }
}
