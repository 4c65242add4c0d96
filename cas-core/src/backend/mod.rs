//! What a backend implements. **This module is unstable**: any release may change it.
//!
//! A [`Backend`] reads, and takes three kinds of request. It knows no entity type and no feature, and
//! runs no closure: merging, batching, retries and deadlines happen in the kernel.
//!
//! | Request | Outcome | In Rust, for a backend that can hold its keys still |
//! |---|---|---|
//! | [`Commit`] | [`CommitOutcome`] | [`Commit::judge`], [`Step::apply_to`] |
//! | [`IncrementRequest`] | [`IncrementOutcome`] | decline it |
//! | [`TurnRequest`] | [`TurnOutcome`] | [`TurnRequest::judge`] |

mod check;
mod commit;
mod increment;
mod interface;
mod judge;
mod lookup;
pub(crate) mod memory;
mod partitioning;
mod sending;
mod step;
mod streams;
mod tracking;
mod turn;
mod write;

pub use crate::model::{
    Addition, Entry, EntryFields, EntryId, KeyPrefix, Namespace, Scope, Ttl, slot, unix_millis,
};
pub use check::{Check, Failure, Guard, Predicate, Span};
pub use commit::{Commit, CommitOutcome};
pub use increment::{IncrementOutcome, IncrementRequest};
pub use interface::{Backend, ScanPage};
pub use lookup::{Found, Lookup, Sought};
pub use partitioning::Partitioning;
pub use sending::{Sending, outage_pause};
pub use step::{Action, Expected, Step, Update};
pub use streams::{
    Feed, Mark, Owner, Pending, PendingFilter, READ_BYTES, Reassignment, Streams, Survey, Trim,
    Trimmed,
};
pub use tracking::{TrackedKeys, Tracking};
pub use turn::{Claim, Line, Refusal, Turn, TurnAction, TurnId, TurnOutcome, TurnRequest};
pub use write::{BELL_LIFETIME, Operation, Score, Write};
