//! Why a request fails, and what its client is told.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use cas_core::{Error, ErrorKind};

pub enum Problem {
    NoSuchItem,
    SkuTaken,
    TooFew { left: u32 },
    NoIfMatch,
    Stale,
    Store(Error),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::NoSuchItem,
            ErrorKind::AlreadyExists => Self::SkuTaken,
            ErrorKind::Conflict => Self::Stale,
            _ => Self::Store(error),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, text) = match self {
            Self::NoSuchItem => (StatusCode::NOT_FOUND, "no such item"),
            Self::SkuTaken => (StatusCode::CONFLICT, "that SKU is taken"),
            Self::TooFew { left } => (StatusCode::CONFLICT, &*format!("only {left} left")),
            Self::NoIfMatch => (StatusCode::PRECONDITION_REQUIRED, "send the ETag as If-Match"),
            Self::Stale => (StatusCode::PRECONDITION_FAILED, "the item has changed"),
            Self::Store(error) if error.kind() == ErrorKind::InvalidInput => {
                (StatusCode::UNPROCESSABLE_ENTITY, &*error.message().to_owned())
            }
            Self::Store(error) => {
                eprintln!("{error}");
                if error.may_have_written() {
                    (StatusCode::INTERNAL_SERVER_ERROR, "this may have been done; do not repeat it")
                } else {
                    (StatusCode::SERVICE_UNAVAILABLE, "nothing was done; try again")
                }
            }
        };
        (status, format!("{text}\n")).into_response()
    }
}
