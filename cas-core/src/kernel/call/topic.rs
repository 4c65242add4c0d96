//! What calls are counted under, and how they are reported to the `metrics` facade.

use std::sync::OnceLock;

use tokio::time::Instant;
use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};
use tracing::{Level, Span};

use crate::model::{CallStats, ErrorKind, Key};

/// The histogram that a call's duration goes to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Timer {
    Read,
    Write,
    /// The call is the library's own, or a part of a longer one.
    None,
}

/// Picks one figure.
type Count = fn(&CallStats) -> u64;

/// Opens the span of an operation, given that, the name of the topic and the key.
type OpenSpan = fn(&'static str, &'static str, &Key) -> Span;

/// A name under which calls are counted in stats, metrics and spans.
pub(crate) struct Topic {
    pub index: usize,
    /// The name, which metrics and spans show as `entity`.
    name: &'static str,
    open_span: OpenSpan,
    counters: [(metrics::Counter, Count); 7],
    labels: [(&'static str, String); 2],
    /// Each is registered with the first error of its kind, since most kinds never occur.
    errors: [OnceLock<metrics::Counter>; ErrorKind::ALL.len()],
    read_seconds: metrics::Histogram,
    write_seconds: metrics::Histogram,
}

impl Topic {
    /// Registers the topic's metrics with the recorder that is installed now.
    pub fn new(index: usize, namespace: &str, name: &'static str, open_span: OpenSpan) -> Self {
        let labels = [("namespace", namespace.to_owned()), ("entity", name.to_owned())];
        let counter = |name: &'static str, help: &'static str, count: Count| {
            metrics::describe_counter!(name, help);
            (metrics::counter!(name, &labels), count)
        };
        let histogram = |name: &'static str, help: &'static str| {
            metrics::describe_histogram!(name, metrics::Unit::Seconds, help);
            metrics::histogram!(name, &labels)
        };
        Self {
            index,
            name,
            open_span,
            counters: [
                counter("cas_updates_total", "Calls that wrote", |s| s.updates),
                counter("cas_commits_total", "Commits that wrote", |s| s.commits),
                counter("cas_merged_calls_total", "Calls that shared a commit", |s| s.merged_calls),
                counter("cas_conflicts_total", "Attempts lost to another store", |s| s.conflicts),
                counter("cas_retries_total", "Attempts after the first", |s| s.retries),
                counter("cas_resends_total", "Commits sent again", |s| s.resends),
                counter("cas_unknown_outcomes_total", "Calls left in doubt", |s| {
                    s.unknown_outcomes
                }),
            ],
            read_seconds: histogram("cas_read_duration_seconds", "Calls that only read"),
            write_seconds: histogram("cas_write_duration_seconds", "Calls that were to write"),
            errors: [const { OnceLock::new() }; ErrorKind::ALL.len()],
            labels,
        }
    }

    #[inline]
    pub(super) fn span(&self, operation: &'static str, key: &Key) -> Span {
        let is_wanted = Level::DEBUG <= STATIC_MAX_LEVEL && Level::DEBUG <= LevelFilter::current();
        if is_wanted { (self.open_span)(operation, self.name, key) } else { Span::none() }
    }

    /// Reports one call to the `metrics` facade.
    pub(super) fn publish(&self, call: &CallStats) {
        for (counter, count) in &self.counters {
            if count(call) > 0 {
                counter.increment(count(call));
            }
        }
    }

    /// Reports how long a call has taken.
    #[inline]
    pub(super) fn time(&self, timer: Timer, started: Instant) {
        match timer {
            Timer::Read => self.read_seconds.record(Since(started)),
            Timer::Write => self.write_seconds.record(Since(started)),
            Timer::None => {}
        }
    }

    pub(super) fn publish_error(&self, kind: ErrorKind) {
        let register = || {
            let [namespace, entity] = self.labels.clone();
            metrics::describe_counter!("cas_errors_total", "Calls that failed");
            metrics::counter!(
                "cas_errors_total",
                &[namespace, entity, ("kind", kind.name().into())]
            )
        };
        self.errors[kind as usize].get_or_init(register).increment(1);
    }
}

/// Reads the clock only if a recorder wants the figure.
struct Since(Instant);

impl metrics::IntoF64 for Since {
    fn into_f64(self) -> f64 {
        self.0.elapsed().as_secs_f64()
    }
}
