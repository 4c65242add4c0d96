//! Orders. Each holds its seats until it is paid, or else lapses and gives them back.

use std::num::NonZeroU32;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use cas_core::{Change, Cursor, Delivery, Indexable, Outbox, Page, Versioned};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::office::Office;
use crate::problem::Problem;
use crate::sessions::{SignedIn, Staff};
use crate::shows::Show;

const PAGE_SIZE: usize = 20;

/// The show and the id of each order, when its hold is over.
pub static LAPSES: Outbox<(String, Uuid)> = Outbox::new("lapses");

#[derive(Versioned, Clone, Serialize, Deserialize)]
#[versioned(index(by_customer = (customer, id), by_status = (status, id)))]
pub struct Order {
    #[versioned(id, hash_tag)]
    pub show: String,
    /// A UUID of version 7, which sorts by its time.
    #[versioned(id)]
    pub id: Uuid,
    pub customer: Uuid,
    pub seats: u32,
    pub cents: u64,
    pub status: Status,
}

/// With their numbers written out, variants can be added without building the index anew.
#[derive(Indexable, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Held = 1,
    Paid = 2,
    Lapsed = 3,
}

impl Order {
    /// Ends the hold, and says whether there still was one.
    pub fn settle_as(&mut self, status: Status) -> bool {
        let is_held = self.status == Status::Held;
        if is_held {
            self.status = status;
        }
        is_held
    }
}

#[derive(Deserialize)]
struct Wish {
    seats: NonZeroU32,
}

#[derive(Deserialize)]
struct Paging {
    after: Option<Cursor>,
}

pub fn routes() -> Router<Office> {
    Router::new()
        .route("/shows/{show}/orders", post(hold))
        .route("/orders", get(by_customer))
        .route("/orders/{status}", get(by_status))
}

/// The seats, the order and its timer are one commit, so no crash leaves seats held for ever.
async fn hold(
    State(office): State<Office>,
    SignedIn(customer): SignedIn,
    Path(show): Path<String>,
    Json(wish): Json<Wish>,
) -> Result<(StatusCode, Json<Order>), Problem> {
    let (id, seats) = (Uuid::now_v7(), wish.seats.get());
    let take_seats = |show: &mut Show| {
        let left = show.seats_left;
        show.seats_left = left.checked_sub(seats).ok_or(Problem::TooFewSeats { left })?;
        Ok::<_, Problem>(u64::from(show.price) * u64::from(seats))
    };
    let holding = office.store.transaction(async |tx| {
        let cents = tx.try_modify(show.as_str(), take_seats).await?;
        let order = Order { show: show.clone(), id, customer, seats, cents, status: Status::Held };
        tx.create(order.clone()).await?;
        tx.publish_after(office.config.hold, &LAPSES, &(show.clone(), id))?;
        Ok::<_, Problem>(order)
    });
    Ok((StatusCode::CREATED, Json(holding.await?)))
}

/// Gives back the seats of an order that is still unpaid. The message is acknowledged in the same commit.
pub async fn lapse(office: &Office, delivery: Delivery<(String, Uuid)>) -> cas_core::Result<()> {
    let (show, id) = &delivery.message;
    let lapsing = office.store.transaction(async |tx| {
        let give_up = |order: &mut Order| order.settle_as(Status::Lapsed).then_some(order.seats);
        if let Some(seats) = tx.modify(&(show.as_str(), *id), give_up).await? {
            let give_back = |show: Option<Show>| match show {
                Some(show) => Change::write(Show {
                    seats_left: show.seats_left.saturating_add(seats),
                    ..show
                }),
                None => Change::keep(),
            };
            tx.apply(show.as_str(), give_back).await?;
        }
        tx.ack(&delivery)
    });
    lapsing.await
}

async fn by_customer(
    State(office): State<Office>,
    SignedIn(customer): SignedIn,
    Query(Paging { after }): Query<Paging>,
) -> Result<Json<Page<Order>>, Problem> {
    let orders = office.orders.find(Order::INDEXES.by_customer.eq(customer));
    Ok(Json(orders.descending().after(after).page(PAGE_SIZE).await?))
}

async fn by_status(
    State(office): State<Office>,
    _: Staff,
    Path(status): Path<Status>,
    Query(Paging { after }): Query<Paging>,
) -> Result<Json<Page<Order>>, Problem> {
    let orders = office.orders.find(Order::INDEXES.by_status.eq(status));
    Ok(Json(orders.after(after).page(PAGE_SIZE).await?))
}
