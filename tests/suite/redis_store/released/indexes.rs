//! Indexes that are shared with a real build of release 0.2.0, as in a rolling deploy.

use cas_core::{Caseless, ErrorKind, Result, StoreHandle, Upgrade, Versioned};
use cas_tests::Server;
use futures_util::TryStreamExt;

use super::program::{Released, beside_released, index_entries};
use super::shop::{Site, Ticket};
use crate::redis_store::rig::*;

in_both_modes!(
    its_indexes_answer_without_a_scan_and_both_builds_keep_them,
    its_indexes_open_whole_in_scopes_and_partitions,
    racing_claims_of_both_builds_give_each_value_one_holder,
    a_raised_schema_shares_its_indexes,
    an_index_that_it_lacks_is_built_again_after_its_write,
    it_refuses_an_index_that_lags_until_that_has_caught_up,
);

macro_rules! user {
    ($name:ident: $($options:tt)*) => {
        #[derive(Versioned, Clone, Debug)]
        #[versioned(prefix = "user", upgrade = unchanged, $($options)*)]
        struct $name {
            id: u64,
            email: String,
            team: String,
            due: Option<u64>,
        }

        impl From<(u64, &str)> for $name {
            fn from((id, email): (u64, &str)) -> Self {
                Self { id, email: email.into(), team: "red".into(), due: Some(id) }
            }
        }
    };
}

user!(User: schema = 3, unique(email = email), index(by_team = (team, due?)));
user!(Raised: schema = 4, unique(email = email), index(by_team = (team, due?)));
user!(Slim: schema = 3);
user!(Wider: schema = 3, unique(email = email), index(by_team = (team, due?)),
    index(folded: Caseless = |user| [Caseless::new(&user.email)]));

fn unchanged(_: &mut Upgrade<'_>) -> Result<()> {
    Ok(())
}

async fn start(mode: Mode) -> (Server, Released, StoreHandle) {
    let server = Server::start().await;
    let mut old = Released::start(&server.url(), Mode::Script, Site::Root);
    assert_eq!([old.ask("put 1 ada 1"), old.ask("put 2 bo -")], ["ok", "ok"]);
    let store = mode.connect(&server.url()).await.into();
    (server, old, store)
}

async fn its_indexes_answer_without_a_scan_and_both_builds_keep_them(mode: Mode) {
    let (server, mut old, store) = start(mode).await;
    server.run(&["CONFIG", "RESETSTAT"]).await;
    let users = store.repository::<User>();
    let team = users.find(User::INDEXES.by_team.eq("red"));
    fails(users.create((3, "ada").into()).await, ErrorKind::Duplicate, &[]);
    users.prepare().await.unwrap();
    assert_eq!(team.clone().count().await.unwrap(), 1);
    assert_eq!(server.info::<String>("cmdstat_scan").await, None);

    users.create((3, "cy").into()).await.unwrap();
    users.put((1, "di").into()).await.unwrap();
    let answers =
        ["put 4 cy 4", "put 4 ada 4", "holder di", "delete 3", "count"].map(|it| old.ask(it));
    assert_eq!(answers, ["Duplicate", "ok", "Some(1)", "true", "2"]);
    assert_eq!(team.count().await.unwrap(), 2);
    assert_eq!((&*old.ask("migrate"), users.migrate().await.unwrap().reindexed), ("0", 0));
}

async fn its_indexes_open_whole_in_scopes_and_partitions(mode: Mode) {
    for site in Site::ALL {
        let (server, mut old, store) = beside_released(mode, site).await;
        for request in ["sell 1 7 30", "sell 2 7 -5", "sell 3 9 12", "sell 4 1 99"] {
            old.run(request);
        }
        let entries = index_entries(&server).await;
        // A scan would mean that the index was built anew, which would hide a misreading.
        server.run(&["CONFIG", "RESETSTAT"]).await;
        let tickets = store.repository::<Ticket>();
        let cheap = tickets.find(Ticket::INDEXES.price.range(..50)).stream();
        let cheap: Vec<_> = cheap.map_ok(|it| it.value).try_collect().await.unwrap();
        let sold = |show, seat, price| Ticket { show, id: 1, seat, price };
        assert_eq!(cheap, [sold(2, 7, -5), sold(3, 9, 12), sold(1, 7, 30)]);
        assert_eq!(server.info::<String>("cmdstat_scan").await, None);
        assert_eq!(tickets.migrate().await.unwrap().reindexed, 0);
        assert!(index_entries(&server).await == entries, "an entry had to be mended");

        fails(tickets.create(Ticket { id: 2, ..sold(1, 7, 0) }).await, ErrorKind::Duplicate, &[]);
        tickets.put(sold(1, 8, 60)).await.unwrap();
        tickets.create(Ticket { id: 2, ..sold(1, 7, 70) }).await.unwrap();
        assert_eq!(tickets.find(Ticket::INDEXES.price.range(..50)).count().await.unwrap(), 2);
    }
}

async fn racing_claims_of_both_builds_give_each_value_one_holder(mode: Mode) {
    let (_server, mut old, store) = start(mode).await;
    let users = store.repository::<User>();
    for round in 10..310 {
        old.send(&format!("put {} name{round} 1", 1000 + round));
        let ours = users.create((round, &*format!("name{round}")).into()).await;
        let ours = ours.map_or_else(|error| format!("{:?}", error.kind()), |_| "ok".into());
        let mut both = [ours, old.answer()];
        both.sort();
        assert_eq!(both, ["Duplicate", "ok"]);
    }
}

async fn a_raised_schema_shares_its_indexes(mode: Mode) {
    let (_server, mut old, store) = start(mode).await;
    let users = store.repository::<Raised>();
    assert_eq!(users.prepare().await.unwrap().indexed, 0);
    users.create((3, "cy").into()).await.unwrap();
    assert_eq!(
        [old.ask("put 4 cy 4"), old.ask("put 4 di 4"), old.ask("count")],
        ["Duplicate", "ok", "3"]
    );
    fails(users.create((5, "di").into()).await, ErrorKind::Duplicate, &[]);
    assert_eq!(users.find(Raised::INDEXES.by_team).page(9).await.unwrap().items.len(), 3);
}

async fn an_index_that_it_lacks_is_built_again_after_its_write(mode: Mode) {
    let (_server, mut old, store) = start(mode).await;
    let named = |name| store.repository().find(Wider::INDEXES.folded.eq(name)).count();
    assert_eq!(named("ADA").await.unwrap(), 1);
    assert_eq!(
        [old.ask("put 3 Ada 3"), old.ask("delete 2"), old.ask("count")],
        ["ok", "true", "2"]
    );
    assert_eq!((named("ADA").await.unwrap(), named("bo").await.unwrap()), (2, 0));
}

async fn it_refuses_an_index_that_lags_until_that_has_caught_up(mode: Mode) {
    let (_server, mut old, store) = start(mode).await;
    store.repository::<Slim>().put((1, "cy").into()).await.unwrap();
    assert_eq!([old.ask("holder cy"), old.ask("put 3 cy 3")], ["Configuration"; 2]);
    for _ in 0..2 {
        store.repository::<User>().prepare().await.unwrap();
    }
    assert_eq!([old.ask("holder cy"), old.ask("put 3 cy 3")], ["Some(1)", "Duplicate"]);
}
