//! Removing the entries that every group has acknowledged.

use cas_core::{Key, Result};

use crate::backend::RedisBackend;
use crate::client::topology::Traffic;
use crate::commit::Protocol;

impl RedisBackend {
    pub(super) async fn trim_stream(&self, stream: &Key) -> Result<u64> {
        match self.committer.protocol {
            Protocol::Script => {
                let mut trim = redis::pipe();
                trim.cmd("EVAL").arg((include_str!("trim.lua"), 1, stream.as_str()));
                let replies = self.send(stream, Traffic::Ordinary, &trim, &[]).await?;
                Ok(replies.first().count().unwrap_or(0))
            }
            #[cfg(feature = "watch")]
            Protocol::Watch => self.trim_in_steps(stream).await,
        }
    }

    /// Does what `trim.lua` does. It keeps to one connection, since after a failover the
    /// acknowledgements that it saw may be lost.
    #[cfg(feature = "watch")]
    async fn trim_in_steps(&self, stream: &Key) -> Result<u64> {
        use super::survey::groups;
        use crate::client::entries::first_id;

        let node = self.topology.node(self.topology.slot_of(stream));
        let mut link = node.shared().await.map_err(|lost| self.topology.unreached(lost))?;
        let mut list = redis::pipe();
        list.cmd("XINFO").arg(("GROUPS", stream.as_str()));
        let known = self.send_on(&node, &mut link, stream, &list, &["no such key"]).await?;
        let Some(first_fresh) = groups(known.first()).map(|it| it.given.successor()).min() else {
            return Ok(0);
        };
        // What a group had been given by then, and is not pending now, is acknowledged.
        let mut look = redis::pipe();
        for group in groups(known.first()) {
            look.cmd("XPENDING").arg((stream.as_str(), group.name, "-", "+", 1));
        }
        let pending = self.send_on(&node, &mut link, stream, &look, &[]).await?;
        let first_kept = pending.iter().filter_map(first_id).fold(first_fresh, Ord::min);
        let mut trim = redis::pipe();
        trim.cmd("XTRIM").arg((stream.as_str(), "MINID", first_kept.to_string()));
        let trimmed = self.send_on(&node, &mut link, stream, &trim, &[]).await?;
        Ok(trimmed.first().count().unwrap_or(0))
    }
}
