//! What `remove.lua` does, for servers that deny scripting.

use cas_core::{Key, Result};

use super::{NO_EXPIRY, Site};
use crate::client::resp::Commands;

impl Site<'_> {
    /// Whoever lists a record anew also writes it, so watching the records is enough. If one changes,
    /// nothing is removed this time.
    pub(super) async fn remove_with_watch(&self, records: &[Key], now: u64) -> Result<()> {
        let link = self.node.private().await;
        let mut link = link.map_err(|lost| self.backend.topology.unreached(lost))?;
        // The empty transaction ends earlier watches, and shows whether the user may have one.
        let mut ask = Commands::bare("MULTI");
        ask.begin("DISCARD", 0).begin("WATCH", records.len());
        records.iter().for_each(|record| _ = ask.text(record.as_str()));
        records.iter().for_each(|record| self.ask_status(&mut ask, record));
        let replies = self.send_on(&mut link, ask).await?;
        let mut replies = replies.iter();
        for _ in 0..3 {
            self.accept(replies.next())?;
        }
        let mut removal = Commands::bare("MULTI");
        for record in records {
            let status = self.status(&mut replies, now)?;
            if status.is_due && status.expiry == NO_EXPIRY {
                removal.begin("DEL", 1).text(record.as_str());
            }
            if status.is_due {
                removal.begin("ZREM", 2).text(self.list.as_str()).text(record.as_str());
            }
        }
        removal.begin("EXEC", 0);
        let replies = self.send_on(&mut link, removal).await?;
        replies.iter().try_for_each(|reply| self.accept(Some(reply)).map(drop))
    }
}
