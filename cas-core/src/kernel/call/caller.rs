//! A call as its waits see it.

use tokio::time::{Instant, sleep_until};

use super::{CallInfo, Client};
use crate::backend::outage_pause;
use crate::model::{Error, ErrorKind, Key, Result};

/// A call, borrowed for one wait.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub client: &'a Client,
    pub info: &'a CallInfo,
    /// The key that errors name.
    pub key: &'a Key,
    pub deadline: Instant,
}

impl<'a> Caller<'a> {
    #[inline]
    pub fn new(client: &'a Client, info: &'a CallInfo, key: &'a Key) -> Self {
        Self { client, info, key, deadline: info.deadline }
    }

    /// The error of a call whose deadline passed while it had written nothing.
    pub fn timed_out(self) -> Error {
        Error::at(self.key, ErrorKind::Timeout, "the deadline passed")
    }
}

/// A run of failures to reach the backend.
#[derive(Default)]
pub(super) struct Outage {
    failures: u32,
    cause: Option<Error>,
}

impl Outage {
    /// Pauses before another try, or returns `error` if there will be none.
    pub async fn ride_out(&mut self, error: Error, caller: Caller<'_>) -> Result<()> {
        if error.kind() != ErrorKind::Unavailable {
            return Err(error);
        }
        let resume = Instant::now() + outage_pause(self.failures, fastrand::f32());
        sleep_until(resume.min(caller.deadline)).await;
        if resume >= caller.deadline {
            return Err(error);
        }
        (self.failures, self.cause) = (self.failures + 1, Some(error));
        Ok(())
    }

    /// The error to give if the deadline passes.
    pub fn timed_out(&self, caller: Caller<'_>) -> Error {
        self.cause.clone().unwrap_or_else(|| caller.timed_out())
    }
}
