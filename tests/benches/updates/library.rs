//! This library, through the calls that a user would write.

use std::sync::Arc;

use anyhow::{Context, Result};
use cas_core::{Error, ErrorKind, Field, Outbox, Repo, Repository, Settings, Versioned, Write};
use cas_redis::RedisStore;
use futures_util::future::try_join;

use crate::account::Account;
use crate::contender::Contender;
use crate::measure::Trial;

/// An account in one layout or width.
pub(crate) trait Layout: for<'a> Versioned<Id<'a> = u64> {
    const BALANCE: Field<Self, i64>;

    fn new(account: Account) -> Self;

    fn balance(&mut self) -> &mut i64;
}

macro_rules! layout {
    ($name:ident, [$($attribute:meta),*], $($extra:ident)*) => {
        #[derive(Versioned, Clone)]
        #[versioned(prefix = "account" $(, $attribute)*)]
        pub(crate) struct $name {
            id: u64,
            owner: String,
            balance: i64,
            email: Option<String>,
            tags: Vec<String>,
            $($extra: i64,)*
        }

        impl Layout for $name {
            const BALANCE: Field<Self, i64> = Self::FIELDS.balance;

            fn new(Account { id, owner, balance, email, tags }: Account) -> Self {
                Self { id, owner, balance, email, tags, $($extra: 0,)* }
            }

            fn balance(&mut self) -> &mut i64 {
                &mut self.balance
            }
        }
    };
}

layout!(Hash, [],);
layout!(Trusting, [trust_version],);
layout!(Indexed, [index(by_balance = balance)],);
layout!(Checked, [on_write = check],);
layout!(Audited, [on_write = audit],);
layout!(Json, [json],);
layout!(Bincode, [bincode],);
layout!(JsonString, [string],);
layout!(BincodeString, [string, bincode],);

static BALANCES: Outbox<(u64, Option<i64>)> = Outbox::new("balances");

fn check(write: &mut Write<'_, Checked>) -> cas_core::Result<()> {
    match write.after().is_some_and(|account| account.balance < 0) {
        true => Err(Error::new(ErrorKind::OutOfBounds, "an account cannot be overdrawn")),
        false => Ok(()),
    }
}

fn audit(write: &mut Write<'_, Audited>) -> cas_core::Result<()> {
    write.publish(&BALANCES, &(*write.id(), write.after().map(|account| account.balance)))
}

#[rustfmt::skip]
macro_rules! wide {
    ($name:ident, $attribute:tt) => {
        layout!($name, $attribute,
            f5 f6 f7 f8 f9 f10 f11 f12 f13 f14 f15 f16 f17 f18 f19 f20 f21 f22 f23 f24 f25 f26 f27 f28
            f29 f30 f31 f32 f33 f34 f35 f36 f37 f38 f39 f40 f41 f42 f43 f44 f45 f46 f47 f48 f49 f50 f51
            f52 f53 f54 f55 f56 f57 f58 f59 f60 f61 f62 f63 f64 f65 f66 f67 f68 f69 f70 f71 f72 f73 f74
            f75 f76 f77 f78 f79 f80 f81 f82 f83 f84 f85 f86 f87 f88 f89 f90 f91 f92 f93 f94 f95 f96 f97
            f98 f99 f100 f101 f102 f103 f104 f105 f106 f107 f108 f109 f110 f111 f112 f113 f114 f115 f116
            f117 f118 f119 f120 f121 f122 f123 f124 f125 f126 f127 f128 f129 f130 f131 f132 f133 f134
            f135 f136 f137 f138 f139 f140 f141 f142 f143 f144 f145 f146 f147 f148 f149 f150 f151 f152
            f153 f154 f155 f156 f157 f158 f159 f160 f161 f162 f163 f164 f165 f166 f167 f168 f169 f170
            f171 f172 f173 f174 f175 f176 f177 f178 f179 f180 f181 f182 f183 f184 f185 f186 f187 f188
            f189 f190 f191 f192 f193 f194 f195 f196 f197 f198 f199
        );
    };
}

wide!(Wide, []);
wide!(WideTrusting, [trust_version]);

/// The library on default settings, unless an option is named.
pub(crate) struct Library<T, R = Repo<T>> {
    pub(crate) store: RedisStore,
    accounts: R,
    layout: std::marker::PhantomData<T>,
}

impl<T: Layout> Library<T> {
    pub(crate) async fn connect(trial: &Trial<'_>) -> Result<Self> {
        let settings =
            trial.workload.partitions.into_iter().fold(Settings::default(), Settings::partitions);
        Self::open(RedisStore::builder(&trial.site.url).settings(settings)).await
    }

    #[cfg(feature = "tls")]
    pub(crate) async fn over_tls(trial: &Trial<'_>) -> Result<Self> {
        let server = trial.site.secure.as_ref().context("the workload has no TLS server")?;
        let roots = server.certificates().context("the server has no certificates")?.ca.clone();
        Self::open(RedisStore::builder(&server.url()).tls_roots(roots)).await
    }

    pub(crate) async fn with_watch(trial: &Trial<'_>) -> Result<Self> {
        Self::open(RedisStore::builder(&trial.site.url).commit_with_watch()).await
    }

    pub(crate) async fn as_trait_object(
        trial: &Trial<'_>,
    ) -> Result<Library<T, Arc<dyn Repository<T>>>> {
        let Self { store, accounts, layout } = Self::connect(trial).await?;
        Ok(Library { store, accounts: Arc::new(accounts), layout })
    }

    async fn open(builder: cas_redis::Builder) -> Result<Self> {
        let store = builder.connect().await?;
        Ok(Self { accounts: store.repository(), store, layout: std::marker::PhantomData })
    }
}

impl<T: Layout, R: Repository<T> + 'static> Contender for Library<T, R> {
    async fn create(&self, account: Account) -> Result<()> {
        Ok(self.accounts.create(T::new(account)).await.map(drop)?)
    }

    async fn settle(&self, _: u32) -> Result<()> {
        Ok(self.accounts.prepare().await.map(drop)?)
    }

    async fn balance(&self, id: u64) -> Result<i64> {
        Ok(*self.accounts.get(&id).await?.context("no such account")?.value.balance())
    }

    async fn update(&self, id: u64) -> Result<()> {
        let add = |mut account: T| {
            *account.balance() += 1;
            account
        };
        Ok(self.accounts.update_with(&id, add).await.map(drop)?)
    }

    async fn swap(&self, id: u64) -> Result<()> {
        loop {
            let mut read = self.accounts.get(&id).await?.context("no such account")?;
            *read.value.balance() += 1;
            match self.accounts.compare_and_swap(&read.version, read.value).await {
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                swapped => return Ok(swapped.map(drop)?),
            }
        }
    }

    async fn put(&self, account: Account) -> Result<()> {
        Ok(self.accounts.put(T::new(account)).await.map(drop)?)
    }

    async fn delete(&self, id: u64) -> Result<bool> {
        Ok(self.accounts.delete(&id).await?)
    }

    async fn increment(&self, id: u64) -> Result<()> {
        Ok(self.accounts.increment(&id, T::BALANCE.plus(1)).await.map(drop)?)
    }

    async fn transfer(&self, from: u64, to: u64) -> Result<()> {
        let add = |amount| move |account: &mut T| *account.balance() += amount;
        let transfer = self.store.transaction(async |tx| {
            try_join(tx.modify(&from, add(-1)), tx.modify(&to, add(1))).await?;
            Ok::<_, Error>(())
        });
        Ok(transfer.await?)
    }
}
