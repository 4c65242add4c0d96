//! The examples, each of which checks its own invariant, on every kind of store.
//!
//! They are compiled in as modules, so that a test can never run a stale binary.

#![expect(dead_code, reason = "each example has a `main`")]

#[path = "../../examples/bank_transfer.rs"]
mod bank_transfer;
#[path = "../../examples/flash_sale/main.rs"]
mod flash_sale;
#[path = "../../examples/leaderboard.rs"]
mod leaderboard;
#[path = "../../examples/mirror.rs"]
mod mirror;
#[path = "../../examples/rate_limiter.rs"]
mod rate_limiter;
#[path = "../../examples/unique_email.rs"]
mod unique_email;

use anyhow::{Context, Result};
use cas_examples::Demo;
use cas_tests::{Cluster, Server};

const BYSTANDER: &str = "account:1";

/// Runs `example` in memory, on a server and on a Cluster, and checks that it leaves no trace.
async fn run_everywhere(example: impl AsyncFn(&Demo) -> Result<()>) -> Result<()> {
    let (server, cluster) = tokio::join!(Server::start(), Cluster::start());
    server.run(&["SET", BYSTANDER, "untouched"]).await;

    let places =
        [("memory", None), ("a server", Some(server.url())), ("a Cluster", Some(cluster.url()))];
    for (place, url) in places {
        let demo = Demo::new("test", url).await?;
        example(&demo).await.with_context(|| format!("failed on {place}"))?;
        demo.clean_up().await?;
    }

    assert_eq!(server.query::<Vec<String>>(&["KEYS", "*"]).await, [BYSTANDER]);
    for node in cluster.nodes() {
        assert_eq!(node.query::<Vec<String>>(&["KEYS", "*"]).await, [""; 0]);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_flash_sale_stores_each_order_and_gets_unpaid_units_back() -> Result<()> {
    run_everywhere(async |demo| flash_sale::run(demo, 1_000, 5_000).await).await
}

#[tokio::test(flavor = "multi_thread")]
async fn bank_transfers_keep_the_total_and_pay_a_repeated_request_once() -> Result<()> {
    run_everywhere(bank_transfer::run).await
}

#[tokio::test(flavor = "multi_thread")]
async fn no_email_address_has_two_users() -> Result<()> {
    run_everywhere(unique_email::run).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_leaderboard_agrees_with_a_scan() -> Result<()> {
    run_everywhere(leaderboard::run).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_mirror_ends_equal_to_the_store_although_its_worker_is_killed() -> Result<()> {
    run_everywhere(mirror::run).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rate_limiter_admits_exactly_its_limit_in_a_window_that_ends() -> Result<()> {
    run_everywhere(rate_limiter::run).await
}
