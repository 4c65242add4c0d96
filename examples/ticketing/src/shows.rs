//! Shows: edited under an `ETag`, and with a live count of their seats.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::routing::{get, post};
use axum::{Json, Router};
use cas_core::{Repository, Versioned};
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use crate::etag::{IfMatch, Tagged};
use crate::office::Office;
use crate::problem::Problem;
use crate::sessions::Staff;

#[derive(Versioned, Clone, Serialize, Deserialize)]
pub struct Show {
    /// Its orders have the same hash tag, so one transaction can change both.
    #[versioned(id, hash_tag)]
    pub id: String,
    pub title: String,
    /// Of one seat, in cents.
    pub price: u32,
    pub seats_left: u32,
}

#[derive(Deserialize)]
struct Edit {
    title: String,
    price: u32,
    seats_left: u32,
}

pub fn routes() -> Router<Office> {
    Router::new()
        .route("/shows", post(create))
        .route("/shows/{show}", get(read).put(replace).delete(delete))
        .route("/shows/{show}/seats", get(live_seats))
}

async fn create(
    State(office): State<Office>,
    _: Staff,
    Json(show): Json<Show>,
) -> Result<(StatusCode, Tagged<Show>), Problem> {
    Ok((StatusCode::CREATED, Tagged(office.shows.create(show).await?)))
}

async fn read(
    State(office): State<Office>,
    Path(id): Path<String>,
) -> Result<Tagged<Show>, Problem> {
    office.shows.get(&id).await?.map(Tagged).ok_or(Problem::NotFound)
}

/// An edit rests on what its author read, so it is refused if the show has changed since.
async fn replace(
    State(office): State<Office>,
    _: Staff,
    Path(id): Path<String>,
    IfMatch(version): IfMatch,
    Json(Edit { title, price, seats_left }): Json<Edit>,
) -> Result<Tagged<Show>, Problem> {
    let show = Show { id, title, price, seats_left };
    Ok(Tagged(office.shows.compare_and_swap(&version, show).await?))
}

async fn delete(
    State(office): State<Office>,
    _: Staff,
    Path(id): Path<String>,
    IfMatch(version): IfMatch,
) -> Result<StatusCode, Problem> {
    office.shows.delete_if(&id, &version).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Server-sent events with the seats that are left, whichever instance sells them. A slow browser
/// skips to the latest count, and after an error it connects again by itself.
async fn live_seats(State(office): State<Office>, Path(id): Path<String>) -> impl IntoResponse {
    let counts = office.shows.watch(&id).map_ok(|show| show.map_or(0, |it| it.value.seats_left));
    let events = counts.map_ok(|count| Event::default().data(count.to_string()));
    Sse::new(events.take_until(office.stopping.cancelled_owned())).keep_alive(KeepAlive::default())
}
