//! The retry loop.
//!
//! An attempt reads some keys and plans writes to some of them. What differs between an update, a
//! closure that awaits and a transaction is only the [`Body`] that does so.

use super::{Call, Offer};
use crate::model::Result;

/// Makes the attempts of one call.
pub(crate) trait Body: Send {
    type Output: Send;

    /// Runs the closure, and [proposes](Call::propose) what it read and wrote.
    fn attempt(
        &mut self,
        call: &mut Call<'_>,
    ) -> impl Future<Output = Result<Attempt<Self::Output>>> + Send;
}

/// One run of a closure.
pub(crate) struct Attempt<T> {
    pub output: T,
    /// There is none if it wrote nothing, on a state known to be real.
    pub offer: Option<Offer>,
}

impl<T> Attempt<T> {
    /// An attempt that has nothing to commit or to check.
    pub fn unproposed(output: T) -> Self {
        Self { output, offer: None }
    }
}

impl Call<'_> {
    /// The retry loop. It gives the output of the attempt that stands, and the drift: the bits by which
    /// a version of the call's key is off, because of fields that the commit did not check.
    #[inline]
    pub async fn run<B: Body>(&mut self, body: &mut B) -> Result<(B::Output, u64)> {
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
