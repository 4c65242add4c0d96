//! The routes. They know a repository, and not which store is behind it.

use std::num::NonZeroU32;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use cas_core::{Repository, Stored, Version, Versioned};
use serde::{Deserialize, Serialize};

use crate::problem::Problem;

#[derive(Versioned, Clone, Serialize, Deserialize)]
pub struct Item {
    #[versioned(id)]
    sku: String,
    name: String,
    stock: u32,
}

#[derive(Deserialize)]
struct Edit {
    name: String,
    stock: u32,
}

#[derive(Deserialize)]
struct Reservation {
    quantity: NonZeroU32,
}

type Items = Arc<dyn Repository<Item>>;

pub fn routes(items: Items) -> Router {
    Router::new()
        .route("/items", post(create))
        .route("/items/{sku}", get(read).put(replace).delete(delete))
        .route("/items/{sku}/reservations", post(reserve))
        .with_state(items)
}

async fn create(
    State(items): State<Items>,
    Json(item): Json<Item>,
) -> Result<(StatusCode, Tagged), Problem> {
    Ok((StatusCode::CREATED, Tagged(items.create(item).await?)))
}

async fn read(State(items): State<Items>, Path(sku): Path<String>) -> Result<Tagged, Problem> {
    items.get(&sku).await?.map(Tagged).ok_or(Problem::NoSuchItem)
}

/// A client's edit rests on what it read, so it is refused if the item has changed since.
async fn replace(
    State(items): State<Items>,
    Path(sku): Path<String>,
    IfMatch(version): IfMatch,
    Json(Edit { name, stock }): Json<Edit>,
) -> Result<Tagged, Problem> {
    Ok(Tagged(items.compare_and_swap(&version, Item { sku, name, stock }).await?))
}

async fn delete(
    State(items): State<Items>,
    Path(sku): Path<String>,
    IfMatch(version): IfMatch,
) -> Result<StatusCode, Problem> {
    items.delete_if(&sku, &version).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A reservation is decided afresh on the current stock, so it needs no `If-Match`.
async fn reserve(
    State(items): State<Items>,
    Path(sku): Path<String>,
    Json(Reservation { quantity }): Json<Reservation>,
) -> Result<Tagged, Problem> {
    let take = |item: Item| match item.stock.checked_sub(quantity.get()) {
        Some(stock) => Ok(Item { stock, ..item }),
        None => Err(Problem::TooFew { left: item.stock }),
    };
    items.try_update_with(&sku, take).await.map(Tagged)
}

/// An item as a response, with its version as the `ETag`.
struct Tagged(Stored<Item>);

impl IntoResponse for Tagged {
    fn into_response(self) -> Response {
        let Stored { value, version } = self.0;
        ([(header::ETAG, format!("\"{version}\""))], Json(value)).into_response()
    }
}

/// The version in a request's `If-Match`, which must be one `ETag` of this service.
struct IfMatch(Version);

impl<S: Sync> FromRequestParts<S> for IfMatch {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Problem> {
        let tag = request.headers.get(header::IF_MATCH).ok_or(Problem::NoIfMatch)?;
        let version = tag.to_str().ok().and_then(|tag| tag.trim_matches('"').parse().ok());
        version.map(Self).ok_or(Problem::Stale)
    }
}
