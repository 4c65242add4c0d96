//! The workers that store each order, and give its unit back unless it is paid in time.
//!
//! Each job is a transaction that acknowledges its message. So it has its effect once, even if its
//! worker dies and the message goes to another.

use std::time::Duration;

use cas_core::{Delivery, ErrorKind, Outbox, Result, StoreHandle, Transaction, Versioned};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{PRODUCT, Stock};

/// A buyer, and which of their tries this was.
pub type OrderId = (u32, u32);

pub static PURCHASES: Outbox<OrderId> = Outbox::new("purchases");
static DEADLINES: Outbox<OrderId> = Outbox::new("payment-deadlines");

const GROUP: &str = "office";
const TIME_TO_PAY: Duration = Duration::from_millis(500);
const JOBS_AT_ONCE: usize = 256;

#[derive(Versioned, Clone)]
pub struct Order {
    #[versioned(id)]
    buyer: u32,
    #[versioned(id)]
    number: u32,
    pub state: State,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum State {
    Unpaid,
    Paid,
    Lapsed,
}

/// Works until the store is closed.
pub async fn work(store: &StoreHandle) -> Result<()> {
    let purchases = store.consumer(&PURCHASES, GROUP).into_stream();
    let taking = purchases.try_for_each_concurrent(JOBS_AT_ONCE, async |purchase| {
        handled(store.transaction(|tx| take_order(tx, &purchase)).await)?;
        pay(store, purchase.message).await
    });
    let deadlines = store.consumer(&DEADLINES, GROUP).into_stream();
    let lapsing = deadlines.try_for_each_concurrent(JOBS_AT_ONCE, async |deadline| {
        handled(store.transaction(|tx| lapse_unless_paid(tx, &deadline)).await)
    });
    tokio::try_join!(taking, lapsing).map(drop)
}

/// Returns once every purchase so far is an order that is paid or has lapsed.
pub async fn settled(store: &StoreHandle) -> Result<()> {
    for outbox in [&PURCHASES, &DEADLINES] {
        while store.backlog(outbox, GROUP).await.map(|it| it.messages + it.delayed)? > 0 {
            tokio::time::sleep(TIME_TO_PAY / 10).await;
        }
    }
    Ok(())
}

async fn take_order(tx: Transaction, purchase: &Delivery<OrderId>) -> Result<()> {
    let (buyer, number) = purchase.message;
    tx.put(Order { buyer, number, state: State::Unpaid }).await?;
    tx.publish_after(TIME_TO_PAY, &DEADLINES, &purchase.message)?;
    tx.ack(purchase)
}

async fn lapse_unless_paid(tx: Transaction, deadline: &Delivery<OrderId>) -> Result<()> {
    let lapse = |order: &mut Order| settle(order, State::Lapsed);
    if tx.modify(&deadline.message, lapse).await? {
        tx.modify(PRODUCT, |stock: &mut Stock| stock.left += 1).await?;
    }
    tx.ack(deadline)
}

/// Stands for the buyers, of whom one in ten never pays.
async fn pay(store: &StoreHandle, id @ (buyer, _): OrderId) -> Result<()> {
    if buyer % 10 != 0 {
        store.repository::<Order>().modify(&id, |order| _ = settle(order, State::Paid)).await?;
    }
    Ok(())
}

/// Gives an unpaid order its last state, and says whether it was unpaid.
fn settle(order: &mut Order, state: State) -> bool {
    let is_unpaid = order.state == State::Unpaid;
    if is_unpaid {
        order.state = state;
    }
    is_unpaid
}

/// A message that another delivery has dealt with is no failure.
fn handled(job: Result<()>) -> Result<()> {
    match job {
        Err(error) if error.kind() == ErrorKind::AlreadyAcknowledged => Ok(()),
        job => job,
    }
}
