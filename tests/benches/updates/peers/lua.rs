//! The whole change in a script: one round trip and no conflict, but the logic is no longer Rust.

use anyhow::Result;

use super::key;
use super::link::{Link, cmd};
use crate::account::Account;
use crate::contender::Contender;
use crate::measure::Trial;

pub(crate) struct Lua {
    link: Link,
    script: String,
    fields: usize,
}

impl Lua {
    pub(crate) async fn connect(trial: &Trial<'_>) -> Result<Self> {
        let link = Link::open(trial).await?;
        let script = link.load(include_str!("lua.lua")).await?;
        Ok(Self { link, script, fields: trial.workload.fields })
    }
}

impl Contender for Lua {
    async fn create(&self, account: Account) -> Result<()> {
        let Account { id, owner, balance, email, tags } = account;
        let mut write = cmd("HSET");
        write.arg((key(id), "version", 0, "id", id, "owner", owner, "balance", balance));
        write.arg(email.map(|email| ("email", email))).arg(("tags", tags.join(",")));
        for field in Account::FIELDS..self.fields {
            write.arg((format!("field{field}"), 0));
        }
        self.link.query(&write).await
    }

    async fn balance(&self, id: u64) -> Result<i64> {
        self.link.query(cmd("HGET").arg((key(id), "balance"))).await
    }

    async fn update(&self, id: u64) -> Result<()> {
        self.link.query(cmd("EVALSHA").arg((&self.script, 1, key(id)))).await
    }

    async fn transfer(&self, from: u64, to: u64) -> Result<()> {
        self.link.query(cmd("EVALSHA").arg((&self.script, 2, key(to), key(from)))).await
    }
}
