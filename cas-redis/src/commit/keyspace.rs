//! Finding out what is behind an address that looks like one server.
//!
//! A proxy that spreads keys over shards sends a script or a transaction wherever its first key
//! lives. The other keys would then be written where no read finds them. So before the first write,
//! some keys are set one by one and looked for together. A proxy can also pass a `WATCH` to another
//! connection than the transaction, which it then does not guard.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cas_core::{Error, ErrorKind, Result};

use super::protocol::Protocol;
use crate::client::errors::{Reason, Rejection};
use crate::client::resp::{Commands, Replies, Reply};
use crate::client::topology::{Link, Node, Topology};

/// Two shards hold all of so many keys on one side once in two thousand million times.
const KEYS: usize = 32;
/// In case the keys cannot be deleted.
const LIFETIME_MS: u32 = 60_000;

const SPLIT: &str = "spreads keys over shards and routes a commit by its first key, so writes would \
    be lost: connect to the Cluster or the server behind it, or put the namespace in braces if the \
    proxy honours hash tags";
const UNGUARDED: &str = "ignores WATCH, so updates would be lost: commit by script instead";

pub(crate) struct Keyspace {
    protocol: Protocol,
    is_proved: AtomicBool,
    honours_watch: OnceLock<bool>,
}

enum Finding {
    /// Keys that can be used together are found where they were put.
    Sound,
    /// What is wrong with the proxy at this address, and the way round it.
    Unfit(&'static str),
    /// The server did not let the keys be set or looked for.
    Refused(Rejection),
}

impl Keyspace {
    /// Fails if the address leads to a sharding proxy. A server that takes no writes just now may
    /// still be read, so it is examined again before a write.
    pub(super) async fn examine(topology: &Arc<Topology>, protocol: Protocol) -> Result<Self> {
        if !topology.is_fixed() {
            return Ok(Self { protocol, is_proved: true.into(), honours_watch: true.into() });
        }
        let keyspace = Self { protocol, is_proved: false.into(), honours_watch: OnceLock::new() };
        let node = topology.node(0);
        match keyspace.probe(topology, &node).await {
            Ok(Finding::Unfit(flaw)) => Err(unfit(&node, flaw)),
            _ => Ok(keyspace),
        }
    }

    /// Fails if nothing must be written, or if the address has never led to a primary.
    pub(super) async fn admit_writes(&self, topology: &Arc<Topology>) -> Result<()> {
        if self.is_proved.load(Ordering::Relaxed) {
            return Ok(());
        }
        let node = topology.node(0);
        match Box::pin(self.probe(topology, &node)).await? {
            Finding::Unfit(flaw) => Err(unfit(&node, flaw)),
            Finding::Refused(rejection) if rejection.says("READONLY") => {
                let message = format!("{} is a replica: connect to its primary", node.address);
                Err(Error::new(ErrorKind::Configuration, message))
            }
            Finding::Refused(rejection) => match rejection.describe() {
                (ErrorKind::Unavailable, message) => {
                    Err(Error::new(ErrorKind::Unavailable, message))
                }
                // The write will be refused likewise, unless it is a delete on a full server.
                _ if rejection.reason != Reason::Unknown => Ok(()),
                (kind, message) => Err(Error::new(kind, message)),
            },
            Finding::Sound => Ok(()),
        }
    }

    /// Whether a write to a watched key aborts the transaction. `link` must be private.
    pub(super) async fn honours_watch(
        &self,
        topology: &Topology,
        link: &mut Link<'_>,
    ) -> Result<Option<bool>> {
        if let Some(&known) = self.honours_watch.get() {
            return Ok(Some(known));
        }
        let key = format!("{}probe:{:016x}", topology.helper_prefix, rand::random::<u64>());
        let mut touch = redis::pipe();
        touch.cmd("WATCH").arg(&key).cmd("SET").arg((&key, "1", "PX", LIFETIME_MS));
        let touched = exchange(link, Commands::from(&touch)).await?;
        let mut finish = redis::pipe();
        finish.cmd("MULTI").cmd("PTTL").arg(&key).cmd("EXEC").cmd("DEL").arg(&key);
        let finished = exchange(link, Commands::from(&finish)).await?;
        let is_refused =
            touched.iter().chain(finished.iter().take(3)).any(|it| Rejection::of(it).is_some());
        let was_aborted = matches!(finished.iter().nth(2), Some(Reply::Nil));
        Ok((!is_refused).then(|| *self.honours_watch.get_or_init(|| was_aborted)))
    }

    /// Whether the server is known to part two keys that differ only in a second pair of braces.
    pub async fn heeds_later_braces(&self, topology: &Arc<Topology>) -> bool {
        let keys = [1, 2].map(|tag| format!("{}probe:{{0}}:{{{tag}}}", topology.helper_prefix));
        let node = topology.node(topology.slot_of(&keys[0].as_str().into()));
        let seen = async { exchange(&mut self.link(&node).await?, self.look_for(&keys)).await };
        seen.await.is_ok_and(|seen| seen.iter().any(|reply| cross_slot(reply).is_some()))
    }

    async fn link<'n>(&self, node: &'n Node) -> Result<Link<'n>> {
        let link = match self.protocol {
            Protocol::Script => node.shared().await,
            #[cfg(feature = "watch")]
            Protocol::Watch => node.private().await,
        };
        link.map_err(|undelivered| undelivered.error)
    }

    async fn probe(&self, topology: &Arc<Topology>, node: &Node) -> Result<Finding> {
        let (prefix, nonce) = (&topology.helper_prefix, rand::random::<u64>());
        let keys: Vec<_> = (0..KEYS).map(|n| format!("{prefix}probe:{nonce:016x}:{n}")).collect();
        let (mut set, mut delete) = (Commands::with_capacity(0), Commands::with_capacity(0));
        for key in &keys {
            set.begin("SET", 4).text(key).text("1").text("PX").number(LIFETIME_MS);
            delete.begin("DEL", 1).text(key);
        }
        let mut link = self.link(node).await?;
        // A proxy need not keep commands in order if they take different ways.
        let set = exchange(&mut link, set).await?;
        let seen = exchange(&mut link, self.look_for(&keys)).await?;
        let deleted = exchange(&mut link, delete).await?;

        let mut finding = judge(&set, &seen, &deleted);
        if matches!(finding, Finding::Sound) && !matches!(self.protocol, Protocol::Script) {
            finding = match self.honours_watch(topology, &mut link).await? {
                Some(true) => Finding::Sound,
                Some(false) => Finding::Unfit(UNGUARDED),
                None => Finding::Refused(
                    Rejection::parse("the server refused a probe of WATCH").without_doubt(),
                ),
            };
        }
        match &finding {
            Finding::Sound => self.is_proved.store(true, Ordering::Relaxed),
            Finding::Refused(rejection) => topology.heed(node, rejection),
            Finding::Unfit(_) => {}
        }
        seen.iter().filter_map(cross_slot).for_each(|rejection| topology.heed(node, &rejection));
        Ok(finding)
    }

    /// The last reply is the list of the values.
    fn look_for(&self, keys: &[String]) -> Commands {
        let mut commands = redis::pipe();
        match self.protocol {
            Protocol::Script => {
                commands.cmd("EVAL").arg(include_str!("keyspace.lua")).arg(keys.len()).arg(keys);
            }
            #[cfg(feature = "watch")]
            Protocol::Watch => {
                commands.cmd("WATCH").arg(keys).cmd("MULTI");
                keys.iter().for_each(|key| _ = commands.cmd("GETEX").arg(key));
                commands.cmd("EXEC");
            }
        }
        Commands::from(&commands)
    }
}

async fn exchange(link: &mut Link<'_>, commands: Commands) -> Result<Replies> {
    link.send(commands, Duration::ZERO).await.map_err(|undelivered| undelivered.error)
}

fn judge(set: &Replies, seen: &Replies, deleted: &Replies) -> Finding {
    let values = seen.iter().last().and_then(Reply::list);
    // A key that was evicted meanwhile proves nothing.
    let was_hidden = |((set, value), deleted)| {
        matches!((set, value), (Reply::Text(_), Reply::Nil))
            && !matches!(deleted, Reply::Integer(0))
    };
    let enforces_slots = seen.iter().any(|reply| cross_slot(reply).is_some());
    if !enforces_slots
        && set.iter().zip(values.into_iter().flatten()).zip(deleted.iter()).any(was_hidden)
    {
        return Finding::Unfit(SPLIT);
    }
    let replies = set.iter().chain(seen.iter().filter(|_| !enforces_slots));
    match { replies }.find_map(Rejection::of) {
        Some(rejection) => Finding::Refused(rejection),
        None if enforces_slots || values.is_some() => Finding::Sound,
        None => Finding::Refused(Rejection::busy("the server dropped the keys of a probe")),
    }
}

fn cross_slot(reply: Reply<'_>) -> Option<Rejection> {
    Rejection::of(reply).filter(|rejection| rejection.reason == Reason::CrossSlot)
}

fn unfit(node: &Node, flaw: &str) -> Error {
    Error::new(ErrorKind::Configuration, format!("{} is a proxy that {flaw}", node.address))
}
