//! What happens while one instance's commit is kept on its way.

use std::thread;

use cas_tests::{Fault, Proxy, Server};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::client::Reply;
use crate::instance::{Instance, until};

/// Gives the reply to `request`, whose commit to a key with `name` waits until `meanwhile` is done.
fn stalled(
    proxy: &Proxy,
    name: &'static str,
    request: impl FnOnce() -> Reply + Send,
    meanwhile: impl FnOnce(),
) -> Reply {
    let stall = proxy
        .always(move |it| (it.is_commit() && it.contains(name)).then_some(Fault::StallRequest));
    thread::scope(|scope| {
        let client = scope.spawn(request);
        block_in_place(|| Handle::current().block_on(stall.fired()));
        meanwhile();
        stall.release();
        client.join().unwrap()
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_under_way_at_shutdown_is_committed_and_answered() {
    let server = Server::start().await;
    let proxy = Proxy::start(&server).await;
    let [leaving, staying] =
        [proxy.url(), server.url()].map(|url| Instance::start(Some(&url), &[]));
    let ada = leaving.client("acme").sign_up("ada@example.org").unwrap();
    ada.open_show("carmen", 5);

    let reply = stalled(&proxy, "seats_left", || ada.hold("carmen", 2), || leaving.terminate());
    leaving.assert_exits_cleanly();
    assert_eq!(staying.client("acme").staff().orders("/orders/held"), [reply.json(201)]);
    assert_eq!(staying.client("acme").seats_left("carmen"), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn money_that_arrives_after_the_hold_has_lapsed_goes_back() {
    let server = Server::start().await;
    let proxy = Proxy::start(&server).await;
    let start = |url: String| {
        Instance::start(Some(&url), &[("HOLD_SECONDS", "3"), ("TAKEOVER_SECONDS", "1")])
    };
    let [slow, other] = [proxy.url(), server.url()].map(start);
    let (ada, visitor) =
        (slow.client("acme").sign_up("ada@example.org").unwrap(), other.client("acme"));
    ada.open_show("carmen", 5);
    ada.top_up("81", 1000);
    let order = ada.hold("carmen", 2).json(201);

    let lapsed =
        || until("the seats are back", || (visitor.seats_left("carmen") == 5).then_some(()));
    assert_eq!(stalled(&proxy, "wallet:", || ada.pay(&order), lapsed).status, 202);
    until("the money is back", || (ada.balance() == 1000).then_some(()));
    assert_eq!(ada.orders("/orders")[0]["status"], "lapsed");
}
