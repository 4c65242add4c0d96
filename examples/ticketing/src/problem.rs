//! Why a request fails, and what its client is told.

use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use cas_core::{Error, ErrorKind};

pub enum Problem {
    Stranger,
    TooOften { retry_after: Duration },
    NotFound,
    NotAnAddress,
    Taken { what: String },
    TooFewSeats { left: u32 },
    TooPoor { balance: u64 },
    Lapsed,
    NoIfMatch,
    Stale,
    Store(Error),
}

/// This is all that a closure's own error type needs.
impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::NotFound,
            ErrorKind::AlreadyExists | ErrorKind::Duplicate => {
                Self::Taken { what: error.constraint().unwrap_or("id").to_owned() }
            }
            ErrorKind::Conflict => Self::Stale,
            _ => Self::Store(error),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, text) = match self {
            Self::Stranger => (StatusCode::UNAUTHORIZED, "send a valid bearer token"),
            Self::TooOften { retry_after } => {
                let wait = [(header::RETRY_AFTER, retry_after.as_secs() + 1)];
                return (StatusCode::TOO_MANY_REQUESTS, wait, "slow down\n").into_response();
            }
            Self::NotFound => (StatusCode::NOT_FOUND, "not found"),
            Self::NotAnAddress => (StatusCode::UNPROCESSABLE_ENTITY, "that is no e-mail address"),
            Self::Taken { what } => (StatusCode::CONFLICT, &*format!("that {what} is taken")),
            Self::TooFewSeats { left } => (StatusCode::CONFLICT, &*format!("only {left} left")),
            Self::TooPoor { balance } => {
                (StatusCode::PAYMENT_REQUIRED, &*format!("the wallet has only {balance} cents"))
            }
            Self::Lapsed => (StatusCode::GONE, "the hold has lapsed"),
            Self::NoIfMatch => (StatusCode::PRECONDITION_REQUIRED, "send the ETag as If-Match"),
            Self::Stale => (StatusCode::PRECONDITION_FAILED, "it has changed since"),
            Self::Store(error) if error.kind() == ErrorKind::InvalidInput => {
                (StatusCode::UNPROCESSABLE_ENTITY, &*error.message().to_owned())
            }
            Self::Store(error) => {
                eprintln!("{error}");
                match error.may_have_written() {
                    true => (StatusCode::INTERNAL_SERVER_ERROR, "this may have been done"),
                    false => (StatusCode::SERVICE_UNAVAILABLE, "try again later"),
                }
            }
        };
        (status, format!("{text}\n")).into_response()
    }
}
