//! Running a handler on each message, and settling the message by its result.

use std::any::Any;
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, Stream, StreamExt};

use super::attempt::{JobAttempt, Settlement};
use super::delivery::Delivery;
use crate::model::{Error, ErrorKind, Result};

/// A backoff stops growing here, unless it began higher.
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);
/// The share of a backoff by which it may be longer, so that jobs which failed together spread out.
const JITTER: f64 = 0.25;
/// The most bytes of an error that a dead letter keeps.
const LONGEST_REASON: usize = 4096;

/// Runs up to `concurrency` jobs at once until `deliveries` ends or fails, and then finishes those.
pub(super) async fn run<M, E: Display, F: Future<Output = Result<(), E>>>(
    first_backoff: Duration,
    deliveries: impl Stream<Item = Result<Delivery<M>>>,
    concurrency: usize,
    mut handler: impl FnMut(Delivery<M>) -> F,
) -> Result<()> {
    let (mut deliveries, mut jobs) = (pin!(deliveries), FuturesUnordered::new());
    let ending = loop {
        while jobs.len() >= concurrency {
            jobs.next().await;
        }
        let next = match jobs.is_empty() {
            true => deliveries.next().await,
            false => match select(jobs.next(), deliveries.next()).await {
                Either::Left(_) => continue,
                Either::Right((next, _)) => next,
            },
        };
        match next {
            Some(Ok(delivery)) => {
                let attempt = Arc::clone(&delivery.attempt);
                let job = std::panic::catch_unwind(AssertUnwindSafe(|| handler(delivery)));
                jobs.push(finish(attempt, job.map_err(panic_text), first_backoff));
            }
            Some(Err(error)) if !is_lasting(&error) => {
                tracing::warn!(%error, "a worker has met an error, and keeps trying");
            }
            Some(Err(error)) => break Err(error),
            None => break Ok(()),
        }
    };
    jobs.count().await;
    ending
}

/// Whether only a change to the program can end `error`. A full server, say, recovers by itself.
fn is_lasting(error: &Error) -> bool {
    use ErrorKind::{Configuration, InvalidInput, Unreadable};
    matches!(error.kind(), Configuration | InvalidInput | Unreadable)
}

/// Runs `job`, unless making it has panicked, and settles its message.
async fn finish<E: Display>(
    attempt: Arc<JobAttempt>,
    job: Result<impl Future<Output = Result<(), E>>, String>,
    first_backoff: Duration,
) {
    let outcome = async {
        let result = AssertUnwindSafe(job?).catch_unwind().await.map_err(panic_text)?;
        result.map_err(|error| format!("{error:#}"))
    };
    let (outcome, deliveries) = (outcome.await, attempt.job.deliveries);
    let (key, group) = (attempt.source().origin.abridged(), &*attempt.source().feed.group);
    let settled = match (outcome, attempt.settlement()) {
        (Ok(()), Settlement::Open) => attempt.acknowledge().await,
        (Ok(()), _) => Ok(()),
        (Err(mut error), settlement) => {
            error.truncate(error.floor_char_boundary(LONGEST_REASON));
            tracing::warn!(%key, group, deliveries, error, "a job has failed");
            match settlement {
                Settlement::Acknowledged => Ok(()),
                _ if deliveries >= attempt.group.inbox.limits().max_deliveries() => {
                    return attempt.bury(error).await;
                }
                Settlement::Postponed => Ok(()),
                Settlement::Open => {
                    attempt.retry_after(backoff(first_backoff, deliveries, fastrand::f64())).await
                }
            }
        }
    };
    if let Err(error) = attempt.group.counting(settled) {
        tracing::warn!(%key, group, %error, "a job's result was not stored, so it may run again");
    }
}

/// The wait after so many `deliveries`. `jitter` is from 0 to 1.
fn backoff(first: Duration, deliveries: u32, jitter: f64) -> Duration {
    let grown = first.saturating_mul(2u32.saturating_pow(deliveries.saturating_sub(1)));
    grown.min(LONGEST_BACKOFF.max(first)).mul_f64(1.0 + JITTER * jitter)
}

fn panic_text(panic: Box<dyn Any + Send>) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
    format!("the job panicked: {}", text.unwrap_or("with no text"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backoff_doubles_up_to_its_limit() {
        let seconds =
            |deliveries, jitter| backoff(Duration::from_secs(1), deliveries, jitter).as_secs();
        assert_eq!(
            [1, 2, 3, 10, 11, u32::MAX].map(|it| seconds(it, 0.0)),
            [1, 2, 4, 512, 600, 600]
        );
        assert_eq!(seconds(4, 1.0), 10);
    }
}
