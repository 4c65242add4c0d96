//! What the index layer adds to a commit.
//!
//! [`planning`] decides what a write means for the indexes. That becomes checks and writes only when the
//! kernel sends the commit, in [`reindex`], since it may first merge the changes of many calls into one.
//! A check that fails has its [`remedy`], which is often to [`learn`] the status anew.

mod learn;
mod planning;
mod reindex;
mod remedy;

pub(crate) use planning::IndexLayer;
pub(super) use reindex::{Move, Reindex};
