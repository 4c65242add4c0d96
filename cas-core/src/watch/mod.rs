//! Following keys as they change, for `Repo::watch`.
//!
//! The watchers of one key share a *follower*: a [`task`] that reads the key whenever it may have
//! changed, and keeps only the latest reading. Each watcher has a [`Subscription`] to it. A follower has
//! one read under way at a time, so its readings never go back.

mod follower;
mod reading;
mod states;
mod subscription;
mod task;

pub(crate) use reading::{is_no_news, polling_pause};
pub(crate) use states::{is_final, states_of};
