//! Questions to the backend that write nothing, and so can be asked until they are answered.

use tokio::time::timeout_at;

use super::caller::Outage;
use super::{Call, Caller};
use crate::model::{Key, Record, Result};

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
    pub async fn read(self, topic: usize) -> Result<Record> {
        let kernel = &self.client.kernel;
        let read = || {
            let record = kernel.while_open(|state| kernel.read(state, self.key.clone(), topic));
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
    pub async fn read_all(&self, keys: &[Key]) -> Result<Vec<Record>> {
        let (kernel, topic) = (&self.client.kernel, self.topic.index);
        let read = || async {
            let ask = |state: &mut _| {
                keys.iter().map(|it| kernel.read(state, it.clone(), topic)).collect()
            };
            let answers: Vec<_> = kernel.while_open(ask)?;
            let mut records = Vec::with_capacity(keys.len());
            for answer in answers {
                records.push(answer.await.unwrap_or_else(|_| Err(self.timed_out()))?);
            }
            Ok(records)
        };
        self.query(read).await
    }
}
