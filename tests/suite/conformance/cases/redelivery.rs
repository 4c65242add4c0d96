//! Jobs that fail or take long, and what that means for their messages and for others.

use tokio::time::{sleep, timeout};

use super::consumers::{SOON, assert_idle, dead_letters, member, publish};
use super::*;
use cas_core::Delivery;
use cas_core::ErrorKind::AlreadyAcknowledged;

/// A delivery whose message another member has since made a dead letter.
async fn buried_while_it_runs(scene: &Scene) -> Result<Delivery<u64>> {
    publish(&scene.theirs, 0..1).await?;
    let delivery = member(&scene.ours, "a").next().await?;
    let mut impatient = member(&scene.theirs, "a").redeliver_after(SOON).max_deliveries(1);
    while dead_letters(&impatient).await?.is_empty() {
        assert_idle(&mut impatient).await;
    }
    Ok(delivery)
}

pub async fn a_message_is_not_given_again_while_its_delivery_lives(scene: &Scene) -> Result<()> {
    const TIME: Duration = Duration::from_millis(1500);
    publish(&scene.theirs, 0..1).await?;
    // It renews far more often than it must, so that a busy machine does not matter.
    let delivery = member(&scene.ours, "a").redeliver_after(TIME / 20).next().await?;
    let mut other = member(&scene.theirs, "a").redeliver_after(TIME);
    assert!(timeout(TIME + TIME / 4, other.next()).await.is_err());
    drop(delivery);
    assert_eq!(other.redeliver_after(SOON).next().await?.deliveries, 2);
    Ok(())
}

pub async fn a_finished_job_is_no_dead_letter(scene: &Scene) -> Result<()> {
    buried_while_it_runs(scene).await?.ack().await?;
    assert!(dead_letters(&member(&scene.ours, "a")).await?.is_empty());
    Ok(())
}

pub async fn a_transaction_is_told_whether_its_message_is_buried_or_done(
    scene: &Scene,
) -> Result<()> {
    let delivery = buried_while_it_runs(scene).await?;
    let finish = async |it: &Delivery<u64>| scene.ours.transaction(async |tx| tx.ack(it)).await;
    assert_fails_naming(finish(&delivery).await, AlreadyAcknowledged, &["became a dead letter"]);
    // The job was not done, so its dead letter stays.
    delivery.ack().await?;
    let mut consumer = member(&scene.ours, "a");
    assert!(dead_letters(&consumer).await?[0].replay().await?);

    let replayed = consumer.next().await?;
    finish(&replayed).await?;
    let error = finish(&replayed).await.unwrap_err();
    assert_eq!(error.message(), "the message has been acknowledged already");
    Ok(())
}

pub async fn first_deliveries_keep_their_order_among_failed_and_slow_jobs(
    scene: &Scene,
) -> Result<()> {
    const JOBS: u64 = 3000;
    publish(&scene.theirs, 0..JOBS).await?;
    let mut consumer = member(&scene.ours, "a").redeliver_after(Duration::from_millis(200));
    let mut next_first = 0;
    while next_first < JOBS {
        let delivery = consumer.next().await?;
        if delivery.message >= next_first {
            assert_eq!((delivery.message, delivery.deliveries), (next_first, 1));
            next_first += 1;
            if delivery.message < 600 && delivery.message % 2 == 0 {
                continue;
            }
            if delivery.message == 2000 {
                sleep(Duration::from_millis(300)).await;
            }
        }
        delivery.ack().await?;
    }
    Ok(())
}
