//! The entities that several groups of cases use.

use cas_core::{Error, ErrorKind, Result, Transaction, Versioned};

/// The id of the account that a case is about, unless it says otherwise.
pub const ID: u64 = 7;

/// The hash tag that keeps the keys of a transaction in one Cluster slot.
pub const BANK: &str = "acme";

#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(prefix = "account")]
pub struct Account {
    pub id: u64,
    pub owner: String,
    pub balance: i64,
    pub email: Option<String>,
    pub tags: Vec<String>,
}

impl Account {
    pub fn new(id: u64, balance: i64) -> Self {
        Self { id, owner: "Ada".into(), balance, email: None, tags: Vec::new() }
    }

    pub fn plus(self, amount: i64) -> Self {
        Self { balance: self.balance + amount, ..self }
    }

    /// Refuses to go below zero.
    pub fn minus(self, amount: i64) -> Result<Self> {
        if self.balance < amount { Err(refusal()) } else { Ok(self.plus(-amount)) }
    }
}

#[derive(Versioned, Clone, Debug, PartialEq)]
pub struct Wallet {
    #[versioned(id, hash_tag)]
    pub bank: String,
    #[versioned(id)]
    pub id: u64,
    pub balance: i64,
}

impl Wallet {
    pub fn new(id: u64, balance: i64) -> Self {
        Self { bank: BANK.into(), id, balance }
    }

    /// The balance as `tx` sees it. An absent wallet has 0.
    pub async fn balance(tx: &Transaction, id: u64) -> Result<i64> {
        Ok(tx.get::<Self>(&(BANK, id)).await?.map_or(0, |wallet| wallet.value.balance))
    }

    pub async fn add(tx: &Transaction, id: u64, amount: i64) -> Result<()> {
        tx.modify(&(BANK, id), |wallet: &mut Self| wallet.balance += amount).await
    }
}

/// The kind of [`refusal`]. No closure's call fails with it otherwise.
pub const REFUSED: ErrorKind = ErrorKind::OutOfBounds;

/// What the cases' closures refuse with.
pub fn refusal() -> Error {
    Error::new(REFUSED, "the closure refused")
}
