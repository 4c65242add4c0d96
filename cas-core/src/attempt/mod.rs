//! The one way to write: make an attempt, commit it, and after a setback go round again.
//!
//! An attempt reads some keys and plans writes to some of them. What differs between an update, a
//! closure that awaits and a transaction is only the [`Body`] that does so.

mod after;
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
mod retry;
mod topic;
mod transaction;
mod trimming;
mod twin;
mod update;

use tokio::time::Instant;

use crate::engine::{Proposal, Run};
use crate::model::Result;
pub(crate) use after::entity_in;
pub(crate) use call::Call;
pub(crate) use context::Context;
pub(crate) use keys::{KeyPage, keys_from};
pub(crate) use once::run_once;
pub(crate) use place::Origin;
pub(crate) use plan::{Plan, Planner};
pub(crate) use read_set::ReadSet;
pub(crate) use topic::Topic;
pub(crate) use transaction::run_transaction;
pub use update::Locking;

/// Makes the attempts of one call.
trait Body: Send {
    type Output: Send;

    fn attempt(
        &mut self,
        call: &mut Call<'_>,
    ) -> impl Future<Output = Result<Attempt<Self::Output>>> + Send;
}

/// One run of a closure.
struct Attempt<T> {
    output: T,
    /// Its read set and write set. There is none if it wrote nothing, on a state known to be real.
    proposal: Option<Proposal>,
    run: Run,
    ended: Instant,
}

impl<T> Attempt<T> {
    /// An attempt that has nothing to commit or to check.
    fn unproposed(output: T) -> Self {
        Self { output, proposal: None, run: Run::default(), ended: Instant::now() }
    }
}

impl Call<'_> {
    /// The retry loop. It gives the output of the attempt that stands, and the drift: the bits by which
    /// a version of the call's key is off, because of fields that the commit did not check.
    async fn run<B: Body>(&mut self, mut body: B) -> Result<(B::Output, u64)> {
        loop {
            // The block keeps the proposal out of this future, which every waiting call holds.
            let (output, commit) = {
                let Attempt { output, proposal, run, ended } = body.attempt(self).await?;
                let Some(proposal) = proposal else { return Ok((output, 0)) };
                (output, self.commit(proposal, run, ended))
            };
            match commit.await? {
                Ok(drift) => return Ok((output, drift)),
                Err(setback) => {
                    drop(output);
                    Box::pin(self.recover(setback)).await?;
                }
            }
        }
    }
}
