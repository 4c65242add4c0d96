//! One watcher's place in a follower.

use std::mem;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use super::follower::Follower;
use super::reading::{ReadResult, is_no_news, is_outage, timed_out};
use crate::model::{Error, Key};
use crate::store::Context;

/// A store that is overloaded would fail again at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

pub(super) struct Subscription {
    /// An outage is kept from the watcher for as long as its deadline.
    context: Context,
    key: Key,
    topic: usize,
    follower: Option<Follower>,
    told: Option<ReadResult>,
    must_pause: bool,
}

impl Subscription {
    /// Nothing happens until the first call of [`next`](Self::next).
    pub fn new(context: Context, key: Key, topic: usize) -> Self {
        Self { context, key, topic, follower: None, told: None, must_pause: false }
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Notes that the watcher got `error` in place of the last record. After an outage that comes again.
    pub fn failed(&mut self, error: &Error) {
        if is_outage(error) {
            (self.told, self.must_pause) = (Some(Err(error.clone())), true);
        }
    }

    /// The key's record, once that differs from what this last gave.
    pub async fn next(&mut self) -> ReadResult {
        if mem::take(&mut self.must_pause) {
            sleep(PAUSE_AFTER_FAILURE).await;
        }
        loop {
            let here = Handle::current().id();
            let held = self.follower.take().filter(|follower| follower.runtime == here);
            let is_new = held.is_none();
            let mut follower =
                held.unwrap_or_else(|| Follower::join(&self.context, &self.key, self.topic));
            let Some(reading) = self.news_from(&mut follower, is_new).await else {
                // A runtime that is shutting down drops each new task at once.
                yield_now().await;
                continue;
            };
            self.follower = Some(follower);
            if !self.told.as_ref().is_some_and(|told| is_no_news(told, &reading)) {
                return self.told.insert(reading).clone();
            }
        }
    }

    /// `None` if the follower has ended with its runtime.
    async fn news_from(&self, follower: &mut Follower, is_new: bool) -> Option<ReadResult> {
        let knows_of_outage = matches!(&self.told, Some(Err(error)) if is_outage(error));
        // A notice may be on its way, so what a watcher finds waiting can be older than its own writes.
        let is_behind = is_new || follower.latest.has_changed().ok()?;
        if !is_behind && !knows_of_outage {
            follower.latest.changed().await.ok()?;
        }
        let answered = async {
            if is_behind || knows_of_outage {
                follower.refresh().await.ok()?;
            }
            let answered = follower.latest.wait_for(|it| !it.as_ref().is_err_and(is_outage));
            Some(answered.await.ok()?.clone())
        };
        if knows_of_outage {
            return answered.await;
        }
        timeout(self.context.policy.deadline, answered).await.unwrap_or_else(|_| {
            let cause = follower.latest.borrow().as_ref().err().filter(|it| is_outage(it)).cloned();
            Some(Err(cause.unwrap_or_else(|| timed_out(&self.key))))
        })
    }
}
