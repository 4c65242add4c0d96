//! Sending the commands of consumers, and keeping their replies small.

use std::time::Duration;

use cas_core::backend::READ_BYTES;
use cas_core::{Error, ErrorKind, Key, Result};
use redis::{Cmd, Pipeline};

use crate::backend::RedisBackend;
use crate::client::errors::{self, Reason, Rejection};
use crate::client::resp::{Commands, Replies, Reply};
use crate::client::topology::{Link, Node, Traffic};

impl RedisBackend {
    /// What `parse` makes of the reply to one command.
    pub(super) async fn ask<T>(
        &self,
        key: &Key,
        command: &Pipeline,
        parse: impl FnOnce(Reply<'_>) -> Option<T>,
    ) -> Result<T> {
        let replies = self.send(key, Traffic::Bulk, command, &[]).await?;
        parse(replies.first()).ok_or_else(|| garbled(key))
    }

    /// Like [`ask`](Self::ask), for a command that reads up to `count` messages. Redis has no limit in
    /// bytes, so a reply of several that turns out too large is cut off, which gives `Overloaded`.
    pub(super) async fn read<T>(
        &self,
        key: &Key,
        count: usize,
        command: &Pipeline,
        parse: impl FnOnce(Reply<'_>) -> Option<T>,
    ) -> Result<T> {
        if count == 1 {
            return self.ask(key, command, parse).await;
        }
        let replies = self.send_alone(key, Commands::from(command).at_most(READ_BYTES)).await?;
        parse(replies.first()).ok_or_else(|| garbled(key))
    }

    /// Like [`read`](Self::read), for a command that changes nothing. It asks for fewer until they fit.
    pub(super) async fn read_some<T>(
        &self,
        key: &Key,
        mut count: usize,
        command: impl Fn(usize) -> Cmd,
        parse: impl Fn(Reply<'_>) -> Option<T>,
    ) -> Result<T> {
        loop {
            match self.read(key, count, redis::pipe().add_command(command(count)), &parse).await {
                Err(error) if error.kind() == ErrorKind::Overloaded && count > 1 => {
                    count = count.div_ceil(8);
                }
                result => return result,
            }
        }
    }

    /// Sends `commands` to the server of `key`.
    pub(super) async fn send(
        &self,
        key: &Key,
        traffic: Traffic,
        commands: &Pipeline,
        harmless: &[&str],
    ) -> Result<Replies> {
        let node = self.topology.node(self.topology.slot_of(key));
        let link = node.shared_for(traffic, None).await;
        let mut link = link.map_err(|lost| self.topology.unreached(lost))?;
        self.send_on(&node, &mut link, key, commands.into(), harmless).await
    }

    /// Sends `commands` on a connection that nobody else uses, so that it can be closed early.
    pub(super) async fn send_alone(&self, key: &Key, commands: Commands) -> Result<Replies> {
        let node = self.topology.node(self.topology.slot_of(key));
        let link = node.private_for(Traffic::Bulk).await;
        let mut link = link.map_err(|lost| self.topology.unreached(lost))?;
        self.send_on(&node, &mut link, key, commands, &[]).await
    }

    /// Fails if a command is refused, unless the refusal says one of the `harmless` things.
    pub(super) async fn send_on(
        &self,
        node: &Node,
        link: &mut Link<'_>,
        key: &Key,
        commands: Commands,
        harmless: &[&str],
    ) -> Result<Replies> {
        let passing = |cause: &str| Error::at(key, ErrorKind::Unavailable, cause);
        let replies = link.send(commands, Duration::ZERO).await.map_err(|lost| {
            match lost.error.kind() {
                // The reply was too large.
                ErrorKind::Rejected => Error::at(key, ErrorKind::Overloaded, lost.error.message()),
                _ => passing(self.topology.unreached(lost).message()),
            }
        })?;
        let mut rejections = replies.iter().filter_map(Rejection::of);
        let Some(rejection) = rejections.find(|it| !harmless.iter().any(|words| it.says(words)))
        else {
            return Ok(replies);
        };
        self.topology.heed(node, &rejection);
        Err(match rejection.reason {
            // The group is created again, and what a proxy says of itself is seldom for good.
            Reason::NoGroup | Reason::Unknown => passing(&rejection.describe().1),
            _ => rejection.at(key),
        })
    }
}

pub(super) fn garbled(key: &Key) -> Error {
    errors::garbled(key, ErrorKind::Rejected)
}
