//! The jobs that messages ask for. Every instance does all of them, and each message goes to one.

use cas_core::{Consumer, Outbox};

use crate::office::Office;
use crate::{audit, mail, orders, wallets};

const JOBS_AT_ONCE: usize = 32;

/// Returns once the service is stopping, and the jobs under way are done. A job that fails comes again
/// after a backoff, and in the end becomes a dead letter.
pub async fn run(office: Office) -> cas_core::Result<()> {
    let (office, stop) = (&office, || office.stopping.cancelled());
    tokio::try_join!(
        member(office, &orders::LAPSES)
            .run_until(stop(), JOBS_AT_ONCE, |it| orders::lapse(office, it)),
        member(office, &wallets::CHARGES)
            .run_until(stop(), JOBS_AT_ONCE, |it| wallets::confirm(office, it)),
        member(office, &wallets::REFUNDS)
            .run_until(stop(), JOBS_AT_ONCE, |it| wallets::refund(office, it)),
        member(office, &mail::MAILS).run_until(stop(), JOBS_AT_ONCE, |it| mail::send(office, it)),
        member(office, &audit::ENTRIES).in_order().run_until(stop(), JOBS_AT_ONCE, audit::record),
    )?;
    Ok(())
}

fn member<M>(office: &Office, outbox: &Outbox<M>) -> Consumer<M> {
    office.store.consumer(outbox, "office").redeliver_after(office.config.takeover)
}
