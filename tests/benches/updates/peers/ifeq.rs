//! `GET`, then `SET ... IFEQ` on a bare string, with no version. Needs Redis 8.4 or Valkey 8.1.

use anyhow::Result;

use super::link::{Link, cmd};
use super::queue::Queues;
use super::{blob, key};
use crate::account::Account;
use crate::contender::Contender;
use crate::measure::Trial;
use crate::workload::Workload;

/// Keys in one `EXISTS`.
const LOOKUPS: u32 = 1000;

/// The string is bincode, or else `JSON` by serde_json.
pub(crate) struct IfEq<const JSON: bool> {
    link: Link,
    queues: Queues,
    workload: Workload,
}

impl<const JSON: bool> IfEq<JSON> {
    pub(crate) async fn connect(trial: &Trial<'_>) -> Result<Self> {
        let link = Link::open(trial).await?;
        Ok(Self { link, queues: Queues::new(trial.workload), workload: *trial.workload })
    }

    async fn attempt(&self, key: &str) -> Result<bool> {
        let old: Vec<u8> = self.link.query(cmd("GET").arg(key)).await?;
        let new = if JSON { add_to_json(&old)? } else { blob::add(&old, 1)? };
        self.link.query(cmd("SET").arg((key, new, "IFEQ", old))).await
    }
}

fn add_to_json(old: &[u8]) -> Result<Vec<u8>> {
    let mut account: Account = serde_json::from_slice(old)?;
    account.balance += 1;
    let mut new = Vec::with_capacity(old.len() + 8);
    serde_json::to_writer(&mut new, &account)?;
    Ok(new)
}

impl<const JSON: bool> Contender for IfEq<JSON> {
    async fn create(&self, account: Account) -> Result<()> {
        if JSON {
            return self
                .link
                .query(cmd("SET").arg((key(account.id), serde_json::to_vec(&account)?)))
                .await;
        }
        blob::create(&self.link, account, &self.workload).await
    }

    /// On Redis 8.8.0, `SET IFEQ` can destroy another key while the server's table is being resized. Each
    /// lookup moves a resize on by a bucket, so this many end any that the filling has begun.
    async fn settle(&self, accounts: u32) -> Result<()> {
        let keys = vec![key(0); LOOKUPS as usize];
        for _ in 0..accounts.div_ceil(LOOKUPS) {
            self.link.query::<u64>(cmd("EXISTS").arg(&keys)).await?;
        }
        Ok(())
    }

    async fn balance(&self, id: u64) -> Result<i64> {
        if JSON {
            let json: Vec<u8> = self.link.query(cmd("GET").arg(key(id))).await?;
            return Ok(serde_json::from_slice::<Account>(&json)?.balance);
        }
        blob::fetch_balance(&self.link, id).await
    }

    async fn update(&self, id: u64) -> Result<()> {
        let key = key(id);
        self.queues.retry(id, || self.attempt(&key)).await
    }
}
