//! Two running consumer groups on a server that keeps coming back without its data.
//!
//! No history is linearizable across such a restart, so this is a run of its own. What was published
//! before a restart may be lost with it. What is published afterwards must reach both groups.

use std::collections::HashSet;
use std::future::ready;
use std::sync::Arc;

use cas_core::{Consumer, Outbox, Settings, StoreHandle};
use cas_tests::{Proxy, Server, eventually};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::nemesis::{RESPONSE_TIMEOUT, a_while, partitioned};
use crate::run::{connect_to, fault_count, seeded};

static NEWS: Outbox<u64> = Outbox::new("news");

const GROUPS: usize = 2;
/// A restart takes as long as several other faults.
const FAULTS_FOR_A_RESTART: usize = 5;

type Seen = Arc<Mutex<HashSet<u64>>>;

pub async fn run() {
    let mut rng = seeded("restarts");
    let server = Server::start().await;
    let proxies = join_all((0..GROUPS).map(|_| Proxy::start(&server))).await;
    let settings = if rng.bool() { partitioned() } else { Settings::default() };
    let publisher = connect_to(&server.url(), settings.clone(), false).await;
    let (seen, mut members) = (<[Seen; GROUPS]>::default(), JoinSet::new());
    for (group, proxy) in proxies.iter().enumerate() {
        let store = connect_to(&proxy.url(), settings.clone(), group == 1).await;
        let consumer = store.consumer(&NEWS, &group.to_string());
        members.spawn(read(consumer.redeliver_after(RESPONSE_TIMEOUT), Arc::clone(&seen[group])));
    }
    let gets_all = async |group: usize, messages: &[u64]| {
        let has_all = || ready(messages.iter().all(|it| seen[group].lock().contains(it)));
        eventually(&format!("group {group} has {messages:?}"), has_all).await;
    };

    let (mut numbers, mut published) = (0.., 0);
    let restarts = fault_count().div_ceil(FAULTS_FOR_A_RESTART);
    for restart in 0..restarts {
        let (prompt, late) = (restart % GROUPS, (restart + 1) % GROUPS);
        server.kill();
        // Left alone, the groups race each other back. Mostly one is kept away until the other is done.
        if restart % 3 < 2 {
            proxies[late].black_hole();
        }
        sleep(a_while(&mut rng) / 2).await;
        server.restart().await;
        let messages = publish(&publisher, &mut numbers, rng.usize(1..20)).await;
        gets_all(prompt, &messages).await;
        sleep(RESPONSE_TIMEOUT + a_while(&mut rng)).await;
        proxies[late].heal().await;
        gets_all(late, &messages).await;
        published += messages.len();
    }
    println!("{published} messages reached both groups, after {restarts} restarts without data");
}

/// Gives `count` messages that are known to have been committed.
async fn publish(
    store: &StoreHandle,
    numbers: &mut impl Iterator<Item = u64>,
    count: usize,
) -> Vec<u64> {
    let mut committed = Vec::new();
    while committed.len() < count {
        let number = numbers.next().expect("there are numbers enough");
        match store.transaction(async |tx| tx.publish(&NEWS, &number)).await {
            Ok(()) => committed.push(number),
            Err(error) => assert!(error.may_have_written(), "{error}"),
        }
    }
    committed
}

async fn read(mut consumer: Consumer<u64>, seen: Seen) {
    loop {
        let delivery = consumer.next().await.expect("a consumer waits through an outage");
        seen.lock().insert(delivery.message);
        // If this is lost, the message only comes again.
        let _ = delivery.ack().await;
    }
}
