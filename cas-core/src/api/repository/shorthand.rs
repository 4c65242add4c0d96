//! How the provided methods of [`Repository`] are made from the required ones.

use std::future::Future;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;

use super::Repository;
use crate::attempt::Locking;
use crate::entity::{Change, Condition, Versioned};
use crate::model::{Error, ErrorKind, Result, Stored};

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

fn not_found<T>() -> Change<T> {
    Change::keep().when(Condition::Present)
}

/// Applies a change that does not depend on the old value, so the old value need not decode.
pub(super) async fn overwrite<T: Versioned>(
    repository: &(impl Repository<T> + ?Sized),
    id: &T::Id<'_>,
    change: Change<T>,
) -> Result<Option<Stored<T>>> {
    match repository.apply(id, &mut |_| change.clone()).await {
        Err(error) if error.kind() == ErrorKind::Unreadable => {
            repository.apply_blind(id, change).await
        }
        applied => applied,
    }
}

/// The change for what a closure returned, and what its caller is to be told.
fn split<T, R, E>(result: Result<(T, R), E>) -> (Change<T>, Option<Result<R, E>>) {
    match result {
        Ok((value, output)) => (Change::write(value), Some(Ok(output))),
        Err(refusal) => (Change::keep(), Some(Err(refusal))),
    }
}

fn join<T, R, E: From<Error>>(
    entity: Option<Stored<T>>,
    last_run: Option<Result<R, E>>,
) -> Result<(Stored<T>, R), E> {
    let output = last_run.transpose()?;
    let not_run = || Error::new(ErrorKind::NotFound, "the repository did not run the closure");
    Ok((written(entity)?, output.ok_or_else(not_run)?))
}

pub(super) async fn modify_present<T: Versioned, R: Send, E: From<Error> + Send>(
    repository: &impl Repository<T>,
    id: &T::Id<'_>,
    mut modify: impl FnMut(T) -> Result<(T, R), E> + Send,
) -> Result<(Stored<T>, R), E> {
    let mut last_run = None;
    let mut decide = |old: Option<T>| {
        let change;
        (change, last_run) = old.map_or_else(|| (not_found(), None), |old| split(modify(old)));
        change
    };
    let entity = repository.apply(id, &mut decide).await?;
    join(entity, last_run)
}

pub(super) async fn update_present_async<T, E, F>(
    repository: &impl Repository<T>,
    id: &T::Id<'_>,
    locking: Locking,
    mut update: impl FnMut(T) -> F + Send,
) -> Result<Stored<T>, E>
where
    T: Versioned,
    E: From<Error> + Send,
    F: Future<Output = Result<T, E>> + Send,
{
    let last_run = &Mutex::new(None);
    let mut decide = |old: Option<T>| {
        let run = old.map(&mut update);
        async move {
            let Some(run) = run else { return not_found() };
            let (change, output) = split(run.await.map(|value| (value, ())));
            *last_run.lock() = output;
            change
        }
        .boxed()
    };
    let entity = repository.apply_async(id, locking, &mut decide).await?;
    let last_run = last_run.lock().take();
    join(entity, last_run).map(|(stored, ())| stored)
}

/// Runs `calls` side by side, so that they share batches, and gives their results in order.
pub(super) fn each<'a, F: Future<Output: Send> + Send + 'a>(
    calls: impl Iterator<Item = F> + Send + 'a,
) -> BoxFuture<'a, Vec<F::Output>> {
    stream::iter(calls).buffered(BULK_WINDOW).collect().boxed()
}
