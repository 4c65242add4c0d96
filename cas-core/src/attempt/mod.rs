//! The one way to write: make an attempt, commit it, and after a setback go round again.
//!
//! An attempt reads some keys and plans writes to some of them. What differs between an update, a
//! closure that awaits and a transaction is only the [`Body`] that does so.

mod after;
mod ahead;
mod call;
mod caller;
mod catalog;
mod claim;
mod commit;
mod context;
mod deadlock;
mod effects;
mod increment;
pub(crate) mod index;
mod keys;
mod limits;
mod nesting;
mod once;
mod place;
mod plan;
mod query;
mod read_set;
mod recover;
mod report;
mod retention;
mod retry;
mod topic;
mod transaction;
mod trimming;
mod twin;
mod update;

use crate::model::Result;
pub(crate) use after::entity_in;
pub(crate) use call::Call;
use commit::Offer;
pub(crate) use context::Context;
pub(crate) use keys::{KeyPage, keys_from};
pub(crate) use once::run_once;
pub(crate) use place::Origin;
pub(crate) use plan::{Plan, Planner};
pub(crate) use read_set::ReadSet;
pub(crate) use report::Timer;
pub(crate) use retention::Retention;
pub(crate) use topic::Topic;
pub(crate) use transaction::{run_timed_transaction, run_transaction};
pub use update::Locking;

/// Makes the attempts of one call.
trait Body: Send {
    type Output: Send;

    /// Runs the closure, and [proposes](Call::propose) what it read and wrote.
    fn attempt(
        &mut self,
        call: &mut Call<'_>,
    ) -> impl Future<Output = Result<Attempt<Self::Output>>> + Send;
}

/// One run of a closure.
struct Attempt<T> {
    output: T,
    /// There is none if it wrote nothing, on a state known to be real.
    offer: Option<Offer>,
}

impl<T> Attempt<T> {
    /// An attempt that has nothing to commit or to check.
    fn unproposed(output: T) -> Self {
        Self { output, offer: None }
    }
}

impl Call<'_> {
    /// The retry loop. It gives the output of the attempt that stands, and the drift: the bits by which
    /// a version of the call's key is off, because of fields that the commit did not check.
    #[inline]
    async fn run<B: Body>(&mut self, body: &mut B) -> Result<(B::Output, u64)> {
        loop {
            let mut attempt = body.attempt(self).await.map_err(|it| self.failing(it))?;
            let Some(offer) = &mut attempt.offer else { return Ok((attempt.output, 0)) };
            match self.verdict(offer).await.map_err(|it| self.failing(it))? {
                Ok(drift) => return Ok((attempt.output, drift)),
                Err(setback) => {
                    drop(attempt);
                    Box::pin(self.recover(setback)).await.map_err(|it| self.failing(it))?;
                }
            }
        }
    }
}
