//! The server's time, by which turns end and entities expire.

use std::sync::Arc;

use cas_core::{Error, ErrorKind, Key, Result};

use crate::client::errors::{Rejection, garbled};
use crate::client::resp::{Commands, Reply};
use crate::client::topology::{Node, Topology};

/// A time in milliseconds that no server will see. Where `TIME` is denied, the clock is read off a
/// key that expires then.
pub(crate) const FAR_FUTURE: i64 = 1 << 45;

/// The milliseconds in a reply to `TIME`, whose parts some servers give as integers.
pub(crate) fn millis_in(time: Reply<'_>) -> Option<u64> {
    let mut parts = time.list()?.map(Reply::count);
    let (seconds, micros) = (parts.next()??, parts.next()??);
    let millis = seconds.checked_mul(1000)?.checked_add(micros / 1000)?;
    (millis < FAR_FUTURE as u64).then_some(millis)
}

/// Reads the time without `TIME`, off a key that expires at a known one. That is in the slot of
/// `helper_key`. This takes the shared connection, since an `EXEC` would end the caller's watch.
pub(crate) async fn time_by_expiry(
    topology: &Arc<Topology>,
    node: &Node,
    helper_key: &str,
    key: &Key,
) -> Result<u64> {
    let (mut pipeline, clock) = (redis::pipe(), format!("{helper_key}:_cas:clock"));
    pipeline.cmd("MULTI").cmd("SET").arg((&clock, "", "PXAT", FAR_FUTURE));
    pipeline.cmd("PTTL").arg(&clock).cmd("DEL").arg(&clock).cmd("EXEC");
    let replies = topology.send(node, Commands::from(&pipeline)).await;
    let replies = replies.map_err(|undelivered| undelivered.error)?;
    if let Some(rejection) = replies.iter().find_map(Rejection::of) {
        topology.heed(node, &rejection);
        return Err(rejection.at(key));
    }
    match replies.iter().last().and_then(|results| results.list()?.nth(1)) {
        Some(Reply::Integer(left)) => time_before_far_future(left, key),
        _ => Err(garbled(key, ErrorKind::Rejected)),
    }
}

/// The time at which a key that expires at [`FAR_FUTURE`] has `left` milliseconds to live.
pub(crate) fn time_before_far_future(left: i64, key: &Key) -> Result<u64> {
    if (FAR_FUTURE / 2..FAR_FUTURE).contains(&left) {
        return Ok((FAR_FUTURE - left) as u64);
    }
    let message = "the server cuts long expiries short, so the store needs the 'time' command";
    Err(Error::at(key, ErrorKind::Rejected, message))
}
