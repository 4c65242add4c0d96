//! What release 0.1.0 stored, from a recording of a server that it had filled.

use cas_core::{Outbox, StoreHandle};
use cas_tests::Server;
use tokio::time::timeout;

use super::entities::check_every_layout;
use super::layouts::Plan;
use crate::redis_store::rig::{Mode, PATIENT, patient};

in_both_modes!(its_entities_open_whole, a_new_group_gets_all_its_messages_in_order);

const RECORDING: &str = include_str!("../../../released/0.1.0/stored.txt");

/// The bytes of a word in which some are written as `%XX`.
fn unescape(word: &str) -> Vec<u8> {
    let mut parts = word.split('%');
    let mut bytes = Vec::from(parts.next().unwrap());
    for (digits, rest) in parts.map(|part| part.split_at(2)) {
        bytes.push(u8::from_str_radix(digits, 16).unwrap());
        bytes.extend(rest.bytes());
    }
    bytes
}

/// A server that holds the recording, and a store for each of its two namespaces.
async fn restore(mode: Mode) -> (Server, [StoreHandle; 2]) {
    let (server, mut commands) = (Server::start().await, redis::pipe());
    for line in RECORDING.lines() {
        let mut command = redis::Cmd::new();
        command.arg(Vec::from_iter(line.split(' ').map(unescape)));
        commands.add_command(command);
    }
    commands.exec_async(&mut server.connection().await).await.unwrap();
    let shop = mode.builder(&server.url()).settings(patient().namespace("shop"));
    let stores = [mode.connect(&server.url()).await, shop.connect().await.unwrap()];
    (server, stores.map(StoreHandle::from))
}

async fn its_entities_open_whole(mode: Mode) {
    let (_server, stores) = restore(mode).await;
    for store in stores {
        check_every_layout(&store).await;
    }
}

async fn a_new_group_gets_all_its_messages_in_order(mode: Mode) {
    let (_server, stores) = restore(mode).await;
    for store in stores {
        for outbox in ["plans", "plans:{acme}"].map(Outbox::<Plan>::named) {
            let mut plans = store.consumer(&outbox, "billing");
            plans.join().await.unwrap();
            assert_eq!(plans.backlog().await.unwrap().messages, 3);
            for plan in [Plan::Free, Plan::Paid { cents: 5 }, Plan::Paid { cents: 7 }] {
                let delivery = timeout(PATIENT, plans.next()).await.unwrap().unwrap();
                assert_eq!((&delivery.message, delivery.deliveries), (&plan, 1));
                delivery.ack().await.unwrap();
            }
            plans.close().await.unwrap();
            assert_eq!(store.backlog(&outbox, "billing").await.unwrap().messages, 0);
        }
    }
}
