//! A limit on each customer's requests in a minute, over all instances.

use cas_core::{ErrorKind, Versioned};
use uuid::Uuid;

use crate::office::Office;
use crate::problem::Problem;

#[derive(Versioned, Clone)]
#[versioned(ttl = "1m")]
pub struct Window {
    #[versioned(id)]
    customer: Uuid,
    requests: u32,
}

/// Counts a request in one round trip. The first creates the window, with its time to live.
pub async fn admit(office: &Office, customer: Uuid) -> Result<(), Problem> {
    let count = Window::FIELDS.requests.plus(1).at_most(office.config.requests_per_minute);
    let count = count.or_create(Window { customer, requests: 0 });
    match office.windows.increment(&customer, count).await {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == ErrorKind::OutOfBounds => {
            let window = office.windows.inspect(&customer).await?;
            let retry_after = window.and_then(|it| it.time_to_live).unwrap_or_default();
            Err(Problem::TooOften { retry_after })
        }
        Err(error) => Err(error.into()),
    }
}
