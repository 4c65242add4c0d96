//! Signing up with an e-mail address that is unique within the tenant, and signing in again.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use cas_core::Versioned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::mail::{MAILS, Mail};
use crate::office::Office;
use crate::problem::Problem;
use crate::{rate_limit, sessions};

/// A unique value needs all its rivals in one partition, which the braces see to. So whatever changes
/// often, such as the wallet, is an entity of its own.
#[derive(Versioned, Clone)]
#[versioned(prefix = "{customers}customer")]
pub struct Customer {
    pub id: Uuid,
    #[versioned(unique)]
    pub email: String,
}

#[derive(Deserialize)]
struct Form {
    email: String,
}

#[derive(Serialize)]
struct SignedUp {
    customer: Uuid,
    token: String,
}

pub fn routes() -> Router<Office> {
    Router::new().route("/customers", post(sign_up)).route("/sessions", post(sign_in))
}

async fn sign_up(
    State(office): State<Office>,
    Json(form): Json<Form>,
) -> Result<(StatusCode, Json<SignedUp>), Problem> {
    let customer = Customer { id: Uuid::new_v4(), email: form.address()? };
    let welcome = Mail { to: customer.id, text: "Welcome!".into() };
    // If the address is taken this fails with `Duplicate`, and nobody is welcomed.
    let signing_up = office.store.transaction(async |tx| {
        tx.create(customer.clone()).await?;
        tx.publish(&MAILS, &welcome)
    });
    signing_up.await?;
    let token = sessions::open(&office, customer.id).await?;
    Ok((StatusCode::CREATED, Json(SignedUp { customer: customer.id, token })))
}

/// There are no passwords: the token of a new session goes by mail.
async fn sign_in(
    State(office): State<Office>,
    Json(form): Json<Form>,
) -> Result<StatusCode, Problem> {
    let found = office.customers.find(Customer::INDEXES.email.eq(form.address()?)).first().await?;
    let customer = found.ok_or(Problem::NotFound)?.value.id;
    rate_limit::admit(&office, customer).await?;
    let token = sessions::open(&office, customer).await?;
    let mail = Mail { to: customer, text: format!("Your token is {token}") };
    office.store.transaction(async |tx| tx.publish(&MAILS, &mail)).await?;
    Ok(StatusCode::ACCEPTED)
}

impl Form {
    /// In lower case, since an index compares bytes.
    fn address(&self) -> Result<String, Problem> {
        let Self { email } = self;
        let is_plausible = email.contains('@') && email.chars().all(|c| c.is_ascii_graphic());
        is_plausible.then(|| email.to_lowercase()).ok_or(Problem::NotAnAddress)
    }
}
