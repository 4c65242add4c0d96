//! Questions to the backend that write nothing, and so can be asked until they are answered.

use tokio::time::{Instant, sleep_until, timeout_at};

use super::Call;
use super::caller::Caller;
use crate::backend::outage_pause;
use crate::entity::Versioned;
use crate::model::{Error, ErrorKind, Key, Record, Result};

/// A run of failures to reach the backend.
#[derive(Default)]
pub(super) struct Outage {
    failures: u32,
    cause: Option<Error>,
}

impl Outage {
    /// Pauses before another try, or returns `error` if there will be none.
    pub async fn ride_out(&mut self, error: Error, caller: Caller<'_>) -> Result<()> {
        if error.kind() != ErrorKind::Unavailable {
            return Err(error);
        }
        let resume = Instant::now() + outage_pause(self.failures, fastrand::f32());
        sleep_until(resume.min(caller.deadline)).await;
        if resume >= caller.deadline {
            return Err(error);
        }
        (self.failures, self.cause) = (self.failures + 1, Some(error));
        Ok(())
    }

    /// The error to give if the deadline passes.
    pub fn timed_out(&self, caller: Caller<'_>) -> Error {
        self.cause.clone().unwrap_or_else(|| caller.timed_out())
    }
}

impl Caller<'_> {
    async fn query<T, F: Future<Output = Result<T>>>(
        self,
        mut ask: impl FnMut() -> F,
    ) -> Result<T> {
        let mut outage = Outage::default();
        loop {
            match timeout_at(self.deadline, ask()).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => Box::pin(outage.ride_out(error, self)).await?,
                Err(_) => return Err(outage.timed_out(self)),
            }
        }
    }

    /// The stored record under the caller's key.
    pub(super) async fn read(self, topic: usize) -> Result<Record> {
        let engine = &self.context.engine;
        let read = || {
            let record = engine.while_open(|state| engine.read(state, self.key.clone(), topic));
            async { record?.await.unwrap_or_else(|_| Err(self.timed_out())) }
        };
        self.query(read).await
    }
}

impl Call<'_> {
    /// Asks the backend until it answers or the deadline passes.
    pub async fn query<T, F: Future<Output = Result<T>>>(
        &self,
        ask: impl FnMut() -> F,
    ) -> Result<T> {
        self.caller().query(ask).await.inspect_err(|error| self.show_failure(error.kind()))
    }

    /// The stored record under each key.
    pub(super) async fn read_all(&self, keys: &[Key]) -> Result<Vec<Record>> {
        let (engine, topic) = (&self.context.engine, self.topic.index);
        let read = || async {
            let ask = |state: &mut _| {
                keys.iter().map(|it| engine.read(state, it.clone(), topic)).collect()
            };
            let answers: Vec<_> = engine.while_open(ask)?;
            let mut records = Vec::with_capacity(keys.len());
            for answer in answers {
                records.push(answer.await.unwrap_or_else(|_| Err(self.timed_out()))?);
            }
            Ok(records)
        };
        self.query(read).await
    }

    /// The stored record under the call's key, which is that of a `T`.
    pub async fn read_entity<T: Versioned>(&self) -> Result<Record> {
        let record = self.caller().read(self.topic.index).await?;
        self.caller().refuse_twin::<T>(&record).await?;
        if self.topic.has_versioned_writes() {
            let replicas = self.context.replicas;
            self.context
                .engine
                .with(|state| state.keys.merger.remember(&self.key, replicas, &record));
        }
        Ok(record)
    }
}
