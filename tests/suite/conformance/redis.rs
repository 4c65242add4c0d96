//! The conformance suite on every topology and with both ways to commit.

use std::collections::HashMap;

use async_trait::async_trait;
use cas_core::{Key, Settings, StoreHandle};
use cas_redis::RedisStore;
use cas_tests::{Cluster, Sentinels, Server, is_kvrocks};
use parking_lot::Mutex;

use super::{Fixture, run};

enum Deployment {
    Standalone(Server),
    Cluster(Cluster),
    Sentinels(Sentinels),
}

#[derive(Clone, Copy)]
enum Commit {
    Script,
    /// As a user who is denied scripting, if the server has users.
    Watch,
}

struct Redis {
    deployment: Deployment,
    /// How the first store of each case commits, how the second does, and so on round.
    commits: &'static [Commit],
    settings: Settings,
    /// The number of stores so far in each case's namespace.
    opened: Mutex<HashMap<String, usize>>,
}

async fn conforms(deployment: Deployment, commits: &'static [Commit]) {
    conforms_with(deployment, commits, Settings::default()).await;
}

async fn conforms_with(deployment: Deployment, commits: &'static [Commit], settings: Settings) {
    let servers = match &deployment {
        Deployment::Standalone(server) => vec![server.clone()],
        Deployment::Cluster(cluster) => cluster.nodes(),
        Deployment::Sentinels(sentinels) => sentinels.servers().to_vec(),
    };
    for server in servers.iter().filter(|_| !is_kvrocks()) {
        let rules = ["on", ">secret", "~*", "+@all", "-@scripting"];
        server.run(&[&["ACL", "SETUSER", "watcher"][..], &rules].concat()).await;
    }
    run(Redis { deployment, commits, settings, opened: Mutex::default() }, "").await;
}

impl Deployment {
    fn url(&self) -> String {
        match self {
            Self::Standalone(server) => server.url(),
            Self::Cluster(cluster) => cluster.url(),
            Self::Sentinels(sentinels) => sentinels.url(),
        }
    }

    async fn primary_of(&self, key: &Key) -> Server {
        match self {
            Self::Standalone(server) => server.clone(),
            Self::Cluster(cluster) => cluster.primary_of(key.as_str()).await,
            Self::Sentinels(sentinels) => sentinels.primary().await,
        }
    }
}

impl Redis {
    fn next_commit(&self, settings: &Settings) -> Commit {
        let mut opened = self.opened.lock();
        let count = opened.entry(settings.helper_prefix()).or_default();
        *count += 1;
        self.commits[(*count - 1) % self.commits.len()]
    }
}

#[async_trait]
impl Fixture for Redis {
    async fn open(&self, settings: Settings) -> StoreHandle {
        let url = self.deployment.url();
        let builder = match self.next_commit(&settings) {
            Commit::Script => RedisStore::builder(&url),
            Commit::Watch if is_kvrocks() => RedisStore::builder(&url).commit_with_watch(),
            Commit::Watch => {
                RedisStore::builder(&url.replace("://", "://watcher:secret@")).commit_with_watch()
            }
        };
        // No server fails here, so a slow answer is only a busy machine.
        let builder = builder.response_timeout(std::time::Duration::from_secs(30));
        builder.settings(settings).connect().await.unwrap().into()
    }

    async fn set_fields(&self, key: &Key, fields: &[(&str, &str)]) {
        let mut command = vec!["HSET", key.as_str()];
        command.extend(fields.iter().flat_map(|&(name, value)| [name, value]));
        self.deployment.primary_of(key).await.run(&command).await;
    }

    async fn set_string(&self, key: &Key, bytes: &[u8]) {
        let mut connection = self.deployment.primary_of(key).await.connection().await;
        redis::cmd("SET").arg((key.as_str(), bytes)).exec_async(&mut connection).await.unwrap();
    }

    async fn messages(&self, key: &Key) -> Vec<Vec<u8>> {
        let primary = self.deployment.primary_of(key).await;
        let entries: Vec<(String, (String, Vec<u8>))> =
            primary.query(&["XRANGE", key.as_str(), "-", "+"]).await;
        assert!(entries.iter().all(|(_, (field, _))| field == "value"));
        entries.into_iter().map(|(_, (_, body))| body).collect()
    }

    fn tracks(&self) -> bool {
        !is_kvrocks()
    }

    fn settings(&self) -> Settings {
        self.settings.clone()
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn standalone() {
    conforms(Deployment::Standalone(Server::start().await), &[Commit::Script]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn cluster() {
    conforms(Deployment::Cluster(Cluster::start().await), &[Commit::Script]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn partitioned_cluster() {
    let (cluster, settings) = (Cluster::start().await, Settings::default().partitions(8));
    conforms_with(Deployment::Cluster(cluster), &[Commit::Script, Commit::Watch], settings).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sentinel() {
    conforms(Deployment::Sentinels(Sentinels::start().await), &[Commit::Script]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn watch_on_standalone() {
    conforms(Deployment::Standalone(Server::start().await), &[Commit::Watch]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn watch_on_cluster() {
    conforms(Deployment::Cluster(Cluster::start().await), &[Commit::Watch]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn watch_on_sentinel() {
    conforms(Deployment::Sentinels(Sentinels::start().await), &[Commit::Watch]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn watch_against_script() {
    conforms(Deployment::Standalone(Server::start().await), &[Commit::Watch, Commit::Script]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn script_against_watch() {
    conforms(Deployment::Standalone(Server::start().await), &[Commit::Script, Commit::Watch]).await;
}
