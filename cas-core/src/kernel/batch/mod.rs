//! Turning jobs into batches, one round trip each.
//!
//! Each kind of request has a [`lane`] of jobs for each shard. A [`task`] cuts a batch from a lane,
//! takes it to the backend and hands out the answers. No timer fills a batch.

mod commits;
mod dispatcher;
mod home;
mod increments;
mod kind;
mod lane;
mod reads;
mod sizes;
mod submit;
mod task;
mod turns;

pub(super) use dispatcher::Dispatcher;
pub(crate) use increments::{IncrementJob, Incremented};
pub(crate) use turns::TurnJob;
