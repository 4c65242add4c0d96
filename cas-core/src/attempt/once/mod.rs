//! Transactions that are applied once for each request key.
//!
//! The result is one more record in the transaction's commit, whose check is that there was none.
//! [`request`] says where that record is kept, and [`sweeper`] how it is removed.
//!
//! Most requests are new, so the closure runs without a look for an earlier result, and the commit
//! finds out. Whatever else stops the closure's own result from standing is followed by that look.

mod request;
mod sweeper;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::transaction::{Running, begin_transaction};
use super::{Attempt, Body, Call, Context, ReadSet};
use crate::engine::Guess;
use crate::entity::codec::{self, Storable};
use crate::model::{Error, ErrorKind, Key, Patch, Result, Version};
use request::{Entry, Request};
pub(crate) use sweeper::Sweeper;

/// After a repeat, this many requests look for a result before they run.
const WARY_REQUESTS: u32 = 64;

/// Whether a store has met repeats lately. One that is taken for new fails the commit that it shares.
#[derive(Default)]
pub(crate) struct Repeats(AtomicU32);

/// The body of a transaction under a request key.
struct Once<'a, C> {
    request: &'a Request<'a>,
    closure: C,
    /// Where the latest attempt was to keep its result.
    target: Option<Key>,
    /// Where the latest attempt that refused would have kept one.
    refused_at: Option<Key>,
    /// Whether the request's home was found to point elsewhere.
    is_pointed: bool,
    /// The target that the home was last made to point at, and the version seen there before that.
    pointed_at: Option<(Key, Option<Version>)>,
}

enum Ending<R, E> {
    Returned(Result<R, E>),
    /// There seems to be an earlier result, at or by way of this key.
    Preceded(Key),
}

/// Runs `closure` as a transaction, unless one has been committed under the request key,
/// whose escaped form is `segment`.
pub(crate) async fn run_once<R, E, F>(
    context: &Context,
    segment: Result<String>,
    closure: impl FnMut(Arc<ReadSet>) -> F + Send,
) -> Result<R, E>
where
    R: Storable + Send,
    E: From<Error> + Send,
    F: Future<Output = Result<R, E>> + Send,
{
    let request = &Request::new(context, segment?);
    context.sweeper.start(context);
    let mut once = Once {
        request,
        closure,
        target: None,
        refused_at: None,
        is_pointed: false,
        pointed_at: None,
    };
    let looks_first = context.repeats.are_likely() || request.seems_used();
    let mut lead = looks_first.then(|| request.home.clone());
    loop {
        if let Some(key) = lead
            && let Some(result) = Box::pin(request.result_at(key)).await?
        {
            return Ok(result);
        }
        let mut call = begin_transaction(context)?;
        (call.ticket.deadline, call.ticket.has_request_key) = (request.deadline, true);
        let ending = call.run(&mut once).await;
        drop(call);
        let refusal = match ending.map(|(ending, _)| ending) {
            Ok(Ending::Returned(Ok(result))) => return Ok(result),
            Ok(Ending::Preceded(key)) => {
                request.time_left()?;
                lead = Some(key);
                continue;
            }
            Ok(Ending::Returned(Err(refusal))) => refusal,
            Err(error) if is_about_the_store(&error) => return Err(error.into()),
            Err(error) => error.into(),
        };
        // Only now is it certain that what the closure saw was committed, and with it any result.
        return Box::pin(request.result_or_fence(once.refused_at)).await?.ok_or(refusal);
    }
}

/// Whether `error` would have met any closure, and is answered by repeating the request.
fn is_about_the_store(error: &Error) -> bool {
    use ErrorKind::{Closed, Overloaded, Timeout, Unavailable};
    error.may_have_written() || matches!(error.kind(), Closed | Overloaded | Timeout | Unavailable)
}

impl<R, E, F, C> Body for Once<'_, C>
where
    R: Storable + Send,
    E: From<Error> + Send,
    F: Future<Output = Result<R, E>> + Send,
    C: FnMut(Arc<ReadSet>) -> F + Send,
{
    type Output = Ending<R, E>;

    async fn attempt(&mut self, call: &mut Call<'_>) -> Result<Attempt<Self::Output>> {
        let Running(read_set) = &Running::begin(call);
        if let Some(key) = self.target.take().filter(|key| self.request.seems_answered(key)) {
            return Ok(Attempt::unproposed(Ending::Preceded(key)));
        }
        let output = read_set.run(call, &mut self.closure).await;
        if output.is_err() {
            self.refused_at = Some(self.request.target(read_set.settle_place()?.as_ref(), false));
        }
        let patch = output.as_ref().ok().map(|it| codec::encode_result(&self.request.home, it));
        if let Some(patch) = patch
            && let Some(key) = self.record(call, read_set, patch?).await?
        {
            return Ok(Attempt::unproposed(Ending::Preceded(key)));
        }
        let offer = read_set.finish(call, output.is_ok())?;
        Ok(Attempt { output: Ending::Returned(output), offer })
    }
}

impl<C> Once<'_, C> {
    /// Adds the result to the attempt's writes, or gives the key that leads to an earlier one.
    async fn record(
        &mut self,
        call: &Call<'_>,
        read_set: &ReadSet,
        result: Patch,
    ) -> Result<Option<Key>> {
        let request = self.request;
        let target = request.target(read_set.settle_place()?.as_ref(), self.is_pointed);
        let found = read_set.read_helper(&target, Guess::Absent).await?;
        match Entry::of(&target, &found)? {
            Entry::Result => return Ok(Some(target)),
            Entry::Pointer(_) => {
                self.is_pointed = true;
                return Ok(Some(target));
            }
            Entry::Nothing => {}
        }
        request.keep_result(read_set, &target, &found, result)?;
        let seen = (target, found.version());
        if seen.0 != request.home && self.pointed_at.as_ref() != Some(&seen) {
            let earlier = self.pointed_at.take().map(|(key, _)| key);
            let pointing = Box::pin(request.point_at(&seen.0, earlier.as_ref()));
            if let Some(key) = read_set.aside(call, earlier.is_some(), pointing).await? {
                return Ok(Some(key));
            }
            self.pointed_at = Some(seen.clone());
        }
        self.target = Some(seen.0);
        Ok(None)
    }
}

impl Repeats {
    fn note(&self) {
        self.0.store(WARY_REQUESTS, Ordering::Relaxed);
    }

    /// Counts a request.
    fn are_likely(&self) -> bool {
        self.0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
            .is_ok()
    }
}
