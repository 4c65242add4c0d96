//! The server's time, by which turns end.

use cas_core::{ErrorKind, Key, Result};

use crate::client::clock::FAR_FUTURE;
use crate::client::errors::{Rejection, garbled};
use crate::client::resp::{Commands, Reply};
use crate::client::topology::Node;
use crate::commit::Batch;

impl<R> Batch<'_, R> {
    /// Reads the time without `TIME`, off a key that expires at a known one. This takes the shared
    /// connection, since an `EXEC` would end the caller's watch.
    pub(super) async fn time_by_expiry(
        &self,
        node: &Node,
        turns_key: &str,
        key: &Key,
    ) -> Result<u64> {
        let (mut pipeline, clock) = (redis::pipe(), format!("{turns_key}:_cas:clock"));
        pipeline.cmd("MULTI").cmd("SET").arg((&clock, "", "PXAT", FAR_FUTURE));
        pipeline.cmd("PTTL").arg(&clock).cmd("DEL").arg(&clock).cmd("EXEC");
        let replies = self.topology.send(node, Commands::from(&pipeline)).await;
        let replies = replies.map_err(|undelivered| undelivered.error)?;
        if let Some(rejection) = replies.iter().find_map(Rejection::of) {
            return Err(self.rejected(node, &rejection, key));
        }
        match replies.iter().last().and_then(|results| results.list()?.nth(1)) {
            Some(Reply::Integer(left @ 0..FAR_FUTURE)) => Ok((FAR_FUTURE - left) as u64),
            _ => Err(garbled(key, ErrorKind::Rejected)),
        }
    }
}
