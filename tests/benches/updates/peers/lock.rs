//! A `SET NX` lock in two round trips: lock and read, then write and unlock.

use anyhow::Result;
use redis::pipe;

use super::link::{Link, cmd};
use super::queue::Queues;
use super::{blob, key};
use crate::account::Account;
use crate::contender::Contender;
use crate::measure::Trial;
use crate::workload::Workload;

const LEASE_MS: u32 = 10_000;

pub(crate) struct Lock {
    link: Link,
    queues: Queues,
    script: String,
    workload: Workload,
}

impl Lock {
    pub(crate) async fn connect(trial: &Trial<'_>) -> Result<Self> {
        let link = Link::open(trial).await?;
        let script = link.load(include_str!("lock.lua")).await?;
        Ok(Self { link, queues: Queues::new(trial.workload), script, workload: *trial.workload })
    }

    async fn attempt(&self, key: &str, lock: &str) -> Result<bool> {
        let token = fastrand::u64(..);
        let mut acquire = pipe();
        acquire.cmd("SET").arg((lock, token, "NX", "PX", LEASE_MS)).get(key);
        let (locked, old): (bool, Vec<u8>) = self.link.pipeline(&acquire).await?;
        if !locked {
            return Ok(false);
        }
        let args = (&self.script, 2, key, lock, token, blob::add(&old, 1)?);
        self.link.query(cmd("EVALSHA").arg(args)).await
    }
}

impl Contender for Lock {
    async fn create(&self, account: Account) -> Result<()> {
        blob::create(&self.link, account, &self.workload).await
    }

    async fn balance(&self, id: u64) -> Result<i64> {
        blob::fetch_balance(&self.link, id).await
    }

    async fn update(&self, id: u64) -> Result<()> {
        let key = key(id);
        // The braces put the lock in the slot of its key.
        let lock = format!("lock:{{{key}}}");
        self.queues.retry(id, || self.attempt(&key, &lock)).await
    }
}
