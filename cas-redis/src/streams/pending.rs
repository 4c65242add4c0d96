//! Listing and reassigning pending entries. An [`Owner`] is the name of a consumer in Redis.

use std::time::Duration;

use cas_core::backend::{EntryId, Feed, Owner, Pending, PendingFilter, Reassignment};
use redis::Pipeline;

use crate::client::entries::entry_id;
use crate::client::resp::{Replies, Reply};

/// The most ids in one command. ElastiCache Serverless takes 3,999 arguments.
pub(super) const MOST_IDS: usize = 2048;

pub(super) fn list(
    feed: &Feed,
    PendingFilter { from, owner, idle, count }: PendingFilter,
) -> Pipeline {
    let mut list = redis::pipe();
    list.cmd("XPENDING").arg((feed.stream.as_str(), &*feed.group));
    list.arg(("IDLE", idle.as_millis() as u64, from.to_string(), "+", count));
    list.arg(owner.as_ref().map(Owner::name));
    list
}

/// The reply to the form of `XPENDING` that lists entries.
pub(super) fn entries(reply: Reply<'_>) -> Option<Vec<Pending>> {
    let pending = |entry: Reply<'_>| {
        let mut parts = entry.list()?;
        Some(Pending {
            id: entry_id(parts.next()?)?,
            owner: Owner::named(parts.next()?.str().unwrap_or_default()),
            idle: Duration::from_millis(parts.next()?.count().unwrap_or(0)),
            deliveries: parts.next()?.count()?.try_into().unwrap_or(u32::MAX),
        })
    };
    reply.list()?.map(pending).collect()
}

/// One `XCLAIM` for each run of changes that differ only in their ids.
pub(super) fn claims(feed: &Feed, changes: &[Reassignment]) -> Pipeline {
    let arguments = |Reassignment { to, if_idle }: &Reassignment| {
        (to.owner, if_idle.as_millis() as u64, to.idle.as_millis() as u64, to.deliveries)
    };
    let mut claims = redis::pipe();
    let runs = changes.chunk_by(|left, right| arguments(left) == arguments(right));
    for run in runs.flat_map(|run| run.chunks(MOST_IDS)) {
        let (owner, if_idle, idle, deliveries) = arguments(&run[0]);
        claims.cmd("XCLAIM").arg((feed.stream.as_str(), &*feed.group, owner.name(), if_idle));
        run.iter().for_each(|change| _ = claims.arg(change.to.id.to_string()));
        claims.arg(("IDLE", idle, "RETRYCOUNT", deliveries, "JUSTID"));
    }
    claims
}

/// The ids in the replies to [`claims`].
pub(super) fn claimed(replies: &Replies) -> Vec<EntryId> {
    replies.iter().filter_map(Reply::list).flatten().filter_map(entry_id).collect()
}
