//! Finding out what a URL leads to, and from then on who knows where the primaries are.

use std::sync::Arc;

use cas_core::{Error, ErrorKind, Result};

use super::access::{Access, Door, EntryPoint, Target};
use super::cluster::{Cluster, Shards};
use super::node::Node;
use super::sentinels::Sentinels;
use crate::client::connection::Dialer;
use crate::client::errors::{Reason, Rejection, is_tls_refusal, most_telling};
use crate::client::resp::{Commands, Reply};

pub(super) enum NodeSource {
    /// One address, whatever is behind it.
    Fixed(Arc<Node>),
    Sentinels(Arc<Sentinels>),
    Cluster(Cluster),
}

/// A deployment that has answered.
pub(super) struct Discovery {
    pub dialer: Arc<Dialer>,
    pub source: NodeSource,
    pub shards: Shards,
    pub is_kvrocks: bool,
}

/// Connects to the first target that answers, and finds out what it is part of.
pub(super) async fn discover(targets: &[Target], access: &Access) -> Result<Discovery> {
    let entries = targets.iter().map(|target| access.entry(target)).collect::<Result<Vec<_>>>()?;
    let mut failures = Vec::new();
    for entry in &entries {
        match enter(entry, &entries).await {
            Err(error) if error.kind() == ErrorKind::Unavailable || is_tls_refusal(&error) => {
                failures.push(error)
            }
            settled => return settled,
        }
    }
    Err(most_telling(failures))
}

async fn enter(EntryPoint { dialer, door }: &EntryPoint, all: &[EntryPoint]) -> Result<Discovery> {
    let node_behind = |door: &Door| match door {
        Door::Server(endpoint) => Some(Arc::new(Node::new(endpoint.clone(), dialer))),
        Door::Sentinels(_) => None,
    };
    let mut is_kvrocks = false;
    let source = match door {
        Door::Sentinels(sentinels) => NodeSource::Sentinels(Arc::clone(sentinels)),
        Door::Server(endpoint) => {
            let node = Arc::new(Node::new(endpoint.clone(), dialer));
            let hello = hello(&node).await?;
            is_kvrocks = hello.is_kvrocks;
            if hello.is_in_cluster {
                let others = all.iter().filter_map(|entry| node_behind(&entry.door));
                let seeds = [node].into_iter().chain(others).collect();
                NodeSource::Cluster(Cluster::new(Arc::clone(dialer), seeds))
            } else {
                NodeSource::Fixed(node)
            }
        }
    };
    let shards = source.shards(dialer, Vec::new()).await?;
    if let NodeSource::Sentinels(_) = source {
        // This finds out wrong credentials.
        shards[0].1.ask(Commands::bare("PING")).await?;
    }
    Ok(Discovery { dialer: Arc::clone(dialer), source, shards, is_kvrocks })
}

impl NodeSource {
    /// The primaries at present. Those among `known` keep their connections.
    pub async fn shards(&self, dialer: &Arc<Dialer>, known: Vec<Arc<Node>>) -> Result<Shards> {
        let primary = match self {
            Self::Cluster(cluster) => return cluster.shards(known).await,
            Self::Fixed(node) => Arc::clone(node),
            Self::Sentinels(sentinels) => {
                let endpoint = sentinels.primary().await?;
                let new = Node::new(endpoint, dialer).under(Arc::clone(sentinels) as _);
                let known = known.into_iter().find(|known| known.address == new.address);
                known.unwrap_or_else(|| Arc::new(new))
            }
        };
        Ok(vec![(0..=0, primary)])
    }

    pub fn close(&self) {
        match self {
            Self::Fixed(_) => {}
            Self::Sentinels(sentinels) => sentinels.close(),
            Self::Cluster(cluster) => cluster.close(),
        }
    }
}

/// What a server says of itself.
struct Hello {
    is_in_cluster: bool,
    is_kvrocks: bool,
}

/// Asks with `HELLO`, which no ACL can deny. A proxy that does not know it is a single server.
async fn hello(node: &Node) -> Result<Hello> {
    let hello = node.ask(Commands::bare("HELLO")).await?;
    if let Some(refusal) = Rejection::of(hello.first()).filter(|it| it.reason == Reason::Busy) {
        return Err(Error::new(ErrorKind::Unavailable, refusal.describe().1));
    }
    let fact = |name| {
        let facts = hello.first().list().into_iter().flatten().map(Reply::str);
        facts.skip_while(|&fact| fact != Some(name)).nth(1).flatten()
    };
    let mode = fact("mode");
    if mode == Some("sentinel") {
        let message =
            format!("{} is a sentinel: use `redis+sentinel://host:port/service`", node.address);
        return Err(Error::new(ErrorKind::Configuration, message));
    }
    // Kvrocks passes for Redis 4, which had no `HELLO`.
    Ok(Hello {
        is_in_cluster: mode == Some("cluster"),
        is_kvrocks: fact("version") == Some("4.0.0"),
    })
}
