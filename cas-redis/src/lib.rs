//! The Redis store for [`cas_core`]: concurrent updates that are never lost or repeated, on a single
//! server, Sentinel or Cluster.
//!
//! ```no_run
//! use cas_core::Versioned;
//! use cas_redis::RedisStore;
//!
//! #[derive(Versioned, Clone, Debug)]
//! struct Account { id: u64, balance: i64 }
//!
//! # async fn run() -> cas_core::Result<()> {
//! let store = RedisStore::connect("redis://127.0.0.1:6379").await?;
//! let accounts = store.repository::<Account>();
//! accounts.create(Account { id: 7, balance: 100 }).await?;
//! accounts.update_with(&7, |old| Account { balance: old.balance + 1, ..old }).await?;
//! # Ok(()) }
//! ```
//!
//! [`RedisStore::builder`] has every other option.
//!
//! # Features
//!
//! - `tls`: `rediss://` URLs, custom roots and client certificates, through rustls.
//! - `watch`: commits by `WATCH`/`MULTI`/`EXEC`, for servers that deny scripting.

mod backend;
mod builder;
mod client;
mod commit;
mod store;
mod streams;

pub use builder::Builder;
pub use client::credentials::Credentials;
/// The version of redis-rs whose [`Client`](redis::Client) the store takes and gives.
pub use redis;
pub use store::RedisStore;
