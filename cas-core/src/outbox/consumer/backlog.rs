//! How far a group is behind, and how that reaches the `metrics` facade.

use std::iter::Sum;
use std::time::Duration;

use metrics::{Counter, Gauge};
use parking_lot::Mutex;

use super::source::Source;
use crate::backend::Survey;

/// What a group has yet to do, as [`Consumer::backlog`](crate::Consumer::backlog) gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// Messages that are due and not acknowledged, whether or not they have been delivered. Redis 6.2
    /// cannot count them, so while there are new ones it gives the length of the stream.
    pub messages: u64,
    /// How long the oldest of those has been in its stream, or a delayed message has been due.
    pub age: Duration,
    /// Messages that are waiting for their time, or for a consumer to notice that it has come.
    pub delayed: u64,
    /// Messages that the group has given up on.
    pub dead_letters: u64,
}

impl Backlog {
    pub(super) fn of(source: &Source, survey: &Survey) -> Self {
        let messages = survey.length.min(survey.pending + survey.fresh);
        // Replays share the schedule and the dead letters of their outbox, which counts them.
        let (delayed, dead_letters) =
            if source.is_replay() { (0, 0) } else { (survey.delayed, survey.dead_letters()) };
        Self { messages, age: survey.age, delayed, dead_letters }
    }
}

/// The age of a sum is the greatest of its parts.
impl Sum for Backlog {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            messages: sum.messages + part.messages,
            age: sum.age.max(part.age),
            delayed: sum.delayed + part.delayed,
            dead_letters: sum.dead_letters + part.dead_letters,
        })
    }
}

/// Picks one figure.
type Figure = fn(&Backlog) -> f64;

pub(super) struct Meters {
    pub deliveries: Counter,
    pub redeliveries: Counter,
    pub dead_letters: Counter,
    gauges: [(Gauge, Figure); 4],
    /// The latest of each source.
    backlogs: Mutex<Vec<Backlog>>,
}

impl Meters {
    /// Registers a group's metrics with the recorder that is installed now.
    pub fn new(namespace: &str, outbox: &str, group: &str, sources: usize) -> Self {
        let namespace = namespace.strip_suffix(':').unwrap_or_default();
        let labels = [("namespace", namespace), ("outbox", outbox), ("group", group)]
            .map(|(name, value)| (name, value.to_owned()));
        let counter = |name: &'static str, help: &'static str| {
            metrics::describe_counter!(name, help);
            metrics::counter!(name, &labels)
        };
        let gauge = |name: &'static str, help: &'static str, figure: Figure| {
            metrics::describe_gauge!(name, help);
            (metrics::gauge!(name, &labels), figure)
        };
        Self {
            deliveries: counter("cas_deliveries_total", "Messages handed to the application"),
            redeliveries: counter("cas_redeliveries_total", "Deliveries after the first"),
            dead_letters: counter("cas_dead_letters_total", "Messages given up on"),
            gauges: [
                gauge("cas_backlog_messages", "Messages not acknowledged", |it| it.messages as f64),
                gauge("cas_backlog_age_seconds", "Age of the oldest", |it| it.age.as_secs_f64()),
                gauge("cas_backlog_delayed", "Delayed messages", |it| it.delayed as f64),
                gauge("cas_backlog_dead_letters", "Dead letters kept", |it| it.dead_letters as f64),
            ],
            backlogs: Mutex::new(vec![Backlog::default(); sources]),
        }
    }

    pub fn publish(&self, source: usize, backlog: Backlog) {
        let mut backlogs = self.backlogs.lock();
        backlogs[source] = backlog;
        let total: Backlog = backlogs.iter().copied().sum();
        self.gauges.iter().for_each(|(gauge, figure)| gauge.set(figure(&total)));
    }
}
