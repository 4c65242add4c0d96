//! Requests that belong to no entity type, and that are safe to repeat.

use super::Context;
use crate::backend::{Commit, CommitOutcome, Found, Lookup};
use crate::kernel::{Call, Topic};
use crate::model::{Key, Record, Result};

/// Each of its requests is made until it is answered, and has a deadline of its own.
#[derive(Clone, Copy)]
pub(crate) struct Upkeep<'a> {
    pub context: &'a Context,
    pub topic: &'a Topic,
    pub operation: &'static str,
}

impl<'a> Upkeep<'a> {
    /// What is under each of `keys`.
    pub async fn read(self, keys: &[Key]) -> Result<Vec<Record>> {
        let Some(first) = keys.first() else { return Ok(Vec::new()) };
        self.begin(first)?.read_all(keys).await
    }

    pub async fn look_up(self, lookups: &[Lookup<'_>]) -> Result<Vec<Found>> {
        let Some(first) = lookups.first() else { return Ok(Vec::new()) };
        let backend = &self.context.kernel.backend;
        let ask = || async { backend.look_up(lookups).await.into_iter().collect() };
        self.begin(first.key)?.query(ask).await
    }

    /// Sends a commit for each of `items`, which `fill` completes, and gives their outcomes.
    pub async fn commit<T: Sync>(
        self,
        about: &Key,
        items: &[T],
        fill: impl Fn(&T, &mut Commit) + Sync,
    ) -> Result<Vec<CommitOutcome>> {
        let call = self.begin(about)?;
        let commit_for = |item| {
            let mut commit = Commit::new([], call.info.deadline);
            fill(item, &mut commit);
            commit
        };
        let send = || async {
            let commits = items.iter().map(commit_for).collect();
            self.context.commit_upkeep(commits).await.into_iter().map(|(_, it)| it).collect()
        };
        call.query(send).await
    }

    fn begin(self, key: &Key) -> Result<Call<'a>> {
        Call::begin(self.context, self.topic, self.operation, key.clone())
    }
}
