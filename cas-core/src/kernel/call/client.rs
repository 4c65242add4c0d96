//! A store's kernel, with the options under which one handle uses it.

use std::sync::Arc;

use futures_util::future::join_all;

use crate::backend::{Commit, CommitOutcome};
use crate::kernel::Kernel;
use crate::model::{Error, ErrorKind, Result, RetryPolicy};

#[derive(Clone)]
pub(crate) struct Client {
    pub kernel: Arc<Kernel>,
    pub policy: RetryPolicy,
    pub replicas: u32,
}

impl Client {
    /// Sends commits straight to the backend, without merging them or waiting for any lock.
    ///
    /// They must change no record that calls write, and be safe to repeat. So one whose outcome is in
    /// doubt counts as not sent.
    pub async fn commit_upkeep(
        &self,
        commits: Vec<Commit>,
    ) -> Vec<(Commit, Result<CommitOutcome>)> {
        let backend = &self.kernel.backend;
        let placed = |(place, commit): (usize, Commit)| {
            ((backend.shard_of(commit.key()), place), Commit { is_upkeep: true, ..commit })
        };
        let mut commits = Vec::from_iter(commits.into_iter().enumerate().map(placed));
        commits.sort_unstable_by_key(|(route, _)| *route);
        let (routes, commits): (Vec<_>, Vec<_>) = commits.into_iter().unzip();
        let mut rest = &commits[..];
        let batches = routes.chunk_by(|left, right| left.0 == right.0).map(|batch| {
            backend.commit(rest.split_off(..batch.len()).unwrap_or_default(), self.replicas)
        });
        let outcomes = join_all(Vec::from_iter(batches)).await.into_iter().flatten();
        let outcomes = outcomes.map(|outcome| outcome.map_err(without_doubt));
        let mut answered = Vec::from_iter(routes.iter().zip(commits.into_iter().zip(outcomes)));
        answered.sort_unstable_by_key(|((_, place), _)| *place);
        answered.into_iter().map(|(_, answered)| answered).collect()
    }
}

fn without_doubt(error: Error) -> Error {
    match error.may_have_written() {
        true => Error::new(ErrorKind::Unavailable, error.message()).caused_by(error),
        false => error,
    }
}
