//! Attempts on any number of entities.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::nesting::Holding;
use super::{Attempt, Body, Call, Context, ReadSet, Timer};
use crate::model::{Error, ErrorKind, Result};

/// The body of a transaction.
struct Transact<F> {
    closure: F,
    /// One for each message that the latest attempt acknowledges.
    inquiries: Vec<Inquiry>,
}

/// Finds out what became of a message that a commit could not acknowledge. It gives an error if that
/// is anything but an earlier acknowledgement.
pub(crate) type Inquiry = BoxFuture<'static, Option<Error>>;

/// Runs `closure` until what it read is still current at its commit. This is for the library's own
/// records, so it is not timed.
pub(crate) async fn run_transaction<R, E, F>(
    context: &Context,
    closure: impl FnMut(Arc<ReadSet>) -> F + Send,
) -> Result<R, E>
where
    R: Send,
    E: From<Error> + Send,
    F: Future<Output = Result<R, E>> + Send,
{
    let mut body = Transact { closure, inquiries: Vec::new() };
    begin(context, "request", Timer::None)?.run(&mut body).await?.0
}

/// Runs a transaction of the API, which is timed and may acknowledge messages.
pub(crate) async fn run_timed_transaction<R, E, F>(
    context: &Context,
    closure: impl FnMut(Arc<ReadSet>) -> F + Send,
) -> Result<R, E>
where
    R: Send,
    E: From<Error> + Send,
    F: Future<Output = Result<R, E>> + Send,
{
    let mut body = Transact { closure, inquiries: Vec::new() };
    let ending = begin_transaction(context)?.run(&mut body).await;
    if ending.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyAcknowledged) {
        for inquiry in body.inquiries {
            if let Some(error) = inquiry.await {
                return Err(error.into());
            }
        }
    }
    ending?.0
}

/// Begins a transaction of the API.
pub(super) fn begin_transaction(context: &Context) -> Result<Call<'_>> {
    begin(context, "transaction", Timer::Write)
}

fn begin<'a>(context: &'a Context, operation: &'static str, timer: Timer) -> Result<Call<'a>> {
    let mut call = Call::begin(context, context.catalog.transactions(), operation, "".into())?;
    (call.ticket.awaits, call.ticket.is_transaction, call.timer) = (true, true, timer);
    Ok(call)
}

/// Ends an attempt that is cancelled or panics, whose closure may have leaked its read set.
pub(super) struct Running(pub Arc<ReadSet>);

impl Running {
    pub fn begin(call: &Call<'_>) -> Self {
        Self(Arc::new(ReadSet::new(call)))
    }
}

impl ReadSet {
    /// Runs `closure` on this read set. A duplicate within it is like the closure's own refusal: it is
    /// given only if what was read is still current.
    pub(super) async fn run<R, E: From<Error>, F: Future<Output = Result<R, E>>>(
        self: &Arc<Self>,
        call: &Call<'_>,
        closure: &mut impl FnMut(Arc<Self>) -> F,
    ) -> F::Output {
        let run = async { closure(Arc::clone(self)).await };
        let output = call.enclose(Holding::Transaction(Arc::clone(self)), run).await?;
        self.refuse_shared_claims()?;
        Ok(output)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

impl<R, E, F, C> Body for Transact<C>
where
    R: Send,
    E: From<Error> + Send,
    F: Future<Output = Result<R, E>> + Send,
    C: FnMut(Arc<ReadSet>) -> F + Send,
{
    type Output = Result<R, E>;

    async fn attempt(&mut self, call: &mut Call<'_>) -> Result<Attempt<Self::Output>> {
        let Running(read_set) = &Running::begin(call);
        let output = read_set.run(call, &mut self.closure).await;
        self.inquiries = read_set.take_inquiries();
        let offer = read_set.finish(call, output.is_ok())?;
        Ok(Attempt { output, offer })
    }
}
