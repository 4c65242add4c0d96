//! Erasing all that a tenant has.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::delete;

use crate::office::Office;
use crate::problem::Problem;
use crate::sessions::Staff;

pub fn routes() -> Router<Office> {
    Router::new().route("/data", delete(erase))
}

/// Safe to repeat. What a request or a job writes at the same moment may stay, until the next erasure.
async fn erase(State(office): State<Office>, _: Staff) -> Result<StatusCode, Problem> {
    office.store.purge().await?;
    Ok(StatusCode::NO_CONTENT)
}
