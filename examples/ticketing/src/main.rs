//! A ticket shop for several tenants. Any number of instances can share one Redis or a Cluster, and
//! any of them may die at any moment: no seat is sold twice, and no money or mail is lost.
//!
//! Follow a ticket from [`customers`] through [`shows`], [`orders`] and [`wallets`] to [`mail`].

mod audit;
mod config;
mod customers;
mod erasure;
mod etag;
mod mail;
mod metrics;
mod office;
mod orders;
mod problem;
mod rate_limit;
mod sessions;
mod shows;
mod signal;
mod wallets;
mod workers;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use cas_core::{MemoryStore, Settings, StoreHandle};
use cas_redis::RedisStore;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::config::Config;
use crate::office::Office;

#[tokio::main]
async fn main() -> Result<()> {
    let config = Arc::new(Config::from_env()?);
    // A store reports to the recorder that was installed before it was made.
    let mut app = metrics::install()?;
    let store = open_store(&config).await?;
    let stopping = signal::stopping()?;

    let mut workers = JoinSet::new();
    for tenant in &config.tenants {
        let office = Office::new(store.scoped(tenant)?, Arc::clone(&config), stopping.clone());
        // A service whose workers cannot work must not go on selling.
        let stop_on_exit = stopping.clone().drop_guard();
        let working = workers::run(office.clone());
        workers.spawn(async move { (working.await, stop_on_exit).0 });
        app = app.nest(&format!("/{tenant}"), routes().with_state(office));
    }

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, config.port)).await?;
    println!("Listening on http://{}", listener.local_addr()?);
    axum::serve(listener, app).with_graceful_shutdown(stopping.cancelled_owned()).await?;

    let endings = workers.join_all().await;
    // A client that hung up may have left a commit in flight.
    store.close().await;
    Ok(endings.into_iter().collect::<Result<_, _>>()?)
}

fn routes() -> Router<Office> {
    customers::routes()
        .merge(shows::routes())
        .merge(orders::routes())
        .merge(wallets::routes())
        .merge(erasure::routes())
}

async fn open_store(config: &Config) -> Result<StoreHandle> {
    // Partitions spread a Cluster's load. Their rules hold on every store, so a test in memory
    // notices a transaction that a Cluster would refuse.
    let settings = Settings::default().namespace("ticketing").partitions(8);
    Ok(if let Some(url) = &config.redis_url {
        println!("Running on Redis, in the namespace ticketing.");
        RedisStore::builder(url).settings(settings).connect().await?.into()
    } else {
        println!("Running on MemoryStore. Set REDIS_URL to use Redis.");
        MemoryStore::with_settings(settings)?.into()
    })
}
