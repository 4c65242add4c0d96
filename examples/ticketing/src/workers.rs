//! The jobs that messages ask for. Every instance does all of them, and each message goes to one.

use cas_core::{Delivery, ErrorKind, Outbox};
use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::office::Office;
use crate::{mail, orders, wallets};

const JOBS_AT_ONCE: usize = 32;

/// Returns once the service is stopping, and the jobs under way are done.
pub async fn run(office: Office) {
    tokio::join!(
        work(&office, &orders::LAPSES, orders::lapse),
        work(&office, &wallets::CHARGES, wallets::confirm),
        work(&office, &wallets::REFUNDS, wallets::refund),
        work(&office, &mail::MAILS, mail::send),
    );
}

/// A job that fails is not acknowledged, so it comes again, and in the end becomes a dead letter.
async fn work<'o, M, F>(
    office: &'o Office,
    outbox: &Outbox<M>,
    job: fn(&'o Office, Delivery<M>) -> F,
) where
    M: Serialize + DeserializeOwned + Send + 'static,
    F: Future<Output = cas_core::Result<()>>,
{
    let consumer = office.store.consumer(outbox, "office").redeliver_after(office.config.takeover);
    let deliveries = consumer.into_stream().take_until(office.stopping.cancelled());
    let jobs = deliveries.for_each_concurrent(JOBS_AT_ONCE, async |delivery| {
        if let Err(error) = async { job(office, delivery?).await }.await
            && error.kind() != ErrorKind::AlreadyAcknowledged
        {
            eprintln!("{error}");
        }
    });
    jobs.await;
}
