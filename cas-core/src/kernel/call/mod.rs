//! One call, from its admission to its end: make an attempt, commit it, and after a setback go round again.
//!
//! Start at [`run`]. An attempt gets its views through a [`Caller`], which waits in queues and
//! [claims](claim) turns. Its proposal goes through [`commit`], and [`retry`] says what follows a setback.
//!
//! | Type | Is | Lives for |
//! |---|---|---|
//! | [`Client`] | the kernel, with the retry policy and the replicas of one handle | many calls |
//! | [`Call`] | what one call has pinned, and how it has fared | one call |
//! | [`CallInfo`] | its id and its deadline, which a transaction's closure shares | one call |
//! | [`Caller`] | a client and that information, borrowed in order to wait for something | one wait |

mod ahead;
mod caller;
mod claim;
mod client;
mod commit;
mod deadlock;
mod info;
mod line;
mod nesting;
mod query;
mod recover;
mod report;
mod retry;
mod run;
mod single;
mod state;
mod topic;
mod wait;

pub(crate) use caller::Caller;
pub(crate) use client::Client;
pub(crate) use commit::Offer;
pub(crate) use info::{CallInfo, Holder, Holding};
pub(crate) use retry::Standing;
pub(crate) use run::{Attempt, Body};
pub(crate) use state::{Call, Pinned};
pub(crate) use topic::{Timer, Topic};
