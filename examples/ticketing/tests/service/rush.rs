//! Three instances with 64 customers each rush for too few seats, and one instance is killed midway.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use cas_tests::{Cluster, Server};
use serde_json::Value;

use crate::client::{Client, PRICE, number, text};
use crate::instance::{Instance, until};

const TENANTS: [&str; 2] = ["acme", "zenith"];
const SHOWS: [&str; 3] = ["aida", "norma", "tosca"];
const SEATS: u64 = 120;
const CUSTOMERS: usize = 3 * 64;
/// Each customer tries for each show, and walks away from one of them.
const HOLDS: usize = CUSTOMERS * SHOWS.len();
const DEPOSIT: u64 = 10 * PRICE;

#[tokio::test]
async fn seats_money_and_mail_add_up_on_a_server() {
    rush(&Server::start().await.url());
}

#[tokio::test]
async fn seats_money_and_mail_add_up_on_a_partitioned_cluster() {
    let cluster = Cluster::start().await;
    rush(&cluster.url());
    for node in cluster.nodes() {
        assert!(node.query::<usize>(&["DBSIZE"]).await > CUSTOMERS / 2, "{node:?} is left out");
    }
}

struct Customer {
    email: String,
    client: Client,
    /// The orders that it was told are held.
    orders: Vec<Value>,
}

fn rush(redis_url: &str) {
    // One rush keeps a small machine busy.
    static MACHINE: Mutex<()> = Mutex::new(());
    let _alone = MACHINE.lock();
    let settings = [("HOLD_SECONDS", "4"), ("TAKEOVER_SECONDS", "2")];
    let instances = [(); 3].map(|()| Instance::start(Some(redis_url), &settings));
    let [victim, survivor, other_survivor] = &instances;
    for (tenant, show) in TENANTS.into_iter().flat_map(|it| SHOWS.map(|show| (it, show))) {
        assert_eq!(victim.client(tenant).open_show(show, SEATS).status, 201);
    }

    let holds = AtomicUsize::new(0);
    let customers: Vec<Customer> = thread::scope(|scope| {
        let spawn = |place: usize| {
            let (instance, holds) = (&instances[place % 3], &holds);
            let mut client = instance.client(TENANTS[place % 2]);
            if instance.url == victim.url {
                client = client.or_else_at(&survivor.url);
            }
            scope.spawn(move || {
                shop(client, place, || {
                    if holds.fetch_add(1, SeqCst) == HOLDS / 3 {
                        victim.kill()
                    }
                })
            })
        };
        let threads: Vec<_> = (0..CUSTOMERS).map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });

    let paid = TENANTS.map(|tenant| check_seats(&other_survivor.client(tenant).staff())).concat();
    customers.iter().for_each(check_money);
    check_mail(&instances, &customers, &paid);
    survivor.assert_no_errors();
    other_survivor.assert_no_errors();
}

fn shop(visitor: Client, place: usize, after_each_hold: impl Fn()) -> Customer {
    // A sign-up whose answer died with its instance has taken the address.
    let (email, client) = (0..2)
        .map(|attempt| format!("{place}.{attempt}@example.org"))
        .find_map(|email| visitor.sign_up(&email).map(|client| (email, client)))
        .unwrap();
    let top_up = || assert_eq!(client.top_up(&format!("deposit-{place}"), DEPOSIT), DEPOSIT);
    top_up();
    let mut orders = Vec::new();
    for (turn, show) in SHOWS.into_iter().cycle().skip(place / 6).take(SHOWS.len()).enumerate() {
        let held = client.hold(show, 2);
        after_each_hold();
        if held.status != 409 {
            let order = held.json(201);
            // It is too late only if the machine is very busy.
            assert!(turn == 1 || matches!(client.pay(&order).status, 202 | 410));
            orders.push(order);
        }
    }
    top_up();
    Customer { email, client, orders }
}

/// Waits until no hold is left, and gives the paid orders.
fn check_seats(staff: &Client) -> Vec<Value> {
    until("every hold has ended", || staff.orders("/orders/held").is_empty().then_some(()));
    let paid = staff.orders("/orders/paid");
    assert!(!paid.is_empty() && !staff.orders("/orders/lapsed").is_empty());
    for show in SHOWS {
        let sold = paid.iter().filter(|it| it["show"] == show).map(|it| number(&it["seats"]));
        assert_eq!(sold.sum::<u64>() + staff.seats_left(show), SEATS, "{show}");
    }
    paid
}

fn check_money(Customer { email, client, orders }: &Customer) {
    let listed = client.orders("/orders");
    assert!(orders.iter().all(|order| listed.iter().any(|it| it["id"] == order["id"])), "{email}");
    let paid = listed.iter().filter(|it| it["status"] == "paid");
    let spent: u64 = paid.map(|it| number(&it["cents"])).sum();
    // A refund may still be on its way.
    until(&format!("{email} has paid {spent}"), || {
        (client.balance() + spent == DEPOSIT).then_some(())
    });
}

/// A mail may be sent again, but only under the same key.
fn check_mail(instances: &[Instance], customers: &[Customer], paid: &[Value]) {
    let mut due = BTreeSet::new();
    for Customer { email, client, .. } in customers {
        due.insert(format!("{email}: Welcome!"));
        let orders = paid.iter().filter(|order| order["customer"] == *client.customer);
        due.extend(
            orders.map(|it| format!("{email}: Order {} is paid: 2 seats.", text(&it["id"]))),
        );
    }
    let sent = until("every mail is sent", || {
        let mut keys = BTreeMap::<String, BTreeSet<String>>::new();
        for line in instances.iter().flat_map(|instance| instance.lines("Mail to ")) {
            let (mail, key) = line.split_once(" (key ").unwrap();
            keys.entry(mail.to_owned()).or_default().insert(key.to_owned());
        }
        due.iter().all(|mail| keys.contains_key(mail)).then_some(keys)
    });
    assert!(sent.values().all(|keys| keys.len() == 1), "{sent:?}");
    assert_eq!(sent.keys().filter(|mail| mail.contains("is paid")).count(), paid.len());
}
