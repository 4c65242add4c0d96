//! The service as its clients see it: real processes, over HTTP.

mod instance;

use std::thread;

use cas_tests::{Cluster, Fault, Proxy, Server};
use serde_json::{Value, json};

use crate::instance::{Instance, Reply};

fn create_tea(service: &Instance, stock: u32) -> Reply {
    service.send("POST /items", None, json!({ "sku": "tea", "name": "Tea", "stock": stock }))
}

fn reserve_tea(service: &Instance, quantity: u32) -> Reply {
    service.send("POST /items/tea/reservations", None, json!({ "quantity": quantity }))
}

fn stock_in(reply: &Reply) -> u64 {
    serde_json::from_str::<Value>(&reply.body).unwrap()["stock"].as_u64().unwrap()
}

fn updates_reported_by(service: &Instance) -> u64 {
    let metrics = service.get("/metrics").body;
    let line = metrics.lines().find(|line| line.starts_with("cas_updates_total{"));
    line.expect(&metrics).rsplit(' ').next().unwrap().parse().unwrap()
}

/// Takes one item from its creation to its deletion, with every refusal on the way.
fn check_the_api(service: Instance) {
    assert!(service.url.starts_with("http://127.0.0.1:"), "{}", service.url);
    assert_eq!(reserve_tea(&service, 1).status, 404);
    let created = create_tea(&service, 5);
    assert_eq!(created.status, 201);
    assert_eq!(create_tea(&service, 9).status, 409);
    assert_eq!(service.get("/items/tea").etag, created.etag);

    let reserved = reserve_tea(&service, 3);
    assert_eq!((reserved.status, stock_in(&reserved)), (200, 2));
    let refused = reserve_tea(&service, 3);
    assert_eq!((refused.status, &*refused.body), (409, "only 2 left\n"));
    assert_eq!(reserve_tea(&service, 0).status, 422);

    let edit = |tag| service.send("PUT /items/tea", tag, json!({ "name": "Sencha", "stock": 7 }));
    assert_eq!(edit(None).status, 428);
    assert_eq!(edit(Some("\"nonsense\"")).status, 412);
    assert_eq!(edit(created.etag.as_deref()).status, 412);
    let edited = edit(reserved.etag.as_deref());
    assert_eq!((edited.status, stock_in(&edited)), (200, 7));

    let delete = |tag| service.send("DELETE /items/tea", tag, Value::Null).status;
    assert_eq!(delete(reserved.etag.as_deref()), 412);
    assert_eq!(delete(edited.etag.as_deref()), 204);
    assert_eq!(service.get("/items/tea").status, 404);
    assert_eq!(updates_reported_by(&service), 4);

    service.terminate();
    assert!(service.wait().success());
}

#[test]
fn the_api_works_in_memory() {
    let service = Instance::start(None);
    assert!(service.greeting.starts_with("MemoryStore"));
    check_the_api(service);
}

#[tokio::test]
async fn the_api_works_on_a_server() {
    let server = Server::start().await;
    let service = Instance::start(Some(&server.url()));
    assert!(service.greeting.starts_with("Redis"));
    check_the_api(service);
}

#[tokio::test]
async fn the_api_works_on_a_cluster() {
    let cluster = Cluster::start().await;
    check_the_api(Instance::start(Some(&cluster.url())));
}

#[tokio::test]
async fn two_instances_under_load_reserve_each_unit_once() {
    const STOCK: u32 = 600;
    let server = Server::start().await;
    let services = [(); 2].map(|()| Instance::start(Some(&server.url())));
    assert_eq!(create_tea(&services[0], STOCK).status, 201);

    let client = |service| (0..25).map(|_| reserve_tea(service, 1)).collect::<Vec<_>>();
    let replies: Vec<Reply> = thread::scope(|scope| {
        let targets = services.iter().cycle().take(32);
        let clients: Vec<_> = targets.map(|service| scope.spawn(move || client(service))).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });

    let (granted, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|it| it.status == 200);
    assert!(refused.iter().all(|reply| reply.status == 409), "{refused:?}");
    let mut levels: Vec<_> = granted.into_iter().map(stock_in).collect();
    levels.sort_unstable();
    assert_eq!(levels, Vec::from_iter(0..u64::from(STOCK)));
    assert_eq!(server.query::<u32>(&["HGET", "inventory:item:tea", "stock"]).await, 0);
    assert_eq!(services.iter().map(updates_reported_by).sum::<u64>(), 1 + u64::from(STOCK));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reservation_under_way_at_shutdown_is_committed_and_answered() {
    let server = Server::start().await;
    let proxy = Proxy::start(&server).await;
    let (leaving, staying) =
        (Instance::start(Some(&proxy.url())), Instance::start(Some(&server.url())));
    assert_eq!(create_tea(&staying, 5).status, 201);

    let stall = proxy.always(|request| request.is_commit().then_some(Fault::StallRequest));
    let runtime = tokio::runtime::Handle::current();
    let reply = thread::scope(|scope| {
        let client = scope.spawn(|| reserve_tea(&leaving, 2));
        tokio::task::block_in_place(|| runtime.block_on(stall.fired()));
        leaving.terminate();
        stall.release();
        client.join().unwrap()
    });

    assert_eq!((reply.status, stock_in(&reply)), (200, 3));
    assert!(leaving.wait().success());
    assert_eq!(staying.get("/items/tea").etag, reply.etag);
}
