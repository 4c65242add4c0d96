//! What a call tells of itself: its span, its duration and its failure.
//!
//! One use of the API may be several calls, and the library makes some for itself. So a call is timed,
//! and its failure counted, only where the API says so.

use tokio::time::Instant;

use super::{Call, Client, Timer, Topic};
use crate::model::{Error, ErrorKind, Result};

impl Call<'_> {
    #[inline]
    pub fn time_as(&mut self, timer: Timer) {
        self.timer = timer;
    }

    /// Takes `result` for what the API gives its caller.
    #[inline]
    pub fn ends_in<T>(&mut self, result: Result<T>) -> Result<T> {
        self.failure = result.as_ref().err().map(|error| error.kind());
        self.client.counting(self.topic, result)
    }

    /// Has the span show `error`, unless the API makes something else of it.
    #[cold]
    pub(super) fn failing(&mut self, error: Error) -> Error {
        self.failure = Some(error.kind());
        error
    }

    pub(super) fn show_failure(&self, kind: ErrorKind) {
        self.span.record("otel.status_code", "ERROR").record("error.type", kind.name());
    }

    /// Tells the metrics and the span of a call that has ended.
    #[inline]
    pub(super) fn report(&self) {
        self.topic.publish(&self.stats);
        self.topic.time(self.timer, self.info.started);
        if let Some(queued) = &self.info.queued {
            self.span
                .record("attempts", self.stats.retries + 1)
                .record("queued_ms", queued.millis());
            self.failure.into_iter().for_each(|kind| self.show_failure(kind));
        }
    }
}

impl Client {
    /// Counts the error of `result`, which the API gives its caller.
    #[inline]
    pub fn counting<T>(&self, topic: &Topic, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.count_error(topic, error.kind()))
    }

    #[cold]
    pub fn count_error(&self, topic: &Topic, kind: ErrorKind) {
        self.kernel.count_error(topic.index, kind);
        topic.publish_error(kind);
    }

    /// Reports `read`, which is made of several calls, as one.
    pub async fn reading<T>(
        &self,
        topic: &Topic,
        read: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let started = Instant::now();
        let result = read.await;
        topic.time(Timer::Read, started);
        self.counting(topic, result)
    }
}
