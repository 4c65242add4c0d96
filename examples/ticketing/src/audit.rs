//! A record of every change to a wallet, whichever route or job has made it.

use cas_core::{Delivery, Outbox, Write};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::wallets::Wallet;

pub static ENTRIES: Outbox<Entry> = Outbox::new("audit");

#[derive(Serialize, Deserialize)]
pub struct Entry {
    customer: Uuid,
    cents_before: u64,
    cents_after: u64,
}

/// The `on_write` function of a wallet. Its message is in the same commit as the change.
pub fn note_change(write: &mut Write<'_, Wallet>) -> cas_core::Result<()> {
    let cents = |wallet: Option<&Wallet>| wallet.map_or(0, |wallet| wallet.cents);
    let (cents_before, cents_after) = (cents(write.before()), cents(write.after()));
    write.publish(&ENTRIES, &Entry { customer: *write.id(), cents_before, cents_after })
}

/// Printing stands in for a ledger, which would ignore a position that it has seen for that customer.
pub async fn record(delivery: Delivery<Entry>) -> cas_core::Result<()> {
    let Entry { customer, cents_before, cents_after } = delivery.message;
    println!("Wallet of {customer}: {cents_before} to {cents_after} (at {})", delivery.position());
    Ok(())
}
