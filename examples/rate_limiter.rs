//! A fixed-window rate limiter that takes one round trip for each request.
//!
//! The first request creates the counter and its time to live in one commit. So, unlike with `INCR`
//! and then `EXPIRE`, no crash can leave a counter that never expires.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cas_core::{ErrorKind, Expiry, Repo, Versioned};
use cas_examples::Demo;
use futures_util::future::try_join_all;

const LIMIT: u32 = 100;
const BURST: usize = 250;

#[derive(Versioned, Clone)]
#[versioned(ttl = "1h")]
struct Window {
    #[versioned(id)]
    client: String,
    requests: u32,
}

/// Counts a request, unless the client has used up this window.
async fn admit(windows: &Repo<Window>, client: &str) -> cas_core::Result<bool> {
    let empty = Window { client: client.into(), requests: 0 };
    let count = Window::FIELDS.requests.plus(1).at_most(LIMIT).or_create(empty);
    match windows.increment(client, count).await {
        Err(error) if error.kind() == ErrorKind::OutOfBounds => Ok(false),
        counted => counted.map(|_| true),
    }
}

/// Sends too many requests at once, spread over the gateways, to a client's new window.
async fn burst(gateways: &[Repo<Window>], client: &str) -> Result<()> {
    let requests = gateways.iter().cycle().take(BURST).map(|windows| admit(windows, client));
    let admitted = try_join_all(requests).await?.into_iter().filter(|admitted| *admitted).count();
    let window = gateways[0].inspect(client).await?.context("the window was not stored")?;
    let left = window.time_to_live.context("the window would never end")?;
    println!("{client}: {admitted} of {BURST} admitted; the window ends in {left:.0?}.");
    ensure!(admitted == LIMIT as usize, "the limit is {LIMIT}");
    Ok(())
}

pub(crate) async fn run(demo: &Demo) -> Result<()> {
    let gateways: Vec<_> = demo.stores(4).await?.iter().map(|store| store.repository()).collect();
    try_join_all(["ada", "grace", "edsger"].map(|client| burst(&gateways, client))).await?;

    println!("Ending ada's window early.");
    let moment = Duration::from_millis(1);
    gateways[0].set_expiry("ada", Expiry::After(moment)).await?;
    while gateways[0].get("ada").await?.is_some() {
        tokio::time::sleep(moment).await;
    }
    burst(&gateways, "ada").await
}

#[tokio::main]
async fn main() -> Result<()> {
    cas_examples::run("rate_limiter", run).await
}
