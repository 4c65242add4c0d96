//! A replicated server under the watch of three sentinels.

use std::collections::HashMap;

use futures_util::future::join_all;

use crate::wait::{eventually, until_some};
use crate::{Server, Setup};

const SERVICE: &str = "service";
const SENTINELS: usize = 3;

/// What a sentinel says about one server.
type Report = HashMap<String, String>;

/// A primary, its replicas, and three sentinels of which two make a quorum.
#[derive(Debug)]
pub struct Sentinels {
    servers: Vec<Server>,
    sentinels: Vec<Server>,
}

impl Sentinels {
    /// Starts a primary, one replica and the sentinels.
    pub async fn start() -> Self {
        Self::launch(&Setup::new(), 1, None).await
    }

    /// Starts a primary and `replicas` replicas with the given settings, and sentinels that have
    /// a password of their own, if any.
    pub async fn launch(setup: &Setup, replicas: usize, sentinel_password: Option<&str>) -> Self {
        let primary = Server::launch(setup).await;
        let replicas = join_all((0..replicas).map(|_| primary.start_replica())).await;

        let mut setup = setup.sentinel().config(&monitoring(&primary, &replicas));
        if let Some(password) = sentinel_password {
            setup = setup.password(password);
        }
        let sentinels = join_all((0..SENTINELS).map(|_| Server::launch(&setup))).await;

        let group = Self { servers: [vec![primary], replicas].concat(), sentinels };
        group.wait_until_healthy().await;
        group
    }

    /// `redis+sentinel://host:port,host:port,host:port/service`, or `rediss+sentinel://` with TLS.
    /// It includes the password of the data servers, if any, but never that of the sentinels.
    pub fn url(&self) -> String {
        let hosts: Vec<_> = self.sentinels.iter().map(|one| one.address().to_string()).collect();
        let url = self.servers[0].url_at(format_args!("{}/{SERVICE}", hosts.join(",")));
        url.replacen("://", "+sentinel://", 1)
    }

    /// The name under which the sentinels know the primary.
    pub fn service(&self) -> &'static str {
        SERVICE
    }

    /// The sentinels themselves.
    pub fn sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    /// Every data server, running or not, in the order they were started.
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    /// The server that all running sentinels name as the primary.
    pub async fn primary(&self) -> Server {
        until_some("the sentinels agree", || self.agreed_primary()).await.clone()
    }

    /// The running data servers other than the primary.
    pub async fn replicas(&self) -> Vec<Server> {
        self.running_except(&self.primary().await).cloned().collect()
    }

    /// Swaps the primary with a replica, losing no write, and returns the new primary.
    ///
    /// Left to themselves, the sentinels let the old primary take writes for some ten seconds
    /// more and then discard them. So its writes are paused, and it is demoted at once.
    pub async fn fail_over(&self) -> Server {
        let old = self.primary().await;
        let replicas = self.replicas().await;
        let sentinel = self.running_sentinels().next().expect("no sentinel is running");

        old.run(&["CLIENT", "PAUSE", "60000", "WRITE"]).await;
        for replica in &replicas {
            eventually("a replica has caught up", || replica.follows(&old)).await;
        }
        eventually("a sentinel starts the failover", || async {
            sentinel.try_query::<()>(&["SENTINEL", "FAILOVER", SERVICE]).await.is_ok()
        })
        .await;
        let new = until_some("a replica is promoted", || first_primary(&replicas)).await;
        old.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]).await;
        old.run(&["CLIENT", "UNPAUSE"]).await;
        old.run(&["CONFIG", "REWRITE"]).await;

        self.wait_until_healthy().await;
        self.primary().await
    }

    /// Kills the primary, waits for the sentinels to promote a replica, and returns that one.
    pub async fn kill_primary(&self) -> Server {
        self.primary().await.kill();
        self.wait_until_healthy().await;
        self.primary().await
    }

    /// Has the sentinels promote a replica, and returns it once they agree. They leave the old
    /// primary alone, so it goes on taking writes that will be lost.
    pub async fn depose_primary(&self) -> Server {
        let old = self.primary().await;
        // Without these commands they cannot make it a replica, or cut off its clients.
        old.run(&["ACL", "SETUSER", "default", "-slaveof", "-replicaof", "-client"]).await;
        let failover = ["SENTINEL", "FAILOVER", SERVICE];
        eventually("a sentinel starts the failover", || async {
            self.sentinels[0].try_query::<()>(&failover).await.is_ok()
        })
        .await;
        let heir = until_some("the sentinels agree on another primary", || async {
            self.agreed_primary().await.filter(|primary| **primary != old)
        });
        heir.await.clone()
    }

    /// Restarts a killed data server as a replica of the current primary.
    pub async fn rejoin(&self, server: &Server) {
        let primary = self.primary().await;
        assert_ne!(server, &primary, "the sentinels have not replaced this server");
        server.restart_as_replica_of(&primary).await;
        self.wait_until_healthy().await;
    }

    /// Waits until the running sentinels agree on a running primary and are ready for another
    /// failover, and every other running server is in step with it.
    pub async fn wait_until_healthy(&self) {
        eventually("the sentinels see a healthy group", || async {
            self.health().await == Some(true)
        })
        .await;
    }

    /// `None` if some sentinel cannot tell yet.
    async fn health(&self) -> Option<bool> {
        let primary = self.agreed_primary().await?;
        let mut healthy = primary.is_primary().await;
        for replica in self.running_except(primary) {
            healthy &= replica.follows(primary).await;
        }
        for sentinel in self.running_sentinels() {
            let report: Report = sentinel.try_query(&["SENTINEL", "MASTER", SERVICE]).await.ok()?;
            healthy &= report["flags"] == "master";
            healthy &= report["num-other-sentinels"] == (SENTINELS - 1).to_string();

            let reports: Vec<Report> =
                sentinel.try_query(&["SENTINEL", "REPLICAS", SERVICE]).await.ok()?;
            for replica in self.running_except(primary) {
                let report = reports.iter().find(|it| it["port"] == replica.port().to_string())?;
                healthy &= report["flags"] == "slave" && report["master-link-status"] == "ok";
            }
        }
        Some(healthy)
    }

    async fn agreed_primary(&self) -> Option<&Server> {
        let mut ports = Vec::new();
        for sentinel in self.running_sentinels() {
            let ask = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE];
            let (_host, port): (String, u16) = sentinel.try_query(&ask).await.ok()?;
            ports.push(port);
        }
        ports.dedup();
        self.servers.iter().find(|server| ports == [server.port()])
    }

    fn running_sentinels(&self) -> impl Iterator<Item = &Server> {
        self.sentinels.iter().filter(|sentinel| sentinel.is_running())
    }

    fn running_except(&self, primary: &Server) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(move |server| server.is_running() && *server != primary)
    }
}

/// A sentinel's configuration. The replicas are listed to save it the time of finding them.
fn monitoring(primary: &Server, replicas: &[Server]) -> String {
    let line = |setting, value: &str| format!("sentinel {setting} {SERVICE} {value}\n");
    let mut config = line("monitor", &format!("127.0.0.1 {} 2", primary.port()));
    config += &line("down-after-milliseconds", "1500");
    config += &line("failover-timeout", "3000");
    config.extend(primary.password().map(|password| line("auth-pass", password)));
    for replica in replicas {
        config += &line("known-replica", &format!("127.0.0.1 {}", replica.port()));
    }
    config
}

async fn first_primary(servers: &[Server]) -> Option<&Server> {
    for server in servers {
        if server.is_primary().await {
            return Some(server);
        }
    }
    None
}
