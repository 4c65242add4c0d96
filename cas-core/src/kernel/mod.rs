//! Reads, queues, merges, batches, commits once and retries.
//!
//! The kernel speaks of keys, records, checks and writes. It knows no entity type and no feature, and
//! holds no user's value: all that passes from one caller to the next is a record.
//!
//! | Module | Decides | Bears on |
//! |---|---|---|
//! | [`call`] | what one call does next, from its first attempt to its deadline | all of it |
//! | [`merge`] | which proposals share a commit, and what its outcome means for them | safety |
//! | [`queue`] | which call goes next on a key, in this store and among stores | progress |
//! | [`batch`] | which requests share a round trip | speed |
//! | [`recent`] | which reads can be skipped | speed |
//!
//! Layers add their checks and writes through [`extras`].

mod background;
mod batch;
mod call;
mod extras;
mod merge;
mod queue;
mod recent;
mod signal;
mod state;

pub(crate) use background::Background;
pub(crate) use batch::{IncrementJob, Incremented, TurnJob};
pub(crate) use call::{
    Attempt, Body, Call, CallInfo, Caller, Client, Holder, Holding, Offer, Standing, Timer, Topic,
};
pub(crate) use extras::{Derived, Extras, FailedCheck, Remedies, Remedy, SharedCheck};
pub(crate) use merge::{
    Edit, Footing, Guess, Joined, KeyId, Need, NotJoined, Proposal, Tick, View,
};
pub(crate) use queue::{Grant, Keys, Lock, Manner, Obstacle, Run, Waiter};
pub(crate) use signal::{Setback, Signal};
pub(crate) use state::{Kernel, State};
