//! Limits that Redis lacks and other servers have: on the length of a command, and of an expiry.
//!
//! A request that may pass one is rare. So the server is tried out only when such a request comes,
//! and before any of it is written.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::SystemTime;

use cas_core::backend::{Ttl, unix_millis};
use cas_core::{Error, ErrorKind, Key, Result};

use super::time::millis_left;
use crate::client::errors::{Reason, Rejection};
use crate::client::resp::{Commands, Replies, Reply};
use crate::client::slot::tag_for;
use crate::client::topology::Topology;

/// ElastiCache Serverless takes no more in a command. Here the command's name counts as one.
pub(super) const MOST_ARGUMENTS: usize = 3999;
/// Every server can keep a key for a year. Dragonfly cuts an expiry to 8.5 years, and says nothing.
const SURE_EXPIRY_MS: u64 = 366 * 24 * 3600 * 1000;
/// An expiry that is read back may be this much shorter, for the time that has passed.
const EXPIRY_SLACK_MS: u64 = 60_000;

/// What the server has been seen to take.
#[derive(Default)]
pub(super) struct Capacity {
    takes_long_commands: AtomicBool,
    longest_expiry_ms: AtomicU64,
}

impl Capacity {
    /// Fails unless the server of `key` takes more than [`MOST_ARGUMENTS`].
    pub async fn admit_long_command(&self, topology: &Arc<Topology>, key: &Key) -> Result<()> {
        if self.takes_long_commands.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut trial = Commands::with_capacity(0);
        trial.begin("EXISTS", MOST_ARGUMENTS + 1);
        (0..=MOST_ARGUMENTS).for_each(|_| _ = trial.text(key.as_str()));
        if let Some(refusal) = Rejection::of(try_out(topology, key, trial).await?.first()) {
            let message = format!(
                "this commit needs a command of over {MOST_ARGUMENTS} arguments, one for each key, \
                 so split the transaction; {}",
                refusal.describe().1
            );
            return Err(Error::at(key, ErrorKind::Rejected, message));
        }
        self.takes_long_commands.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Whether the server is known to keep a key for as long as `ttl` says.
    #[inline]
    pub fn keeps(&self, ttl: Ttl) -> bool {
        self.unproven_expiry(ttl).is_none()
    }

    /// The milliseconds of `ttl`, if they are more than the server is known to take.
    #[inline]
    fn unproven_expiry(&self, ttl: Ttl) -> Option<u64> {
        let now = if let Ttl::At(_) = ttl { unix_millis(SystemTime::now()) } else { 0 };
        let proven = || SURE_EXPIRY_MS.max(self.longest_expiry_ms.load(Ordering::Relaxed));
        millis_left(ttl, now).filter(|&wanted| wanted > proven())
    }

    /// Fails unless the server would keep `key` for as long as `ttl` says.
    pub async fn admit_expiry(&self, topology: &Arc<Topology>, key: &Key, ttl: Ttl) -> Result<()> {
        let Some(wanted) = self.unproven_expiry(ttl) else { return Ok(()) };
        let (prefix, tag) = (&topology.helper_prefix, tag_for(topology.slot_of(key)));
        let probe = format!("{prefix}probe:{{{tag}}}:{:016x}", rand::random::<u64>());
        let mut trial = redis::pipe();
        trial.cmd("SET").arg((&probe, "", "PX", wanted));
        trial.cmd("PTTL").arg(&probe).cmd("DEL").arg(&probe);
        let replies = try_out(topology, key, Commands::from(&trial)).await?;
        if let Some(refusal) = Rejection::of(replies.first()) {
            return Err(refusal.at(key));
        }
        match replies.iter().nth(1).and_then(Reply::count) {
            Some(left) if left + EXPIRY_SLACK_MS < wanted => {
                let days = left / (24 * 3600 * 1000);
                let message = format!(
                    "the server would have this key expire after {days} days, which is sooner than \
                     asked: give it a shorter time to live, or none"
                );
                return Err(Error::at(key, ErrorKind::Rejected, message));
            }
            Some(_) => _ = self.longest_expiry_ms.fetch_max(wanted, Ordering::Relaxed),
            // The probe was evicted at once, which proves nothing.
            None => {}
        }
        Ok(())
    }
}

/// The replies from the server of `key`. A refusal of the first command is left among them only if
/// it has none of the known reasons, and so may be over a limit.
async fn try_out(topology: &Arc<Topology>, key: &Key, commands: Commands) -> Result<Replies> {
    let node = topology.node(topology.slot_of(key));
    let replies = topology.send(&node, commands).await.map_err(|lost| lost.error)?;
    match Rejection::of(replies.first()).filter(|it| it.reason != Reason::Unknown) {
        Some(rejection) => {
            topology.heed(&node, &rejection);
            Err(rejection.at(key))
        }
        None => Ok(replies),
    }
}
