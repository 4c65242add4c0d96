//! A Redis client: connections, which server holds which key, and what the servers' errors mean.

pub(crate) mod clock;
mod connection;
pub(crate) mod credentials;
pub(crate) mod entries;
pub(crate) mod errors;
pub(crate) mod listener;
pub(crate) mod lookup;
pub(crate) mod read;
pub(crate) mod resp;
pub(crate) mod scan;
pub(crate) mod slot;
pub(crate) mod topology;
pub(crate) mod tracking;
