//! The transaction of a request.

use std::sync::Arc;

use futures_util::TryFutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::records::{Content, KeyedRequest};
use super::repeats::Repeats;
use super::sweeper::RequestSweeper;
use crate::entity::codec::{self, Storable};
use crate::kernel::{Attempt, Body, Call, Guess};
use crate::model::{Error, ErrorKind, Key, Patch, Result, Version};
use crate::store::{CallFailure, ReadSet, Running, StoreHandle, Transaction, begin_transaction};

impl StoreHandle {
    /// A [`transaction`](Self::transaction) that is applied once for each `request_key`, however
    /// often and wherever it is repeated. Every repeat gets the first result.
    ///
    /// The result is stored in the same commit, for [24 hours](crate::Settings::request_key_lifetime). So
    /// the call is safe to repeat after any error, [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown)
    /// included, and after it was cancelled. An error from `body` is not remembered. A repeat may run
    /// `body`, but whatever that does or returns is then thrown away.
    ///
    /// ```
    /// # use cas_core::{Error, MemoryStore, Versioned};
    /// # #[derive(Versioned, Clone)]
    /// # struct Account { id: u64, balance: i64 }
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// # let store = MemoryStore::new();
    /// # store.repository().put(Account { id: 7, balance: 0 }).await?;
    /// for _ in 0..2 {
    ///     let balance = store.transaction_once("webhook-81", async |tx| {
    ///         tx.modify(&7, |account: &mut Account| { account.balance += 25; account.balance }).await
    ///     }).await?;
    ///     assert_eq!(balance, 25);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the key is empty or over 1,024 bytes, or
    /// the result cannot be stored. [`Unreadable`](crate::ErrorKind::Unreadable) if the key has a
    /// result that does not read as `R`.
    pub fn transaction_once<R, E, F>(
        &self,
        request_key: impl AsRef<str>,
        body: impl FnOnce(Transaction) -> F + Clone + Send,
    ) -> impl Future<Output = Result<R, E>> + Send
    where
        R: Serialize + DeserializeOwned + Send,
        E: From<Error> + Send,
        F: Future<Output = Result<R, E>> + Send,
    {
        let segment = codec::request_segment(request_key.as_ref());
        let run = move |read_set| {
            CallFailure::of_run(body.clone()(Transaction(Arc::clone(&read_set))), read_set)
        };
        run_once(self, segment, run).map_err(|it| it.counted(self))
    }
}

/// The body of a transaction under a request key.
struct Once<'a, C> {
    request: &'a KeyedRequest<'a>,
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

enum OnceOutcome<R, E> {
    Returned(Result<R, E>),
    /// There seems to be an earlier result, at or by way of this key.
    Preceded(Key),
}

/// Runs `closure` as a transaction, unless one has been committed under the request key,
/// whose escaped form is `segment`.
async fn run_once<R, E, F>(
    store: &StoreHandle,
    segment: Result<String>,
    closure: impl FnMut(Arc<ReadSet>) -> F + Send,
) -> Result<R, E>
where
    R: Storable + Send,
    E: From<Error> + Send,
    F: Future<Output = Result<R, E>> + Send,
{
    let (request, context) = (&KeyedRequest::new(store, segment?), &store.context);
    RequestSweeper::start(context);
    let mut once = Once {
        request,
        closure,
        target: None,
        refused_at: None,
        is_pointed: false,
        pointed_at: None,
    };
    let looks_first = context.state(Repeats::default).are_likely() || request.seems_used();
    let mut lead = looks_first.then(|| request.home.clone());
    loop {
        if let Some(key) = lead
            && let Some(result) = Box::pin(request.result_at(key)).await?
        {
            return Ok(result);
        }
        let mut call = begin_transaction(store)?;
        call.info.deadline = request.deadline;
        let ending = call.run(&mut once).await;
        drop(call);
        let refusal = match ending.map(|(ending, _)| ending) {
            Ok(OnceOutcome::Returned(Ok(result))) => return Ok(result),
            Ok(OnceOutcome::Preceded(key)) => {
                request.time_left()?;
                lead = Some(key);
                continue;
            }
            Ok(OnceOutcome::Returned(Err(refusal))) => refusal,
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
    type Output = OnceOutcome<R, E>;

    async fn attempt(&mut self, call: &mut Call<'_>) -> Result<Attempt<Self::Output>> {
        let mut read_set = ReadSet::new(self.request.store, call);
        read_set.may_be_discarded = true;
        let running @ Running(read_set) = &Running(Arc::new(read_set));
        if let Some(key) = self.target.take().filter(|key| self.request.seems_answered(key)) {
            return Ok(Attempt::unproposed(OnceOutcome::Preceded(key)));
        }
        let output = running.run(call, &mut self.closure).await;
        if output.is_err() {
            self.refused_at = Some(self.request.target(read_set.settle_place()?.as_ref(), false));
        }
        let patch = output.as_ref().ok().map(|it| codec::encode_result(&self.request.home, it));
        if let Some(patch) = patch
            && let Some(key) = self.record(call, read_set, patch?).await?
        {
            return Ok(Attempt::unproposed(OnceOutcome::Preceded(key)));
        }
        let offer = read_set.finish(call, output.is_ok())?;
        Ok(Attempt { output: OnceOutcome::Returned(output), offer })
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
        match Content::of(&target, &found)? {
            Content::Result => return Ok(Some(target)),
            Content::Pointer(_) => {
                self.is_pointed = true;
                return Ok(Some(target));
            }
            Content::Nothing => {}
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
