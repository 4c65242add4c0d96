//! Money. A webhook fills a wallet, and the wallet pays for orders.
//!
//! A wallet and an order are in different partitions, so no commit has both. Instead the money travels
//! as a message, and each step on its way has a request key and so happens once:
//!
//! ```text
//! pay: debit the wallet --CHARGES--> confirm: the order is paid --MAILS--> the tickets
//!                                       or it has lapsed --REFUNDS--> refund: credit the wallet
//! ```

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use cas_core::{Delivery, Outbox, Transaction, Versioned};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::mail::{MAILS, Mail};
use crate::office::Office;
use crate::orders::{Order, Status};
use crate::problem::Problem;
use crate::sessions::{SignedIn, Staff};

/// Orders whose price has left the wallet.
pub static CHARGES: Outbox<Order> = Outbox::new("charges");
/// Orders whose price came too late.
pub static REFUNDS: Outbox<Order> = Outbox::new("refunds");

#[derive(Versioned, Clone, Serialize, Deserialize)]
#[versioned(on_write = crate::audit::note_change)]
pub struct Wallet {
    #[versioned(id)]
    customer: Uuid,
    pub cents: u64,
}

/// What the payment provider sends, once or more often.
#[derive(Deserialize)]
struct Payment {
    id: String,
    customer: Uuid,
    cents: u32,
}

pub fn routes() -> Router<Office> {
    Router::new()
        .route("/wallet", get(read))
        .route("/payments", post(webhook))
        .route("/shows/{show}/orders/{order}/payment", post(pay))
}

async fn read(
    State(office): State<Office>,
    SignedIn(customer): SignedIn,
) -> Result<Json<Wallet>, Problem> {
    let wallet = office.wallets.get(&customer).await?;
    Ok(Json(wallet.map_or(Wallet { customer, cents: 0 }, |it| it.value)))
}

/// A repeat, on any instance, changes nothing and gets the first answer.
async fn webhook(
    State(office): State<Office>,
    _: Staff,
    Json(Payment { id, customer, cents }): Json<Payment>,
) -> Result<Json<Wallet>, Problem> {
    office.customers.get(&customer).await?.ok_or(Problem::NotFound)?;
    let top_up = async |tx| credit(&tx, customer, cents.into()).await;
    Ok(Json(office.store.transaction_once(format!("payment-{id}"), top_up).await?))
}

/// Safe to repeat. The order becomes `paid` a moment later.
async fn pay(
    State(office): State<Office>,
    SignedIn(customer): SignedIn,
    Path((show, id)): Path<(String, Uuid)>,
) -> Result<StatusCode, Problem> {
    let order = office.orders.get(&(&show, id)).await?.map(|it| it.value);
    let order = order.filter(|it| it.customer == customer).ok_or(Problem::NotFound)?;
    if order.status == Status::Lapsed {
        return Err(Problem::Lapsed);
    }
    let charging = office.store.transaction_once(format!("charge-{id}"), async |tx| {
        let balance = balance(&tx, customer).await?;
        let cents = balance.checked_sub(order.cents).ok_or(Problem::TooPoor { balance })?;
        tx.put(Wallet { customer, cents }).await?;
        Ok::<_, Problem>(tx.publish(&CHARGES, &order)?)
    });
    charging.await?;
    Ok(StatusCode::ACCEPTED)
}

/// Sends the tickets, or else the money back if the hold has lapsed meanwhile.
pub async fn confirm(office: &Office, delivery: Delivery<Order>) -> cas_core::Result<()> {
    let order @ Order { show, id, customer, seats, .. } = &delivery.message;
    let tickets = Mail { to: *customer, text: format!("Order {id} is paid: {seats} seats.") };
    let confirming = office.store.transaction_once(delivery.id(), async |tx| {
        let mark_paid = |order: &mut Order| order.settle_as(Status::Paid);
        match tx.modify(&(show.as_str(), *id), mark_paid).await? {
            true => tx.publish(&MAILS, &tickets),
            false => tx.publish(&REFUNDS, order),
        }
    });
    confirming.await
}

pub async fn refund(office: &Office, delivery: Delivery<Order>) -> cas_core::Result<()> {
    let Order { customer, cents, .. } = delivery.message;
    let refund = async |tx| credit(&tx, customer, cents).await;
    office.store.transaction_once(delivery.id(), refund).await.map(drop)
}

async fn credit(tx: &Transaction, customer: Uuid, cents: u64) -> cas_core::Result<Wallet> {
    let wallet = Wallet { customer, cents: balance(tx, customer).await? + cents };
    tx.put(wallet.clone()).await?;
    Ok(wallet)
}

async fn balance(tx: &Transaction, customer: Uuid) -> cas_core::Result<u64> {
    Ok(tx.get::<Wallet>(&customer).await?.map_or(0, |wallet| wallet.value.cents))
}
