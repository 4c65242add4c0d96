//! Independent commits of one slot, tried as one.
//!
//! A commit by `WATCH` takes two round trips and a dozen commands, however many keys it has. So the
//! commits of a batch go as a *bundle*: one commit with all their steps. If that is applied, each of
//! them is. If it is not, nothing was written, and those that may yet succeed go on in smaller bundles.

use std::collections::HashSet;
use std::sync::Arc;

use cas_core::backend::{Check, Commit, CommitOutcome, Guard, Step};
use cas_core::{Error, ErrorKind, Key, Record, Result};
use futures_util::future::{BoxFuture, join_all};

use crate::commit::RequestBatch;

/// A bundle that fails is cut into this many, so that a contested key soon holds up no other.
const PARTS: usize = 4;

/// Outcomes, each with the place of its commit in the batch.
type Placed = Vec<(usize, Result<CommitOutcome>)>;

impl RequestBatch<'_, Commit> {
    pub(in crate::commit) async fn commit_with_watch(&self) -> Vec<Result<CommitOutcome>> {
        let mut keys = HashSet::new();
        let (mut plain, apart): (Vec<usize>, Vec<usize>) = (0..self.requests.len())
            .partition(|&place| is_independent(&self.requests[place], &mut keys));
        let slot = |&place: &usize| self.topology.slot_of(self.requests[place].key());
        plain.sort_by_cached_key(slot);
        let bundles = plain.chunk_by(|left, right| slot(left) == slot(right));
        let mut outcomes = self.commit_each(bundles.chain(apart.chunks(1)).collect()).await;
        outcomes.sort_unstable_by_key(|(place, _)| *place);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    fn commit_each<'a>(&'a self, bundles: Vec<&'a [usize]>) -> BoxFuture<'a, Placed> {
        let all = join_all(bundles.into_iter().map(|places| self.commit_bundle(places)));
        Box::pin(async { all.await.into_iter().flatten().collect() })
    }

    async fn commit_bundle(&self, places: &[usize]) -> Placed {
        if let &[place] = places {
            let outcome = self.commit_one(&self.requests[place], true).await;
            return vec![(place, outcome.transpose().expect("it persists to an outcome"))];
        }
        let commits = || places.iter().map(|&place| &self.requests[place]);
        let bundle = bundle_of(commits());
        let outcome = self.commit_one(&bundle, false).await;
        let (mut settled, mut open, mut steps) = (Vec::new(), Vec::new(), 0..0);
        for (&place, commit) in places.iter().zip(commits()) {
            (0..bundle.sending.resends()).for_each(|_| commit.sending.count_resend());
            steps = steps.end..steps.end + commit.steps.len();
            match share_of(&outcome, commit, |records| records[steps.clone()].to_vec()) {
                Some(outcome) => settled.push((place, outcome)),
                None => open.push(place),
            }
        }
        let parts = open.chunks(open.len().div_ceil(PARTS).max(1));
        settled.extend(self.commit_each(parts.collect()).await);
        settled
    }
}

/// Whether `commit` means the same beside the commits that have `taken` these keys, or parts of them. It adds
/// its own.
fn is_independent<'a>(commit: &'a Commit, taken: &mut HashSet<(&'a Key, Option<u64>)>) -> bool {
    // A token stands for something that only one commit can have.
    let takes_token = |check: &'a Check| match &check.guard {
        Guard::Token { key, part } => part.is_some() && taken.insert((key, *part)),
        Guard::OwnKey | Guard::None => true,
    };
    commit.checks.iter().all(takes_token)
        && !commit.steps.is_empty()
        && commit.steps.iter().all(|step| taken.insert((&step.key, None)))
}

fn bundle_of<'a>(commits: impl Iterator<Item = &'a Commit> + Clone) -> Commit {
    let deadline = commits.clone().map(|commit| commit.sending.deadline).max();
    let steps = commits.clone().flat_map(|commit| commit.steps.iter().cloned());
    let mut bundle = Commit::new(steps, deadline.expect("a bundle has commits"));
    let mut shared = HashSet::new();
    for commit in commits {
        bundle.checks.extend_from_slice(&commit.checks);
        bundle.writes.extend_from_slice(&commit.writes);
        let new = commit.shared_checks.iter().filter(|check| shared.insert(Arc::as_ptr(check)));
        bundle.shared_checks.extend(new.cloned());
    }
    bundle
}

/// What the outcome of a bundle means for `commit`, if it settles it. `own` picks its records.
fn share_of(
    outcome: &Result<Option<CommitOutcome>>,
    commit: &Commit,
    own: impl Fn(&[Record]) -> Vec<Record>,
) -> Option<Result<CommitOutcome>> {
    let all = |records: &[Record], is_fine: fn(&Step, &Record) -> bool| {
        commit.steps.iter().zip(records).all(|(step, record)| is_fine(step, record))
    };
    match outcome {
        Ok(Some(CommitOutcome::Committed)) => Some(Ok(CommitOutcome::Committed)),
        Ok(Some(CommitOutcome::Drifted(records))) => Some(Ok(match own(records) {
            records if all(&records, |step, it| !step.has_drifted(it)) => CommitOutcome::Committed,
            records => CommitOutcome::Drifted(records),
        })),
        Ok(Some(CommitOutcome::Conflict(records))) => {
            let records = own(records);
            let holds = all(&records, |step, it| step.expected.holds(it));
            (!holds).then_some(Ok(CommitOutcome::Conflict(records)))
        }
        Ok(Some(CommitOutcome::Held { .. } | CommitOutcome::Failed(_)) | None) => None,
        // A commit that only checks can simply be made again.
        Err(error) if error.may_have_written() && !commit.changes_anything() => None,
        Err(error) if error.may_have_written() || error.kind() == ErrorKind::Unavailable => {
            Some(Err(Error::at(commit.key(), error.kind(), error.message())))
        }
        Err(_) => None,
    }
}
