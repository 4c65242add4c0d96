//! ElastiCache Serverless takes at most 3,999 arguments in a command.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cas_core::{ErrorKind, Outbox, Result, StoreHandle, Transaction, Versioned};
use cas_tests::{Fault, Gateway, Routing, Trap};

use super::rig::*;

in_both_modes!(
    the_most_messages_in_a_commit_need_no_longer_command,
    the_widest_entities_need_no_longer_command,
    a_batch_of_large_transactions_needs_no_longer_command,
);

const MOST_ARGUMENTS: usize = 3999;

/// Holds the commands of scripts to the same limit.
const PRELUDE: &str = "local function limited(run) return function(...) \
    assert(select('#', ...) <= 3999, 'too many arguments') return run(...) end end \
    local redis = { call = limited(redis.call), pcall = limited(redis.pcall) }\n";

/// A server that refuses longer commands.
struct Limited {
    rig: Rig,
    longest: Arc<AtomicUsize>,
    _parts: (Gateway, Trap),
}

impl Limited {
    async fn start(mode: Mode) -> Self {
        let (rig, longest) = (Rig::start(mode).await, Arc::new(AtomicUsize::new(0)));
        let shards = std::slice::from_ref(&rig.server);
        let gateway = Gateway::with_script_prelude(shards, Routing::ByFirstKey, PRELUDE);
        rig.proxy.point_at(gateway.address());
        assert_eq!(balance(&rig.store, 1).await, Some(0));
        let noted = Arc::clone(&longest);
        let trap = rig.proxy.always(move |request| {
            let length = request.commands().iter().map(|it| 1 + it.args().count()).max()?;
            noted.fetch_max(length, Relaxed);
            (length > MOST_ARGUMENTS).then_some(Fault::Intercept("-ERR too many arguments\r\n"))
        });
        Self { rig, longest, _parts: (gateway, trap) }
    }

    fn assert_never_passed(&self) {
        assert!(self.longest.load(Relaxed) <= MOST_ARGUMENTS, "{:?}", self.longest);
    }
}

async fn open_together(store: &StoreHandle, first: u64, count: usize) -> Result<()> {
    let ids = first..first + count as u64;
    let opening = store.transaction(async |tx| {
        tx.get_many::<Account>(ids.clone()).await?;
        for id in ids.clone() {
            tx.create(Account::empty(id)).await?;
        }
        Ok(())
    });
    opening.await
}

async fn the_most_messages_in_a_commit_need_no_longer_command(mode: Mode) {
    const EVENTS: Outbox<usize> = Outbox::new("events");
    let limited = Limited::start(mode).await;
    let Rig { server, store, .. } = &limited.rig;
    let publishing = store.transaction(async |tx| {
        tx.modify(&1, |account: &mut Account| account.balance += 1).await?;
        (1..Transaction::MAX_ITEMS).try_for_each(|number| tx.publish(&EVENTS, &number))
    });
    publishing.await.unwrap();
    assert_eq!(server.query::<usize>(&["XLEN", "events"]).await, Transaction::MAX_ITEMS - 1);
    assert_eq!(balance(store, 1).await, Some(1));
    limited.assert_never_passed();
}

async fn the_widest_entities_need_no_longer_command(mode: Mode) {
    #[derive(Versioned, Clone, serde::Serialize, serde::Deserialize)]
    #[versioned(serde = "follow")]
    struct Sheet {
        id: u64,
        #[serde(flatten)]
        cells: BTreeMap<String, u32>,
    }
    let limited = Limited::start(mode).await;
    let Rig { server, store, .. } = &limited.rig;
    let cells = (0..5000).map(|number| (format!("cell{number}"), number)).collect();
    store.repository().create(Sheet { id: 1, cells }).await.unwrap();
    assert!(hash(server, "sheet:1").await.len() > 5000);
    store.repository().modify(&1, |sheet: &mut Sheet| sheet.cells.clear()).await.unwrap();
    assert!(hash(server, "sheet:1").await.len() < 5);
    limited.assert_never_passed();
}

async fn a_batch_of_large_transactions_needs_no_longer_command(mode: Mode) {
    let limited = Limited::start(mode).await;
    let Rig { server, store, .. } = &limited.rig;
    // Both go on in one poll of this task, the smaller first, so their commits share a batch.
    let (ready, go) = (tokio::sync::Barrier::new(3), tokio::sync::SetOnce::new());
    let open = async |ids: std::ops::Range<u64>| {
        let opening = store.transaction(async |tx| {
            tx.get_many::<Account>(ids.clone()).await?;
            for id in ids.clone() {
                tx.create(Account::empty(id)).await?;
            }
            ready.wait().await;
            go.wait().await;
            Ok::<_, cas_core::Error>(())
        });
        opening.await.unwrap();
    };
    let release = async {
        ready.wait().await;
        tokio::task::yield_now().await;
        go.set(()).unwrap();
    };
    futures_util::future::join3(open(100..160), open(1000..4970), release).await;
    assert_eq!(keys(server, "account:*").await.len(), 2 + 60 + 3970);
    limited.assert_never_passed();
}

#[tokio::test]
async fn a_commit_with_more_keys_than_the_server_takes_is_refused_before_it_is_sent() {
    let limited = Limited::start(Mode::Script).await;
    let Rig { server, store, rival, .. } = &limited.rig;
    let refused = open_together(store, 10, Transaction::MAX_ITEMS).await;
    fails(refused, ErrorKind::Rejected, &["3999 arguments", "split"]);
    assert_eq!(keys(server, "account:*").await.len(), 2);
    open_together(rival, 10, Transaction::MAX_ITEMS).await.unwrap();
}
