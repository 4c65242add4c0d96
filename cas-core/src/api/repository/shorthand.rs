//! The small steps that the methods of a repository share.

use std::future::Future;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};

use crate::model::{Error, ErrorKind, Result, Stored};
use crate::store::{Change, Condition};

/// Calls that a bulk method keeps going at once: enough to fill every batch under way.
pub(super) const BULK_WINDOW: usize = 512;

/// The entity after a change that leaves one.
pub(crate) fn written<T>(entity: Option<Stored<T>>) -> Result<Stored<T>> {
    entity.ok_or_else(|| Error::new(ErrorKind::NotFound, "the repository left no entity"))
}

/// Whether a delete that needs its entity to be present has found it.
pub(super) fn existed<T>(deleted: Result<T>) -> Result<bool> {
    match deleted {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        deleted => deleted.map(|_| true),
    }
}

/// The error of a provided method that the required ones cannot stand in for.
pub(super) fn not_forwarded(method: &str) -> Error {
    let message = format!(
        "a repository that wraps one with indexes must implement `{method}`, by calling the same \
         method of the one that it wraps"
    );
    Error::new(ErrorKind::Configuration, message)
}

pub(super) fn not_found<T>() -> Change<T> {
    Change::keep().when(Condition::Present)
}

/// The change for what a closure returned, and what its caller is to be told.
pub(super) fn split<T, R, E>(result: Result<(T, R), E>) -> (Change<T>, Option<Result<R, E>>) {
    match result {
        Ok((value, output)) => (Change::write(value), Some(Ok(output))),
        Err(refusal) => (Change::keep(), Some(Err(refusal))),
    }
}

pub(super) fn join<T, R, E: From<Error>>(
    entity: Option<Stored<T>>,
    last_run: Option<Result<R, E>>,
) -> Result<(Stored<T>, R), E> {
    let output = last_run.transpose()?;
    let not_run = || Error::new(ErrorKind::NotFound, "the repository did not run the closure");
    Ok((written(entity)?, output.ok_or_else(not_run)?))
}

/// Runs `calls` side by side, so that they share batches, and gives their results in order.
pub(super) fn each<'a, F: Future<Output: Send> + Send + 'a>(
    calls: impl Iterator<Item = F> + Send + 'a,
) -> BoxFuture<'a, Vec<F::Output>> {
    stream::iter(calls).buffered(BULK_WINDOW).collect().boxed()
}
