//! Mail. It is published with the change that it tells of, and sent afterwards.

use cas_core::{Delivery, Outbox};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::office::Office;

pub static MAILS: Outbox<Mail> = Outbox::new("mails");

#[derive(Serialize, Deserialize)]
pub struct Mail {
    /// A customer.
    pub to: Uuid,
    pub text: String,
}

/// Printing stands in for a mail provider. An instance that dies before the acknowledgement leaves the
/// mail to be sent again, so the provider is given a key by which to know a repeat.
pub async fn send(office: &Office, delivery: Delivery<Mail>) -> cas_core::Result<()> {
    let Mail { to, text } = &delivery.message;
    if let Some(customer) = office.customers.get(to).await? {
        println!("Mail to {}: {text} (key {})", customer.value.email, delivery.id());
    }
    Ok(())
}
