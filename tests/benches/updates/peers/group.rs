//! A member of a consumer group: read a batch, handle it, and acknowledge it at once.

use anyhow::{Result, bail};
use redis::Value;
use serde::de::DeserializeOwned;

use super::link::{Link, cmd};
use crate::measure::Trial;

const BATCH: usize = 100;

pub(crate) struct Group {
    link: Link,
    stream: &'static str,
}

impl Group {
    pub(crate) const NAME: &str = "mailer";

    pub(crate) async fn create(trial: &Trial<'_>, stream: &'static str) -> Result<Self> {
        let link = Link::open(trial).await?;
        link.query::<()>(cmd("XGROUP").arg(("CREATE", stream, Self::NAME, 0))).await?;
        Ok(Self { link, stream })
    }

    /// Handles one batch, and gives its size. The reply is read in place, without conversions.
    pub(crate) async fn consume<M: DeserializeOwned>(
        &self,
        mut handle: impl FnMut(M),
    ) -> Result<usize> {
        let mut read = cmd("XREADGROUP");
        read.arg(("GROUP", Self::NAME, "worker", "COUNT", BATCH, "STREAMS", self.stream, ">"));
        let reply: Value = self.link.query(&read).await?;
        let Some([_, entries]) = items(&reply).first().map(items) else { return Ok(0) };
        let mut acknowledge = redis::Cmd::with_capacity(3 + BATCH, 32 * BATCH);
        acknowledge.arg(("XACK", self.stream, Self::NAME));
        for entry in items(entries) {
            let [Value::BulkString(id), fields] = items(entry) else { bail!("not an entry") };
            let [_, Value::BulkString(body)] = items(fields) else { bail!("not a message") };
            handle(serde_json::from_slice(body)?);
            acknowledge.arg(&id[..]);
        }
        self.link.query(&acknowledge).await
    }

    pub(crate) async fn pending(&self) -> Result<usize> {
        let list = cmd("XPENDING").arg((self.stream, Self::NAME, "-", "+", 1)).clone();
        Ok(items(&self.link.query(&list).await?).len())
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_sequence().unwrap_or_default()
}
