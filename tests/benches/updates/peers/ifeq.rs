//! `GET`, then `SET ... IFEQ` on a bare string, with no version. Needs Redis 8.4 or Valkey 8.1.

use anyhow::Result;

use super::link::{Link, cmd};
use super::queue::Queues;
use super::{blob, key};
use crate::account::Account;
use crate::contender::Contender;
use crate::measure::Trial;
use crate::workload::Workload;

pub(crate) struct IfEq {
    link: Link,
    queues: Queues,
    workload: Workload,
}

impl IfEq {
    pub(crate) async fn connect(trial: &Trial<'_>) -> Result<Self> {
        let link = Link::open(trial).await?;
        Ok(Self { link, queues: Queues::new(trial.workload), workload: *trial.workload })
    }

    async fn attempt(&self, key: &str) -> Result<bool> {
        let old: Vec<u8> = self.link.query(cmd("GET").arg(key)).await?;
        self.link.query(cmd("SET").arg((key, blob::add(&old, 1)?, "IFEQ", old))).await
    }
}

impl Contender for IfEq {
    async fn create(&self, account: Account) -> Result<()> {
        blob::create(&self.link, account, &self.workload).await
    }

    async fn balance(&self, id: u64) -> Result<i64> {
        blob::fetch_balance(&self.link, id).await
    }

    async fn update(&self, id: u64) -> Result<()> {
        let key = key(id);
        self.queues.retry(id, || self.attempt(&key)).await
    }
}
