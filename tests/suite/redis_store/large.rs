//! Large records, which the client compares on the script's behalf.

use cas_core::{Repo, Versioned};
use cas_tests::{Fault, Request, Server, Then};

use super::rig::*;

const SIZE: usize = 300_000;

#[derive(Versioned, Clone, Debug)]
struct Page {
    id: u64,
    body: String,
    /// The first letter of `body`, as the last update saw it.
    seen: String,
    edits: u32,
}

async fn create_page(pages: &Repo<Page>) {
    pages
        .create(Page { id: 1, body: "a".repeat(SIZE), seen: String::new(), edits: 0 })
        .await
        .unwrap();
}

async fn edit(pages: &Repo<Page>) -> (String, u32) {
    let look = |page: &mut Page| (page.seen, page.edits) = (page.body[..1].into(), page.edits + 1);
    let Page { seen, edits, .. } = pages.modify(&1, look).await.unwrap().0.value;
    (seen, edits)
}

async fn rewrite_body(server: &Server, letter: &str) {
    server.run(&["HSET", "page:1", "body", &letter.repeat(SIZE)]).await;
}

fn commits_the_page(request: &Request) -> bool {
    request.is_commit() && request.contains("page:1")
}

#[tokio::test]
async fn a_large_field_that_has_not_changed_is_not_sent() {
    let Rig { proxy, store, .. } = &Rig::start(Mode::Script).await;
    create_page(&store.repository()).await;
    let trap =
        proxy.once(|request| request.contains("aaaaaaaaaaaaaaaaaaaa"), Fault::DropReply(Then::Cut));
    assert_eq!((edit(&store.repository()).await, trap.times_fired()), (("a".into(), 1), 0));
}

#[tokio::test]
async fn an_edit_of_the_same_length_is_seen_before_and_after_the_comparison() {
    let Rig { server, proxy, store, .. } = &Rig::start(Mode::Script).await;
    let pages = store.repository();
    create_page(&pages).await;
    rewrite_body(server, "b").await;
    assert_eq!(edit(&pages).await, ("b".into(), 1));

    let trap = proxy.once(commits_the_page, Fault::StallRequest);
    let (edited, ()) = tokio::join!(edit(&pages), async {
        trap.fired().await;
        rewrite_body(server, "c").await;
        trap.release();
    });
    assert_eq!(edited, ("c".into(), 2));
}

#[tokio::test]
async fn a_lost_reply_or_request_is_settled_by_the_receipt() {
    let Rig { proxy, store, rival, .. } = &Rig::start(Mode::Script).await;
    create_page(&store.repository()).await;
    for (edits, fault) in (1..).zip([Fault::DropReply(Then::Cut), Fault::Hold(Then::Cut)]) {
        let trap = proxy.once(commits_the_page, fault);
        assert_eq!((edit(&store.repository()).await.1, trap.times_fired()), (edits, 1));
    }
    assert_eq!(edit(&rival.repository()).await.1, 3);
}

#[tokio::test]
async fn the_script_compares_for_a_user_who_has_no_transactions() {
    let server = Server::start().await;
    for command in ["watch", "multi", "exec"] {
        server.run(&["FLUSHALL"]).await;
        let url = add_user(&server, "app", &format!("~* +@all -{command}")).await;
        let pages = Mode::Script.connect(&url).await.repository();
        create_page(&pages).await;
        assert_eq!(edit(&pages).await, ("a".into(), 1), "without {command}");
        rewrite_body(&server, "b").await;
        assert_eq!(edit(&pages).await, ("b".into(), 2), "without {command}");
    }
}

#[tokio::test]
async fn the_documented_rule_for_large_entities_is_enough() {
    let server = Server::start().await;
    let rule = super::acl::documented(&["Every store", "Script commits", "Large entities"]);
    let builder = Mode::Script.builder(&add_user(&server, "app", &rule).await);
    let pages = builder.settings(patient().namespace("shop")).connect().await.unwrap().repository();
    create_page(&pages).await;
    edit(&pages).await;
    super::acl::assert_nothing_denied(&server).await;
    assert!(server.info::<String>("cmdstat_watch").await.is_some());
}
