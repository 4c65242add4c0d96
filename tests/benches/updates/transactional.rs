//! The library with every call in a transaction, with or without a request key.

use anyhow::Result;
use cas_core::{Error, Transaction};
use futures_util::future::try_join_all;

use crate::account::Account;
use crate::contender::Contender;
use crate::library::{Hash, Layout, Library};
use crate::measure::Trial;

pub(crate) struct Transactional<const ONCE: bool>(Library<Hash>);

impl<const ONCE: bool> Transactional<ONCE> {
    pub(crate) async fn connect(trial: &Trial<'_>) -> Result<Self> {
        Library::connect(trial).await.map(Self)
    }

    /// Adds each amount to its account.
    async fn book(&self, entries: &[(u64, i64)]) -> Result<()> {
        let book = async |tx: Transaction| {
            let mut changes = Vec::new();
            for (id, amount) in entries {
                changes.push(tx.modify(id, |account: &mut Hash| *account.balance() += *amount));
            }
            try_join_all(changes).await.map(|changes| changes.len())
        };
        let store = &self.0.store;
        let booked: Result<usize, Error> = match ONCE {
            true => store.transaction_once(format!("{:x}", fastrand::u128(..)), &book).await,
            false => store.transaction(&book).await,
        };
        Ok(booked.map(drop)?)
    }
}

impl<const ONCE: bool> Contender for Transactional<ONCE> {
    async fn create(&self, account: Account) -> Result<()> {
        self.0.create(account).await
    }

    async fn balance(&self, id: u64) -> Result<i64> {
        self.0.balance(id).await
    }

    async fn update(&self, id: u64) -> Result<()> {
        self.book(&[(id, 1)]).await
    }

    async fn transfer(&self, from: u64, to: u64) -> Result<()> {
        self.book(&[(from, -1), (to, 1)]).await
    }
}
