//! Tokens that expire, and passwords that are rotated.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use cas_core::ErrorKind;
use cas_redis::{Builder, Credentials};
use cas_tests::{Cluster, Fault, Proxy, Sentinels, Server, eventually};

use super::rig::*;

in_both_modes!(
    a_rotated_password_is_fetched_for_the_next_connection,
    open_connections_log_in_again_before_their_token_expires,
    a_login_that_the_server_has_ended_is_made_again,
);

const HOUR: Duration = Duration::from_secs(3600);

/// Issues the passwords of the user `app`, as an identity service would.
#[derive(Default)]
struct Issuer {
    current: AtomicU32,
    requests: AtomicU32,
    is_down: AtomicBool,
}

impl Issuer {
    async fn for_servers(servers: &[Server]) -> Arc<Self> {
        let issuer = Arc::<Self>::default();
        issuer.rotate(servers).await;
        issuer
    }

    /// From now on the servers take only a new password.
    async fn rotate(&self, servers: &[Server]) {
        let password = format!(">token{}", self.current.load(SeqCst) + 1);
        for server in servers {
            server
                .run(&["ACL", "SETUSER", "app", "on", "resetpass", &password, "~*", "+@all"])
                .await;
        }
        self.current.fetch_add(1, SeqCst);
    }

    fn serve(self: &Arc<Self>, builder: Builder, lifetime: Duration) -> Builder {
        let issuer = Arc::clone(self);
        builder.credentials_provider(move || {
            issuer.requests.fetch_add(1, SeqCst);
            let token = format!("token{}", issuer.current.load(SeqCst));
            let credentials = Credentials::new(Some("app"), token).expires_in(lifetime);
            let is_down = issuer.is_down.load(SeqCst);
            async move { if is_down { Err("the issuer is down") } else { Ok(credentials) } }
        })
    }
}

async fn cut_off(servers: &[Server]) {
    for server in servers {
        server.run(&["CLIENT", "KILL", "USER", "app"]).await;
    }
}

async fn assert_follows_rotation(mode: Mode, url: &str, servers: &[Server]) {
    let issuer = Issuer::for_servers(servers).await;
    let store = issuer.serve(mode.builder(url), HOUR).connect().await.unwrap();
    open_accounts(&store, [1, 2, 3]).await;
    assert_eq!(issuer.requests.load(SeqCst), 1, "all connections share one token");

    issuer.rotate(servers).await;
    cut_off(servers).await;
    for id in [1, 2, 3] {
        assert_eq!(credit(&store, id).await.unwrap(), 1);
    }
    assert_eq!(issuer.requests.load(SeqCst), 2);
    let mut own = store.client_for(&"account:1".into()).get_connection().unwrap();
    assert_eq!(redis::cmd("ACL").arg("WHOAMI").query(&mut own), Ok("app".to_owned()));
}

async fn a_rotated_password_is_fetched_for_the_next_connection(mode: Mode) {
    let server = Server::start().await;
    assert_follows_rotation(mode, &server.url(), &[server]).await;
}

#[tokio::test]
async fn a_rotated_password_reaches_every_node_of_a_cluster_and_the_sentinels_primary() {
    let (cluster, group) = tokio::join!(Cluster::start(), Sentinels::start());
    assert_follows_rotation(Mode::Script, &cluster.url(), &cluster.nodes()).await;
    assert_follows_rotation(Mode::Script, &group.url(), group.servers()).await;
}

async fn open_connections_log_in_again_before_their_token_expires(mode: Mode) {
    let servers = [Server::start().await];
    let (issuer, proxy) = (Issuer::for_servers(&servers).await, Proxy::start(&servers[0]).await);
    let store = issuer.serve(mode.builder(&proxy.url()), BRIEF).connect().await.unwrap();
    open_accounts(&store, [1]).await;
    let connections = if mode == Mode::Script { 1 } else { 2 };
    proxy.reset_counts();

    // Neither a failing provider nor a refused token may end the renewals, or disturb a call.
    issuer.is_down.store(true, SeqCst);
    let asked = issuer.requests.load(SeqCst);
    eventually("the provider is asked again", || async {
        issuer.requests.load(SeqCst) > asked + 2
    })
    .await;
    assert_eq!(credit(&store, 1).await.unwrap(), 1);
    let refused = proxy.once(|it| it.name() == "AUTH", Fault::Intercept("-WRONGPASS not yet\r\n"));
    issuer.is_down.store(false, SeqCst);
    refused.fired().await;

    let renewed =
        proxy.always(|it| it.contains("token2").then_some(Fault::DelayReply(Duration::ZERO)));
    issuer.rotate(&servers).await;
    eventually("each connection has the new token", || async {
        renewed.times_fired() >= 2 * connections
    })
    .await;
    assert_eq!(credit(&store, 1).await.unwrap(), 2);
    assert_eq!(proxy.count("PING"), 0, "a connection was replaced");

    store.close().await;
    logged_out(&servers[0], "app").await;
}

async fn a_login_that_the_server_has_ended_is_made_again(mode: Mode) {
    let servers = [Server::start().await];
    let (issuer, proxy) = (Issuer::for_servers(&servers).await, Proxy::start(&servers[0]).await);
    let store = issuer.serve(mode.builder(&proxy.url()), HOUR).connect().await.unwrap();
    open_accounts(&store, [1]).await;
    issuer.rotate(&servers).await;
    let mut is_logged_in = false;
    let _expired = proxy.always(move |request| {
        is_logged_in |= request.name() == "AUTH";
        (!is_logged_in).then_some(Fault::Intercept("-NOAUTH Authentication required.\r\n"))
    });
    assert_eq!(increment(&store, 1).await.unwrap(), 1);
    assert_eq!(store.stats().resends, 0, "what was refused is not in doubt");
}

#[tokio::test]
async fn a_provider_that_fails_or_is_wrong_is_named_without_its_token() {
    let servers = [Server::start().await];
    let issuer = Issuer::for_servers(&servers).await;
    let builder = issuer.serve(Mode::Script.builder(&servers[0].url()), HOUR);
    issuer.is_down.store(true, SeqCst);
    let mentions = ["credentials provider", "the issuer is down"];
    fails(builder.clone().connect().await, ErrorKind::Unavailable, &mentions);

    issuer.is_down.store(false, SeqCst);
    issuer.current.store(7, SeqCst);
    let error = fails(builder.connect().await, ErrorKind::Configuration, &["password"]);
    assert!(!format!("{error:?}").contains("token7"));
}

#[tokio::test]
async fn a_user_without_a_password_is_not_taken_for_the_default_user() {
    use redis::IntoConnectionInfo;

    let group = Sentinels::start().await;
    let server = group.primary().await;
    server.run(&["ACL", "SETUSER", "viewer", "on", "nopass", "~*", "+@all", "-@write"]).await;
    let info = server.url().into_connection_info().unwrap();
    let viewer = info.redis_settings().clone().set_username("viewer");
    let client = redis::Client::open(info.set_redis_settings(viewer)).unwrap();
    let urls = [
        server.url().replace("://", "://viewer@"),
        server.url().replace("://", "://viewer:@"),
        format!("{}?user=viewer", server.unix_url()),
        group.url().replace("://", "://viewer@"),
    ];
    let builders = urls.iter().map(|url| Mode::Script.builder(url));
    for builder in builders.chain([cas_redis::RedisStore::builder_from_client(client)]) {
        let store = builder.response_timeout(PATIENT).connect().await.unwrap();
        fails(store.repository().create(Account::empty(1)).await, ErrorKind::Rejected, &[]);
        let client = store.client_for_async(&"account:1".into()).await.unwrap();
        let mut connection = client.get_connection().unwrap();
        assert_eq!(redis::cmd("ACL").arg("WHOAMI").query(&mut connection), Ok("viewer".to_owned()));
    }
    let unknown = Mode::Script.builder(&server.url().replace("://", "://nobody@"));
    fails(unknown.connect().await, ErrorKind::Configuration, &["user name"]);
}
