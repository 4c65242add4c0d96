//! An inventory service. Any number of instances can share one Redis, and none oversells.
//!
//! It listens on loopback, on `PORT` or else 3000, and keeps its items at `REDIS_URL` under the
//! namespace `inventory`, or else in memory. `api.rs` has the routes.

mod api;
mod problem;

use std::env;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::get;
use cas_core::{MemoryStore, Settings, StoreHandle};
use cas_redis::RedisStore;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<()> {
    // A repository reports to the recorder that was installed before it was made.
    let metrics = metrics()?;
    let store = open_store().await?;
    let app = api::routes(Arc::new(store.repository())).merge(metrics);

    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse()).context("bad PORT")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    let stop = stop_signal()?;
    println!("Listening on http://{}", listener.local_addr()?);

    let stopping = async {
        stop.await;
        println!("Finishing the requests under way.");
    };
    axum::serve(listener, app).with_graceful_shutdown(stopping).await?;
    // A client that hung up may have left a commit in flight.
    store.close().await;
    Ok(())
}

async fn open_store() -> Result<StoreHandle> {
    let settings = Settings::default().namespace("inventory");
    Ok(if let Ok(url) = env::var("REDIS_URL") {
        println!("Running on Redis, in the namespace inventory.");
        RedisStore::builder(&url).settings(settings).connect().await?.into()
    } else {
        println!("Running on MemoryStore. Set REDIS_URL to use Redis.");
        MemoryStore::with_settings(settings)?.into()
    })
}

/// Installs the Prometheus recorder, and gives the route that serves it.
fn metrics() -> Result<Router> {
    let recorder = PrometheusBuilder::new().install_recorder()?;
    let upkeep = recorder.clone();
    // Without this, latency samples pile up for as long as nobody asks for them.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(Router::new().route("/metrics", get(async move || recorder.render())))
}

/// Listens, from this call on, for Ctrl-C and for the `SIGTERM` of a supervisor.
#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Listens, from this call on, for Ctrl-C.
#[cfg(windows)]
fn stop_signal() -> Result<impl Future<Output = Option<()>>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await })
}
