//! What a store keeps for each entity type, and how it reports calls to the `metrics` facade.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::index::Upkeep;
use super::report::Timer;
use crate::model::{CallStats, ErrorKind, Scope};

/// Picks one figure.
type Count = fn(&CallStats) -> u64;

/// What calls are counted under: an entity type, or transactions.
pub(crate) struct Topic {
    pub index: usize,
    /// The prefix of the type, or a name for what is counted.
    pub(super) entity: &'static str,
    /// The fields that a commit of this type checks.
    pub mapped_fields: Scope,
    /// The latest that [`fields_with`](Self::fields_with) gave.
    widened_fields: Mutex<Scope>,
    pub(super) upkeep: Upkeep,
    /// Whether a write has rested on a version.
    has_versioned_writes: AtomicBool,
    counters: [(metrics::Counter, Count); 7],
    labels: [(&'static str, String); 2],
    /// Each is registered with the first error of its kind, since most kinds never occur.
    errors: [OnceLock<metrics::Counter>; ErrorKind::ALL.len()],
    read_seconds: metrics::Histogram,
    write_seconds: metrics::Histogram,
}

impl Topic {
    /// Registers the topic's metrics with the recorder that is installed now.
    pub fn new(index: usize, namespace: &str, entity: &'static str, mapped_fields: Scope) -> Self {
        let labels = [("namespace", namespace.to_owned()), ("entity", entity.to_owned())];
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
            entity,
            widened_fields: Mutex::new(mapped_fields.clone()),
            mapped_fields,
            has_versioned_writes: false.into(),
            upkeep: Upkeep::default(),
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

    /// The mapped fields and `others`, all to be compared. Steps that share one scope are cheaper to send.
    pub fn fields_with(&self, others: &[String]) -> Scope {
        let Some(mapped) = self.mapped_fields.names() else { return Scope::WHOLE };
        let mut latest = self.widened_fields.lock();
        if !others.iter().all(|name| latest.covers(name.as_bytes())) {
            *latest = Scope::of(mapped.iter().map(|it| &**it).chain(others.iter().map(|it| &**it)));
        }
        latest.clone()
    }

    pub fn note_versioned_write(&self) {
        if !self.has_versioned_writes() {
            self.has_versioned_writes.store(true, Ordering::Relaxed);
        }
    }

    /// Whether this type is read in order to be written, as by `compare_and_swap`. If it is not,
    /// remembering what is read would only slow the reads.
    pub fn has_versioned_writes(&self) -> bool {
        self.has_versioned_writes.load(Ordering::Relaxed)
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
