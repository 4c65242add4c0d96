//! An account as one bincode value, which is the cheapest form to read and write whole.

use anyhow::Result;
use bincode::config::standard;
use serde::{Deserialize, Serialize};

use super::key;
use super::link::{Link, cmd};
use crate::account::Account;
use crate::workload::Workload;

#[derive(Serialize, Deserialize)]
struct Blob {
    account: Account,
    /// bincode stores no names, so a list costs what as many more fields would.
    more_fields: Vec<i64>,
}

pub(super) fn new(account: Account, workload: &Workload) -> Result<Vec<u8>> {
    let blob = Blob { account, more_fields: vec![0; workload.fields - Account::FIELDS] };
    Ok(bincode::serde::encode_to_vec(blob, standard())?)
}

pub(super) fn balance(bytes: &[u8]) -> Result<i64> {
    Ok(decode(bytes)?.account.balance)
}

/// Decodes the account, changes its balance and encodes it again.
pub(super) fn add(bytes: &[u8], amount: i64) -> Result<Vec<u8>> {
    Ok(add_and_tell(bytes, amount)?.0)
}

/// The same, and the new balance.
pub(super) fn add_and_tell(bytes: &[u8], amount: i64) -> Result<(Vec<u8>, i64)> {
    let mut blob = decode(bytes)?;
    blob.account.balance += amount;
    // Room for the balance to grow, so that encoding allocates once.
    let mut changed = Vec::with_capacity(bytes.len() + 8);
    bincode::serde::encode_into_std_write(&blob, &mut changed, standard())?;
    Ok((changed, blob.account.balance))
}

/// Stores a new account under a string key.
pub(super) async fn create(link: &Link, account: Account, workload: &Workload) -> Result<()> {
    link.query(cmd("SET").arg(key(account.id)).arg(new(account, workload)?)).await
}

/// Reads the balance of an account under a string key.
pub(super) async fn fetch_balance(link: &Link, id: u64) -> Result<i64> {
    balance(&link.query::<Vec<u8>>(cmd("GET").arg(key(id))).await?)
}

fn decode(bytes: &[u8]) -> Result<Blob> {
    Ok(bincode::serde::decode_from_slice(bytes, standard())?.0)
}
