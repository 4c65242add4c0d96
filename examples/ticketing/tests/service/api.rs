//! Each route and each refusal, on each kind of store.

use cas_tests::{Cluster, Server};
use serde_json::{Value, json};

use crate::client::{Client, PRICE, text};
use crate::instance::{Instance, until};

const LIMIT: usize = 60;

#[test]
fn the_api_works_in_memory() {
    check_the_api(None, "MemoryStore");
}

#[tokio::test]
async fn the_api_works_on_a_server() {
    check_the_api(Some(&Server::start().await.url()), "Redis");
}

#[tokio::test]
async fn the_api_works_on_a_cluster() {
    check_the_api(Some(&Cluster::start().await.url()), "Redis");
}

fn check_the_api(redis_url: Option<&str>, store: &str) {
    let service = Instance::start(redis_url, &[("REQUESTS_PER_MINUTE", &LIMIT.to_string())]);
    assert!(service.line("Running on ").starts_with(store));
    assert!(service.url.starts_with("http://127.0.0.1:"), "{}", service.url);
    shows_are_edited_under_their_etags(&service);
    an_address_has_one_customer_in_each_tenant(&service);
    a_ticket_is_held_paid_and_mailed(&service);
    orders_come_in_pages(&service);
    a_customer_who_asks_too_often_is_told_how_long_to_wait(&service);

    a_tenant_can_be_erased(&service);

    let mut counts = service.client("acme").live_seats("none");
    assert_eq!(counts.next(), Some(0));
    service.terminate();
    assert_eq!(counts.next(), None);
    service.assert_exits_cleanly();
}

fn shows_are_edited_under_their_etags(service: &Instance) {
    let (visitor, staff) = (service.client("acme"), service.client("acme").staff());
    let created = visitor.open_show("gala", 5);
    assert_eq!((created.status, visitor.open_show("gala", 9).status), (201, 409));
    assert_eq!(visitor.open_show("", 1).status, 422);
    assert_eq!(visitor.get("/shows/gala").header("etag"), created.header("etag"));
    assert_eq!(service.client("zenith").get("/shows/gala").status, 404);

    let edit = json!({ "title": "Gala", "price": 1, "seats_left": 7 });
    let put = |tag| staff.with("if-match", tag).send("PUT /shows/gala", edit.clone());
    assert_eq!(visitor.bearing("a guess").send("PUT /shows/gala", edit.clone()).status, 401);
    assert_eq!(staff.send("PUT /shows/gala", edit.clone()).status, 428);
    assert_eq!(put("\"nonsense\"").status, 412);
    let edited = put(created.header("etag"));
    assert_eq!((edited.status, visitor.seats_left("gala")), (200, 7));
    assert_eq!(put(created.header("etag")).status, 412);

    let delete = |tag| staff.with("if-match", tag).send("DELETE /shows/gala", Value::Null).status;
    assert_eq!((delete(created.header("etag")), delete(edited.header("etag"))), (412, 204));
    assert_eq!(visitor.get("/shows/gala").status, 404);
    assert_eq!(visitor.metric("cas_updates_total", "show"), 3);
}

fn an_address_has_one_customer_in_each_tenant(service: &Instance) {
    let (acme, zenith) = (service.client("acme"), service.client("zenith"));
    let ada = acme.sign_up("ada@example.org").unwrap();
    assert!(service.line("Mail to ada@example.org: ").starts_with("Welcome"));
    let rival = acme.send("POST /customers", json!({ "email": "Ada@Example.org" }));
    assert_eq!((rival.status, &*rival.body), (409, "that email is taken\n"));
    assert_eq!(acme.send("POST /customers", json!({ "email": "a@b\nc" })).status, 422);
    assert_ne!(zenith.sign_up("ada@example.org").unwrap().customer, ada.customer);

    let sign_in = |email| acme.send("POST /sessions", json!({ "email": email })).status;
    assert_eq!((sign_in("nobody@example.org"), sign_in("ADA@example.org")), (404, 202));
    let mail = service.line("Mail to ada@example.org: Your token is ");
    let token = mail.split(' ').next().unwrap();
    assert_eq!(acme.bearing(token).get("/wallet").json(200)["customer"], *ada.customer);
    assert_eq!(zenith.bearing(token).get("/wallet").status, 401);
    assert_eq!((acme.get("/wallet").status, ada.get("/orders/held").status), (401, 401));
}

fn a_ticket_is_held_paid_and_mailed(service: &Instance) {
    let acme = service.client("acme");
    let [grace, other] =
        ["grace@example.org", "other@example.org"].map(|it| acme.sign_up(it).unwrap());
    assert_eq!(grace.hold("carmen", 1).status, 404);
    acme.open_show("carmen", 5);
    let mut counts = acme.live_seats("carmen");
    assert_eq!(counts.next(), Some(5));

    let order = grace.hold("carmen", 3).json(201);
    assert_eq!(counts.next(), Some(2));
    let refused = grace.hold("carmen", 3);
    assert_eq!((refused.status, &*refused.body), (409, "only 2 left\n"));
    assert_eq!(grace.hold("carmen", 0).status, 422);

    assert_eq!((grace.pay(&order).status, other.pay(&order).status), (402, 404));
    assert_eq!([grace.top_up("81", 1000), grace.top_up("81", 1000)], [1000; 2]);
    assert_eq!([grace.pay(&order).status, grace.pay(&order).status], [202; 2]);
    service.line(&format!("Mail to grace@example.org: Order {} is paid", text(&order["id"])));
    assert_eq!(grace.orders("/orders")[0]["status"], "paid");
    assert_eq!((grace.top_up("81", 1000), grace.balance()), (1000, 1000 - 3 * PRICE));
    let audit = until("both changes are audited", || {
        Some(service.lines("Wallet of ")).filter(|lines| lines.len() == 2)
    });
    let debit = format!(": 1000 to {} ", 1000 - 3 * PRICE);
    assert!(audit[0].contains(": 0 to 1000 ") && audit[1].contains(&debit), "{audit:?}");
}

fn orders_come_in_pages(service: &Instance) {
    let alan = service.client("zenith").sign_up("alan@example.org").unwrap();
    let shows = ["aida", "norma", "tosca"];
    shows.iter().for_each(|show| drop(alan.open_show(show, 100)));
    let hold = |show| alan.hold(show, 1).json(201);
    let mut orders: Vec<Value> = shows.into_iter().cycle().take(25).map(hold).collect();
    assert_eq!(alan.staff().orders("/orders/held"), orders);
    assert_eq!(alan.staff().orders("/orders/paid"), [""; 0]);
    orders.reverse();
    assert_eq!(alan.orders("/orders"), orders);

    let next = alan.staff().get("/orders/held").json(200)["next"].take();
    assert_eq!(alan.get(&format!("/orders?after={}", text(&next))).status, 422);
}

fn a_customer_who_asks_too_often_is_told_how_long_to_wait(service: &Instance) {
    let eager = service.client("acme").sign_up("eager@example.org").unwrap();
    assert!((0..LIMIT).all(|_| eager.get("/wallet").status == 200));
    let refused = eager.get("/wallet");
    assert_eq!(refused.status, 429);
    assert!((2..=61).contains(&refused.header("retry-after").parse::<u32>().unwrap()));
}

#[test]
fn an_unpaid_order_lapses_and_gives_its_seats_back() {
    let service = Instance::start(None, &[("HOLD_SECONDS", "1")]);
    let ada = service.client("acme").sign_up("ada@example.org").unwrap();
    ada.open_show("carmen", 5);
    ada.top_up("81", 1000);
    let order = ada.hold("carmen", 3).json(201);
    until("the seats are back", || (ada.seats_left("carmen") == 5).then_some(()));
    assert_eq!((ada.pay(&order).status, ada.balance()), (410, 1000));
    assert_eq!(ada.staff().orders("/orders/lapsed")[0]["id"], order["id"]);
}

#[tokio::test]
async fn each_request_renews_its_session() {
    let server = Server::start().await;
    let service = Instance::start(Some(&server.url()), &[]);
    let ada = service.client("acme").sign_up("ada@example.org").unwrap();
    let [session]: [String; 1] = server.query(&["KEYS", "*:session:*"]).await;
    server.run(&["EXPIRE", &session, "100"]).await;
    assert_eq!(ada.get("/wallet").status, 200);
    assert!(server.query::<u32>(&["TTL", &session]).await > 1700);
    server.run(&["EXPIRE", &session, "0"]).await;
    assert_eq!(ada.get("/wallet").status, 401);
}

fn a_tenant_can_be_erased(service: &Instance) {
    let [acme, zenith] = ["acme", "zenith"].map(|tenant| service.client(tenant));
    let sign_up =
        |client: &Client| client.send("POST /customers", json!({ "email": "gone@example.org" }));
    assert_eq!([&acme, &zenith].map(|client| sign_up(client).status), [201, 201]);
    assert_eq!(acme.send("DELETE /data", Value::Null).status, 401);
    assert_eq!(acme.staff().send("DELETE /data", Value::Null).status, 204);
    assert_eq!([&acme, &zenith].map(|client| sign_up(client).status), [201, 409]);
}
