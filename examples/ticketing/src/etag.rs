//! Versions as `ETag`s.

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use cas_core::{Stored, Version};
use serde::Serialize;

use crate::problem::Problem;

/// An entity as a response, with its version as the `ETag`.
pub struct Tagged<T>(pub Stored<T>);

impl<T: Serialize> IntoResponse for Tagged<T> {
    fn into_response(self) -> Response {
        let Stored { value, version } = self.0;
        ([(header::ETAG, format!("\"{version}\""))], Json(value)).into_response()
    }
}

/// The version in a request's `If-Match`, which must be one `ETag` of this service.
pub struct IfMatch(pub Version);

impl<S: Sync> FromRequestParts<S> for IfMatch {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Problem> {
        let tag = request.headers.get(header::IF_MATCH).ok_or(Problem::NoIfMatch)?;
        let version = tag.to_str().ok().and_then(|tag| tag.trim_matches('"').parse().ok());
        version.map(Self).ok_or(Problem::Stale)
    }
}
