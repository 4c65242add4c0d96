//! Work on indexes that is no part of any caller's commit.
//!
//! All of it comes down to [`mend`]: a commit that compares an entity's record, and gives it the entries
//! that follow from that. The other files decide which entities need it.
//!
//! | File | Mends |
//! |---|---|
//! | [`build`] | every entity, for a new index |
//! | [`catch_up`] | those that other builds have marked |
//! | [`sweep`] | those that have expired or were evicted |
//! | [`audit`] | those whose entries no record accounts for |
//! | [`retire`] | those that have entries in an index which nobody uses any more |
//! | [`purge`] | those of a scope that has been erased |

mod audit;
mod build;
mod catch_up;
mod edit;
mod mend;
mod progress;
mod purge;
mod retire;
mod schedule;
mod suspect;
mod sweep;

pub(crate) use purge::{Survivors, purge_site};
pub(super) use schedule::SweepSchedule;
pub(super) use suspect::{Purpose, Suspect};
