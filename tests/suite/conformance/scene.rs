//! What a case starts with: two stores on an empty namespace, and shorthand for what most cases do.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;

use super::Fixture;
use super::entities::{Account, BANK, ID, Wallet};
use super::tap::{Point, Stalled, Tap};
use cas_core::backend::Feed;
use cas_core::{Expiry, Inspection, Key, Repo, Result, RetryPolicy, Settings, StoreHandle, Stored};

pub struct Scene {
    pub fixture: Arc<dyn Fixture>,
    pub namespace: String,
    /// The store under test.
    pub ours: Client,
    /// Another process. It also sets the scene, so that `ours` begins knowing nothing.
    pub theirs: Client,
}

/// One independent store.
#[derive(Clone)]
pub struct Client {
    store: StoreHandle,
    pub tap: Tap,
    pub accounts: Repo<Account>,
    pub wallets: Repo<Wallet>,
}

/// The default policy, with a deadline that a busy machine does not miss.
pub fn patient() -> RetryPolicy {
    RetryPolicy::default().deadline(Duration::from_secs(60))
}

impl Scene {
    pub async fn new(fixture: Arc<dyn Fixture>) -> Self {
        let namespace = format!("conformance-{:x}", fastrand::u64(..));
        let ours = Client::open(&*fixture, &namespace, |settings| settings).await;
        let theirs = Client::open(&*fixture, &namespace, |settings| settings).await;
        Self { fixture, namespace, ours, theirs }
    }

    /// One more store.
    pub async fn open(&self, adjust: impl FnOnce(Settings) -> Settings) -> Client {
        Client::open(&*self.fixture, &self.namespace, adjust).await
    }

    /// A store on another namespace, which has `count` partitions.
    pub async fn partitioned(&self, count: u32) -> Client {
        let namespace = format!("{}-in-{count}", self.namespace);
        Client::open(&*self.fixture, &namespace, |settings| settings.partitions(count)).await
    }

    pub fn key(&self, name: &str) -> Key {
        self.ours.namespace().key(name)
    }

    /// Writes to the key `name` as a client that does not know this library.
    pub async fn set_fields(&self, name: &str, fields: &[(&str, &str)]) {
        self.fixture.set_fields(&self.key(name), fields).await;
    }

    pub async fn set_string(&self, name: &str, bytes: &[u8]) {
        self.fixture.set_string(&self.key(name), bytes).await;
    }

    /// The time on the backend's clock, which runs ahead of the real one where Tokio's is paused.
    pub async fn now(&self) -> Result<SystemTime> {
        let key = self.key("{clock}");
        let (stream, own_streams) = (key.clone(), [key.clone(), key.clone()]);
        let (schedule, bell, joins) = (key.clone(), key.clone(), key);
        let feed = Feed { stream, group: "none".into(), schedule, bell, own_streams, joins };
        let survey =
            self.ours.backend().streams().expect("it has streams").survey(&feed, 1).await?;
        Ok(SystemTime::UNIX_EPOCH + Duration::from_millis(survey.millis + 1))
    }

    /// Creates the account [`ID`].
    pub async fn seed(&self, balance: i64) -> Result<Stored<Account>> {
        self.theirs.accounts.create(Account::new(ID, balance)).await
    }

    /// Creates wallets with ids from 0.
    pub async fn seed_wallets(&self, balances: &[i64]) -> Result<()> {
        let wallets = (0..).zip(balances).map(|(id, &balance)| Wallet::new(id, balance));
        for wallet in wallets {
            self.theirs.wallets.create(wallet).await?;
        }
        Ok(())
    }

    /// The account [`ID`], if it exists.
    pub async fn stored(&self) -> Result<Option<Stored<Account>>> {
        self.theirs.accounts.get(&ID).await
    }

    /// The balance and version number of the account [`ID`].
    pub async fn state(&self) -> Result<(i64, u64)> {
        let Stored { value, version } = self.stored().await?.expect("the account exists");
        Ok((value.balance, version.number()))
    }

    pub async fn inspect(&self) -> Result<Inspection> {
        Ok(self.theirs.accounts.inspect(&ID).await?.expect("the account exists"))
    }

    /// The balances of the first `N` wallets.
    pub async fn balances<const N: usize>(&self) -> Result<[Option<i64>; N]> {
        let mut balances = [None; N];
        for (id, balance) in (0..).zip(&mut balances) {
            *balance = self.theirs.wallets.get(&(BANK, id)).await?.map(|it| it.value.balance);
        }
        Ok(balances)
    }

    /// Lets the account [`ID`] expire.
    pub async fn expire(&self) -> Result<()> {
        self.theirs.accounts.set_expiry(&ID, Expiry::After(Duration::from_millis(1))).await?;
        self.fixture.elapse(Duration::from_millis(5)).await;
        Ok(())
    }

    /// Runs `work` in `tasks` tasks, numbered from 0 and dealt in turn to the two stores.
    pub async fn race<T, F>(&self, tasks: u64, work: impl Fn(Client, u64) -> F) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let clients = [&self.ours, &self.theirs];
        let spawn = |task| tokio::spawn(work(clients[task as usize % 2].clone(), task));
        let tasks: Vec<_> = (0..tasks).map(spawn).collect();
        try_join_all(tasks).await.expect("no task panics").into_iter().collect()
    }
}

impl Client {
    async fn open(
        fixture: &dyn Fixture,
        namespace: &str,
        adjust: impl FnOnce(Settings) -> Settings,
    ) -> Self {
        let settings = adjust(fixture.settings().namespace(namespace).retry_policy(patient()));
        let tap = Tap::new(fixture.open(settings.clone()).await);
        let store = StoreHandle::new(tap.clone(), settings).expect("the settings are valid");
        Self { accounts: store.repository(), wallets: store.repository(), store, tap }
    }

    pub async fn deposit(&self, amount: i64) -> Result<Stored<Account>> {
        self.accounts.update_with(&ID, |old| old.plus(amount)).await
    }

    pub async fn withdraw(&self, amount: i64) -> Result<Stored<Account>> {
        self.accounts.try_update_with(&ID, |old| old.minus(amount)).await
    }

    /// A deposit that fails with `Conflict` rather than wait for another store's turn.
    pub async fn try_deposit(&self, amount: i64) -> Result<Stored<Account>> {
        let accounts = self.accounts.with_retry_policy(patient().max_attempts(1));
        accounts.update_with(&ID, |old| old.plus(amount)).await
    }

    /// Runs `call` until its closure has returned and its write is about to be sent.
    pub async fn stall<F: Future>(&self, call: F) -> Stalled<F> {
        self.tap.stall(Point::BeforeWrite, call).await
    }
}

impl Deref for Client {
    type Target = StoreHandle;

    fn deref(&self) -> &StoreHandle {
        &self.store
    }
}
