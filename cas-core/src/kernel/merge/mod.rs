//! The merge rules, as a state machine without I/O.
//!
//! A call *views* the latest state of a key, works out a change, and *proposes* it. An accepted
//! proposal becomes the latest state at once, and joins the key's pending *group*. Each key has at
//! most one read or commit in flight and one group pending behind it, so its latest state is the
//! stored record plus both.
//!
//! [`merger`] has the life of a key, [`propose`] builds groups, and [`settle`] takes the backend's
//! answers.

mod group;
mod merger;
#[cfg(test)]
mod model_test;
mod proposal;
mod propose;
mod settle;
mod view;

pub(super) use group::{GroupId, Members};
pub(crate) use group::{Joined, NotJoined};
pub(crate) use merger::Merger;
pub(super) use merger::Ready;
pub(crate) use proposal::{Edit, Footing, Proposal};
pub(crate) use view::{Guess, KeyId, Need, Tick, View};
