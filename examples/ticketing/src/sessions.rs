//! Who is asking: a customer whose session slides, or the staff.

use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use cas_core::{ErrorKind, Expiry, Versioned};
use subtle::ConstantTimeEq;
use uuid::Uuid;

use crate::office::Office;
use crate::problem::Problem;
use crate::rate_limit;

#[derive(Versioned, Clone)]
#[versioned(ttl = "30m")]
pub struct Session {
    id: Uuid,
    customer: Uuid,
}

/// Gives the token of a new session.
pub async fn open(office: &Office, customer: Uuid) -> cas_core::Result<String> {
    let token = Uuid::new_v4().to_string();
    office.sessions.create(Session { id: id_of(&token), customer }).await?;
    Ok(token)
}

/// A hash of the token, because errors and traces name keys.
fn id_of(token: &str) -> Uuid {
    Uuid::new_v5(&Uuid::nil(), token.as_bytes())
}

/// The id of the customer who sent the request, which has been counted against their limit.
pub struct SignedIn(pub Uuid);

impl FromRequestParts<Office> for SignedIn {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, office: &Office) -> Result<Self, Problem> {
        // One call reads the session and gives it another 30 minutes.
        let session = office.sessions.set_expiry(&id_of(bearer(request)?), Expiry::Renew).await;
        let customer = match session {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Problem::Stranger),
            session => session?.value.customer,
        };
        rate_limit::admit(office, customer).await?;
        Ok(Self(customer))
    }
}

/// Proof that the request came with the staff key.
pub struct Staff;

impl FromRequestParts<Office> for Staff {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, office: &Office) -> Result<Self, Problem> {
        let matches = bearer(request)?.as_bytes().ct_eq(office.config.staff_key.as_bytes());
        bool::from(matches).then_some(Self).ok_or(Problem::Stranger)
    }
}

fn bearer(request: &Parts) -> Result<&str, Problem> {
    let header = request.headers.get(header::AUTHORIZATION);
    header.and_then(|it| it.to_str().ok()?.strip_prefix("Bearer ")).ok_or(Problem::Stranger)
}
