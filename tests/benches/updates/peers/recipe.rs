//! The classic recipe: read value and version, then let a script compare the version and write.

use anyhow::Result;

use super::link::{Link, cmd};
use super::queue::Queues;
use super::{INDEX, blob, entry, key};
use crate::account::Account;
use crate::contender::Contender;
use crate::measure::Trial;
use crate::workload::Workload;

pub(crate) struct Recipe {
    link: Link,
    queues: Queues,
    script: String,
    workload: Workload,
}

impl Recipe {
    pub(crate) async fn connect(trial: &Trial<'_>) -> Result<Self> {
        let link = Link::open(trial).await?;
        let script = match trial.workload.indexed {
            true => link.load(include_str!("indexed.lua")).await?,
            false => link.load(include_str!("recipe.lua")).await?,
        };
        Ok(Self { link, queues: Queues::new(trial.workload), script, workload: *trial.workload })
    }

    async fn read(&self, key: &str) -> Result<(Vec<u8>, u64)> {
        self.link.query(cmd("HMGET").arg((key, "value", "version"))).await
    }

    async fn attempt(&self, key: &str) -> Result<bool> {
        let (old, version) = self.read(key).await?;
        if self.workload.indexed {
            let (new, balance) = blob::add_and_tell(&old, 1)?;
            let args = (&self.script, 2, key, INDEX, version, version + 1, new);
            let entries = (entry(balance - 1, key), entry(balance, key));
            return self.link.query(cmd("EVALSHA").arg(args).arg(entries)).await;
        }
        let args = (&self.script, 1, key, version, version + 1, blob::add(&old, 1)?);
        self.link.query(cmd("EVALSHA").arg(args)).await
    }
}

impl Contender for Recipe {
    async fn create(&self, account: Account) -> Result<()> {
        if self.workload.indexed {
            let entry = entry(account.balance, &key(account.id));
            self.link.query::<()>(cmd("ZADD").arg((INDEX, 0, entry))).await?;
        }
        let args = (key(account.id), "version", 0, "value", blob::new(account, &self.workload)?);
        self.link.query(cmd("HSET").arg(args)).await
    }

    async fn balance(&self, id: u64) -> Result<i64> {
        blob::balance(&self.read(&key(id)).await?.0)
    }

    async fn update(&self, id: u64) -> Result<()> {
        let key = key(id);
        self.queues.retry(id, || self.attempt(&key)).await
    }
}
