//! The entity, the stores and the raw look-ups that these tests share.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::Duration;

use cas_core::{Error, ErrorKind, Result, RetryPolicy, Settings, StoreHandle, Versioned};
use cas_redis::{Builder, RedisStore};
use cas_tests::{Proxy, Request, Server, eventually};
use futures_util::TryStreamExt;

/// Longer than any test takes, so that a busy machine causes no timeout.
pub const PATIENT: Duration = Duration::from_secs(50);
/// A deadline that is meant to pass.
pub const BRIEF: Duration = Duration::from_millis(200);

#[derive(Versioned, Clone, Debug, PartialEq)]
pub struct Account {
    pub id: u64,
    pub balance: i64,
}

impl Account {
    pub fn empty(id: u64) -> Self {
        Self { id, balance: 0 }
    }

    pub fn credited(self) -> Self {
        Self { balance: self.balance + 1, ..self }
    }
}

/// An entity of any size.
#[derive(Versioned, Clone, PartialEq)]
pub struct File {
    pub id: u64,
    pub text: String,
}

impl File {
    pub fn of_size(id: u64, bytes: usize) -> Self {
        Self { id, text: "x".repeat(bytes) }
    }
}

/// How a store commits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Script,
    Watch,
}

impl Mode {
    pub fn builder(self, url: &str) -> Builder {
        let builder = RedisStore::builder(url).response_timeout(PATIENT).settings(patient());
        if self == Self::Watch { builder.commit_with_watch() } else { builder }
    }

    pub async fn connect(self, url: &str) -> RedisStore {
        self.builder(url).connect().await.unwrap()
    }
}

pub fn patient() -> Settings {
    Settings::default().retry_policy(RetryPolicy::default().deadline(PATIENT).lease(PATIENT))
}

/// A copy of `store` whose calls soon give up.
pub fn hasty(store: &StoreHandle) -> StoreHandle {
    store.with_retry_policy(RetryPolicy::default().deadline(BRIEF))
}

/// A store behind a proxy, and a rival that reaches the same server directly.
pub struct Rig {
    pub server: Server,
    pub proxy: Proxy,
    pub store: RedisStore,
    pub rival: RedisStore,
}

impl Rig {
    pub async fn start(mode: Mode) -> Self {
        Self::with(mode, |builder| builder).await
    }

    /// Accounts 1 and 2 exist and are empty, and the store has opened its receipt.
    pub async fn with(mode: Mode, configure: impl FnOnce(Builder) -> Builder) -> Self {
        let server = Server::start().await;
        let proxy = Proxy::start(&server).await;
        let store = configure(mode.builder(&proxy.url())).connect().await.unwrap();
        open_accounts(&store, [1, 2]).await;
        Self { rival: mode.connect(&server.url()).await, server, proxy, store }
    }
}

/// Picks out the commits that touch account 1.
pub fn commits_account_1(request: &Request) -> bool {
    request.is_commit() && request.contains("account:1")
}

pub async fn open_accounts(store: &StoreHandle, ids: impl IntoIterator<Item = u64>) {
    for id in ids {
        store.repository().create(Account::empty(id)).await.unwrap();
    }
}

/// Opens the accounts from 0 up, all at once.
pub async fn open_many(store: &StoreHandle, count: usize) {
    for created in store.repository().create_many((0..count as u64).map(Account::empty)).await {
        created.unwrap();
    }
}

/// The ids that a scan gives. After each, `meanwhile` is told how many it has given.
pub async fn scanned(
    store: &StoreHandle,
    mut meanwhile: impl AsyncFnMut(usize),
) -> Result<BTreeSet<u64>> {
    let (mut scan, mut ids) = (store.repository::<Account>().scan(), Vec::new());
    while let Some(account) = scan.try_next().await? {
        ids.push(account.value.id);
        meanwhile(ids.len()).await;
    }
    Ok(ids.into_iter().collect())
}

/// Adds 1 with a closure, and gives the new balance.
pub async fn credit(store: &StoreHandle, id: u64) -> Result<i64> {
    Ok(store.repository().update_with(&id, Account::credited).await?.value.balance)
}

/// Adds 1 on the server, and gives the new balance.
pub async fn increment(store: &StoreHandle, id: u64) -> Result<i64> {
    Ok(store.repository().increment(&id, Account::FIELDS.balance.plus(1)).await?.value)
}

/// Adds 1 to each account, in one transaction.
pub async fn credit_all(store: &StoreHandle, ids: &[u64]) -> Result<()> {
    let credits = store.transaction(async |tx| {
        for id in ids {
            tx.modify(id, |account: &mut Account| account.balance += 1).await?;
        }
        Ok(())
    });
    credits.await
}

pub async fn balance(store: &StoreHandle, id: u64) -> Option<i64> {
    let account = store.repository::<Account>().get(&id).await.unwrap();
    account.map(|account| account.value.balance)
}

/// The error of a call that must have failed as `kind`, with each of `mentions` in its message.
#[track_caller]
pub fn fails<T: Debug>(result: Result<T>, kind: ErrorKind, mentions: &[&str]) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for mention in mentions {
        assert!(error.to_string().contains(mention), "`{mention}` is not in: {error}");
    }
    error
}

/// The keys that match `pattern`, in order.
pub async fn keys(server: &Server, pattern: &str) -> Vec<String> {
    let mut keys: Vec<String> = server.query(&["KEYS", pattern]).await;
    keys.sort();
    keys
}

pub async fn hash(server: &Server, key: &str) -> BTreeMap<String, String> {
    server.query(&["HGETALL", key]).await
}

pub async fn expires(server: &Server, key: &str) -> bool {
    server.query::<i64>(&["PTTL", key]).await >= 0
}

/// Adds `name`, whose password is `secret`, and gives the URL at which it reaches the server.
pub async fn add_user(server: &Server, name: &str, rules: &str) -> String {
    let command = ["ACL", "SETUSER", name, "reset", "on", ">secret"];
    server.run(&command.into_iter().chain(rules.split_whitespace()).collect::<Vec<_>>()).await;
    format!("redis://{name}:secret@{}", server.address())
}

/// Waits until the user `name` has no connection left.
pub async fn logged_out(server: &Server, name: &str) {
    eventually("the store has let go of its connections", || async {
        !server.query::<String>(&["CLIENT", "LIST"]).await.contains(&format!(" user={name} "))
    })
    .await;
}
