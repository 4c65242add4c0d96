//! Real servers for tests and benchmarks, and ways to make them fail.
//!
//! - [`Server`] is one `redis-server`, whichever comes first on `PATH`.
//! - [`Cluster`] and [`Sentinels`] are groups of servers that reshard and fail over on request.
//! - [`Proxy`] sits in front of a server and loses, delays or repeats chosen requests. A
//!   [`Network`] puts one in front of each server of a group.
//! - [`Gateway`] puts several servers behind one address, as hosted services and sharding proxies do.
//!
//! Everything listens on loopback and is gone once dropped, or once the test process dies. A
//! method that cannot do its job panics with the reason, which fails the test that called it.

mod cluster;
mod port;
mod proxy;
mod sentinels;
mod server;
mod wait;

pub use cluster::{Cluster, Migration};
pub use proxy::{
    Answer, Command, Fault, Gateway, Held, Network, Proxy, Request, Routing, Then, Trap,
};
pub use sentinels::Sentinels;
pub use server::{Certificates, Server, Setup, is_kvrocks};
pub use wait::eventually;
