//! Attempts on any number of entities.

use std::sync::Arc;

use super::{ReadSet, StoreHandle};
use crate::kernel::{Attempt, Body, Call, Holding, Timer};
use crate::model::{Error, Result};

/// The body of a transaction.
struct Transact<'a, C> {
    store: &'a StoreHandle,
    closure: C,
}

/// Runs a transaction of the API, until what `closure` read is still current at its commit.
pub(super) async fn run_timed_transaction<R, E, F>(
    store: &StoreHandle,
    closure: impl FnMut(Arc<ReadSet>) -> F + Send,
) -> Result<R, E>
where
    R: Send,
    E: From<Error> + Send,
    F: Future<Output = Result<R, E>> + Send,
{
    begin_transaction(store)?.run(&mut Transact { store, closure }).await?.0
}

/// The same for the library's own records, which is not timed.
pub(crate) async fn run_upkeep_transaction<R: Send, F: Future<Output = Result<R>> + Send>(
    store: &StoreHandle,
    closure: impl FnMut(Arc<ReadSet>) -> F + Send,
) -> Result<R> {
    begin(store, "upkeep", Timer::None)?.run(&mut Transact { store, closure }).await?.0
}

/// Begins a transaction of the API.
pub(crate) fn begin_transaction(store: &StoreHandle) -> Result<Call<'_>> {
    begin(store, "transaction", Timer::Write)
}

fn begin<'a>(store: &'a StoreHandle, operation: &'static str, timer: Timer) -> Result<Call<'a>> {
    let mut call = Call::begin(&store.context, store.catalog.transactions(), operation, "".into())?;
    (call.info.awaits, call.info.is_transaction, call.timer) = (true, true, timer);
    Ok(call)
}

/// Ends an attempt that is cancelled or panics, whose closure may have leaked its read set.
pub(crate) struct Running(pub Arc<ReadSet>);

impl Running {
    /// Runs `closure` on the read set. If a layer refuses what it has written, that is like the
    /// closure's own refusal: it is given only if what was read is still current.
    pub async fn run<R, E: From<Error>, F: Future<Output = Result<R, E>>>(
        &self,
        call: &Call<'_>,
        closure: &mut impl FnMut(Arc<ReadSet>) -> F,
    ) -> F::Output {
        let run = async { closure(Arc::clone(&self.0)).await };
        let output = call.enclose(Holding::Transaction(self.0.clone()), run).await?;
        self.0.verify()?;
        Ok(output)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

impl<R, E, F, C> Body for Transact<'_, C>
where
    R: Send,
    E: From<Error> + Send,
    F: Future<Output = Result<R, E>> + Send,
    C: FnMut(Arc<ReadSet>) -> F + Send,
{
    type Output = Result<R, E>;

    async fn attempt(&mut self, call: &mut Call<'_>) -> Result<Attempt<Self::Output>> {
        let running = Running(Arc::new(ReadSet::new(self.store, call)));
        let output = running.run(call, &mut self.closure).await;
        let offer = running.0.finish(call, output.is_ok())?;
        Ok(Attempt { output, offer })
    }
}
