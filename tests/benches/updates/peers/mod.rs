//! The usual ways to update an entity safely with redis-rs, written by hand and tuned.
//!
//! None of them survives a lost reply or a failover, so they do less work than a library must.

mod blob;
mod group;
mod ifeq;
mod link;
mod lock;
mod lua;
mod plain;
mod queue;
mod recipe;
mod watch;

pub(crate) use self::group::Group;
pub(crate) use self::ifeq::IfEq;
pub(crate) use self::lock::Lock;
pub(crate) use self::lua::Lua;
pub(crate) use self::plain::Plain;
pub(crate) use self::recipe::Recipe;
pub(crate) use self::watch::Watch;

pub(crate) fn key(id: u64) -> String {
    format!("account:{id}")
}

/// A sorted set of [`entry`]s.
const INDEX: &str = "accounts-by-balance";

/// Sorts by a balance that is not negative, and then by the key.
fn entry(balance: i64, key: &str) -> Vec<u8> {
    [&balance.to_be_bytes(), key.as_bytes()].concat()
}
