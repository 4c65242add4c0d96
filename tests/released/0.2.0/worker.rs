//! A member of the consumer group, which leaves messages in each state that they can be in.

use std::time::Duration;

use cas_core::{Delivery, Result, StoreHandle};
use futures_util::TryStreamExt;

use crate::shop::{GROUP, JOBS, PATIENCE, finish};

/// Reads one job and keeps it pending. The consumer is closed, so that it reads no later message.
pub async fn take(store: &StoreHandle) -> Result<Delivery<u64>> {
    let mut jobs = store.consumer(&JOBS, GROUP).redeliver_after(PATIENCE);
    let job = jobs.next().await?;
    jobs.close().await?;
    Ok(job)
}

/// Finishes `count` jobs, and gives back those that were read ahead.
pub async fn work(store: &StoreHandle, count: u64) -> Result<()> {
    let mut jobs = store.consumer(&JOBS, GROUP).redeliver_after(PATIENCE);
    for _ in 0..count {
        finish(store, &jobs.next().await?).await?;
    }
    jobs.close().await
}

/// Gives up on overdue and undecodable messages, until there are `count` dead letters.
pub async fn bury(store: &StoreHandle, count: u64) -> Result<()> {
    let mut jobs = store.consumer(&JOBS, GROUP).redeliver_after(PATIENCE).max_deliveries(1);
    while jobs.backlog().await?.dead_letters < count {
        // A consumer buries only while it is asked for a message.
        if let Ok(job) = tokio::time::timeout(Duration::from_millis(5), jobs.next()).await {
            panic!("job {} was delivered", job?.message);
        }
    }
    jobs.close().await
}

/// Replays the dead letter of the job `id`.
pub async fn replay(store: &StoreHandle, id: u64) -> Result<()> {
    let mut letters = store.dead_letters(&JOBS, GROUP);
    while let Some(letter) = letters.try_next().await? {
        if letter.message.as_ref().is_ok_and(|message| *message == id) {
            letter.replay().await?;
        }
    }
    Ok(())
}
