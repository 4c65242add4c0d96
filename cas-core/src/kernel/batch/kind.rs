//! What every kind of batch has in common.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::sizes::Sizes;
use crate::backend::Backend;
use crate::kernel::Keys;
use crate::kernel::merge::{Merger, Tick};
use crate::model::{ErrorKind, Result};

/// Small batches let client and server work at the same time. A long lane gets larger ones, which
/// matter where round trips are slow, up to a size that does not keep the server from other clients.
pub(super) const FULL_AT_KEYS: RangeInclusive<usize> = 64..=512;
/// A batch is also full once it carries this many bytes, or expects them back.
pub(super) const FULL_AT_BYTES: usize = 1 << 20;
/// Jobs on one key travel as one, so a batch takes this many times more jobs than keys.
pub(super) const JOBS_PER_KEY: usize = 2;

/// Requests of one kind for one shard, on their way to the backend and back.
pub(super) trait Batch: Sized + Send + Sync + 'static {
    type Job: Send;
    type Outcome: Send;

    /// What a request fails with if its task ends before the answer comes.
    const CUT_SHORT: ErrorKind;

    /// How many calls wait for `job`. If none does, it is dropped unsent.
    fn callers(job: &Self::Job, merger: &mut Merger) -> usize;

    /// Takes jobs off the front of a lane, for about `full_at` keys.
    fn cut(jobs: &mut VecDeque<Self::Job>, full_at: usize, keys: &mut Keys, sizes: &Sizes) -> Self;

    /// How many requests it has.
    fn len(&self) -> usize;

    fn send(
        &self,
        backend: &dyn Backend,
        replicas: u32,
    ) -> impl Future<Output = Vec<Result<Self::Outcome>>> + Send;

    /// Tells the kernel the outcomes of a batch that was cut at `sent`.
    fn settle(&self, outcomes: &[Result<Self::Outcome>], sent: Tick, keys: &mut Keys);

    /// About how long each call takes in the client, if the batch is for crowds on a few keys.
    fn crowd_call_time(&self, _keys: &Keys) -> Option<Duration> {
        None
    }

    /// Notes how large the records were that came back.
    fn measure(&self, _outcomes: &[Result<Self::Outcome>], _sizes: &mut Sizes) {}

    /// Answers the callers that wait on channels. The kernel is unlocked by now.
    fn reply(self, outcomes: Vec<Result<Self::Outcome>>);
}
