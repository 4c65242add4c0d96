//! What a call tells of itself: its span, its duration and its failure.
//!
//! One use of the API may be several calls, and the library makes some for itself. So a call is timed,
//! and its failure counted, only where the API says so.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::time::Instant;
use tracing::field::Empty;
use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};
use tracing::{Level, Span};

use super::{Call, Context, Topic};
use crate::model::{Error, ErrorKind, Key, Result};

/// The histogram that a call's duration goes to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Timer {
    Read,
    Write,
    /// The call is the library's own, or a part of a longer one.
    None,
}

/// How long a call has waited for locks and turns. A transaction's attempts share it with their call.
#[derive(Default)]
pub(super) struct Queued(AtomicU64);

/// A wait, which is counted when it is dropped.
pub(super) struct Wait<'a>(&'a Queued, Instant);

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_add(self.1.elapsed().as_micros() as u64, Ordering::Relaxed);
    }
}

impl Queued {
    pub fn time(&self) -> Wait<'_> {
        Wait(self, Instant::now())
    }

    fn millis(&self) -> f64 {
        self.0.load(Ordering::Relaxed) as f64 / 1e3
    }
}

#[inline]
pub(super) fn span_of(operation: &'static str, topic: &Topic, key: &Key) -> Span {
    let is_wanted = Level::DEBUG <= STATIC_MAX_LEVEL && Level::DEBUG <= LevelFilter::current();
    if is_wanted { open_span(operation, topic.entity, key) } else { Span::none() }
}

/// The name of a span is a constant, so each operation has a call site of its own. OpenTelemetry
/// takes its name from `otel.name`, which can also have the entity.
#[cold]
fn open_span(operation: &'static str, entity: &'static str, key: &Key) -> Span {
    macro_rules! span {
        ($name:expr) => {
            tracing::debug_span!(
                $name,
                otel.name = match entity.starts_with('_') {
                    true => operation.to_owned(),
                    false => format!("{operation} {entity}"),
                },
                entity,
                operation,
                key = (!key.as_str().is_empty()).then(|| key.abridged().to_string()),
                attempts = Empty,
                queued_ms = Empty,
                otel.status_code = Empty,
                "error.type" = Empty,
            )
        };
    }
    macro_rules! one_of {
        ($($operation:literal)*) => {
            match operation {
                $($operation => span!(concat!("cas.", $operation)),)*
                _ => span!("cas.internal"),
            }
        };
    }
    one_of! {
        "get" "inspect" "create" "put" "compare_and_swap" "delete" "delete_if" "apply" "apply_async"
        "apply_blind" "increment" "transaction" "find" "scan" "migrate"
    }
}

impl Call<'_> {
    #[inline]
    pub fn time_as(&mut self, timer: Timer) {
        self.timer = timer;
    }

    /// Takes `result` for what the API gives its caller.
    #[inline]
    pub fn ends_in<T>(&mut self, result: Result<T>) -> Result<T> {
        self.failure = result.as_ref().err().map(|error| error.kind());
        self.context.counting(self.topic, result)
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
        self.topic.time(self.timer, self.ticket.started);
        if let Some(queued) = &self.ticket.queued {
            self.span
                .record("attempts", self.stats.retries + 1)
                .record("queued_ms", queued.millis());
            self.failure.into_iter().for_each(|kind| self.show_failure(kind));
        }
    }
}

impl Context {
    /// Counts the error of `result`, which the API gives its caller.
    #[inline]
    pub fn counting<T>(&self, topic: &Topic, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.count_error(topic, error.kind()))
    }

    #[cold]
    pub fn count_error(&self, topic: &Topic, kind: ErrorKind) {
        self.engine.count_error(topic.index, kind);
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
