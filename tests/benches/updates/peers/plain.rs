//! Single operations on a hash with a field for each of the account's, in as few commands as they take.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use redis::{Cmd, Pipeline};

use super::link::{Link, cmd};
use super::{INDEX, entry, key};
use crate::account::Account;
use crate::contender::Contender;
use crate::measure::Trial;

pub(crate) struct Plain {
    link: Link,
    script: String,
}

type Fields = HashMap<String, String>;

impl Plain {
    pub(crate) async fn connect(trial: &Trial<'_>) -> Result<Self> {
        Self::on(Link::open(trial).await?).await
    }

    pub(crate) async fn caching(trial: &Trial<'_>) -> Result<Self> {
        Self::on(Link::caching(trial).await?).await
    }

    async fn on(link: Link) -> Result<Self> {
        Ok(Self { script: link.load(include_str!("plain.lua")).await?, link })
    }

    /// Writes `account` and raises its version, unless it `must_be_new` and is not.
    pub(crate) fn write(&self, account: &Account, must_be_new: bool) -> Result<Cmd> {
        let Account { id, owner, balance, email, tags } = account;
        let mut write = cmd("EVALSHA");
        write.arg((&self.script, 1, key(*id), must_be_new));
        write.arg(("id", id, "owner", owner, "balance", balance));
        write.arg(email.as_ref().map(|email| ("email", email)));
        write.arg(("tags", serde_json::to_vec(tags)?));
        Ok(write)
    }

    /// Runs `commands` as one pipeline, and counts those that did something.
    pub(crate) async fn count(&self, commands: impl Iterator<Item = Result<Cmd>>) -> Result<usize> {
        let mut pipeline = Pipeline::new();
        for command in commands {
            pipeline.add_command(command?);
        }
        Ok(self.link.pipeline::<Vec<usize>>(&pipeline).await?.iter().sum())
    }

    pub(crate) async fn read_many(
        &self,
        keys: impl Iterator<Item = String>,
    ) -> Result<Vec<Account>> {
        let mut pipeline = Pipeline::new();
        for key in keys {
            pipeline.hgetall(key);
        }
        if pipeline.is_empty() {
            return Ok(Vec::new());
        }
        self.link.pipeline::<Vec<Fields>>(&pipeline).await?.into_iter().map(decode).collect()
    }

    /// Adds `accounts` to the index.
    pub(crate) async fn index(&self, accounts: &[Account]) -> Result<()> {
        let entries: Vec<_> =
            accounts.iter().map(|it| (0, entry(it.balance, &key(it.id)))).collect();
        self.link.query(cmd("ZADD").arg(INDEX).arg(entries)).await
    }

    /// The first `limit` accounts by balance, of those that have at least `least`.
    pub(crate) async fn page(&self, least: i64, limit: usize) -> Result<Vec<Account>> {
        let from = [b"[", &entry(least, "")[..]].concat();
        let range = (INDEX, from, "+", "BYLEX", "LIMIT", 0, limit);
        let entries: Vec<Vec<u8>> = self.link.query(cmd("ZRANGE").arg(range)).await?;
        let key =
            |entry: &Vec<u8>| String::from_utf8_lossy(&entry[size_of::<i64>()..]).into_owned();
        self.read_many(entries.iter().map(key)).await
    }

    pub(crate) async fn keys(&self, cursor: u64) -> Result<(u64, Vec<String>)> {
        self.link.query(cmd("SCAN").arg((cursor, "MATCH", "account:*", "COUNT", 1000))).await
    }
}

fn decode(mut fields: Fields) -> Result<Account> {
    let email = fields.remove("email");
    let mut field = |name| fields.remove(name).context("a field is missing");
    Ok(Account {
        id: field("id")?.parse()?,
        owner: field("owner")?,
        balance: field("balance")?.parse()?,
        email,
        tags: serde_json::from_str(&field("tags")?)?,
    })
}

impl Contender for Plain {
    async fn create(&self, account: Account) -> Result<()> {
        ensure!(self.link.query::<bool>(&self.write(&account, true)?).await?, "it exists already");
        Ok(())
    }

    async fn balance(&self, id: u64) -> Result<i64> {
        Ok(decode(self.link.query(cmd("HGETALL").arg(key(id))).await?)?.balance)
    }

    async fn put(&self, account: Account) -> Result<()> {
        self.link.query(&self.write(&account, false)?).await
    }

    async fn delete(&self, id: u64) -> Result<bool> {
        self.link.query(cmd("DEL").arg(key(id))).await
    }
}
